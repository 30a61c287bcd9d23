"""Subtypes of cells: communities of their neighbour graph, and continua cut along their length."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path
from scipy.spatial.distance import cdist

from scphemd._core.common.blocks import map_blocks, one_thread, row_blocks
from scphemd._core.common.draw import members
from scphemd._core.common.grouped import group_means
from scphemd._core.common.leiden import leiden
from scphemd._core.common.pca import principal_axes
from scphemd._core.common.separation import as_labels, join_closest, separation

MAX_AUTOMATIC_SUBTYPES = 30
MAX_DIMENSIONS = 50
N_NEIGHBORS = 30
RESOLUTION = 1.5
MIN_SEPARATION = 2.75  # just more than the halves of a uniform cloud have
SURE_SEPARATION = 10.0
MIN_CELLS_IN_HALF = 10
# The share of all variance that a cut must explain, in a cloud that is long and in one that is round.
MIN_GAIN_LONG, MIN_GAIN_ROUND = 0.0075, 0.02


def automatic_subtypes(points: np.ndarray, seed: int) -> np.ndarray:
    """Label the cells, choosing the number of labels.

    Leiden finds rare populations, but where it cuts a continuum is a matter of chance. So communities with no gap
    between them are joined, and wide ones are then cut again by a rule that has no random part.
    """
    distinct, copies = np.unique(points.astype(np.float64), axis=0, return_inverse=True)
    with one_thread():
        mean, axes = principal_axes(distinct, MAX_DIMENSIONS)
        distinct = (distinct - mean) @ axes
        communities = leiden(shared_neighbors(distinct), RESOLUTION, seed)
        groups = join_closest(
            members(communities, communities.max() + 1),
            lambda first, second: _relative_gap(distinct[first], distinct[second]),
            1.0,
            MAX_AUTOMATIC_SUBTYPES,
        )
        return as_labels(cut_wide(distinct, groups))[copies]


def _relative_gap(first: np.ndarray, second: np.ndarray) -> float:
    """Return the separation over the least that counts. Few cells in many dimensions have gaps by chance."""
    n_dims = first.shape[1]
    of_the_cut = 2.3 + 7 * n_dims / (len(first) + len(second))
    of_the_means = np.sqrt(2 * n_dims * (1 / len(first) + 1 / len(second)))
    by_chance = float(np.hypot(of_the_cut, of_the_means))
    return separation(first, second) / min(max(by_chance, MIN_SEPARATION), SURE_SEPARATION)


def shared_neighbors(points: np.ndarray) -> sparse.csr_array:
    """Link neighbours by the Jaccard index of their neighbourhoods, with each cell of about equal weight."""
    n_points, size = len(points), min(int(np.clip(len(points) // 10, 5, N_NEIGHBORS)) + 1, len(points))
    halved_squares, blocks = (points**2).sum(axis=1) / 2, row_blocks(n_points, 32)

    def nearest(rows: slice) -> np.ndarray:
        gaps = points[rows] @ points.T
        np.subtract(halved_squares, gaps, out=gaps)
        np.fill_diagonal(gaps[:, rows], -np.inf)  # each cell is in its own neighbourhood
        return np.argpartition(gaps, size - 1, axis=1)[:, :size].copy()

    def count_shared(rows: slice) -> np.ndarray:
        own, inside = np.arange(rows.stop - rows.start)[:, None], np.zeros((32, n_points), bool)
        inside[own, around[rows]] = True
        return inside.take(own[..., None] * n_points + around[around[rows]]).sum(axis=2)

    around = np.vstack(list(map_blocks(nearest, blocks, "neighbours")))
    shared, cells = np.vstack([count_shared(rows) for rows in blocks]), np.indices(around.shape)[0]
    other = around != cells
    chosen = sparse.csr_array(((shared / (2 * size - shared))[other], (cells[other], around[other])), (n_points,) * 2)
    graph = chosen.maximum(chosen.T)
    scale = sparse.diags_array(graph.sum(axis=1) ** -0.5)
    return sparse.csr_array(scale @ graph @ scale).sorted_indices()


def cut_wide(points: np.ndarray, groups: list[np.ndarray]) -> list[np.ndarray]:
    """Halve the group where that explains the most variance, while it explains enough."""
    total = points.var(axis=0).sum() * len(points)
    parts = [(cells, *_halve(points[cells], total)) for cells in groups]
    while len(parts) < MAX_AUTOMATIC_SUBTYPES and max(gains := [gain for _, gain, _ in parts]) > 0:
        cells, _, side = parts.pop(int(np.argmax(gains)))
        parts += [(half, *_halve(points[half], total)) for half in (cells[side], cells[~side])]
    return [cells for cells, _, _ in parts]


def _halve(points: np.ndarray, total: float) -> tuple[float, np.ndarray]:
    """Run 2-means from the longest axis. Return the share of `total` explained, or 0 if too little, and the sides."""
    centred = points - points.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred)
    side = centred @ axes[:, -1] > 0
    for _ in range(10):
        if min(side.sum(), (~side).sum()) < MIN_CELLS_IN_HALF:
            return 0.0, side
        first, second = centred[side].mean(axis=0), centred[~side].mean(axis=0)
        side = (centred - (first + second) / 2) @ (first - second) > 0
    gain = float(((first - second) ** 2).sum() * side.sum() * (~side).sum() / len(points) / total)
    chance = (1 + np.sqrt(points.shape[1] / len(points))) ** 2  # the most that noise reaches (Marchenko-Pastur)
    is_long = len(variances) == 1 or variances[-1] > 1.5 * chance * np.median(variances[:-1])
    return gain if gain >= (MIN_GAIN_LONG if is_long else MIN_GAIN_ROUND) else 0.0, side


def number_along_manifold(labels: np.ndarray, potential: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    """Renumber clusters in the order in which they lie on the manifold."""
    centres, places = (group_means(values, labels, labels.max() + 1) for values in (potential, coordinates))
    return np.argsort(order_along_tree(centres, places[:, 0])).astype(np.int32)[labels]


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
