"""Analysis of variance on distances (McArdle and Anderson 2001), permuting residuals (Freedman and Lane 1983)."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, product
from math import factorial, prod

import numpy as np

from scphemd._core.common.blocks import row_blocks

from .model import Model, basis, indicators

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Outcome:
    """One term's share of the variation, and its pseudo-F in every arrangement, the observed one first."""

    r2: float
    statistics: np.ndarray
    pvalue: float


def gower(distances: np.ndarray) -> np.ndarray:
    """Return the centred inner products of points that lie at these distances."""
    return _centred(-0.5 * distances**2)


def _centred(products: np.ndarray) -> np.ndarray:
    products -= products.mean(axis=0)
    return products - products.mean(axis=1, keepdims=True)


def _residual(products: np.ndarray, model: np.ndarray) -> np.ndarray:
    products = products - model @ (model.T @ products)
    return products - (products @ model) @ model.T


def _spread(products: np.ndarray, centres: np.ndarray, least: float) -> np.ndarray:
    """Return each specimen's studentised distance to its centre, for bases of columns × arrangements × specimens."""
    pulled = (centres.reshape(-1, len(products)) @ products).reshape(centres.shape).swapaxes(0, 1)
    centres = centres.swapaxes(0, 1)
    fitted = (pulled @ centres.swapaxes(1, 2)) @ centres
    free = 1 - (centres**2).sum(axis=1)
    squares = (np.diag(products) + ((fitted - 2 * pulled) * centres).sum(axis=1)) / np.maximum(free, _ROUNDING)
    return np.sqrt(np.where((squares > least) & (free > _ROUNDING), squares, 0))


