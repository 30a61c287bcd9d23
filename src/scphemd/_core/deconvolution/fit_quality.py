"""How well a mixture of signatures explains a profile, and how sure its shares are. Signatures are types × genes."""

import numba
import numpy as np

from .log_fit import PSEUDOCOUNT, precision
from .nnls import combine, normal_equations
from .quantile import quantile

INTERVAL_Z = 1.645  # 90%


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
        observed = profile * common_scale(profile, fitted) + PSEUDOCOUNT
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
def common_scale(profile: np.ndarray, fitted: np.ndarray) -> float:
    """Return the factor that puts a profile above the fit, less its pseudocount, in half the well-expressed genes."""
    levels = fitted - PSEUDOCOUNT
    usable = (profile > 0) & (levels >= min(PSEUDOCOUNT, levels.mean()))
    return quantile(levels[usable] / profile[usable], 0.5) if usable.any() else 0.0


def share_intervals(
    shares: np.ndarray, covariances: np.ndarray, to_fractions: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Turn shares of RNA into fractions, with their lower and upper limits.

    `to_fractions`, types × reported types, divides by the RNA content and adds up the types that are reported as one.
    """
    amounts = np.einsum("st,tr->sr", shares, to_fractions)
    totals = amounts.sum(axis=1, keepdims=True)
    fractions = amounts / totals
    jacobians = (to_fractions.T - fractions[:, :, None] * to_fractions.sum(axis=1)) / totals[:, :, None]
    margins = INTERVAL_Z * np.sqrt(((jacobians @ covariances) * jacobians).sum(axis=2).clip(0))
    return fractions, (fractions - margins).clip(0), (fractions + margins).clip(max=1)
