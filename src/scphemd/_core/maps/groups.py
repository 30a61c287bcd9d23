"""Groups of specimens from their distances."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from scphemd._core.common.grouped import group_sums
from scphemd._core.stats.yields import Cells
from scphemd._core.transport.emd import pairwise_emd

from .noise import SIGNIFICANCE, Floor, homogeneity_pvalue, levelled, likely_shares

MAX_AUTOMATIC_GROUPS = 15
_N_REDRAWS, _REDRAW_SIZE = 20, 48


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


def beyond_noise(counts: np.ndarray, partition: Callable[[int], np.ndarray], n_groups: int) -> int:
    """Lower `n_groups` until the last step divides a group whose specimens differ by more than sampling."""
    if homogeneity_pvalue(counts) > SIGNIFICANCE:
        return 1
    for count in range(n_groups, 2, -1):
        coarse, fine = partition(count - 1), partition(count)
        divided = [coarse == group for group in np.unique(coarse) if np.ptp(fine[coarse == group])]
        if any(homogeneity_pvalue(counts[members]) <= SIGNIFICANCE for members in divided):
            return count
    return min(n_groups, 2)


def support(
    labels: np.ndarray,
    distances: np.ndarray,
    regroup: Callable[[np.ndarray, int], np.ndarray],
    counted: tuple[Cells, Floor] | None,
) -> np.ndarray:
    """Return each group's mean Jaccard overlap with its best match, over repeats of the study (Hennig 2007).

    A repeat takes most of each group's specimens, fewer in a large cohort, draws their cells anew if they were
    counted, and groups them again.
    """
    rng, sizes = np.random.default_rng(0), np.bincount(labels)
    if len(sizes) == 1:
        return np.ones(1)
    taken = np.minimum(np.ceil(2 * sizes / 3), max(_REDRAW_SIZE // len(sizes), 1)).astype(int)
    members, known = [np.flatnonzero(labels == group) for group in range(len(sizes))], np.eye(len(sizes))
    sources = likely_shares(counted[0].counts) if counted else np.empty(0)
    overlaps = []
    for _ in range(_N_REDRAWS):
        rows = np.concatenate([rng.permutation(group)[:size] for group, size in zip(members, taken, strict=True)])
        apart = distances[np.ix_(rows, rows)]
        if counted:
            cells, floor = counted
            apart = pairwise_emd(rng.multinomial(cells.totals[rows], sources[rows]), cells.ground)
            apart = levelled(replace(floor, n_cells=floor.n_cells[rows]), apart)
        shared = known[labels[rows]].T @ known[regroup(apart, len(sizes))]
        overlaps.append((shared / (taken[:, None] + shared.sum(axis=0) - shared)).max(axis=1))
    return np.mean(overlaps, axis=0)


def _mean_spread(distances: np.ndarray, labels: np.ndarray) -> float:
    sizes = np.bincount(labels)
    to_own_group = group_sums(distances, labels, len(sizes))[labels, np.arange(len(labels))]
    shared = sizes > 1
    return float(np.mean(np.bincount(labels, to_own_group)[shared] / (sizes * (sizes - 1))[shared]))


def number_along_leaves(labels: np.ndarray, tree: np.ndarray) -> np.ndarray:
    """Renumber groups in the order in which the dendrogram meets them."""
    _, first_leaf = np.unique(labels[hierarchy.leaves_list(tree)], return_index=True)
    return np.argsort(np.argsort(first_leaf))[np.unique(labels, return_inverse=True)[1]]
