"""Allowing for unequal numbers of cells (yields), by rarefying specimens or by stratifying on their yield.

See docs/statistics.md.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import betainc

from .model import Model, within
from .views import common_depth

LEVEL = 0.05
STRAGGLER_RATIO = 5  # a specimen with so many times fewer cells than its peers is left out of a rarefied test
MAX_RATIO = 1.5  # of the variances within a stratum


@dataclass(frozen=True)
class BinCounts:
    """Specimens × bins counts of cells, and the bins × bins ground distance.

    After `tl.with_yield`, each specimen also has a `missing` share. It is never resampled, and is the last bin of
    `ground`.
    """

    counts: np.ndarray
    ground: np.ndarray
    missing: np.ndarray | None = None

    @property
    def totals(self) -> np.ndarray:
        """Each specimen's number of cells."""
        return self.counts.sum(axis=1)

    def histograms(self, counts: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        """Turn cells drawn from the specimens in `rows` into shares of the bins of `ground`."""
        shares = counts / counts.sum(axis=1, keepdims=True)
        if self.missing is None:
            return shares
        missing = self.missing[rows, None]
        return np.hstack([shares * (1 - missing), missing])

    def draw(self, rows: np.ndarray | slice, depths: np.ndarray | int, rng: np.random.Generator) -> np.ndarray:
        """Return the histograms of these specimens, rarefied."""
        return self.histograms(rarefied(self.counts[rows], depths, rng), rows)


def whole_counts(shares: np.ndarray, n_cells: np.ndarray) -> np.ndarray:
    """Turn specimens × bins shares into whole counts that sum to `n_cells`, by the largest remainders."""
    totals = np.rint(n_cells).astype(np.int64)[:, None]
    exact = shares * totals
    counts = np.floor(exact).astype(np.int64)
    ranks = np.argsort(np.argsort(counts - exact, axis=1, kind="stable"), axis=1)
    return counts + (ranks < totals - counts.sum(axis=1, keepdims=True))


def rarefied(counts: np.ndarray, depths: np.ndarray | int, rng: np.random.Generator) -> np.ndarray:
    """Draw `depths` cells from each row of specimens × bins counts, without replacement."""
    depths = np.broadcast_to(depths, len(counts))
    return np.array([rng.multivariate_hypergeometric(row, depth) for row, depth in zip(counts, depths, strict=True)])


def fair_depth(model: Model, n_cells: np.ndarray) -> int | None:
    """Return the yield to rarefy to, if the model's term predicts the specimens' `n_cells` by an F-test of their logs.

    Otherwise there is none: yield cannot pass for the term, and rarefying would only lose cells.
    """
    (own, others), freedom = model.bases(), model.freedom()
    logs = within(model.mean(np.log(n_cells.clip(1), dtype=float)[:, None]), model.strata)
    explained, left = ((own.T @ logs) ** 2).sum(), (logs**2).sum() - ((others.T @ logs) ** 2).sum()
    if freedom < 1 or explained < 1e-12:
        return None
    pvalue = betainc(freedom / 2, own.shape[1] / 2, np.clip(1 - explained / left, 0, 1))
    return common_depth(n_cells[:, None]) if pvalue <= LEVEL else None


def median_pvalue(pvalues: np.ndarray | list[float]) -> float:
    """Combine the p-values of several draws: the level at which more than half of them reject."""
    return float(np.sort(pvalues)[len(pvalues) // 2])


def yield_strata(shares: np.ndarray, n_cells: np.ndarray) -> np.ndarray:
    """Group the specimens whose expected scatter is similar, and return each one's code.

    `shares` are specimens × bins. The scatter is that of sampling `n_cells`, plus the true difference between
    neighbours, so yields need not match where specimens differ by far more than sampling.
    """
    from scipy.spatial import KDTree

    sampling = (shares * (1 - shares)).sum(axis=1).mean() / n_cells
    # Neighbours rather than the whole cohort, since a map's later axes show noise however large its first is.
    gaps = KDTree(shares).query(shares, k=2)[0][:, 1]
    variances = sampling + max(np.median(gaps**2 / 2 - sampling), 0)
    starts = [variances.min()]
    while (beyond := variances > MAX_RATIO * starts[-1]).any():
        starts.append(variances[beyond].min())
    return np.searchsorted(starts, variances, side="right") - 1
