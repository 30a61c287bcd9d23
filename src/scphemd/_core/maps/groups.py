"""Groups of specimens from their distances."""

from collections.abc import Callable

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from scphemd._core.common.grouped import group_sums

MAX_AUTOMATIC_GROUPS = 15


def build_tree(distances: np.ndarray) -> np.ndarray:
    """Return the complete-linkage tree, with the leaves in their best order where that cubic step is quick."""
    return hierarchy.linkage(squareform(distances, checks=False), "complete", optimal_ordering=len(distances) <= 500)


def cut_tree(tree: np.ndarray, n_groups: int) -> np.ndarray:
    """Undo the last merges until there are `n_groups`."""
    by_rank = tree.copy()
    by_rank[:, 2] = np.arange(len(tree))  # tied heights would give fewer groups than asked for
    return hierarchy.fcluster(by_rank, len(tree) - n_groups + 0.5, "distance") - 1


def partition_around_medoids(distances: np.ndarray, n_groups: int) -> np.ndarray:
    """Choose medoids greedily, then make the best swap until none helps (Kaufman and Rousseeuw 1990)."""
    medoids = [int(distances.sum(axis=1).argmin())]
    while len(medoids) < n_groups:
        medoids.append(int(np.minimum(distances, distances[medoids].min(axis=0)).sum(axis=1).argmin()))
    while True:
        to_medoids = distances[:, medoids]
        labels = to_medoids.argmin(axis=1)
        if n_groups == 1:
            return labels
        first, second = np.sort(to_medoids, axis=1)[:, :2].T
        with_candidate = np.minimum(distances, first[:, None])
        on_losing_own = np.minimum(distances, second[:, None]) - with_candidate
        totals = with_candidate.sum(axis=0) + group_sums(on_losing_own, labels, n_groups)
        leaving, entering = np.unravel_index(totals.argmin(), totals.shape)
        if totals[leaving, entering] >= first.sum() * (1 - 1e-12):
            return labels
        medoids[leaving] = int(entering)


def choose_n_groups(distances: np.ndarray, partition: Callable[[int], np.ndarray], n_distinct: int) -> int:
    """Minimise the penalty of Kelley, Gardner and Sutcliffe (1996): the scaled spread within groups plus their count.

    The single group takes part in the scaling, or two tight groups would be split for the sake of noise.
    """
    largest = min(MAX_AUTOMATIC_GROUPS, len(distances) - 1, n_distinct)
    if largest <= 2:
        return largest
    counts = np.arange(1, largest + 1)
    spreads = np.array([_mean_spread(distances, partition(int(count))) for count in counts])
    penalties = (largest - 1) * (spreads - spreads.min()) / (np.ptp(spreads) or 1.0) + counts
    return int(counts[1 + penalties[1:].argmin()])


def _mean_spread(distances: np.ndarray, labels: np.ndarray) -> float:
    sizes = np.bincount(labels)
    to_own_group = group_sums(distances, labels, len(sizes))[labels, np.arange(len(labels))]
    shared = sizes > 1
    return float(np.mean(np.bincount(labels, to_own_group)[shared] / (sizes * (sizes - 1))[shared]))


def number_along_leaves(labels: np.ndarray, tree: np.ndarray) -> np.ndarray:
    """Renumber groups in the order in which the dendrogram meets them."""
    _, first_leaf = np.unique(labels[hierarchy.leaves_list(tree)], return_index=True)
    return np.argsort(np.argsort(first_leaf))[np.unique(labels, return_inverse=True)[1]]
