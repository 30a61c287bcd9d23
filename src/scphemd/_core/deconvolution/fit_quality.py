"""How well a mixture of signatures explains a profile, and how sure its shares are. Signatures are types × genes."""

import numba
import numpy as np

from .log_fit import PSEUDOCOUNT, precision
from .nnls import combine, normal_equations

MIN_FOLD = 1.5


@numba.njit(nogil=True, cache=True)
def marker_fit(
    signature: np.ndarray,
    errors: np.ndarray,
    gene_weights: np.ndarray,
    profiles: np.ndarray,
    shares: np.ndarray,
    power: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each profile's correlation and error on the log scale, and the covariance of its shares.

    Noise is taken to multiply each gene. Each estimator then acts as least squares on the log scale that weighs a gene
    by its fitted value to some `power`: 0 for the log fit, 1 for ν-SVR and 2 for NNLS. That gives a sandwich formula.
    """
    n_types = len(signature)
    statistics, covariances = np.full((len(profiles), 2), np.nan), np.full((len(profiles), n_types, n_types), np.nan)
    for row, profile in enumerate(profiles):
        seen = ~np.isnan(profile)
        if np.isnan(shares[row]).any() or seen.sum() <= n_types or not (profile > 0).any():
            continue
        fitted = combine(signature, shares[row]) + PSEUDOCOUNT
        observed = _on_scale_of(profile, fitted) + PSEUDOCOUNT
        expected, found = np.log(fitted[seen]), np.log(observed[seen])
        expected, found = expected - expected.mean(), found - found.mean()
        spread = np.sqrt((expected**2).sum() * (found**2).sum())
        statistics[row] = (expected * found).sum() / max(spread, 1e-300), np.sqrt(((found - expected) ** 2).mean())

        certainty = precision(errors, shares[row], fitted)
        weights = seen * gene_weights * (certainty if power == 0 else (fitted / fitted.mean()) ** power)
        squares = np.zeros(len(seen))
        squares[seen] = (found - expected) ** 2 * seen.sum() / (seen.sum() - n_types)
        # A gene's own residual is too small where it rules the fit, and the common level where it is an outlier.
        noise = np.maximum(squares, (certainty * squares).sum() / seen.sum() / certainty)
        bread = normal_equations(signature, weights / fitted**2, fitted)[0]
        meat = normal_equations(signature, noise * weights**2 / fitted**2, fitted)[0]
        # With a ridge on both, identical types get a huge variance instead of none.
        ridge = 1e-10 * np.eye(n_types)
        inverse = np.linalg.inv(bread + np.trace(bread) * ridge)
        covariances[row] = inverse @ (meat + np.trace(meat) * ridge) @ inverse
    return statistics, covariances


@numba.njit(nogil=True, cache=True)
def _on_scale_of(profile: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """Scale a profile so that it exceeds the fit, less its pseudocount, in half of the well-expressed genes."""
    stride = len(profile) // 2000 + 1
    values, levels = profile[::stride], fitted[::stride] - PSEUDOCOUNT
    usable = (values > 0) & (levels >= min(PSEUDOCOUNT, levels.mean()))
    return profile * (np.median(levels[usable] / values[usable]) if usable.any() else 0.0)


@numba.njit(nogil=True, cache=True)
def unexplained_share(signature: np.ndarray, profiles: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return the share of each profile's RNA that lies far above the fit, less what lies as far below.

    Far is four standard deviations of the residuals, so a noisier platform hides more.
    """
    result = np.full(len(profiles), np.nan)
    for row, profile in enumerate(profiles):
        if np.isnan(shares[row]).any():
            continue
        fitted = combine(signature, shares[row]) + PSEUDOCOUNT
        observed = _on_scale_of(profile, fitted) + PSEUDOCOUNT
        stride = len(profile) // 2000 + 1
        ratios = observed[::stride] / fitted[::stride]
        ratios = ratios[np.isfinite(ratios) & (fitted[::stride] >= min(2 * PSEUDOCOUNT, fitted.mean()))]
        spread = 1.4826 * np.median(np.abs(np.log(ratios))) if len(ratios) else np.inf
        fold = max(MIN_FOLD, np.exp(4 * spread))
        excess, total = 0.0, 1e-300
        for found, expected in zip(observed, fitted):  # noqa: B905 (numba has no `strict`)
            if found > fold * expected or expected > fold * found:
                excess += found - expected
            if found > PSEUDOCOUNT:
                total += found - PSEUDOCOUNT
        result[row] = max(excess, 0) / total
    return result


def share_intervals(
    shares: np.ndarray, covariances: np.ndarray, content: np.ndarray, z: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Divide shares of RNA by each type's `content`, and return the fractions with their lower and upper limits."""
    totals = (shares / content).sum(axis=1, keepdims=True)
    fractions = shares / content / totals
    jacobians = (np.eye(len(content)) - fractions[:, :, None]) / content / totals[:, :, None]
    margins = z * np.sqrt(((jacobians @ covariances) * jacobians).sum(axis=2).clip(0))
    return fractions, (fractions - margins).clip(0), (fractions + margins).clip(max=1)
