"""Subtypes of cells: the components of a Gaussian mixture with one covariance (model EEE of Fraley and Raftery 2002).

As in mclust, the fit starts from hierarchical clustering, so it has no random part. The number of components follows
the integrated classification likelihood (ICL; Biernacki et al. 2000).
"""

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path
from scipy.spatial.distance import cdist
from scipy.special import entr

from scphemd._core.common.blocks import one_thread
from scphemd._core.common.grouped import group_means, group_sums
from scphemd._core.common.pca import principal_axes

MAX_AUTOMATIC_SUBTYPES = 30
MAX_DIMENSIONS = 50
N_FINE_CLUSTERS = 200
PRIOR_CELLS = 10  # the weight of the prior in a variance
N_EM_STEPS = 30
# A multiple of the usual penalty on parameters. Real populations differ in spread, and small studies would be cut into
# subtypes with too few cells to test.
PENALTY = 2.5
MIN_CELLS = 5  # fewer are outliers, and get no component


def automatic_subtypes(points: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Label `points` (cells × features), choosing the number of labels. Each stands for `weights` cells."""
    with one_thread():
        points, weights, copies = _prepared(points, weights)
        labels = _start(points, weights, MAX_AUTOMATIC_SUBTYPES)
        while True:
            labels, sizes, means, covariance = _fit_mixture(points, weights, labels)
            into = _merge_by_icl(sizes, means, covariance)
            labels = np.unique(into[labels], return_inverse=True)[1]
            if into.max() + 1 == len(into):
                return labels[copies]


def divide(points: np.ndarray, n_parts: int) -> np.ndarray:
    """Label `points` (cells × features) with `n_parts` labels, or with fewer if there are too few distinct cells."""
    with one_thread():
        points, weights, copies = _prepared(points, None)
        start = _start(points, weights, n_parts)
        labels = _fit_mixture(points, weights, start)[0]
        # In a cloud with no structure, the mixture leaves some components without a cell.
        return (labels if len(np.unique(labels)) > start.max() else start)[copies]


def _prepared(points: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct points on their principal axes, their weights with a mean of 1, and each point's row there.

    Values far beyond the spread of the widest feature are compressed, or single outliers would use up the components.
    """
    distinct, copies = np.unique(points.astype(np.float64), axis=0, return_inverse=True)
    weights = np.bincount(copies, weights)
    distinct = np.arcsinh((distinct - distinct.mean(axis=0)) / (2 * distinct.std(axis=0).max() or 1.0))
    mean, axes = principal_axes(distinct, MAX_DIMENSIONS)
    return (distinct - mean) @ axes, weights / weights.mean(), copies


def _start(points: np.ndarray, weights: np.ndarray, n_clusters: int) -> np.ndarray:
    """Over-cluster by bisecting k-means, and merge down to `n_clusters`.

    Both steps weigh a cluster by the root of its size. By its size, as in k-means and Ward's method, halving a common
    population would always gain more than setting a rare one apart.
    """
    parts = [_halved(points, np.arange(len(points)))]
    n_fine = np.clip(len(points) // (2 * MIN_CELLS), 2, N_FINE_CLUSTERS)
    while len(parts) < n_fine and max(gains := [gain for gain, _, _ in parts]) > 0:
        _, rows, side = parts.pop(int(np.argmax(gains)))
        parts += [_halved(points, half) for half in (rows[side], rows[~side])]
    means = np.array([points[rows].mean(axis=0) for _, rows, _ in parts])
    for _ in range(5):
        labels = np.unique((points @ means.T - (means**2).sum(axis=1) / 2).argmax(axis=1), return_inverse=True)[1]
        sizes = np.bincount(labels, weights)
        means = group_sums(points * weights[:, None], labels, len(sizes)) / sizes[:, None]
    squares = np.bincount(labels, weights * ((points - means[labels]) ** 2).sum(axis=1))
    pooled, into = squares.sum() / sizes.sum() or 1.0, np.arange(len(sizes))
    while (sizes >= MIN_CELLS).sum() > n_clusters:
        gaps, variances = cdist(means, means, "sqeuclidean"), (squares + PRIOR_CELLS * pooled) / (sizes + PRIOR_CELLS)
        counts = 1 / np.add.outer(1 / sizes, 1 / sizes)
        # The distance between two means, times its t statistic.
        kept, gone = _least_pair(gaps * np.sqrt(counts / np.add.outer(variances, variances)))
        squares[kept] += squares[gone] + counts[kept, gone] * gaps[kept, gone]
        squares = np.delete(squares, gone)
        sizes, means, into = _merged(sizes, means, into, kept, gone)
    is_kept = sizes >= min(MIN_CELLS, sizes.max())
    return cdist(means, means[is_kept]).argmin(axis=1)[into[labels]]


def _halved(points: np.ndarray, rows: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """Run 2-means on some rows, from their longest axis. Return the gain, the rows and the side that each is on."""
    centred = points[rows] - points[rows].mean(axis=0)
    side = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1] > 0
    for _ in range(6):
        if side.all() or not side.any():
            return 0.0, rows, side
        first, second = side @ centred / side.sum(), ~side @ centred / (~side).sum()
        side = centred @ (first - second) > (first @ first - second @ second) / 2
    return float(((first - second) ** 2).sum() * side.var() * np.sqrt(len(rows))), rows, side


def _fit_mixture(
    points: np.ndarray, weights: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Run EM from `labels`. Return the likeliest components, and the components' sizes, means and covariance."""
    weighted = points * weights[:, None]
    scatter, shares = weighted.T @ points, np.eye(labels.max() + 1)[:, labels]  # components × cells
    prior = PRIOR_CELLS * (scatter.diagonal().mean() / len(points) or 1.0) * np.eye(len(scatter))
    for _ in range(N_EM_STEPS):
        sizes = shares @ weights
        means = shares @ weighted / sizes[:, None]
        covariance = (scatter - sizes * means.T @ means + prior) / (sizes.sum() + PRIOR_CELLS)
        sizes, means = sizes[is_kept := sizes >= min(MIN_CELLS, sizes.max())], means[is_kept]
        slopes = np.linalg.solve(covariance, means.T).T
        logs = slopes @ points.T + (np.log(sizes) - (slopes * means).sum(axis=1) / 2)[:, None]
        shares = np.exp((logs - logs.max(axis=0)).clip(-50))
        shares /= shares.sum(axis=0)
    return logs.argmax(axis=0), sizes, means, covariance


def _merge_by_icl(sizes: np.ndarray, means: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Merge components while that raises the ICL, and return the new number of each.

    Two large components of equal size stay apart from 2.4 standard deviations on. A rare one must lie further out.
    """
    # Halfway to a sphere, since slices of one cloud make the covariance narrow across their borders.
    covariance = (covariance + covariance.diagonal().mean() * np.eye(len(covariance))) / 2
    means, into = means @ np.linalg.cholesky(np.linalg.inv(covariance)), np.arange(len(sizes))
    penalty = PENALTY * (means.shape[1] + 1) / 2 * np.log(sizes.sum())
    while len(sizes) > 1:
        totals = np.add.outer(sizes, sizes)
        share = sizes / totals
        # What a merge loses in fit, less what it saves on labels and parameters, for each cell.
        savings = entr(share) + entr(share.T) + penalty / totals
        losses = share * share.T * cdist(means, means, "sqeuclidean") / 2 - savings
        if losses[pair := _least_pair(losses)] > 0:
            break
        sizes, means, into = _merged(sizes, means, into, *pair)
    return into


def _least_pair(costs: np.ndarray) -> tuple[int, int]:
    """Return the row and the later column of the least cost."""
    return divmod(int(np.where(np.tri(len(costs), dtype=bool), np.inf, costs).argmin()), len(costs))


def _merged(
    sizes: np.ndarray, means: np.ndarray, into: np.ndarray, kept: int, gone: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Merge the cluster `gone` into the earlier one `kept`, and renumber `into` to match."""
    sizes, means = sizes.copy(), means.copy()
    means[kept] = np.average(means[[kept, gone]], axis=0, weights=sizes[[kept, gone]])
    sizes[kept] += sizes[gone]
    return np.delete(sizes, gone), np.delete(means, gone, axis=0), np.where(into == gone, kept, into - (into > gone))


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
