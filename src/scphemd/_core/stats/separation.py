"""How well distances separate known labels."""

from collections.abc import Sequence

import numpy as np
from threadpoolctl import threadpool_limits


def separation(distances: np.ndarray, labels: np.ndarray, *, ordered: bool) -> float:
    """Return ANOSIM's R; for `ordered` labels, Spearman's correlation of distances with differences in dense rank."""
    return float(_pair_ranks(distances, ordered=ordered) @ _pair_weights(labels, ordered=ordered))


def separation_test(
    matrices: Sequence[np.ndarray], labels: np.ndarray, orders: np.ndarray, *, ordered: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return each matrix's separation, and its one-sided p-value against the labels in each of the random `orders`."""
    from scipy.spatial.distance import squareform

    ranks = np.array([_pair_ranks(distances, ordered=ordered) for distances in matrices])
    weights = _pair_weights(labels, ordered=ordered)
    square = squareform(weights)
    with threadpool_limits(1):
        observed = ranks @ weights
        null = np.array([ranks @ squareform(square[order][:, order], checks=False) for order in orders])
    return observed, (1 + (null >= observed - 1e-12).sum(axis=0)) / (1 + len(orders))


def orders_within(strata: np.ndarray, n_orders: int, rng: np.random.Generator) -> np.ndarray:
    """Return rows of random permutations that keep each point in its stratum."""
    orders = np.empty((n_orders, len(strata)), np.intp)
    orders[:, np.argsort(strata, kind="stable")] = np.argsort(strata + rng.random(orders.shape), axis=1)
    return orders


# Both scores are the product of a vector that depends on the distances and one that depends on the labels.
def _pair_ranks(distances: np.ndarray, *, ordered: bool) -> np.ndarray:
    from scipy.spatial.distance import squareform

    ranks = _centred_ranks(squareform(distances, checks=False))
    return ranks / ((np.linalg.norm(ranks) or 1.0) if ordered else len(ranks) / 2)


def _pair_weights(labels: np.ndarray, *, ordered: bool) -> np.ndarray:
    from scipy.spatial.distance import pdist

    differences = pdist(np.unique(labels, return_inverse=True)[1][:, None])
    if ordered:
        ranks = _centred_ranks(differences)
        return ranks / np.linalg.norm(ranks)
    between = differences > 0
    return np.where(between, 1 / between.sum(), -1 / (~between).sum())


def _centred_ranks(values: np.ndarray) -> np.ndarray:
    from scipy.stats import rankdata

    return rankdata(values) - (len(values) + 1) / 2
