"""Treated wells against the controls of their own plates."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from scphemd._core.common.grouped import group_means, group_sums

MAD_TO_SD = 1.4826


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

    def pool_means(self, controls: np.ndarray) -> np.ndarray:
        """Average values of the control wells by pool."""
        return group_means(controls, self.control_pools, self.control_pools.max() + 1)

    def baseline(self, controls: np.ndarray) -> np.ndarray:
        """Return, for each treated well, the mean of its controls."""
        return self.pool_means(controls)[self.pools]

    @property
    def uses(self) -> sparse.csr_array:
        """Return conditions × pools: the wells of each condition that have each pool as their controls."""
        shape = len(self.n_replicates), self.control_pools.max() + 1
        return sparse.csr_array((np.ones(len(self.pools)), (self.conditions, self.pools)), shape=shape)

    @property
    def control_scale(self) -> np.ndarray:
        """Return the variance of each condition's mean baseline, in units of one well's."""
        return self.uses.power(2) @ (1 / np.bincount(self.control_pools)) / self.n_replicates**2

    @property
    def has_controls(self) -> np.ndarray:
        """Mark the conditions that have two control wells or more."""
        return (self.uses > 0) @ np.bincount(self.control_pools) > 1

    @property
    def freedom(self) -> int:
        """Return the degrees of freedom between all replicates of the screen."""
        return int((self.n_replicates - 1).sum() + (np.bincount(self.control_pools) - 1).sum())


def susceptibility(
    wells: Wells, treated: np.ndarray, baseline: np.ndarray, minimum: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and standard deviation of (T - C) / (T + C); NaN with under `minimum` wells that are not 0/0."""
    defined = treated + baseline > 0
    changes = (treated - baseline) / np.where(defined, treated + baseline, 1)
    counts, sums, squares = (
        group_sums(values, wells.conditions, len(wells.n_replicates)) for values in (defined, changes, changes**2)
    )
    mean = sums / np.where(counts >= minimum, counts, np.nan)
    return mean, np.sqrt((squares - sums * mean).clip(0) / np.where(counts > 1, counts - 1, np.nan))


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
    spread = np.maximum(MAD_TO_SD * (gaps - typical).abs().groupby(peers).transform("median"), typical / 2)
    return gaps, (gaps > np.maximum(0.05, typical + 4 * spread)).to_numpy()
