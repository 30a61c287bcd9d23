"""Linear models of many features at once, with weights for sampling and moderated variances (Smyth 2004)."""

from dataclasses import dataclass

import numpy as np
from scipy.special import digamma, fdtri, polygamma, stdtr, stdtrit

from .model import Model, basis, indicators

MIN_GENES = 100  # fewer features are a panel, whose total is no measure of depth
MIN_EXPECTED_COUNT = 2  # below this, the mean of a log count depends on the depth
OUTLYING = 0.1
_MIN_TO_NORMALISE = 50
_STEPS_PER_DOUBLING = 2


@dataclass(frozen=True)
class Measured:
    """Specimens × features. A value's sampling variance is its feature's `noise` over its specimen's `size`."""

    values: np.ndarray
    sizes: np.ndarray
    noise: np.ndarray
    tested: np.ndarray
    is_counts: bool = False


def from_means(sums: np.ndarray, squares: np.ndarray, n_cells: np.ndarray) -> Measured:
    """Return the mean cells, given each specimen's sums of values and of their squares."""
    means = sums / n_cells[:, None]
    within = (squares - sums * means).sum(axis=0).clip(0) / max((n_cells - 1).sum(), 1)
    return Measured(means, n_cells, within, np.ptp(means, axis=0) > 1e-7 * np.abs(means).max(axis=0))


def from_counts(sums: np.ndarray, depths: np.ndarray) -> Measured:
    """Return log2 counts per million, with depths corrected so that the typical gene does not differ."""
    rates = sums.sum(axis=0) / depths.sum()
    tested = rates * np.quantile(depths, 0.25) >= MIN_EXPECTED_COUNT
    logs = np.log2((sums + 0.5) / depths[:, None] * 1e6)
    if tested.sum() >= _MIN_TO_NORMALISE:
        common = logs[:, rates >= np.median(rates[tested])]
        logs -= np.median(common - common.mean(axis=0), axis=1)[:, None]
    return Measured(logs, depths, 1 / (np.log(2) ** 2 * rates.clip(1e-300)), tested, is_counts=True)


@dataclass(frozen=True)
class Fit:
    """Each feature's effect, whose variance is `unscaled` times that of the residuals.

    It is `excess` times as large if each row is judged by its own residual (MacKinnon and White's HC2).
    """

    effect: np.ndarray
    unscaled: np.ndarray
    variance: np.ndarray
    freedom: int
    excess: np.ndarray | float = 1.0


def least_squares(values: np.ndarray, model: Model, variances: np.ndarray, correlation: float = 0.0) -> Fit:
    """Fit rows × features, given the rows' relative variances and the correlation within a unit."""
    nuisance = model.nuisance()
    columns = np.hstack([model.term, nuisance, values]) / np.sqrt(variances)[:, None]
    if correlation and model.units is not None:
        sizes = np.bincount(model.units)[model.units, None]
        kept = np.sqrt((1 - correlation) / (1 + (sizes - 1) * correlation))
        members = indicators(model.units)
        columns = (columns - (1 - kept) * (members @ (members.T @ columns)) / sizes) / np.sqrt(1 - correlation)
    n_terms = 1 + nuisance.shape[1]
    others = np.linalg.qr(columns[:, 1:n_terms])[0]
    columns -= others @ (others.T @ columns)
    term, values = columns[:, 0], columns[:, n_terms:]
    effect, freedom = term @ values / (term @ term), len(term) - n_terms
    squares, influence = (values - np.outer(term, effect)) ** 2, term**2 / (term @ term)
    variance, free = squares.sum(axis=0) / freedom, 1 - influence - (others**2).sum(axis=1)
    excess = (influence / np.where(free > 1e-9, free, np.inf)) @ squares / variance.clip(1e-300)
    return Fit(effect, np.full(len(effect), 1 / (term @ term)), variance, freedom, excess)


def prior(variances: np.ndarray, freedom: int) -> tuple[float, float]:
    """Return the variance that features share and its degrees of freedom, from the moments of the logs."""
    from scipy.optimize import brentq

    if len(variances) < 3 or not np.median(variances) > 0:
        return 0.0, 0.0
    logs = np.log(variances.clip(1e-5 * np.median(variances))) - digamma(freedom / 2) + np.log(freedom / 2)
    excess = max(logs.var(ddof=1) - float(polygamma(1, freedom / 2)), 1e-8)
    half = brentq(lambda x: float(polygamma(1, x)) - excess, 1e-6, 1e9)
    return float(np.exp(logs.mean() + digamma(half) - np.log(half))), 2 * half


