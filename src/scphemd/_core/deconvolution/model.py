"""Deconvolving one block of profiles, by any method, with either correction for the platform."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from .combat import Moments, combat
from .fit_quality import INTERVAL_Z, marker_fit, share_intervals
from .log_fit import TOLERANCE, Tuning, fit_log
from .nnls import fit_nnls
from .nusvr import fit_nusvr
from .unknown import Background, compression, judge

type Method = Literal["robust", "nusvr", "nnls"]

# How a method's weight on a gene grows with its expression, as the power that `marker_fit` takes.
WEIGHT_POWER = {"robust": 0, "nusvr": 1, "nnls": 2}
TUNING = Tuning()
ROUGH_TOLERANCE = 1e-3
MAX_STRETCH = 4.0
STRETCH_DOUBT = 1.5  # one power undoes a platform's compression only roughly
# The mismatch between a reference and real bulk does not average out over genes. In proportion to it:
MARKER_CORRELATION = 0.04  # between the errors of one type's markers
TYPE_BIAS = 0.6  # standard deviation of the log of a factor on all of a type's genes
TYPE_VARIATION = 2.0  # squared coefficient of variation: 1 for the reference's cells, as much again for the sample's
N_ARTIFICIAL = 1000


@dataclass(frozen=True)
class Model:
    """A signature on the genes that it shares with the bulk, and how to fit it."""

    method: Method
    signature: np.ndarray  # types × shared genes, per million
    markers: np.ndarray  # positions among those genes
    gene_weights: np.ndarray  # of the markers
    errors: np.ndarray  # types × markers
    content: np.ndarray  # what shares of RNA are divided by
    n_cells: np.ndarray  # behind each profile; infinite if unknown
    background: Background
    content_error: float = 0.0  # standard deviation of its log
    members: np.ndarray | None = None  # types × reported types, if some are added up
    refitted: np.ndarray | None = None  # the markers' signature after S-mode
    adjustment: tuple[np.ndarray, np.ndarray] | None = None  # of the markers' logs, from B-mode

    @property
    def design(self) -> np.ndarray:
        """Return the uncorrected signature of the markers."""
        return self.signature.take(self.markers, axis=1)

    @property
    def fitted_design(self) -> np.ndarray:
        """Return the signature of the markers that profiles are fitted to."""
        return self.design if self.refitted is None else self.refitted

    def marker_logs(self, profiles: np.ndarray) -> np.ndarray:
        """Return the markers' log2(1 + x) in profiles scaled to the signature's total; NaN for an empty profile."""
        totals = np.nansum(profiles, axis=1, keepdims=True)
        wanted = ~np.isnan(profiles) @ self.signature.mean(axis=0)[:, None]
        return np.log2(1 + profiles.take(self.markers, axis=1) * wanted / np.where(totals > 0, totals, np.nan))


def _rough_shares(model: Model, marked: np.ndarray) -> np.ndarray:
    """Fit while trusting the reference fully, to learn how far each profile is from it."""
    even = np.full((len(marked), len(model.content)), 1 / len(model.content))
    plain = TUNING._replace(leak=0.0, prior=0.0, dropout=0.0)
    return fit_log(model.fitted_design, model.errors, model.gene_weights, marked, even, plain, ROUGH_TOLERANCE)[0]


def _stretch(model: Model, profiles: np.ndarray) -> tuple[np.ndarray | None, np.ndarray | None, np.ndarray]:
    """Return a first, uncorrected robust fit, each profile's compression, and the power that undoes it."""
    if model.method != "robust":
        return None, None, np.ones(len(profiles))
    starts = _rough_shares(replace(model, refitted=None), profiles.take(model.markers, axis=1))
    narrowing = compression(model.background, profiles, starts)
    return starts, narrowing, np.nan_to_num(narrowing, nan=1).clip(1, MAX_STRETCH)


