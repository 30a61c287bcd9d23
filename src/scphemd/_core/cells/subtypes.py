"""Subtypes as k-means clusters of the diffusion potential."""

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path
from scipy.spatial.distance import cdist

from scphemd._core.common.draw import seed_from
from scphemd._core.common.grouped import count_distinct, group_means, kmeans

MAX_AUTOMATIC_SUBTYPES = 30


def choose_n_subtypes(potential: np.ndarray, rng: np.random.Generator) -> int:
    """Return the smallest count whose silhouette is within 0.02 of the best, among those fine enough.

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
        labels, _, unexplained = kmeans(sample, count, 2, seed)
        if count >= min(10, largest) or unexplained <= 0.1 * total:
            scores[count] = silhouette_score(distances, labels, metric="precomputed")
    return min(count for count, score in scores.items() if score >= max(scores.values()) - 0.02)


def find_subtypes(
    potential: np.ndarray, coordinates: np.ndarray, n_subtypes: int, rng: np.random.Generator
) -> np.ndarray:
    """Cluster the potential, and number the clusters along the manifold."""
    labels, centres, _ = kmeans(potential.astype(np.float64), n_subtypes, 10, seed_from(rng))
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
