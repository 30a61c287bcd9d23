"""Robust deconvolution on the log scale."""

from typing import NamedTuple

import numba
import numpy as np

from .nnls import combine, normal_equations, solve_nonnegative

PSEUDOCOUNT = 8.0  # per million
PLATFORM_VARIANCE = 0.1  # of a gene's log ratio between platforms; the reference's own error is weighed against it
MAX_LEAK = 0.5
PRIOR_OFFSET = 0.05  # keeps the prior finite at 0, so that a type can be absent
TOLERANCE = 1e-6
MAX_ITERATIONS = 300


class Tuning(NamedTuple):
    """Constants of the fit. `leak` and `prior` grow with the square of a sample's mismatch, and vanish with it."""

    loss_scale: float = 2.0
    leak: float = 0.03  # of a marker into the other types' profiles, as ambient RNA and doublets cause
    prior: float = 0.012  # towards even shares; against the weight of a type's markers, so that few are not overruled
    dropout: float = 1.0  # how fast a marker loses weight as its log falls below every type's, where no mix can be


@numba.njit(nogil=True, cache=True)
def precision(errors: np.ndarray, shares: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """Return, from 0 to 1, how well the reference knows each gene of this mixture."""
    return 1 / (1 + combine(errors, shares**2) / (PLATFORM_VARIANCE * fitted**2))


@numba.njit(nogil=True, cache=True)
def fit_log(
    signature: np.ndarray,
    errors: np.ndarray,
    gene_weights: np.ndarray,
    profiles: np.ndarray,
    starts: np.ndarray,
    tuning: Tuning,
    tolerance: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each profile's shares of RNA, and whether they converged. `signature` and `errors` are types × genes.

    This is Gauss-Newton with reweighting, on the residuals log(scale * profile + c) - log(shares @ signature + c).
    A profile's mismatch is the mean square of those at its start.
    """
    n_types = len(signature)
    result, converged = np.full((len(profiles), n_types), np.nan), np.zeros(len(profiles), np.bool_)
    gaps = np.array([column.max() for column in signature.T]) - signature
    floor = np.array([column.min() for column in signature.T]) + PSEUDOCOUNT
    for row, profile in enumerate(profiles):
        weights = np.where(np.isnan(profile), 0, gene_weights)
        observed, shares = np.where(np.isnan(profile), 0, profile), starts[row].copy()
        if not (weights * observed).sum() > 0:
            continue
        fitted = combine(signature, shares)
        observed *= _root_scale(observed, fitted, weights)
        weights /= 1 + (tuning.dropout * np.log(np.maximum(floor / (observed + PSEUDOCOUNT), 1))) ** 2
        observed *= _root_scale(observed, fitted, weights)
        mismatch = (weights * np.log((observed + PSEUDOCOUNT) / (fitted + PSEUDOCOUNT)) ** 2).sum() / weights.sum()
        cleaned = np.maximum(signature - min(tuning.leak * mismatch**2, MAX_LEAK) * gaps, 0)
        step, previous = 1.0, np.zeros(n_types)
        for _ in range(MAX_ITERATIONS):
            gram, target = _linearised(cleaned, errors, weights, observed, shares, tuning.loss_scale)
            _add_prior(gram, target, shares, tuning.prior * mismatch**2 * weights.sum() / n_types)
            change = solve_nonnegative(gram, target, shares) - shares
            step = step / 2 if (change * previous).sum() < -0.5 * (previous**2).sum() else min(1.1 * step, 1.0)
            converged[row] = np.abs(change).max() < tolerance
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
def _root_scale(observed: np.ndarray, fitted: np.ndarray, weights: np.ndarray) -> float:
    return ((weights * np.sqrt(fitted)).sum() / (weights * np.sqrt(observed)).sum()) ** 2


@numba.njit(nogil=True, cache=True, error_model="numpy")
def _linearised(
    signature: np.ndarray,
    errors: np.ndarray,
    gene_weights: np.ndarray,
    observed: np.ndarray,
    shares: np.ndarray,
    loss_scale: float,
) -> tuple[np.ndarray, np.ndarray]:
    fitted = combine(signature, shares) + PSEUDOCOUNT
    weights, targets = precision(errors, shares, fitted), np.log((observed + PSEUDOCOUNT) / fitted)
    for gene in range(len(fitted)):
        residual = targets[gene]
        damping = np.sqrt(np.sqrt(1 + weights[gene] * (residual / loss_scale) ** 2))
        # Cells that the reference lacks can only add to a gene, so an excess is trusted less than a deficit.
        damping *= damping * damping if residual > 0 else 1.0
        weights[gene] *= gene_weights[gene] / (damping * fitted[gene] ** 2)
        targets[gene] = fitted[gene] * (1 + residual) - PSEUDOCOUNT
    return normal_equations(signature, weights, targets)


@numba.njit(nogil=True, cache=True)
def _add_prior(gram: np.ndarray, target: np.ndarray, shares: np.ndarray, strength: float) -> None:
    """Add a Newton step on -strength * sum(log(shares / shares.sum() + offset))."""
    slopes = 1 / (shares + PRIOR_OFFSET)
    target += strength * (shares * slopes**2 + slopes - (shares * slopes).sum())
    gram += np.diag(strength * slopes**2)
