"""Linear effects on shares, with errors that do not assume equal variances.

A share, unlike its logarithm or root, has the same expectation at any number of cells. So yield changes only the
variance, which every estimate here lets differ between specimens.
"""

from dataclasses import dataclass

import numpy as np

_ROUNDING = 1e-12


@dataclass(frozen=True)
class Estimate:
    """An effect `weights @ shares`, with its variance and degrees of freedom for each subtype."""

    weights: np.ndarray
    variance: np.ndarray
    freedom: np.ndarray | float


def two_groups(shares: np.ndarray, second: np.ndarray) -> Estimate:
    """Compare the means of two groups of at least two specimens, by Welch's or Student's t, whichever is less sure.

    Welch's alone rejects too often for a rare subtype, where a small group that is low by chance is also tight.
    """
    from scipy.stats import t

    sizes = np.array([[(~second).sum()], [second.sum()]])
    parts = np.array([shares[rows].var(axis=0, ddof=1) for rows in (~second, second)]) / sizes
    steady = np.maximum(parts, _ROUNDING**2)
    freedom = steady.sum(axis=0) ** 2 / (steady**2 / (sizes - 1)).sum(axis=0)
    weights, variance, residual = np.where(second, 1 / sizes[1], -1 / sizes[0]), parts.sum(axis=0), len(second) - 2
    pooled = (parts * sizes * (sizes - 1)).sum(axis=0) / residual * (weights @ weights)
    wider = t.ppf(0.975, residual) ** 2 * pooled > t.ppf(0.975, freedom) ** 2 * variance
    return Estimate(weights, np.where(wider, pooled, variance), np.where(wider, residual, freedom))


def slope(shares: np.ndarray, values: np.ndarray) -> Estimate:
    """Fit a line, with the HC2 variance and Bell and McCaffrey's degrees of freedom. No specimen may fix it alone."""
    centred = values - values.mean()
    weights = centred / (centred @ centred)
    basis = np.column_stack([np.full(len(values), len(values) ** -0.5), centred / np.linalg.norm(centred)])
    leverage = (basis**2).sum(axis=1)
    residuals = shares - basis @ (basis.T @ shares)
    terms = weights**2 / np.maximum(1 - leverage, _ROUNDING)
    spread = terms**2 @ (1 - 2 * leverage) + (((basis.T * terms) @ basis) ** 2).sum()
    freedom = (weights @ weights) ** 2 / spread if spread > 0 else 1.0
    return Estimate(weights, terms @ residuals**2, max(freedom, 1.0))


def within_blocks(shares: np.ndarray, values: np.ndarray, blocks: np.ndarray) -> Estimate:
    """Average the slopes of two or more blocks, in each of which `values` varies. For 0 and 1, it is the paired t."""
    weights, slopes = np.zeros(len(values)), []
    for block in np.unique(blocks):
        rows = blocks == block
        centred = values[rows] - values[rows].mean()
        weights[rows] = centred / (centred @ centred)
        slopes.append(weights[rows] @ shares[rows])
    return Estimate(weights / len(slopes), np.var(slopes, axis=0, ddof=1) / len(slopes), len(slopes) - 1)


def infer(estimate: Estimate, shares: np.ndarray, n_cells: np.ndarray | None, confidence: float) -> dict:
    """Return each subtype's `effect`, `lower`, `upper` and `pvalue`; the last three are NaN where nothing varies.

    Small specimens often all lack a rare subtype, and then seem to agree perfectly. So the variance is at least what
    counting cells would give if all specimens had the pooled share.
    """
    from scipy.stats import t

    effect, variance = estimate.weights @ shares, estimate.variance
    if n_cells is not None:
        pooled = n_cells @ shares / n_cells.sum()
        variance = np.maximum(variance, pooled * (1 - pooled) * (estimate.weights**2 / n_cells).sum())
    error = np.sqrt(variance)
    error[error <= _ROUNDING * np.linalg.norm(estimate.weights)] = np.nan
    margin = t.ppf((1 + confidence) / 2, estimate.freedom) * error
    pvalue = 2 * t.sf(np.abs(effect) / error, estimate.freedom)
    return {"effect": effect, "lower": effect - margin, "upper": effect + margin, "pvalue": pvalue}
