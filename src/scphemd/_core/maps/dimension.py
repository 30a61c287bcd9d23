"""The maximum likelihood estimate of intrinsic dimension (Levina and Bickel 2004)."""

import numpy as np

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
