"""Subpopulations: communities of the cell graph that are more than mixes of each other."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from scphemd._core.common.leiden import leiden

from .cell_graph import N_CANDIDATES, dissolve_small, mutual_graph, nearest_distributions
from .signal import Signal, absorb_mixtures

MIN_CELLS = 10


@dataclass(frozen=True)
class Communities:
    """Each cell's label, the largest group first, and the graph they came from."""

    labels: np.ndarray
    distances: sparse.csr_array
    connectivities: sparse.csr_array


def find_subpopulations(
    points: np.ndarray,
    shares: sparse.csr_array,
    start: np.ndarray,
    signal: Signal,
    *,
    resolution: float,
    merge: bool,
    seed: int,
) -> Communities:
    """Cluster cells by their `shares` of the archetypes of all levels, beginning from the labels `start`."""
    neighbors, gaps = nearest_distributions(shares, len(points), np.arange(len(points)), N_CANDIDATES, seed)
    distances, connectivities = mutual_graph(neighbors, gaps)
    labels = dissolve_small(leiden(connectivities, resolution, seed, start), neighbors, gaps, MIN_CELLS)
    if merge:
        with threadpool_limits(1):
            labels = absorb_mixtures(labels, signal.project(points), signal.noise, 1 / max(resolution, 1))
    return Communities(np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels], distances, connectivities)


def best_overlaps(labels: np.ndarray, others: np.ndarray, n_labels: int) -> np.ndarray:
    """Return each group's highest Jaccard index with a group of another labelling; NaN if it has no cells."""
    shared = sparse.coo_array((np.ones(len(labels)), (labels, others)), shape=(n_labels, others.max() + 1)).toarray()
    sizes = shared.sum(axis=1)
    jaccard = shared / np.maximum(sizes[:, None] + shared.sum(axis=0) - shared, 1)
    return np.where(sizes > 0, jaccard.max(axis=1), np.nan)
