"""The directions in which cells differ by more than noise."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from scphemd._core.common.grouped import group_means

from .simplex import simplex_weights


@dataclass(frozen=True)
class Signal:
    """Principal axes above the noise, and the noise's standard deviation along any one axis."""

    mean: np.ndarray
    axes: np.ndarray
    noise: float

    def project(self, points: np.ndarray) -> np.ndarray:
        """Return coordinates on the axes."""
        return (points - self.mean) @ self.axes

    def spanned_by(self, vertices: np.ndarray) -> "Signal":
        """Keep the directions in which archetypes differ. Along any other, Leiden halves a large uniform cluster."""
        if len(vertices) < 2:
            return self
        axes = np.linalg.svd(vertices - vertices.mean(axis=0), full_matrices=False)[2][: len(vertices) - 1]
        return Signal(self.mean, axes.T, self.noise)


def find_signal(points: np.ndarray) -> Signal:
    """Take the median principal variance as noise, and keep the axes that exceed it by a quarter, and beyond chance.

    A compact embedding has no axes of pure noise, so the distance between neighbouring cells caps the estimate. Unless
    many equal axes show it, it is a twentieth of the widest axis at least, or there would be no end of archetypes.
    """
    mean = points.mean(axis=0)
    variances, axes = np.linalg.eigh((points - mean).T @ (points - mean) / len(points))
    sample = points[:: -(-len(points) // 2000)]
    gaps = cdist(sample, sample, "sqeuclidean")
    np.fill_diagonal(gaps, np.inf)
    noise = min(np.median(variances), 2 * np.median(gaps.min(axis=1)) / points.shape[1])
    chance = (1 + np.sqrt(points.shape[1] / len(points))) ** 2  # the most that noise reaches (Marchenko-Pastur)
    above = variances >= min(max(1.25, chance) * noise, variances[-1])
    is_shown = len(variances) >= 10 and np.quantile(variances, 0.25) > np.median(variances) / 2
    least = (1e-10 if is_shown else 0.0025) * variances[-1]
    return Signal(mean, axes[:, above], float(np.sqrt(max(noise, least))))


def distance_to_hull(points: np.ndarray, vertices: np.ndarray) -> np.ndarray:
    """Return how far each point is from the nearest convex mix of `vertices`."""
    return np.linalg.norm(points - simplex_weights(points, vertices) @ vertices, axis=1)


def absorb_mixtures(labels: np.ndarray, points: np.ndarray, noise: float, strength: float) -> np.ndarray:
    """Dissolve, smallest first, each group whose centre is a mix of the others', and renumber the rest.

    A centre counts as a mix if it is within `noise` of their hull, or under half as far from the hull as from the
    nearest of them; `strength` scales both. Its cells go to the nearest remaining centre.
    """
    while (labels := np.unique(labels, return_inverse=True)[1]).max() > 0:
        centres = group_means(points, labels, int(labels.max()) + 1)
        for group in np.argsort(np.bincount(labels), kind="stable"):
            others = np.delete(np.arange(len(centres)), group)
            limit = strength * max(noise, 0.5 * cdist(centres[[group]], centres[others]).min())
            if distance_to_hull(centres[[group]], centres[others])[0] < limit:
                labels[labels == group] = others[cdist(points[labels == group], centres[others]).argmin(axis=1)]
                break
        else:
            break
    return labels
