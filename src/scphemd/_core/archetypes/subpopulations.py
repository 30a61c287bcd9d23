"""Subpopulations: communities of the cell graph that are more than mixes of each other."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from scphemd._core.common.blocks import one_thread
from scphemd._core.common.draw import members
from scphemd._core.common.leiden import leiden
from scphemd._core.common.separation import as_labels, join_closest, separation

from .cell_graph import (
    by_embedding,
    by_jensen_shannon,
    candidate_neighbors,
    closest_graph,
    dissolve_small,
    mutual_graph,
)
from .signal import Signal, absorb_mixtures
from .technical import technical_share

N_CANDIDATES = 100
# Two groups need a little more separation than the halves of a normal cloud, and more still if their cells are few,
# since a small sample has gaps by chance.
MIN_SEPARATION, SMALL_SAMPLE_CELLS, SURE_SEPARATION = 2.5, 300, 5.0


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
    cells = np.arange(len(points))
    candidates = candidate_neighbors(shares, len(points), cells, N_CANDIDATES, seed)
    # The shares cannot part groups that have no archetype of their own, but the embedding can.
    neighbors, gaps = by_embedding(points, cells, candidates) if merge else by_jensen_shannon(shares, candidates)
    distances, connectivities = (closest_graph if merge else mutual_graph)(neighbors, gaps)
    labels = dissolve_small(leiden(connectivities, resolution, seed, start), neighbors)
    if merge:
        with one_thread():
            strength = 1 / max(resolution, 1)
            labels = absorb_mixtures(labels, points, signal.noise, strength)
            labels = _join_unseparated(labels, signal.project(points), measures, strength)
    return Communities(np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels], distances, connectivities)


def _join_unseparated(labels: np.ndarray, points: np.ndarray, measures: np.ndarray, strength: float) -> np.ndarray:
    def gap(first: np.ndarray, second: np.ndarray) -> float:
        needed = min(MIN_SEPARATION + SMALL_SAMPLE_CELLS / (len(first) + len(second)), SURE_SEPARATION)
        found = min(separation(points[first], points[second]), 1e6)
        return found * (1 - technical_share(points, measures, first, second)) / needed

    return as_labels(join_closest(members(labels, labels.max() + 1), gap, strength))


def best_overlaps(labels: np.ndarray, others: np.ndarray, n_labels: int) -> np.ndarray:
    """Return each group's highest Jaccard index with a group of another labelling; NaN if it has no cells."""
    shared = sparse.coo_array((np.ones(len(labels)), (labels, others)), shape=(n_labels, others.max() + 1)).toarray()
    sizes = shared.sum(axis=1)
    jaccard = shared / np.maximum(sizes[:, None] + shared.sum(axis=0) - shared, 1)
    return np.where(sizes > 0, jaccard.max(axis=1), np.nan)
