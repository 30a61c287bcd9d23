"""The Jensen-Shannon graph of cells, with an adaptive number of neighbours, and its communities."""

import math

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from scphemd._core.common.blocks import map_blocks, one_thread
from scphemd._core.common.draw import members
from scphemd._core.common.grouped import kmeans
from scphemd._core.common.kernels import kernel
from scphemd._core.common.pca import principal_axes

N_CANDIDATES = 100
POOL_SIZE = 8_000
N_SURE_NEIGHBORS = 3


@kernel(fastmath=True)
def _jensen_shannon(
    starts: np.ndarray,
    columns: np.ndarray,
    shares: np.ndarray,
    cells: np.ndarray,
    others: np.ndarray,
    own: np.ndarray,
    distances: np.ndarray,
) -> None:
    for row in range(len(cells)):
        for column in range(len(own)):
            own[column] = 0
        for entry in range(starts[cells[row]], starts[cells[row] + 1]):
            own[columns[entry]] = shares[entry]
        for slot in range(others.shape[1]):
            other = others[row, slot]
            # Mass that only one of the two has adds a constant, so only the shared entries need logarithms.
            overlap = 0.0
            for entry in range(starts[other], starts[other + 1]):
                p, q = own[columns[entry]], shares[entry]
                if p > 0 and q > 0:
                    overlap += p * math.log2(1 + q / p) + q * math.log2(1 + p / q)
            distances[row, slot] = math.sqrt(1 - overlap / 2) if overlap < 2 else 0.0


def nearest_distributions(
    shares: sparse.csr_array, n_searched: int, queries: np.ndarray, n_neighbors: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Find the rows among the first `n_searched` that are nearest to the rows `queries`, other than themselves.

    Candidates are the nearest in Hellinger distance, which is Euclidean and close to Jensen-Shannon, within a pool of
    nearby cells. That keeps the time linear. Returns their positions and exact distances, nearest first.
    """
    roots = shares.sqrt()
    sample = np.random.default_rng(seed).permutation(n_searched)[:POOL_SIZE]
    with one_thread():
        mean, axes = principal_axes(roots[sample].toarray().astype(np.float64), 64)
        points = roots @ axes.astype(np.float32) - (mean @ axes).astype(np.float32)
    n_regions = min(-(-n_searched // 500), len(np.unique(points[sample], axis=0)))
    centres = kmeans(points[sample], n_regions, 1, seed)[1]
    regions = np.concatenate([cdist(part, centres).argmin(axis=1) for part in np.array_split(points, n_regions)])
    residents = members(regions[:n_searched], n_regions)
    sizes = np.array([len(cells) for cells in residents])
    n_neighbors = min(n_neighbors, n_searched - 1)

    def search(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cells = queries[block]
        order = np.argsort(cdist(centres[regions[cells[:1]]], centres)[0], kind="stable")
        pool = np.concatenate([residents[near] for near in order[: 1 + (sizes[order].cumsum() < POOL_SIZE).sum()]])
        gaps = (points[pool] ** 2).sum(axis=1) - 2 * points[cells] @ points[pool].T
        gaps[cells[:, None] == pool] = np.inf
        found = pool[np.argpartition(gaps, n_neighbors - 1, axis=1)[:, :n_neighbors]]
        distances, own = np.empty(found.shape, np.float32), np.empty(shares.shape[1])
        _jensen_shannon(shares.indptr, shares.indices, shares.data, cells, found, own, distances)
        order = np.argsort(distances, axis=1, kind="stable")
        return np.take_along_axis(found, order, axis=1), np.take_along_axis(distances, order, axis=1)

    blocks = [
        group[start : start + 500]
        for group in members(regions[queries], n_regions)
        for start in range(0, len(group), 500)
    ]
    neighbors = np.empty((len(queries), n_neighbors), np.int32)
    distances = np.empty(neighbors.shape, np.float32)
    for position, found in enumerate(map_blocks(search, blocks, "neighbours")):
        neighbors[blocks[position]], distances[blocks[position]] = found
    return neighbors, distances


def adaptive_counts(distances: np.ndarray) -> np.ndarray:
    """Return each cell's k*, the number of its sorted neighbours that are worth keeping (Anava and Levy 2016)."""
    k = np.arange(1, distances.shape[1] + 1)
    sums, squares = distances.cumsum(axis=1, dtype=np.float64), (distances**2).cumsum(axis=1, dtype=np.float64)
    limits = (sums + np.sqrt((k + sums**2 - k * squares).clip(0))) / k
    return np.logical_and.accumulate(limits >= distances, axis=1).sum(axis=1)


def mutual_graph(neighbors: np.ndarray, distances: np.ndarray) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Return the distances to the k* neighbours, and the similarities of the pairs that chose each other.

    Every cell also keeps its `N_SURE_NEIGHBORS` nearest, so that none is isolated.
    """
    n_cells = len(neighbors)

    def first(counts: np.ndarray, values: np.ndarray) -> sparse.csr_array:
        kept = np.arange(neighbors.shape[1]) < counts[:, None]
        starts = np.r_[0, kept.sum(axis=1).cumsum()].astype(np.int32)
        return sparse.csr_array((values[kept], neighbors[kept], starts), shape=(n_cells, n_cells))

    counts, similarities = adaptive_counts(distances), (1 - distances).clip(1e-6)
    chosen, sure = first(counts, similarities), first(np.full(n_cells, N_SURE_NEIGHBORS), similarities)
    return first(counts, distances), chosen.minimum(chosen.T).maximum(sure.maximum(sure.T)).tocsr()


def vote(labels: np.ndarray, distances: np.ndarray, n_labels: int) -> np.ndarray:
    """Return the label that most of each row's nearest labelled neighbours have; -1 is no label."""
    counted = (labels >= 0) & ((labels >= 0).cumsum(axis=1) <= 10)
    weights = np.where(counted, 1.001 - distances, 0)
    scores = np.column_stack([(weights * (labels == label)).sum(axis=1) for label in range(n_labels)])
    return np.where(counted.any(axis=1), scores.argmax(axis=1), -1)


def dissolve_small(labels: np.ndarray, neighbors: np.ndarray, distances: np.ndarray, min_cells: int) -> np.ndarray:
    """Hand the cells of small communities to their neighbours'."""
    labels = labels.copy()
    small = np.bincount(labels)[labels] < min_cells
    voted = vote(np.where(small, -1, labels)[neighbors[small]], distances[small], labels.max() + 1)
    labels[small] = np.where(voted >= 0, voted, labels[small])
    return labels
