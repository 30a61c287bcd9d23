"""Groups of rows: their sums, means and counts, and finding them by k-means.

Throughout, `values` and `points` are rows × columns, `codes` hold each row's group from 0, and sums and means are
groups × columns.
"""

import numpy as np
from scipy import sparse

from .blocks import one_thread


def group_sums(values: np.ndarray | sparse.csr_array, codes: np.ndarray, n_groups: int) -> np.ndarray:
    """Add up the rows of each group, in float64."""
    n_rows = len(codes)
    indicator = sparse.csr_array((np.ones(n_rows), (codes, np.arange(n_rows))), shape=(n_groups, n_rows))
    if not sparse.issparse(values):
        return indicator @ values
    # A group's rows, laid end to end, are one row whose repeated entries `toarray` adds up.
    rows = sparse.csr_array(values)[indicator.indices]
    arrays = rows.data.astype(np.float64), rows.indices, rows.indptr[indicator.indptr]
    return sparse.csr_array(arrays, (n_groups, rows.shape[1])).toarray()


def group_means(values: np.ndarray | sparse.csr_array, codes: np.ndarray, n_groups: int) -> np.ndarray:
    """Average the rows of each group; an empty group gives zeros."""
    return group_sums(values, codes, n_groups) / np.maximum(np.bincount(codes, minlength=n_groups), 1)[:, None]


def cross_count(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return a contingency table of this `shape`, from two codes for each item. Items with row code -1 are left out."""
    kept = rows >= 0
    flat = rows[kept].astype(np.int64) * shape[1] + columns[kept]
    return np.bincount(flat, minlength=shape[0] * shape[1]).reshape(shape)


def kmeans(points: np.ndarray, n_clusters: int, n_starts: int, seed: int) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the labels, the centres and the sum of squares left over."""
    from sklearn.cluster import KMeans

    with one_thread():
        fit = KMeans(n_clusters, n_init=n_starts, random_state=seed).fit(points)
    return fit.labels_, fit.cluster_centers_, fit.inertia_


def count_distinct(points: np.ndarray) -> int:
    """Count the different rows."""
    return len(np.unique(points, axis=0))


def occurring_sums(points: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the codes that occur and their rows' sums, for a block that holds few of very many groups."""
    present, positions = np.unique(codes, return_inverse=True)
    return present, group_sums(points, positions, len(present))
