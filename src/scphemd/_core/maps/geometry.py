"""Intrinsic dimension (Levina and Bickel 2004), and landmarks by pivoted QR (Bermanis, Salhov and Averbuch)."""

from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

ROUNDING = 1e-9  # relative differences below this are not real


def without_copies(distances: np.ndarray) -> np.ndarray:
    """Keep the first of each set of identical points: one zero distance would take the estimate to zero."""
    first = ~np.tril(distances <= ROUNDING * distances.max(), -1).any(axis=1)
    return distances[np.ix_(first, first)]


def default_k_max(n_points: int) -> int:
    """Return 20 for 300 points. Wider neighbourhoods reach the edges of the cloud, and underestimate."""
    return min(max(4, round(np.sqrt(4 * n_points / 3))), n_points - 1)


def dimension_curve(distances: np.ndarray, k_max: int) -> np.ndarray:
    """Return the estimates for k = 2 to `k_max`; NaN where every point's k neighbours are equally far.

    The points must be distinct. Inverse estimates are averaged over the points, after MacKay and Ghahramani.
    """
    logs = np.log(np.sort(distances, axis=1)[:, 1 : k_max + 1]).mean(axis=0)
    inverses = logs[1:] - np.cumsum(logs)[:-1] / np.arange(1, k_max)
    return 1 / np.where(inverses > ROUNDING, inverses, np.nan)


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


def icpqr(points: np.ndarray, mu: float, max_landmarks: int) -> Dictionary:
    """Add the row that is furthest from the span of those chosen, until none is further than `mu`."""
    residuals, norms = points.copy(), np.linalg.norm(points, axis=1)
    basis = np.empty((points.shape[1], 0))
    landmarks: list[int] = []
    distortions = []
    with threadpool_limits(1):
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
    """Return each row's coordinates, and its distance from the span of the basis."""
    with threadpool_limits(1):
        coordinates = points @ basis
        return coordinates, np.linalg.norm(points - coordinates @ basis.T, axis=1)
