"""The ways to deal specimens out over a design, within strata."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, product
from math import factorial, prod

import numpy as np


@dataclass(frozen=True)
class Arrangements:
    """In arrangement `k`, specimen `i` takes row `orders[k, i]` of the design. The first is the one observed."""

    orders: np.ndarray
    exact: bool


def arrangements(design: np.ndarray, strata: np.ndarray, limit: int, rng: np.random.Generator) -> Arrangements:
    """List every distinct arrangement if at most `limit` differ from the one observed, and else draw `limit`."""
    kinds = np.unique(design, axis=0, return_inverse=True)[1].ravel()
    blocks = [np.flatnonzero(strata == stratum) for stratum in np.unique(strata)]
    count = prod(factorial(len(rows)) // prod(map(factorial, np.bincount(kinds[rows]))) for rows in blocks)
    orders = np.tile(np.arange(len(strata)), (min(count, limit + 1), 1))
    if count > limit + 1:
        for rows in blocks:
            orders[1:, rows] = rng.permuted(orders[1:, rows], axis=1)
        return Arrangements(orders, exact=False)

    # Rows go to places kind by kind, so the first deal is the observed one once the places are in that order too.
    blocks = [rows[np.argsort(kinds[rows], kind="stable")] for rows in blocks]
    deals = [list(_deals(rows.tolist(), np.unique(kinds[rows], return_counts=True)[1].tolist())) for rows in blocks]
    dealt = np.concatenate(blocks)
    for order, places in zip(orders, product(*deals), strict=True):
        order[np.concatenate(places)] = dealt
    return Arrangements(orders, exact=True)


def _deals(places: list[int], sizes: list[int]) -> Iterator[list[int]]:
    """Yield each division of `places` into consecutive groups of these sizes, starting with the order given."""
    if len(sizes) == 1:
        yield places
        return
    for chosen in combinations(places, sizes[0]):
        taken = set(chosen)
        for rest in _deals([place for place in places if place not in taken], sizes[1:]):
            yield [*chosen, *rest]
