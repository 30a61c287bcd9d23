"""Fill in values by diffusion over nearest neighbours, after MAGIC (van Dijk et al. 2018)."""

import numpy as np


def neighbor_weights(distances: np.ndarray, k: int) -> np.ndarray:
    """Spread each row's weight evenly over its `k` nearest columns, and those tied with the last of them."""
    rank = min(k, distances.shape[1]) - 1
    near = distances <= np.partition(distances, rank, axis=1)[:, [rank]] * (1 + 1e-9)
    return near / near.sum(axis=1, keepdims=True)


def diffusion_weights(to_known: np.ndarray, among_known: np.ndarray, k: int, t: int) -> np.ndarray:
    """Return where a walk of `t` steps from each unknown point ends, as weights on the known points.

    The walk visits known points only, so no weight is lost however few they are. Each is its own first neighbour.
    """
    weights = neighbor_weights(to_known, k)
    for _ in range(t - 1):
        reached = weights.any(axis=0)
        weights = weights[:, reached] @ neighbor_weights(among_known[reached], k)
    return weights