def moderated_test(fit: Fit, confidence: float) -> dict[str, np.ndarray]:
    """Return the `effect`, its `lower` and `upper` ends, the moderated `t` and its `pvalue`."""
    shared, weight = prior(fit.variance, fit.freedom)
    variance = (weight * shared + fit.freedom * fit.variance) / (weight + fit.freedom)
    if weight:  # A feature that varies far more than the rest, as when only some donors respond, keeps its variance.
        variance = np.where(fit.variance > shared * fdtri(fit.freedom, weight, 1 - OUTLYING), fit.variance, variance)
    error = np.sqrt(fit.unscaled * variance)
    error[error <= 1e-10 * np.abs(fit.effect)] = np.nan
    freedom = min(fit.freedom + weight, fit.freedom * len(error))
    margin, t = stdtrit(freedom, (1 + confidence) / 2) * error, fit.effect / error
    ends = {"lower": fit.effect - margin, "upper": fit.effect + margin}
    return {"effect": fit.effect, **ends, "t": t, "pvalue": 2 * stdtr(freedom, -np.abs(t))}


def row_variances(measured: Measured, model: Model) -> tuple[np.ndarray, np.ndarray]:
    """Return rows × kinds of variance, sampling plus what specimens differ by beyond it, and each feature's kind."""
    values, noise = model.mean(measured.values[:, measured.tested]), measured.noise[measured.tested]
    sampling, nuisance = model.variance_of_mean(1 / measured.sizes[:, None]), model.nuisance()
    fitted = np.hstack([nuisance, basis(model.term / np.ptp(model.term), nuisance)])
    free = 1 - (fitted**2).sum(axis=1)
    beyond = ((values - fitted @ (fitted.T @ values)) ** 2).sum(axis=0) - noise * (free @ sampling)
    beyond /= free.sum()
    if measured.is_counts:  # the log of a rare gene is mostly sampling, so genes are weighted by their level
        between = max(np.median(beyond[noise <= np.median(noise)]), 0.01)
        levels, kinds = np.unique(np.rint(_STEPS_PER_DOUBLING * np.log2(noise)), return_inverse=True)
        return sampling * 2 ** (levels / _STEPS_PER_DOUBLING) + between, kinds
    varies = noise > 1e-12 * noise.max()
    ratio = np.median(beyond[varies] / noise[varies]) if varies.any() else 1.0
    # However alike specimens seem, the largest may not outweigh the typical one by far.
    variances = sampling + max(ratio, np.median(sampling) / 4)
    return variances / variances.mean(), np.zeros(len(noise), int)


def unit_correlation(values: np.ndarray, model: Model) -> float:
    """Return the correlation of rows from one unit, averaged over the features, unless units are strata."""
    if model.units is None or not model.splits_units:
        return 0.0
    residuals = []
    for strata in (indicators(model.strata), indicators(model.units)):
        fitted = basis(np.hstack([model.term / np.ptp(model.term), model.others, strata]))
        if fitted.shape[1] >= len(values):
            return 0.5
        residuals.append(((values - fitted @ (fitted.T @ values)) ** 2).sum(axis=0) / (len(values) - fitted.shape[1]))
    return float(np.clip(1 - np.mean(residuals[1] / residuals[0].clip(1e-300)), 0, 0.95))


def feature_tests(measured: Measured, model: Model, confidence: float) -> dict[str, np.ndarray]:
    """Return `moderated_test` for the features that can be tested."""
    values = model.mean(measured.values[:, measured.tested])
    variances, kinds = row_variances(measured, model)
    correlation, parts = unit_correlation(values, model), np.empty((3, len(kinds)))
    # A small group that scatters widely would pass for a shift. Pairs have no groups, only differences.
    has_groups = not model.is_paired and np.bincount(model.strata).max() > 2
    for kind, own in enumerate(variances.T):
        fit = least_squares(values[:, kinds == kind], model, own, correlation)
        parts[:, kinds == kind] = fit.effect, fit.unscaled * np.maximum(fit.excess * has_groups, 1), fit.variance
    return moderated_test(Fit(parts[0], parts[1], parts[2], fit.freedom), confidence)
