"""Fine states inside the subtypes, the space that they are measured in, and how far from it a new cell may lie."""

import numpy as np
from scipy.spatial.distance import cdist

from scphemd._core.common.draw import members, seed_from
from scphemd._core.common.grouped import count_distinct, kmeans

NOVELTY_QUANTILE = 0.99


def specimen_scaling(specimen_means: np.ndarray) -> np.ndarray:
    """Return a linear map that shrinks the directions along which specimens hardly differ.

    A principal axis of the specimens' means, with variance v, is scaled in proportion to (1 + v / mean v) ** 0.25.
    The first axis keeps its unit, and none vanishes, so a difference in any direction still counts.
    """
    centred = specimen_means - specimen_means.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred)
    factors = (1 + variances.clip(0) / (variances.mean() or 1.0)) ** 0.25
    return axes * (factors / factors.max()) @ axes.T


def split_into_states(
    points: np.ndarray, subtypes: np.ndarray, n_states: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Divide each subtype by k-means, and return the states' centres and subtypes.

    Each subtype gets one state. The rest go where cells lie furthest from their centre in total, since that sum
    bounds what the histograms lose of the distance between the cells themselves.
    """
    groups = [points[cells] for cells in members(subtypes, subtypes.max() + 1)]
    spread = np.array([np.linalg.norm(group - group.mean(axis=0), axis=1).sum() for group in groups])
    room = np.array([count_distinct(group) for group in groups])
    counts = np.ones(len(groups), int)
    for _ in range(min(n_states, room.sum()) - len(groups)):
        counts[np.where(counts < room, spread / (counts + 0.5), -1).argmax()] += 1
    centres = [kmeans(group, count, 2, seed_from(rng))[1] for group, count in zip(groups, counts, strict=True)]
    return np.vstack(centres), np.repeat(np.arange(len(groups)), counts)


def assign_states(
    points: np.ndarray, subtypes: np.ndarray, centres: np.ndarray, state_subtypes: np.ndarray
) -> np.ndarray:
    """Give each cell the nearest state of its own subtype."""
    states = np.empty(len(points), np.int32)
    for subtype in np.unique(subtypes):
        cells, own = subtypes == subtype, np.flatnonzero(state_subtypes == subtype)
        states[cells] = own[cdist(points[cells], centres[own], "sqeuclidean").argmin(axis=1)]
    return states


def novelty_limit(points: np.ndarray) -> float:
    """Return the distance to the nearest other point that only 1% of `points` exceed."""
    from sklearn.neighbors import NearestNeighbors

    distinct = np.unique(points, axis=0)
    if len(distinct) < 2:
        return 0.0
    # Centred, because the search expands squares and would lose small distances far from the origin.
    gaps = NearestNeighbors(n_neighbors=1).fit(distinct - distinct.mean(axis=0)).kneighbors()[0]
    return float(np.quantile(gaps, NOVELTY_QUANTILE))
