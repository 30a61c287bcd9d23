"""A scan statistic (Kulldorff 1997) for the regions of the cells' space whose share changes with a term.

Balls of several sizes are laid around random cells. Each ball's share of every specimen gets a moderated t, both as it
is and adjusted for the shell around it, which takes out what donors differ by over a wider area. The largest t is
compared with its permutation distribution (Westfall and Young 1993). Then the best ball's cells are set aside, and
the rest is scanned again.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from scphemd._core.common.blocks import row_blocks

from .model import Model, within
from .permutations import permutations

SIZES = 0.005 * 2.0 ** np.arange(7)  # the balls' shares of all cells
SHELL = 2  # a ball's shell reaches to the ball that is this many sizes larger
N_CENTRES, N_REFINING = 800, 100
PRIOR_FREEDOM = 4
MAX_REGIONS = 50
MAX_PVALUE = (
    0.25  # donors differ over wide areas, so beyond this, chance regions come in runs and pass for many findings
)


@dataclass(frozen=True)
class Balls:
    """Balls of each of the `SIZES` around some centres."""

    rings: np.ndarray  # centres × points: the smallest size that holds the point, or the number of sizes

    @classmethod
    def around(cls, centres: np.ndarray, points: np.ndarray, typical: np.ndarray) -> "Balls":
        """Lay balls around the positions `centres` of points × dimensions, to hold shares of the `typical` points."""
        rings, lengths = np.zeros((len(centres), len(points)), np.int8), (points**2).sum(axis=1)
        for block in row_blocks(len(centres), max(1, 2**21 // len(points))):
            squares = points[centres[block]] @ (-2 * points.T) + lengths  # but for a constant in each row
            for radius in np.sort(squares[:, typical], axis=1).T[(SIZES * len(typical)).astype(int)]:
                rings[block] += squares > radius[:, None]
        return cls(rings)

    def counts(self, cells: sparse.csr_array, points: np.ndarray) -> np.ndarray:
        """Return specimens × sizes × centres, counting some `points` of the points × specimens `cells`."""
        found, cells = [], cells[points]
        for block in row_blocks(len(self.rings), max(1, 2**22 // max(len(points), 1))):
            rings = self.rings[block][:, points]
            centres, members = np.nonzero(rings < len(SIZES))
            places = (rings[centres, members].astype(np.int32) * len(rings) + centres, members)
            inside = sparse.csr_array(
                (np.ones(len(members), np.float32), places), (len(SIZES) * len(rings), len(points))
            )
            found.append((inside @ cells).toarray().reshape(len(SIZES), len(rings), -1))
        return np.concatenate(found, axis=1).cumsum(axis=0).transpose(2, 0, 1)


@dataclass(frozen=True)
class Region:
    """The points of a ball that no earlier region holds, and its p-value, adjusted for all balls."""

    points: np.ndarray
    pvalue: float


class Scan:
    """The test of a model with one tested column, on the counts of any balls."""

    def __init__(self, model: Model, totals: np.ndarray, n_permutations: int, rng: np.random.Generator) -> None:
        self._model, self._totals = model, totals[:, None, None].astype(np.float32)
        own, self._others = model.bases()
        units, labels = model.units if model.splits_units else None, np.unique(own.round(9), return_inverse=True)[1]
        dealt = permutations(model.strata, n_permutations, rng, units=units, labels=labels.ravel())
        # The tested column is permuted, less what the other terms explain of it (Dekker et al. 2007).
        self._terms = _unit_length(self._residuals(own[dealt.orders.T, 0])).T.astype(np.float32)
        self.min_pvalue = float(np.mean(np.abs(self._terms @ self._terms[0]) > 1 - 1e-5))
        self._priors: np.ndarray | None = None

    def scores(self, counts: np.ndarray, *, permuted: bool = False) -> np.ndarray:
        """Return sizes × centres: the larger of each ball's two squared t's, but for a constant factor.

        If `permuted`, return the largest of all in each permutation instead. The first call sets the prior variances.
        """
        shape, inner = (len(self._model.term), *counts.shape[1:]), len(SIZES) - SHELL
        plain = self._roots(counts).reshape(shape)
        shells = _unit_length(self._roots(counts[:, SHELL:] - counts[:, :inner])).reshape(len(plain), inner, -1)
        adjusted = plain[:, :inner] - shells * np.einsum("isc,isc->sc", shells, plain[:, :inner])
        values = np.concatenate([plain, adjusted], axis=1)
        squares = np.einsum("isc,isc->sc", values, values)
        if self._priors is None:
            self._priors = np.median(squares, axis=1, keepdims=True) * PRIOR_FREEDOM / self._model.freedom() + 1e-12
        found = []
        for terms in np.array_split(self._terms, -(-len(self._terms) // 100)) if permuted else [self._terms[:1]]:
            explained = np.tensordot(terms, values, 1) ** 2
            explained[:, len(SIZES) :] /= (1 - np.tensordot(terms, shells, 1) ** 2).clip(1e-3)
            ratios = explained / ((squares - explained).clip(0) + self._priors)
            found.append(ratios.max(axis=(1, 2)) if permuted else ratios[0])
        if permuted:
            return np.concatenate(found)
        found[0][:inner] = np.maximum(found[0][:inner], found[0][len(SIZES) :])
        return found[0][: len(SIZES)]

    def _roots(self, counts: np.ndarray) -> np.ndarray:
        """Return rows × balls: the roots of the shares, less their mean at each yield if all specimens were alike."""
        expected = self._totals * (counts.sum(axis=0) / self._totals.sum())
        values = (np.sqrt(counts.clip(0)) - _mean_root(expected)) / np.sqrt(self._totals)
        return self._residuals(self._model.mean(values.reshape(len(counts), -1))).astype(np.float32)

    def _residuals(self, values: np.ndarray) -> np.ndarray:
        values = within(values, self._model.strata)
        return values - self._others @ (self._others.T @ values)


def changed_regions(
    scan: Scan,
    balls: Balls,
    counts: np.ndarray,
    points: np.ndarray,
    typical: np.ndarray,
    cells: sparse.csr_array,
    rng: np.random.Generator,
) -> Iterator[Region]:
    """Yield regions that share no points, the clearest first, until chance would often give as clear a one.

    `counts` are those of the `balls`. `points` are points × dimensions, and
    `cells` (points × specimens) counts the cells that each stands for.
    """
    is_free = np.ones(len(points), bool)
    null = scan.scores(counts, permuted=True)
    for _ in range(MAX_REGIONS):
        scores = scan.scores(counts)
        size, centre = np.unravel_index(scores.argmax(), scores.shape)
        members = np.flatnonzero((balls.rings[centre] <= size) & is_free)
        if (pvalue := float(np.mean(null >= scores.max() * (1 - 1e-4)))) > MAX_PVALUE or not len(members):
            return
        # A ball around another of its cells may fit the change better. The p-value stays that of the first.
        finer = Balls.around(rng.permutation(members)[:N_REFINING], points, typical)
        if (again := scan.scores(finer.counts(cells, np.flatnonzero(is_free)))).max() > scores.max():
            size, centre = np.unravel_index(again.argmax(), again.shape)
            members = np.flatnonzero((finer.rings[centre] <= size) & is_free)
        yield Region(members, pvalue)
        is_free[members] = False
        counts = counts - balls.counts(cells, members)


def region_qvalues(pvalues: np.ndarray) -> np.ndarray:
    """Return the false discovery rate among regions, from their adjusted p-values in the order of their discovery.

    Regions arise by chance about as a Poisson process (Chumbley and Friston 2009). No q-value is below the first
    p-value, so where nothing changed, any call is as rare as the level says.
    """
    pvalues = np.maximum.accumulate(pvalues)
    rates = np.minimum(-np.log1p(-pvalues) / np.arange(1, len(pvalues) + 1), pvalues)
    return np.maximum(np.minimum.accumulate(rates[::-1])[::-1], pvalues[:1])


def _unit_length(columns: np.ndarray) -> np.ndarray:
    return columns / (np.linalg.norm(columns, axis=0) + 1e-12)


def _mean_root(means: np.ndarray) -> np.ndarray:
    """Return the expected root of Poisson counts."""
    from scipy.stats import poisson

    roots, counts = np.linspace(0, 8, 65), np.arange(150)[:, None]
    shortfall = roots - (poisson.pmf(counts, roots**2) * np.sqrt(counts)).sum(axis=0)
    wanted = np.sqrt(means.clip(0))
    return wanted - np.interp(wanted, roots, shortfall)
