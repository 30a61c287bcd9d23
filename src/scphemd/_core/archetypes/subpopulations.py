"""Subpopulations: communities of the cell graph that are more than mixes of each other."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from scphemd._core.common.blocks import one_thread
from scphemd._core.common.draw import members
from scphemd._core.common.grouped import group_means
from scphemd._core.common.leiden import leiden
from scphemd._core.common.separation import as_labels, join_closest, separation

from .cell_graph import N_CANDIDATES, dissolve_small, mutual_graph, nearest_distributions
from .signal import Signal, absorb_mixtures
from .technical import technical_share

MIN_CELLS = 10
MUCH_NEARER = 1.5  # a rare group may well be wider than its neighbour
# Two groups need a little more separation than the halves of a normal cloud, and more still if their cells are few,
# since a small sample has gaps by chance.
MIN_SEPARATION, SMALL_SAMPLE_CELLS, SURE_SEPARATION = 2.5, 300, 6.0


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
    measures: np.ndarray,
    *,
    resolution: float,
    merge: bool,
    seed: int,
) -> Communities:
    """Cluster cells by their `shares` of the archetypes of all levels, beginning from the labels `start`.

    `measures` are technical, cells × any number. A gap between two groups counts only as far as they do not predict it.
    """
    neighbors, gaps = nearest_distributions(shares, len(points), np.arange(len(points)), N_CANDIDATES, seed)
    distances, connectivities = mutual_graph(neighbors, gaps)
    labels = dissolve_small(leiden(connectivities, resolution, seed, start), neighbors, gaps, MIN_CELLS)
    if merge:
        with one_thread():
            places, strength = signal.project(points), 1 / max(resolution, 1)
            labels = _join_unseparated(
                absorb_mixtures(labels, places, signal.noise, strength), places, measures, strength
            )
            labels = _trim_rare(labels, places)
    return Communities(np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels], distances, connectivities)


def _join_unseparated(labels: np.ndarray, points: np.ndarray, measures: np.ndarray, strength: float) -> np.ndarray:
    def gap(first: np.ndarray, second: np.ndarray) -> float:
        needed = min(MIN_SEPARATION + SMALL_SAMPLE_CELLS / (len(first) + len(second)), SURE_SEPARATION)
        found = min(separation(points[first], points[second]), 1e6)
        return found * (1 - technical_share(points, measures, first, second)) / needed

    return as_labels(join_closest(members(labels, labels.max() + 1), gap, strength))


def _trim_rare(labels: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Give back the cells of a rare group that lie much nearer another. The graph ties it to those beside it."""
    n_groups, labels = int(labels.max()) + 1, labels.copy()
    for group in np.flatnonzero(np.bincount(labels) < N_CANDIDATES):
        for _ in range(3):
            cells = np.flatnonzero(labels == group)
            distances = cdist(points[cells], group_means(points, labels, n_groups))
            distances[:, group] /= MUCH_NEARER
            if ((nearest := distances.argmin(axis=1)) == group).sum() >= MIN_CELLS:
                labels[cells] = nearest
    return labels


def best_overlaps(labels: np.ndarray, others: np.ndarray, n_labels: int) -> np.ndarray:
    """Return each group's highest Jaccard index with a group of another labelling; NaN if it has no cells."""
    shared = sparse.coo_array((np.ones(len(labels)), (labels, others)), shape=(n_labels, others.max() + 1)).toarray()
    sizes = shared.sum(axis=1)
    jaccard = shared / np.maximum(sizes[:, None] + shared.sum(axis=0) - shared, 1)
    return np.where(sizes > 0, jaccard.max(axis=1), np.nan)
