"""Robust deconvolution on the log scale."""

import numba
import numpy as np

from .nnls import combine, normal_equations, solve_nonnegative

PSEUDOCOUNT = 8.0  # per million
PLATFORM_VARIANCE = 0.25  # of a gene's log ratio between platforms; the reference's own error is weighed against it
LOSS_SCALE = 1.5
TOLERANCE = 1e-6
MAX_ITERATIONS = 300


@numba.njit(nogil=True, cache=True)
def precision(errors: np.ndarray, shares: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """Return, from 0 to 1, how well the reference knows each gene of this mixture."""
    return 1 / (1 + combine(errors, shares**2) / (PLATFORM_VARIANCE * fitted**2))


@numba.njit(nogil=True, cache=True)
def fit_log(
    signature: np.ndarray, errors: np.ndarray, gene_weights: np.ndarray, profiles: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each profile's shares of RNA, and whether they converged. `signature` and `errors` are types × genes.

    This is Gauss-Newton with reweighting, on the residuals log(scale * profile + c) - log(shares @ signature + c).
    """
    n_types = len(signature)
    result, converged = np.full((len(profiles), n_types), np.nan), np.zeros(len(profiles), np.bool_)
    for row, profile in enumerate(profiles):
        prior = np.where(np.isnan(profile), 0, gene_weights)
        observed, shares = np.where(np.isnan(profile), 0, profile), np.full(n_types, 1 / n_types)
        if not (prior * observed).sum() > 0:
            continue
        observed *= ((prior * np.sqrt(combine(signature, shares))).sum() / (prior * np.sqrt(observed)).sum()) ** 2
        step, previous = 0.7, np.zeros(n_types)
        for _ in range(MAX_ITERATIONS):
            change = _reweighted_fit(signature, errors, prior, observed, shares) - shares
            step = step / 2 if (change * previous).sum() < -0.5 * (previous**2).sum() else min(1.1 * step, 1.0)
            converged[row] = np.abs(change).max() < TOLERANCE
            # The last step is whole, so that an absent type is exactly 0. No other may remove everything.
            shares += (1.0 if converged[row] else min(step, 0.7 / max(-change.sum(), 0.7))) * change
            observed /= shares.sum()
            shares /= shares.sum()
            previous = change
            if converged[row]:
                break
        result[row] = shares
    return result, converged


@numba.njit(nogil=True, cache=True)
def _reweighted_fit(
    signature: np.ndarray, errors: np.ndarray, prior: np.ndarray, observed: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    fitted = combine(signature, shares) + PSEUDOCOUNT
    weights, targets = precision(errors, shares, fitted), np.empty(len(fitted))
    for gene, expected in enumerate(fitted):
        residual = np.log((observed[gene] + PSEUDOCOUNT) / expected)
        damping = np.sqrt(1 + weights[gene] * (residual / LOSS_SCALE) ** 2)
        # Cells that the reference lacks can only add to a gene, so an excess is trusted less than a deficit.
        if residual > 0:
            damping *= np.sqrt(damping)
        weights[gene] *= prior[gene] / (damping * expected**2)
        targets[gene] = expected * (1 + residual) - PSEUDOCOUNT
    gram, target = normal_equations(signature, weights, targets)
    return solve_nonnegative(gram, target, shares)
