"""How far responses imitate a change of share, learned from the screen's own drugs (an empirical null, Efron 2004)."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from .changes import PRIOR_FREEDOM
from .reader import N_STEPS

PLAIN = 2.5  # standard errors, beyond which a change is no longer taken for chance while the model is learned


@dataclass(frozen=True)
class Null:
    """For each type, the `factor` on the prior variance from a response, and its degrees of `freedom`."""

    factor: np.ndarray
    freedom: np.ndarray


def survivors_rise(folds: np.ndarray, fallen: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return conditions × 1: the mean of the `folds` of the types that have not `fallen`, weighted by their shares."""
    weights = shares * ~fallen + 1e-12
    return np.average(folds, axis=1, weights=weights, keepdims=True).clip(1e-6)


def learn_null(
    folds: np.ndarray, from_noise: np.ndarray, from_response: np.ndarray, shares: np.ndarray, drugs: np.ndarray
) -> Null:
    """Fit a truncated normal to the central scores. Arrays are conditions × types, and each drug counts once.

    A fold has the variance `from_noise + factor * from_response`. Each type's factor is drawn towards that of all
    types, and that towards 1.
    """
    inside = special.erf(PLAIN / np.sqrt(2))
    truncated_variance = 1 - PLAIN * np.sqrt(2 / np.pi) * np.exp(-(PLAIN**2) / 2) / inside
    factor, once = np.ones(folds.shape[1]), 1 / np.bincount(drugs)[drugs, None]
    for _ in range(N_STEPS):
        variance = from_noise + factor * from_response + 1e-30
        fallen = folds - 1 < -PLAIN * np.sqrt(variance)
        # When one type falls the others truly rise, which says nothing of responses.
        squares = (folds / survivors_rise(folds, fallen, shares) - 1) ** 2 / variance
        weights = once * (~fallen & (squares < PLAIN**2)) * factor * from_response / variance
        sums, counts = factor * (weights * squares).sum(axis=0) / truncated_variance, weights.sum(axis=0)
        pooled = (sums.sum() + PRIOR_FREEDOM) / (counts.sum() + PRIOR_FREEDOM)
        factor = (sums + 2 * PRIOR_FREEDOM * pooled) / (counts + 2 * PRIOR_FREEDOM)
    return Null(factor, counts + PRIOR_FREEDOM + counts.sum() * PRIOR_FREEDOM / (counts.sum() + PRIOR_FREEDOM))