def estimate_shares(
    model: Model, marked: np.ndarray, starts: np.ndarray | None = None
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the shares of RNA from the markers' values, NaN where there is no fit, and what the solver reports."""
    design, report = model.fitted_design, {}
    if model.method == "robust":
        starts = _rough_shares(model, marked) if starts is None else starts
        shares, report["converged"] = fit_log(
            design, model.errors, model.gene_weights, marked, starts, TUNING, TOLERANCE
        )
    elif model.method == "nusvr":
        fits = fit_nusvr(design.T, marked)
        shares = fits.weights
        report = {"converged": fits.converged, "nusvr_nu": fits.nu, "nusvr_r": fits.r, "nusvr_rmse": fits.rmse}
    else:
        shares = fit_nnls(design, marked)
    totals = shares.sum(axis=1, keepdims=True)
    determined = (totals > 0) & ((~np.isnan(marked)).sum(axis=1, keepdims=True) > shares.shape[1])
    return shares / np.where(determined, totals, np.nan), report


def deconvolve_block(model: Model, profiles: np.ndarray) -> dict[str, np.ndarray]:
    """Return the `fractions` of linear profiles on the shared genes, their limits, and measures of the fit."""
    starts, narrowing, powers = _stretch(model, profiles)
    marked = profiles.take(model.markers, axis=1) ** powers[:, None]
    uncorrected, report = estimate_shares(replace(model, refitted=None), marked, starts)
    shares = uncorrected
    if model.adjustment is not None:
        logs = model.marker_logs(profiles ** powers[:, None])
        shares, report = estimate_shares(model, _adjusted(logs, model.adjustment))
    elif model.refitted is not None:
        shares, report = estimate_shares(model, marked)
    narrowing = compression(model.background, profiles, shares) if narrowing is None else narrowing
    # The fit is judged without the correction, which would hide a misfit and shrink the intervals for no reason.
    power = WEIGHT_POWER[model.method]
    statistics, covariances = marker_fit(model.design, model.errors, model.gene_weights, marked, shares, power)
    fit_r, fit_rmse = statistics.T
    unknown, unexplained, mismatch = judge(model.signature, model.background, profiles, powers, shares)
    mismatch = np.hypot(mismatch, STRETCH_DOUBT * (powers - 1) * fit_rmse)
    covariances = _widened(model, covariances, shares, mismatch, fit_rmse)
    # A correction may be wrong, so the intervals reach back to the fit without it.
    shifts = np.nan_to_num(shares - uncorrected) / INTERVAL_Z
    covariances += shifts[:, :, None] * shifts[:, None, :]
    to_fractions = (np.eye(len(model.content)) if model.members is None else model.members) / model.content[:, None]
    fractions, lower, upper = share_intervals(shares, covariances, to_fractions)
    quality = {"fit_r": fit_r, "fit_rmse": fit_rmse, "compression": narrowing, "unexplained": unexplained}
    quality["has_zeros"] = (profiles == 0).any(axis=1)
    return {"fractions": fractions, "lower": lower, "upper": upper, "unknown": unknown, **quality, **report}


def _widened(
    model: Model, covariances: np.ndarray, shares: np.ndarray, mismatch: np.ndarray, misfit: np.ndarray
) -> np.ndarray:
    """Add the errors that a type's markers have in common to those of independent genes."""
    n_types, weights = len(model.content), model.gene_weights
    correlation = MARKER_CORRELATION * (mismatch / misfit.clip(1e-12)).clip(max=1) ** 2
    design_effect = 1 + correlation * weights.sum() ** 2 / (weights**2).sum() / n_types
    log_variances = (TYPE_BIAS * mismatch[:, None]) ** 2 + model.content_error**2 + TYPE_VARIATION / model.n_cells
    return design_effect[:, None, None] * covariances + (shares**2 * log_variances)[:, :, None] * np.eye(n_types)


def real_moments(model: Model, profiles: np.ndarray) -> Moments:
    """Summarise the profiles as they are fitted, with their compression undone."""
    powers = _stretch(model, profiles)[2]
    return Moments.of(model.marker_logs(profiles ** powers[:, None]))


def rebuilt_moments(model: Model, profiles: np.ndarray) -> Moments:
    """Summarise the profiles as the signature rebuilds them from their estimated shares."""
    starts, _, powers = _stretch(model, profiles)
    shares = estimate_shares(model, profiles.take(model.markers, axis=1) ** powers[:, None], starts)[0]
    return Moments.of(model.marker_logs(shares @ model.signature))


def b_mode(model: Model, real: Moments, rebuilt: Moments) -> Model:
    """Return a model that first moves the profiles towards their rebuilt versions."""
    return replace(model, adjustment=combat(real, rebuilt))


def s_mode(model: Model, real: Moments, variances: np.ndarray, rng: np.random.Generator) -> Model:
    """Return a model whose signature is refitted to artificial mixtures that were moved towards the real ones.

    `variances`, types × markers, are those between the reference's cells. A mixture stands for 1,000 of them.
    """
    sizes = np.nan_to_num(model.n_cells, posinf=1)
    expected = sizes / sizes.sum()
    shares = rng.normal(expected, 2 * expected, (N_ARTIFICIAL, len(sizes))).clip(0)
    shares = shares[shares.any(axis=1)]
    shares /= shares.sum(axis=1, keepdims=True)
    logs = np.log2(1 + rng.normal(shares @ model.design, np.sqrt(shares @ variances / 1000)).clip(0))
    # The two batches count alike. Otherwise the correction would vanish in a small cohort and rule a large one.
    weight = real.count.max() / len(shares)
    artificial = Moments(*(weight * moment for moment in vars(Moments.of(logs)).values()))
    mixtures = _adjusted(logs, combat(artificial, real))
    signature = fit_nnls(np.ascontiguousarray(shares.T), np.ascontiguousarray(mixtures.T))
    return replace(model, refitted=np.ascontiguousarray(signature.T))


def _adjusted(logs: np.ndarray, adjustment: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    return np.exp2((adjustment[0] * logs + adjustment[1]).clip(0, 40)) - 1
