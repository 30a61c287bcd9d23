"""Subtypes as k-means clusters of the diffusion potential, and finer states inside them."""

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

from .draw import members, seed_from
from .grouped import group_means

MAX_AUTOMATIC_SUBTYPES = 30


def _kmeans(points: np.ndarray, n_clusters: int, n_starts: int, seed: int) -> tuple[np.ndarray, np.ndarray, float]:
    from sklearn.cluster import KMeans

    with threadpool_limits(1):
        fit = KMeans(n_clusters, n_init=n_starts, random_state=seed).fit(points)
    return fit.labels_, fit.cluster_centers_, fit.inertia_


def count_distinct(points: np.ndarray) -> int:
    """Count the different rows."""
    return len(np.unique(points, axis=0))


def choose_n_subtypes(potential: np.ndarray, rng: np.random.Generator) -> int:
    """Return the count with the best silhouette among those fine enough to describe the cells.

    The silhouette alone prefers two or three clusters on a continuum. So a count below ten qualifies only if it
    explains 90% of the variance.
    """
    from sklearn.metrics import silhouette_score

    sample = potential[rng.permutation(len(potential))[:2000]].astype(np.float64)
    largest = int(np.clip(count_distinct(sample) // 10, 2, MAX_AUTOMATIC_SUBTYPES))
    distances = cdist(sample, sample)
    total = sample.var(axis=0).sum() * len(sample)
    seed = seed_from(rng)
    scores = {}
    for count in range(2, largest + 1):
        labels, _, unexplained = _kmeans(sample, count, 2, seed)
        if count >= min(10, largest) or unexplained <= 0.1 * total:
            scores[count] = round(silhouette_score(distances, labels, metric="precomputed"), 9)
    return max(scores, key=scores.__getitem__)


def find_subtypes(
    potential: np.ndarray, coordinates: np.ndarray, n_subtypes: int, rng: np.random.Generator
) -> np.ndarray:
    """Cluster the potential, and number the clusters along the manifold."""
    labels, centres, _ = _kmeans(potential.astype(np.float64), n_subtypes, 10, seed_from(rng))
    order = order_along_tree(centres, group_means(coordinates, labels, n_subtypes)[:, 0])
    return np.argsort(order)[labels]


def order_along_tree(centres: np.ndarray, side: np.ndarray) -> np.ndarray:
    """Order points along their spanning tree: the longest path, from its end of lower `side`, then each branch."""
    distances = cdist(centres, centres)
    # SciPy reads a length of zero as no edge.
    tree = minimum_spanning_tree(distances + 1e-6 * (distances.max() or 1.0))
    along, previous = shortest_path(tree, directed=False, return_predecessors=True)
    root = min(np.unravel_index(along.argmax(), along.shape), key=lambda end: side[end])
    order = [int(root)]
    for tip in np.argsort(-along[root], kind="stable"):
        branch: list[int] = []
        while tip not in order:
            branch.append(tip)
            tip = previous[root, tip]
        order += branch[::-1]
    return np.array(order)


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
    centres = [_kmeans(group, count, 2, seed_from(rng))[1] for group, count in zip(groups, counts, strict=True)]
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
