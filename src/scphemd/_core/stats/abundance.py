"""Linear effects on shares, with errors that do not assume equal variances.

A share, unlike its logarithm or root, has the same expectation at any number of cells. So yield changes only the
variance, which every estimate here lets differ between specimens.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .model import Model, basis, indicators

_ROUNDING = 1e-12


@dataclass(frozen=True)
class Estimate:
    """An effect `weights @ shares`, with its variance and degrees of freedom for each subtype."""

    weights: np.ndarray
    variance: np.ndarray
    freedom: np.ndarray | float


type Estimator = Callable[[np.ndarray], Estimate]


def estimator(model: Model) -> Estimator | None:
    """Return the fit that suits a model with one column, or None if its effect has no replication."""
    values = model.term[:, 0]
    is_binary = bool(np.isin(values, (0, 1)).all())
    if (robust := _least_squares(model, is_binary=is_binary)) is None:
        return None
    is_plain = is_binary and model.units is None and model.nuisance().shape[1] == 1
    return (lambda shares: two_groups(shares, values == 1)) if is_plain else robust


def two_groups(shares: np.ndarray, second: np.ndarray) -> Estimate:
    """Compare the means of two groups of at least two specimens, by Welch's or Student's t, whichever is less sure.

    Welch's alone rejects too often for a rare subtype, where a small group that is low by chance is also tight.
    """
    sizes = np.array([[(~second).sum()], [second.sum()]])
    parts = np.array([shares[rows].var(axis=0, ddof=1) for rows in (~second, second)]) / sizes
    steady = np.maximum(parts, _ROUNDING**2)
    freedom = steady.sum(axis=0) ** 2 / (steady**2 / (sizes - 1)).sum(axis=0)
    welch = Estimate(np.where(second, 1 / sizes[1], -1 / sizes[0]), parts.sum(axis=0), freedom)
    return _or_pooled(welch, (parts * sizes * (sizes - 1)).sum(axis=0), len(second) - 2)


def _or_pooled(robust: Estimate, squares: np.ndarray, freedom: int) -> Estimate:
    """Take the variance of equal errors where that gives the wider 95% interval."""
    from scipy.special import stdtrit

    pooled = squares / freedom * (robust.weights @ robust.weights)
    wider = stdtrit(freedom, 0.975) ** 2 * pooled > stdtrit(robust.freedom, 0.975) ** 2 * robust.variance
    return Estimate(robust.weights, np.where(wider, pooled, robust.variance), np.where(wider, freedom, robust.freedom))


def _least_squares(model: Model, *, is_binary: bool) -> Estimator | None:
    """Fit with Bell and McCaffrey's (2002) variance and degrees of freedom, by unit. On pairs it is the paired t."""
    nuisance = model.nuisance()
    if not (own := basis(model.term / (np.ptp(model.term) or 1.0), nuisance)).shape[1]:
        return None
    fitted, weights = np.hstack([own, nuisance]), own[:, 0] / (own[:, 0] @ model.term[:, 0])
    loadings = indicators(np.arange(len(own)) if model.units is None else model.units)
    for loading in loadings.T:
        rows = np.flatnonzero(loading)
        free, directions = np.linalg.eigh(np.eye(len(rows)) - fitted[rows] @ fitted[rows].T)
        parts, is_free = weights[rows] @ directions, free > 1e-9
        if (np.abs(parts[~is_free]) > 1e-6 * np.abs(weights).max()).any():  # this unit fixes the effect alone
            return None
        loading[rows] = directions[:, is_free] @ (parts[is_free] / np.sqrt(free[is_free]))
    loadings -= fitted @ (fitted.T @ loadings)
    products = loadings.T @ loadings
    freedom = max(np.trace(products) ** 2 / (products**2).sum(), 1.0)

    def estimate(shares: np.ndarray) -> Estimate:
        robust = Estimate(weights, ((loadings.T @ shares) ** 2).sum(axis=0), freedom)
        if not is_binary or model.units is not None:
            return robust
        squares = ((shares - fitted @ (fitted.T @ shares)) ** 2).sum(axis=0)
        return _or_pooled(robust, squares, len(fitted) - fitted.shape[1])

    return estimate


def infer(estimate: Estimate, shares: np.ndarray, n_cells: np.ndarray | None, confidence: float) -> dict:
    """Return each subtype's `effect`, `lower`, `upper` and `pvalue`; the last three are NaN where nothing varies.

    Small specimens often all lack a rare subtype, and then seem to agree perfectly. So the variance is at least what
    counting cells would give if all specimens had the pooled share.
    """
    if n_cells is None:
        return t_test(estimate, shares, 0.0, confidence)
    pooled = n_cells @ shares / n_cells.sum()
    return t_test(estimate, shares, pooled * (1 - pooled) * (estimate.weights**2 / n_cells).sum(), confidence)


def t_test(estimate: Estimate, values: np.ndarray, least_variance: np.ndarray | float, confidence: float) -> dict:
    """Return the `effect`, `lower`, `upper` and `pvalue` of each column."""
    from scipy.special import stdtr, stdtrit

    effect, error = estimate.weights @ values, np.sqrt(np.maximum(estimate.variance, least_variance))
    error[error <= _ROUNDING * np.linalg.norm(estimate.weights)] = np.nan
    margin = stdtrit(estimate.freedom, (1 + confidence) / 2) * error
    pvalue = 2 * stdtr(estimate.freedom, -np.abs(effect) / error)
    return {"effect": effect, "lower": effect - margin, "upper": effect + margin, "pvalue": pvalue}
