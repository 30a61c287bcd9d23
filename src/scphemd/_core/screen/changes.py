"""From an estimated change in share to a fold change, its interval and its test. Arrays are conditions × types."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse, special

from scphemd._core.common.grouped import group_sums

from .effects import Wells

TAIL = 0.05  # on each side of an interval
_PRIOR_FREEDOM = 4


@dataclass(frozen=True)
class Changes:
    """Each `change` in share, the `share` that a complete loss would take away, and the variances of both."""

    change: np.ndarray
    share: np.ndarray
    treated: np.ndarray  # the variance from the treated wells, which more doses average away
    controls: np.ndarray  # from the controls, which doses share
    state: np.ndarray  # from changes of expression
    trend_state: np.ndarray  # the same for the mean with the lower doses
    freedom: np.ndarray
    treated_at_fold: np.ndarray  # `treated` at the estimated share, not at the controls'
    share_variance: np.ndarray

    @property
    def fold(self) -> np.ndarray:
        """Return the share as a multiple of the controls'; NaN if those have none."""
        return (1 + self.change / np.where(self.share > 0, self.share, np.nan)).clip(0)

    def pvalues(self) -> np.ndarray:
        """Return the one-sided p-value of a fall; 1 without a variance to judge it by."""
        errors = np.sqrt(self.treated + self.controls + self.state + 1e-30)
        return np.where(self.freedom > 0, special.stdtr(self.freedom.clip(1), self.change / errors), 1)

    def if_lost(self) -> "Changes":
        """Return what a complete loss would have looked like, if the share is as small as it may be."""
        return replace(self, change=-(self.share + special.ndtri(0.01) * np.sqrt(self.share_variance)).clip(0))

    def trend(self, weights: sparse.csr_array) -> "Changes":
        """Average each condition with its lower doses."""
        return replace(
            self,
            change=weights @ self.change,
            treated=weights.power(2) @ self.treated,
            controls=(weights @ np.sqrt(self.controls)) ** 2,
            state=self.trend_state,
        )

    def interval(self) -> tuple[np.ndarray, np.ndarray]:
        """Return Fieller's limits of the fold, which are open on a side where the share cannot be told from 0."""
        quantile = special.stdtrit(self.freedom.clip(1).round(), 1 - TAIL) ** 2
        change, share = np.maximum(self.change, -self.share), self.share
        # The controls' noise is in both the change and the share, and drops out where nothing is left.
        level = quantile * self.controls
        square = share**2 - quantile * self.share_variance - level
        middle = change * share + level
        constant = change**2 - quantile * (self.treated_at_fold + self.state) - level
        root = np.sqrt((middle**2 - square * constant).clip(0))
        bounded, shown = (square > 0) & (self.freedom > 0), (constant > 0) & (self.freedom > 0)
        with np.errstate(divide="ignore", invalid="ignore"):
            lower = np.where(bounded | shown & (change > 0), 1 + (middle - root) / square, 0)
            upper = np.where(bounded | shown & (change < 0), 1 + (middle + root) / square, np.inf)
        return np.where(share > 0, lower.clip(0), np.nan), np.where(share > 0, upper.clip(0), np.nan)


