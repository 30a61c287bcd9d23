"""How far from the known cells a new cell may lie."""

import numpy as np

QUANTILE = 0.99


def novelty_limit(points: np.ndarray) -> float:
    """Return the distance to the nearest other point that only 1% of `points` exceed."""
    from sklearn.neighbors import NearestNeighbors

    distinct = np.unique(points, axis=0)
    if len(distinct) < 2:
        return 0.0
    # Centred, because the search expands squares and would lose small distances far from the origin.
    gaps = NearestNeighbors(n_neighbors=1).fit(distinct - distinct.mean(axis=0)).kneighbors()[0]
    return float(np.quantile(gaps, QUANTILE))
