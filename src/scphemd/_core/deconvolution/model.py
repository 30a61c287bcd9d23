"""Deconvolving one block of profiles, by any method, with either correction for the platform."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from .combat import Moments, combat
from .fit_quality import marker_fit, share_intervals, unexplained_share
from .log_fit import fit_log
from .nnls import fit_nnls
from .nusvr import fit_nusvr

type Method = Literal["robust", "nusvr", "nnls"]

# How a method's weight on a gene grows with its expression, as the power that `marker_fit` takes.
WEIGHT_POWER = {"robust": 0, "nusvr": 1, "nnls": 2}
INTERVAL_Z = 1.645  # 90%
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
    refitted: np.ndarray | None = None  # the markers' signature after S-mode
    adjustment: tuple[np.ndarray, np.ndarray] | None = None  # of the markers' logs, from B-mode

    @property
    def design(self) -> np.ndarray:
        """Return the uncorrected signature of the markers."""
        return self.signature.take(self.markers, axis=1)

    def marker_logs(self, profiles: np.ndarray) -> np.ndarray:
        """Return the markers' log2(1 + x) in profiles scaled to the signature's total; NaN for an empty profile."""
        totals = np.nansum(profiles, axis=1, keepdims=True)
        wanted = ~np.isnan(profiles) @ self.signature.mean(axis=0)[:, None]
        return np.log2(1 + profiles.take(self.markers, axis=1) * wanted / np.where(totals > 0, totals, np.nan))


def estimate_shares(model: Model, marked: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the shares of RNA from the markers' values, NaN where there is no fit, and what the solver reports."""
    design, report = model.design if model.refitted is None else model.refitted, {}
    if model.method == "robust":
        shares, report["converged"] = fit_log(design, model.errors, model.gene_weights, marked)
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
    marked = profiles.take(model.markers, axis=1)
    adjusted = marked if model.adjustment is None else _adjusted(model.marker_logs(profiles), model.adjustment)
    shares, report = estimate_shares(model, adjusted)
    # The fit is judged without the correction, which would hide a misfit and shrink the intervals for no reason.
    power = WEIGHT_POWER[model.method]
    statistics, covariances = marker_fit(model.design, model.errors, model.gene_weights, marked, shares, power)
    # A type's markers rise and fall together from cell to cell, so their errors do not average out.
    covariances += (shares**2 * TYPE_VARIATION / model.n_cells)[:, :, None] * np.eye(len(model.content))
    fractions, lower, upper = share_intervals(shares, covariances, model.content, INTERVAL_Z)
    quality = {"fit_r": statistics[:, 0], "fit_rmse": statistics[:, 1]}
    quality["unexplained"] = unexplained_share(model.signature, profiles, shares)
    return {"fractions": fractions, "lower": lower, "upper": upper, **quality, **report}


def rebuilt_moments(model: Model, profiles: np.ndarray) -> Moments:
    """Summarise the profiles as the signature rebuilds them from their estimated shares."""
    shares = estimate_shares(model, profiles.take(model.markers, axis=1))[0]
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