@dataclass(frozen=True)
class Scatter:
    """Sums of squares between a condition's wells and between its controls, and what scales a variance to a mean's."""

    treated: np.ndarray
    controls: np.ndarray
    freedom: np.ndarray
    treated_scale: np.ndarray
    control_scale: np.ndarray
    has_controls: np.ndarray

    def variance(self, shape: np.ndarray, n_free_types: int, screen_freedom: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a well's variance and its degrees of freedom, helped by the whole screen's multiple of `shape`."""
        known = shape > 0
        squares = self.treated + self.controls
        dispersion = (squares[known] / shape[known]).sum() / max((self.freedom * known).sum(), 1)
        prior = (screen_freedom * n_free_types - self.freedom).clip(0, _PRIOR_FREEDOM)
        freedom = self.freedom + prior
        # With one control well, identical replicates do not show that the controls agree too.
        return (squares + prior * dispersion * shape) / freedom.clip(1), freedom * self.has_controls + 0 * shape


def scatter(wells: Wells, treated: np.ndarray, controls: np.ndarray, *, proportional: bool = False) -> Scatter:
    """Measure how wells vary. An effect adds to each plate's own level, or is `proportional` to it."""
    n_replicates, pool_sizes, uses = wells.n_replicates, np.bincount(wells.control_pools), wells.uses
    pool_means = wells.pool_means(controls)
    baseline = pool_means[wells.pools]
    expected = wells.means(treated - baseline)[wells.conditions]
    control_freedom = (uses > 0) @ (pool_sizes - 1)
    if proportional:
        # Where no plate has two controls, only the plates show how controls vary.
        level, replicated = wells.means(baseline)[wells.conditions], (control_freedom > 0)[wells.conditions, None]
        expected = expected * np.divide(baseline, level, out=np.ones_like(level), where=replicated & (level != 0))
    by_pool = group_sums((controls - pool_means[wells.control_pools]) ** 2, wells.control_pools, len(pool_sizes))
    return Scatter(
        treated=group_sums((treated - baseline - expected) ** 2, wells.conditions, len(n_replicates)),
        controls=(uses > 0) @ by_pool,
        freedom=(control_freedom + n_replicates - 1)[:, None],
        treated_scale=1 / n_replicates[:, None],
        control_scale=wells.control_scale[:, None],
        has_controls=((uses > 0) @ pool_sizes > 1)[:, None],
    )


def share_changes(
    wells: Wells,
    treated: np.ndarray,
    controls: np.ndarray,
    n_cells: tuple[np.ndarray, np.ndarray] | None,
    *,
    estimated: bool,
) -> Changes:
    """Compare shares between wells. `n_cells` are those of treated and control wells, if they were counted."""
    share, after = wells.means(wells.baseline(controls)), wells.means(treated)
    spread = scatter(wells, treated, controls, proportional=True)
    variance, freedom = spread.variance(share * (1 - share), int(controls.any(axis=0).sum()) - 1, wells.freedom)
    one_cell = np.zeros((len(share), 1))
    if n_cells is not None:
        # At least the binomial variance in the smaller wells, since rare counts can agree between wells by chance.
        own, others = 1 / n_cells[0][:, None], wells.baseline(1 / n_cells[1][:, None])
        variance = np.maximum(variance, share * (1 - share) * wells.means(np.maximum(own, others)))
        one_cell = wells.means(own) * spread.treated_scale
    # The error of an estimate stays when the type is gone, but that of a count shrinks with it.
    scaled = variance if estimated else variance * after / np.where(share > 0, share, 1)
    at_fold = np.maximum(scaled, spread.treated / (wells.n_replicates[:, None] - 1).clip(1))
    return Changes(
        change=after - share,
        share=share,
        treated=variance * spread.treated_scale,
        controls=variance * spread.control_scale,
        state=np.zeros_like(share),
        trend_state=np.zeros_like(share),
        freedom=freedom,
        treated_at_fold=at_fold * spread.treated_scale + 3 * one_cell**2,  # no cell seen allows for three
        share_variance=np.zeros_like(share),
    )


def mean_change_pvalues(wells: Wells, treated: np.ndarray, controls: np.ndarray) -> np.ndarray:
    """Return the two-sided p-value of a t-test with the variance of controls and treated wells."""
    spread = scatter(wells, treated, controls, proportional=True)
    freedom = spread.freedom.clip(1)
    variance = (spread.treated + spread.controls) / freedom * (spread.treated_scale + spread.control_scale)
    statistic = wells.means(treated - wells.baseline(controls)) / np.sqrt(variance + 1e-30)
    return np.where(spread.has_controls & (spread.freedom > 0), 2 * special.stdtr(freedom, -np.abs(statistic)), 1)


def dose_weights(series: np.ndarray, doses: np.ndarray) -> sparse.csr_array:
    """Weigh each condition and the lower doses of its series by their ranks, for a slope from the controls."""
    order = np.lexsort((doses, series))
    ranks = np.arange(len(order)) - np.searchsorted(series[order], series[order]) + 1
    rows = np.repeat(np.arange(len(order)), ranks)
    steps_down = np.arange(len(rows)) - np.repeat(np.cumsum(ranks) - ranks, ranks)
    places = order[rows], order[rows - steps_down]
    totals = ranks * (ranks + 1) / 2
    return sparse.csr_array((ranks[rows - steps_down] / totals[rows], places), shape=(len(order),) * 2)


def fall_pvalues(changes: Changes, weights: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Return the p-value of a fall, by itself or as the end of a trend over doses, and that of the trend."""
    own, trend = changes.pvalues(), changes.trend(weights).pvalues()
    has_lower = (np.diff(weights.indptr) > 1)[:, None]
    # Lower doses may support a fall, but never stand in for one.
    either = 2 * np.where(own <= TAIL, np.minimum(own, trend), own)
    return np.where(has_lower, either.clip(max=1), own), np.where(has_lower, trend, np.nan)
