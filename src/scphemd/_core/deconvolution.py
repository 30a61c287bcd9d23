"""Deconvolving one block of profiles, by any method, with either correction for the platform."""

from dataclasses import dataclass, replace

import numpy as np

from .combat import Moments, combat
from .fit_quality import marker_fit, share_intervals, unexplained_share
from .log_fit import fit_log
from .nnls import fit_nnls
from .nusvr import fit_nusvr

METHODS = ("robust", "nusvr", "nnls")
INTERVAL_Z = 1.645  # 90%
N_ARTIFICIAL = 1000


@dataclass(frozen=True)
class Model:
    """A signature on the genes that it shares with the bulk, and how to fit it."""

    method: str
    signature: np.ndarray  # types × shared genes, per million
    markers: np.ndarray  # positions among those genes
    gene_weights: np.ndarray  # of the markers
    errors: np.ndarray  # types × markers
    content: np.ndarray  # what shares of RNA are divided by
    adjustment: tuple[np.ndarray, np.ndarray] | None = None  # of the profiles' logs, from B-mode

    @property
    def design(self) -> np.ndarray:
        """Return the signature of the markers."""
        return np.ascontiguousarray(self.signature[:, self.markers])

    def logs(self, profiles: np.ndarray) -> np.ndarray:
        """Return log2(1 + x) of profiles scaled to the signature's total; NaN for one that is all zero."""
        totals = np.nansum(profiles, axis=1, keepdims=True)
        wanted = np.where(np.isnan(profiles), 0, self.signature.mean(axis=0)).sum(axis=1, keepdims=True)
        return np.log2(1 + profiles * wanted / np.where(totals > 0, totals, np.nan))


def estimate_shares(model: Model, marked: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the shares of RNA from the markers' values, NaN where there is no fit, and what the solver reports."""
    report = {}
    if model.method == "robust":
        shares, report["converged"] = fit_log(model.design, model.errors, model.gene_weights, marked)
    elif model.method == "nusvr":
        fits = fit_nusvr(model.design.T, marked)
        shares = fits.weights
        report = {"converged": fits.converged, "nusvr_nu": fits.nu, "nusvr_r": fits.r, "nusvr_rmse": fits.rmse}
    else:
        shares = fit_nnls(model.design, marked)
    totals = shares.sum(axis=1, keepdims=True)
    determined = (totals > 0) & ((~np.isnan(marked)).sum(axis=1, keepdims=True) > shares.shape[1])
    return shares / np.where(determined, totals, np.nan), report


def deconvolve_block(model: Model, profiles: np.ndarray) -> dict[str, np.ndarray]:
    """Return the `fractions` of linear profiles on the shared genes, their limits, and measures of the fit."""
    adjusted = profiles if model.adjustment is None else _adjusted(model.logs(profiles), model.adjustment)
    marked = np.ascontiguousarray(adjusted[:, model.markers])
    shares, report = estimate_shares(model, marked)
    power = METHODS.index(model.method)
    statistics, covariances = marker_fit(model.design, model.errors, model.gene_weights, marked, shares, power)
    fractions, lower, upper = share_intervals(shares, covariances, model.content, INTERVAL_Z)
    quality = {"fit_r": statistics[:, 0], "fit_rmse": statistics[:, 1]}
    quality["unexplained"] = unexplained_share(model.signature, profiles, shares)
    return {"fractions": fractions, "lower": lower, "upper": upper, **quality, **report}


def rebuilt_moments(model: Model, profiles: np.ndarray) -> Moments:
    """Summarise the profiles as the signature rebuilds them from their estimated shares."""
    shares = estimate_shares(model, np.ascontiguousarray(profiles[:, model.markers]))[0]
    return Moments.of(model.logs(shares @ model.signature))


def b_mode(model: Model, real: Moments, rebuilt: Moments) -> Model:
    """Return a model that first moves the profiles towards their rebuilt versions."""
    return replace(model, adjustment=combat(real, rebuilt))


def s_mode(model: Model, real: Moments, variances: np.ndarray, sizes: np.ndarray, rng: np.random.Generator) -> Model:
    """Return a model whose signature is refitted to artificial mixtures that were moved towards the real ones.

    `variances` (types × genes) and `sizes` are those of the reference's cells. A mixture stands for 1,000 of them.
    """
    expected = sizes / sizes.sum()
    shares = rng.normal(expected, 2 * expected, (N_ARTIFICIAL, len(sizes))).clip(0)
    shares = shares[shares.any(axis=1)]
    shares /= shares.sum(axis=1, keepdims=True)
    logs = model.logs(rng.normal(shares @ model.signature, np.sqrt(shares @ variances / 1000)).clip(0))
    # The two batches count alike. Otherwise the correction would vanish in a small cohort and rule a large one.
    weight = real.count.max() / len(shares)
    artificial = Moments(*(weight * moment for moment in vars(Moments.of(logs)).values()))
    mixtures = _adjusted(logs, combat(artificial, real))
    signature = fit_nnls(np.ascontiguousarray(shares.T), np.ascontiguousarray(mixtures.T))
    return replace(model, signature=np.ascontiguousarray(signature.T))


def _adjusted(logs: np.ndarray, adjustment: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    return np.exp2((adjustment[0] * logs + adjustment[1]).clip(0, 40)) - 1
