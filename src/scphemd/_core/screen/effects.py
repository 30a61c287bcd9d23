"""Treated wells against the controls of their own plates."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse, special

from scphemd._core.common.grouped import group_means, group_sums

MAX_TRACE = 0.02


@dataclass(frozen=True)
class Wells:
    """Each treated well's condition and control pool, and each control well's pool. All codes are in use."""

    conditions: np.ndarray
    pools: np.ndarray
    control_pools: np.ndarray

    @property
    def n_replicates(self) -> np.ndarray:
        """Return the number of wells of each condition."""
        return np.bincount(self.conditions)

    def means(self, values: np.ndarray) -> np.ndarray:
        """Average values of the treated wells by condition."""
        return group_means(values, self.conditions, len(self.n_replicates))

    def baseline(self, controls: np.ndarray) -> np.ndarray:
        """Return, for each treated well, the mean of its controls."""
        return group_means(controls, self.control_pools, self.control_pools.max() + 1)[self.pools]


def susceptibility(
    wells: Wells, treated: np.ndarray, baseline: np.ndarray, minimum: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and standard deviation of (T - C) / (T + C); NaN with under `minimum` wells that are not 0/0."""
    defined = treated + baseline > 0
    changes = (treated - baseline) / np.where(defined, treated + baseline, 1)
    counts, sums, squares = (
        group_sums(values, wells.conditions, len(wells.n_replicates)) for values in (defined, changes, changes**2)
    )
    mean = sums / np.where(counts >= minimum, counts, np.nan)
    return mean, np.sqrt((squares - sums * mean).clip(0) / np.where(counts > 1, counts - 1, np.nan))


def without_traces(treated: np.ndarray, lower: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """Set to 0 the estimates that cannot be told from 0, and that are small in themselves and beside their controls."""
    return np.where((lower <= 0) & (treated < np.minimum(MAX_TRACE, baseline / 4)), 0, treated)


def drop_pvalues(
    wells: Wells, treated: np.ndarray, controls: np.ndarray, least_variance: np.ndarray | float = 0.0
) -> np.ndarray:
    """Return the one-sided p-value of a fall, from a t-test with the variance of controls and treated wells."""
    n_replicates, pool_sizes = wells.n_replicates, np.bincount(wells.control_pools)
    shape = len(n_replicates), len(pool_sizes)
    uses = sparse.csr_array((np.ones(len(treated)), (wells.conditions, wells.pools)), shape=shape)
    pool_means = group_means(controls, wells.control_pools, len(pool_sizes))
    baseline = pool_means[wells.pools]
    change = wells.means(treated - baseline)
    # An effect scales each plate's own share. Where no plate has two controls, only the plates show how controls vary.
    replicated = ((uses > 0) @ (pool_sizes - 1) > 0)[wells.conditions, None]
    level = wells.means(baseline)[wells.conditions]
    proportion = np.divide(baseline, level, out=np.ones_like(level), where=replicated & (level != 0))
    squares = (uses > 0) @ group_sums((controls - pool_means[wells.control_pools]) ** 2, wells.control_pools, shape[1])
    squares += group_sums((treated - baseline - proportion * change[wells.conditions]) ** 2, wells.conditions, shape[0])
    freedom = ((uses > 0) @ (pool_sizes - 1) + n_replicates - 1)[:, None]
    variance = np.maximum(squares / freedom.clip(1), least_variance)
    scale = 1 / n_replicates + uses.power(2) @ (1 / pool_sizes) / n_replicates**2
    pvalues = special.stdtr(freedom.clip(1), change / np.sqrt(variance * scale[:, None] + 1e-30))
    # With one control well, identical replicates do not show that the controls agree too.
    return np.where((uses > 0) @ pool_sizes > 1, pvalues.T, 1).T


def consistency(effects: np.ndarray, series: np.ndarray, doses: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the median effect over the conditions of the same series at this dose or more, for this long or longer."""
    table = pd.DataFrame({"series": series, "row": np.arange(len(series))})
    own, other = table.merge(table, on="series")[["row_x", "row_y"]].to_numpy().T
    stronger = ~(doses[other] < doses[own]) & ~(times[other] < times[own])
    medians = pd.DataFrame(effects[other[stronger]]).groupby(own[stronger]).median().to_numpy()
    return np.where(np.isnan(effects), np.nan, medians)


def unusual_rows(shares: np.ndarray, groups: np.ndarray, peers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's total variation from its group's median, and whether that stands out among its `peers`.

    It does if it is over 0.05 and four robust standard deviations above the median. Groups under three get NaN.
    """
    by_group = pd.DataFrame(shares).groupby(groups)
    gaps = np.abs(shares - by_group.transform("median").to_numpy()).sum(axis=1) / 2
    gaps[np.bincount(groups)[groups] < 3] = np.nan
    typical = pd.Series(gaps).groupby(peers).transform("median")
    # Distances in few dimensions have a long tail, which a small sample's deviation underrates.
    spread = np.maximum(1.4826 * (gaps - typical).abs().groupby(peers).transform("median"), typical / 2)
    return gaps, (gaps > np.maximum(0.05, typical + 4 * spread)).to_numpy()
