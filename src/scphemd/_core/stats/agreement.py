"""How far two analyses of the same specimens agree: Mantel's (1967) test and the adjusted Rand index.

See docs/annotating.md. Throughout, `orders` are permutations × specimens, and do not include the observed order.
"""

import numpy as np
from scipy.spatial.distance import squareform

from .ranks import centred_ranks

MIN_SHIFT, TIMES_USUAL = 0.25, 2.5


def distance_agreement(first: np.ndarray, second: np.ndarray, orders: np.ndarray) -> tuple[float, float]:
    """Return Spearman's correlation of two specimens × specimens distance matrices, and Mantel's one-sided p-value."""
    ranks = [centred_ranks(squareform(matrix, checks=False)) for matrix in (first, second)]
    if not (norm := np.prod(np.linalg.norm(ranks, axis=1))):
        return np.nan, np.nan
    return float(ranks[0] @ ranks[1] / norm), _pvalue(squareform(ranks[0]), squareform(ranks[1]), orders)


def group_agreement(first: np.ndarray, second: np.ndarray, orders: np.ndarray) -> tuple[float, float]:
    """Return the adjusted Rand index of two groupings (a code for each specimen), and its one-sided p-value.

    Both are NaN if either grouping has one group, or only groups of one.
    """
    from sklearn.metrics import adjusted_rand_score

    if not all(1 < len(np.unique(codes)) < len(codes) for codes in (first, second)):
        return np.nan, np.nan
    # With the groups' sizes fixed, the index rises with the number of pairs that are together in both.
    return adjusted_rand_score(first, second), _pvalue(first[:, None] == first, second[:, None] == second, orders)


def _pvalue(first: np.ndarray, second: np.ndarray, orders: np.ndarray) -> float:
    """Return how often permuting the specimens of `second` matches it to `first` as well. Both are square."""
    observed = (first * second).sum()
    as_large = sum((first * second[order][:, order]).sum() >= observed - 1e-12 * abs(observed) for order in orders)
    return float((1 + as_large) / (1 + len(orders)))


def in_own_unit(distances: np.ndarray) -> np.ndarray:
    """Divide specimens × specimens distances by their mean, since every fit has a unit of its own."""
    return distances / (squareform(distances, checks=False).mean() or 1.0)


def shifts(first: np.ndarray, second: np.ndarray, n_cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the median change of each specimen's distances to the others, and whether that change stands out.

    `first` and `second` are specimens × specimens. The median keeps one specimen that moves from making all the others
    seem to. A specimen with fewer `n_cells` than most may move further, in proportion to its sampling error.
    """
    changes = np.abs(first - second)[~np.eye(len(first), dtype=bool)].reshape(len(first), -1)
    shift = np.median(changes, axis=1)
    usual = np.median(shift) * np.sqrt(np.median(n_cells) / n_cells).clip(1)
    return shift, shift > np.maximum(MIN_SHIFT, TIMES_USUAL * usual)