class TermTest:
    """The test of one term, adjusted for the strata and the other terms, ready for any number of distance matrices."""

    def __init__(
        self,
        term: np.ndarray,
        others: np.ndarray,
        strata: np.ndarray,
        n_permutations: int,
        rng: np.random.Generator,
        units: np.ndarray | None = None,
    ) -> None:
        between = basis(indicators(strata))
        nuisance = basis(others, between)
        own = basis(term, between, nuisance)
        design = np.hstack([term, others])
        self.df, self._between = own.shape[1], between
        self._reduced, self._moving = np.hstack([between, nuisance]), np.hstack([own, nuisance])
        self.df_residual = len(strata) - self._reduced.shape[1] - self.df
        # Without the strata, since the two members of a pair always lie equally far from their own centre.
        self._centres = basis(np.column_stack([np.ones(len(strata)), design]))
        if units is None:
            dealt = arrangements(design, strata, n_permutations, rng)
        else:
            dealt = unit_arrangements(units, strata, n_permutations, rng)
        self._orders, self.exact, self.n_arrangements = dealt.orders, dealt.exact, len(dealt.orders)
        # Some arrangements only rename the groups, and so tie with the observed one whatever the data.
        own_kept = self._sums_of_squares(own @ own.T)[0]
        all_kept = self._sums_of_squares(self._moving @ self._moving.T)[1]
        same = (own_kept > self.df - _ROUNDING) & (all_kept > self._moving.shape[1] - _ROUNDING)
        self.min_pvalue = float(same.mean())

    def location(self, products: np.ndarray) -> Outcome:
        """Test whether the term moves the specimens, given `gower` of their distances."""
        total, residual = np.trace(products), _residual(products, self._reduced)
        left = np.trace(residual)
        if not left > _ROUNDING * total:
            return Outcome(0.0, np.zeros(self.n_arrangements), 1.0)
        own, modelled = self._sums_of_squares(residual)
        return self._outcome(own, modelled, left, total)

    def dispersion(self, products: np.ndarray) -> Outcome:
        """Test whether the term changes how far specimens lie from their fitted centres (Anderson 2006).

        The centres are fitted anew in every arrangement. Specimens that share a centre have correlated distances to
        it, so permuting those distances would reject too often.
        """
        residual, least = _residual(products, self._centres), _ROUNDING * np.trace(products)
        explained, left = np.empty((self.n_arrangements, self._moving.shape[1])), np.empty(self.n_arrangements)
        for block in row_blocks(self.n_arrangements, max(1, 2**20 // self._centres.size)):
            spread = _spread(residual, self._centres.T[:, self._orders[block]], least)
            centred = spread - (spread @ self._between) @ self._between.T
            centred *= np.ptp(centred, axis=1, keepdims=True) > _ROUNDING * spread.max(axis=1, keepdims=True)
            explained[block] = np.einsum("kic,ki->kc", self._moving[self._orders[block]], centred) ** 2
            left[block] = (centred**2).sum(axis=1)
        return self._outcome(explained[:, : self.df].sum(axis=1), explained.sum(axis=1), left, left[0] or 1.0)

    def _outcome(self, own: np.ndarray, modelled: np.ndarray, left: np.ndarray | float, total: float) -> Outcome:
        # EMD is not Euclidean, so a near-perfect fit can leave less than nothing.
        error = left - modelled
        statistics = np.full(len(own), np.inf)
        np.divide(own * self.df_residual, error * self.df, out=statistics, where=error > _ROUNDING * left)
        statistics[(error <= _ROUNDING * left) & (own <= _ROUNDING * left)] = 0
        return Outcome(float(own[0] / total), statistics, float(_n_reaching(statistics)[0] / len(statistics)))

    def _sums_of_squares(self, products: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return what the term explains in each arrangement, and what all terms do."""
        n_specimens, n_columns = self._moving.shape
        explained = np.empty((n_columns, self.n_arrangements))
        for block in row_blocks(self.n_arrangements, max(1, 2**20 // (n_specimens * n_columns))):
            moved = self._moving.T[:, self._orders[block]].reshape(-1, n_specimens)
            explained[:, block] = np.einsum("ij,ij->i", moved @ products, moved).reshape(n_columns, -1)
        return explained[: self.df].sum(axis=0), explained.sum(axis=0)


class ModelTest(TermTest):
    """The test of a model's term, on the inner products of specimens rather than of its rows."""

    def __init__(self, model: Model, n_permutations: int, rng: np.random.Generator) -> None:
        units = model.units if model.splits_units else None
        super().__init__(model.term, model.others, model.strata, n_permutations, rng, units)
        self.model = model

    def location(self, products: np.ndarray) -> Outcome:
        """Test whether the term moves the centres of the units' replicates."""
        return super().location(self._of_rows(products))

    def dispersion(self, products: np.ndarray) -> Outcome:
        """Test whether the term changes how those centres scatter."""
        return super().dispersion(self._of_rows(products))

    def _of_rows(self, products: np.ndarray) -> np.ndarray:
        if np.array_equal(self.model.rows, np.arange(len(products))):
            return products
        return _centred(self.model.mean(self.model.mean(products).T))


def any_pvalue(outcomes: list[Outcome]) -> float:
    """Test several distances at once, by how often an arrangement's lowest p-value is as low (Tippett's rule)."""
    lowest = np.min([_n_reaching(outcome.statistics) for outcome in outcomes], axis=0)
    return float((lowest <= lowest[0]).mean())


def _n_reaching(statistics: np.ndarray) -> np.ndarray:
    """Count for each statistic those that are as large, but for rounding."""
    least = statistics * (1 - 1e-7 * np.sign(statistics)) - _ROUNDING
    return len(statistics) - np.searchsorted(np.sort(statistics), least)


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


def unit_arrangements(units: np.ndarray, strata: np.ndarray, limit: int, rng: np.random.Generator) -> Arrangements:
    """Draw arrangements that swap whole units of one size and stratum, and shuffle within each (Winkler 2015)."""
    orders, sizes = np.tile(np.arange(len(units)), (limit + 1, 1)), np.bincount(units)[units]
    for size, stratum in np.unique(np.column_stack([sizes, strata]), axis=0):
        rows = np.flatnonzero((sizes == size) & (strata == stratum))
        members = rows[np.argsort(units[rows], kind="stable")].reshape(-1, size)
        swapped = members[rng.random((limit, len(members))).argsort(axis=1)]
        orders[1:, members] = rng.permuted(swapped, axis=2)
    return Arrangements(orders, exact=False)


def _deals(places: list[int], sizes: list[int]) -> Iterator[list[int]]:
    """Yield each division of `places` into consecutive groups of these sizes, starting with the order given."""
    if len(sizes) == 1:
        yield places
        return
    for chosen in combinations(places, sizes[0]):
        taken = set(chosen)
        for rest in _deals([place for place in places if place not in taken], sizes[1:]):
            yield [*chosen, *rest]
