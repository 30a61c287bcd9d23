"""Landmark specimens by incomplete pivoted QR (ICPQR; Bermanis, Salhov and Averbuch).

See docs/landmarks.md. Throughout, `distances` are points × reference points, and the walk is a random walk with
Gaussian affinities of one `bandwidth`. A point's profile is its row of that walk's transition matrix.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from scphemd._core.common.blocks import one_thread

ROUNDING = 1e-9  # relative differences below this are not real
_N_REPEATED = 64


@dataclass(frozen=True)
class Dictionary:
    """The landmarks in the order they were chosen, and the space they span."""

    landmarks: np.ndarray
    basis: np.ndarray  # features × landmarks, orthonormal
    distortions: np.ndarray  # the largest residual after each landmark


def median_bandwidth(distances: np.ndarray) -> float:
    """Return the median distance between distinct points. Unlike a neighbour's, it does not shrink as they multiply."""
    positive = distances[distances > ROUNDING * distances.max()]
    return float(np.median(positive)) if len(positive) else 1.0


def widest_gap(distances: np.ndarray) -> float:
    """Return the furthest that any point is from its nearest neighbour, not counting its copies."""
    largest = distances.max()
    return float(np.where(distances > ROUNDING * largest, distances, largest).min(axis=1).max())


def stationary_distribution(distances: np.ndarray, bandwidth: float) -> np.ndarray:
    """Return the share of its time that the walk spends at each point."""
    degrees = np.exp(-((distances / bandwidth) ** 2)).sum(axis=1)
    return degrees / degrees.sum()


def profiles(distances: np.ndarray, bandwidth: float, stationary: np.ndarray) -> np.ndarray:
    """Return one step of the walk from each row, scaled so that Euclidean distances are diffusion distances."""
    squares = (distances / bandwidth) ** 2
    kernel = np.exp(squares.min(axis=1, keepdims=True) - squares)  # a far point's row must not underflow
    return kernel / kernel.sum(axis=1, keepdims=True) / np.sqrt(stationary)


def noise_distortion(
    repeat: Callable[[np.ndarray, np.random.Generator], np.ndarray],
    apart: float,
    bandwidth: float,
    stationary: np.ndarray,
) -> float:
    """Return the 90th percentile of the distance between the profiles of two samples of one specimen.

    `repeat(rows, rng)` resamples those specimens, and returns their distances to all. Two such samples lie `apart` from
    each other. `stationary` is the walk's stationary distribution.
    """
    rng, rows = np.random.default_rng(0), np.linspace(0, len(stationary), _N_REPEATED, endpoint=False).astype(int)
    first, second = repeat(rows, rng), repeat(rows, rng)
    # Each stands in for the specimen in turn: at 0 from itself, and at the floor from the other.
    own = np.arange(len(rows)), rows
    first[own], second[own] = apart, apart
    scatter = np.linalg.norm(profiles(first, bandwidth, stationary) - profiles(second, bandwidth, stationary), axis=1)
    second = first.copy()
    first[own] = 0
    alone = np.linalg.norm(profiles(first, bandwidth, stationary) - profiles(second, bandwidth, stationary), axis=1)
    return float(np.quantile(np.sqrt(scatter**2 + 2 * alone**2), 0.9))


def icpqr(points: np.ndarray, mu: float, max_landmarks: int) -> Dictionary:
    """Choose landmarks among points × features: add the point furthest from their span, until none is beyond `mu`."""
    residuals, norms = points.copy(), np.linalg.norm(points, axis=1)
    basis = np.empty((points.shape[1], 0))
    landmarks: list[int] = []
    distortions = []
    with one_thread():
        while not landmarks or (len(landmarks) < max_landmarks and norms.max() > max(mu, ROUNDING)):
            landmarks.append(int(np.argmax(norms >= norms.max() * (1 - ROUNDING))))  # the first of a tie
            # A small residual has lost its orthogonality to rounding.
            direction = residuals[landmarks[-1]] - basis @ (residuals[landmarks[-1]] @ basis)
            direction /= np.linalg.norm(direction)
            basis = np.column_stack([basis, direction])
            residuals -= np.outer(residuals @ direction, direction)
            norms = np.linalg.norm(residuals, axis=1)
            distortions.append(norms.max())
    return Dictionary(np.array(landmarks), basis, np.array(distortions))


def embed(points: np.ndarray, basis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Project points × features on the `basis` (features × landmarks). Also return each one's distance from it."""
    with one_thread():
        coordinates = points @ basis
        return coordinates, np.linalg.norm(points - coordinates @ basis.T, axis=1)
