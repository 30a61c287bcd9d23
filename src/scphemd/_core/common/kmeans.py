"""K-means that gives the same clusters on any number of threads."""

import numpy as np
from threadpoolctl import threadpool_limits


def kmeans(points: np.ndarray, n_clusters: int, n_starts: int, seed: int) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the labels, the centres and the sum of squares left over."""
    from sklearn.cluster import KMeans

    with threadpool_limits(1):
        fit = KMeans(n_clusters, n_init=n_starts, random_state=seed).fit(points)
    return fit.labels_, fit.cluster_centers_, fit.inertia_


def count_distinct(points: np.ndarray) -> int:
    """Count the different rows."""
    return len(np.unique(points, axis=0))
