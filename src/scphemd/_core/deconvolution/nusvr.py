"""Deconvolution by linear nu-SVR, as in CIBERSORT (Newman et al. 2015)."""

from dataclasses import dataclass

import numpy as np

from .tube import TubeRegression

NUS = (0.25, 0.5, 0.75)

# A standardised weight below this is the solver's rendering of zero, which rescaling must not blow up to a fraction.
_SMALLEST_WEIGHT = 1e-6


@dataclass(frozen=True)
class SvrFits:
    """The best fit of each profile. One without a fit is NaN throughout, and has not converged."""

    weights: np.ndarray
    nu: np.ndarray
    rmse: np.ndarray
    r: np.ndarray
    converged: np.ndarray


def fit_nusvr(signature: np.ndarray, profiles: np.ndarray) -> SvrFits:
    """Fit linear `profiles` (profiles x genes) to a linear `signature` (genes x types), each at its best nu.

    A gene that is not finite in a profile is dropped for that profile, before either side is standardised. A profile
    has no fit if it is constant, has no more genes than there are types, or gets no positive weight. `rmse` and `r`
    compare the standardised profile with the standardised signature times the fractions.
    """
    signature, profiles = np.asarray(signature, dtype=np.float64), np.asarray(profiles)
    if signature.ndim != 2 or signature.size == 0 or profiles.shape[1:] != signature.shape[:1]:
        raise ValueError(f"A signature of shape {signature.shape} does not suit profiles of shape {profiles.shape}.")
    if not np.isfinite(signature).all():
        raise ValueError("The signature must be finite.")
    n_profiles, n_types = len(profiles), signature.shape[1]
    weights = np.full((n_profiles, n_types), np.nan)
    nu, rmse, r = np.full((3, n_profiles), np.nan)
    converged = np.zeros(n_profiles, dtype=bool)

    prepared_genes = np.zeros(len(signature), dtype=bool)
    for row, profile in enumerate(profiles):
        genes = np.isfinite(profile)
        if np.count_nonzero(genes) <= n_types:
            continue
        if not np.array_equal(genes, prepared_genes):
            prepared_genes, features = genes, _standardise(signature[genes])
            regression = TubeRegression(features)
        target = _standardise(profile[genes].astype(np.float64))
        if not target.any():
            continue

        candidates, solved = regression.fit(target, NUS)
        candidates[candidates < _SMALLEST_WEIGHT] = 0.0
        totals = candidates.sum(axis=1)
        usable = np.flatnonzero(totals > 0)
        if len(usable) == 0:
            continue
        fractions = candidates[usable] / totals[usable, None]
        fitted = fractions @ features.T
        errors = np.sqrt(np.square(fitted - target).mean(axis=1))
        best = errors.argmin()
        weights[row], nu[row], rmse[row] = fractions[best], NUS[usable[best]], errors[best]
        r[row] = _standardise(fitted[best]) @ target / (len(target) - 1)
        converged[row] = solved.all()
    return SvrFits(weights, nu, rmse, r.clip(-1.0, 1.0), converged)


def _standardise(values: np.ndarray) -> np.ndarray:
    """Scale by one mean and one sample SD, as R does. Constant values become zeros."""
    spread = np.ptp(values)
    if spread == 0:
        return np.zeros_like(values)
    centred = (values - values.mean()) / spread  # Squares of an extreme scale would overflow.
    return centred * np.sqrt((centred.size - 1) / np.vdot(centred, centred))
