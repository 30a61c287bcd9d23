"""What all genes together say about a fitted profile: its compression, and how much of it the reference lacks."""

from typing import NamedTuple

import numba
import numpy as np

from .fit_quality import common_scale
from .log_fit import PSEUDOCOUNT
from .nnls import combine
from .quantile import quantile
from .signature import PER_MILLION

N_BACKGROUND = 1500
MIN_BACKGROUND = 50  # fewer genes have no quantiles to speak of
FAINT = 2.0  # per million; below it, the range of values is that of sampling noise
EXPRESSED = 20.0
SHARED_QUANTILE = 0.4  # of how much a gene differs between the types
SELECTION_BIAS = 0.15  # per unit of variance: markers were chosen for being high, and so are lower on another platform
OUTLIER_WEIGHT = 14.0  # the log of the known share falls by this times the share of genes in excess
MIN_FOLD = 1.5
OUTLIER_FOLDS = (2.0, 4.0)  # the least that counts, where the markers fit well and where they do not
USUAL_MISMATCH = 0.4  # of the markers' variance, where there are no other genes to measure it against
MIN_CORRELATION = 0.5  # below it, a fit is explained less and less by the reference


class Background(NamedTuple):
    """The genes on which a fit is judged, as positions among all shared genes."""

    genes: np.ndarray  # evenly spread over the levels of expression
    signature: np.ndarray  # types × those
    differences: np.ndarray  # of each, between its highest and lowest type
    exclusive: float  # the share of a typical type's RNA that stands out from the other types
    is_marker: np.ndarray
    markers: np.ndarray
    marker_weights: np.ndarray
    one_count: np.ndarray  # per million of each type's counts in the reference; 0 if they are unknown


def background(signature: np.ndarray, marker_weights: np.ndarray, n_counts: np.ndarray) -> Background:
    """Choose the genes, from the signature, every gene's weight as a marker, and the counts behind each type."""
    stride = max(signature.shape[1] // N_BACKGROUND, 1)
    genes = np.sort(np.argsort(signature.mean(axis=0), kind="stable")[stride // 2 :: stride])
    sample, markers = signature.take(genes, axis=1), np.flatnonzero(marker_weights)
    differences = (sample.max(axis=0) + PSEUDOCOUNT) / (sample.min(axis=0) + PSEUDOCOUNT)
    others = (signature.sum(axis=0) - signature) / (len(signature) - 1)
    stands_out = signature + PSEUDOCOUNT > OUTLIER_FOLDS[1] * (others + PSEUDOCOUNT)
    exclusive = max(float(((signature - others) * stands_out).sum() / signature.sum()), 1e-3)
    is_marker, weights = marker_weights[genes] > 0, marker_weights[markers]
    return Background(genes, sample, differences, exclusive, is_marker, markers, weights, PER_MILLION / n_counts)


def compression(genes: Background, profiles: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return how many times wider the range of the fit's logs is than each profile's, as on arrays and beads."""
    observed = profiles.take(genes.genes, axis=1)
    fitted = np.where(np.isnan(observed), np.nan, np.einsum("st,tg->sg", shares, genes.signature))
    n_seen = (~np.isnan(observed)).sum(axis=1, keepdims=True)
    ranks = (n_seen * [0.2, 0.9]).astype(int)
    (low, high), (fitted_low, fitted_high) = (
        np.take_along_axis(np.sort(values, axis=1), ranks, axis=1).T for values in (observed, fitted)
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        top = fitted_high + FAINT
        ratios = np.log(top / (fitted_low + FAINT)) / np.log(top / (low / high * fitted_high + FAINT))
    return np.where((n_seen[:, 0] >= MIN_BACKGROUND) & np.isfinite(ratios), ratios, np.nan)


def judge(
    signature: np.ndarray, genes: Background, profiles: np.ndarray, powers: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """Return three rows for the profiles, each raised to its power.

    They are the share that the reference lacks, the share of RNA far above the fit, and the standard deviation of the
    markers' residuals beyond that of other genes. A platform disturbs all genes alike; cells that differ from the
    reference disturb their markers more.
    """
    # Single precision makes the powers of all genes several times quicker.
    largest = np.fmax(np.fmax.reduce(profiles.take(genes.markers, axis=1), axis=1, keepdims=True), 1e-300)
    stretched = np.empty(profiles.shape, np.float32)
    with np.errstate(divide="ignore", over="ignore"):
        np.multiply(profiles, 1 / largest, out=stretched)
        np.log(stretched, out=stretched)
        stretched *= powers[:, None].astype(np.float32)
        np.exp(stretched, out=stretched)
    return _judge(signature.astype(np.float32), genes, stretched, shares, SELECTION_BIAS, OUTLIER_WEIGHT)


@numba.njit(nogil=True, cache=True, error_model="numpy")
def _judge(
    signature: np.ndarray, genes: Background, profiles: np.ndarray, shares: np.ndarray, bias: float, weight: float
) -> np.ndarray:
    result = np.full((3, len(profiles)), np.nan)
    for row, profile in enumerate(profiles):
        if np.isnan(shares[row]).any():
            continue
        fitted = combine(signature, shares[row])
        fitted += PSEUDOCOUNT
        levels, sampled = fitted[genes.genes], profile[genes.genes]
        scale = common_scale(sampled, levels)
        residuals = np.log((scale * sampled + PSEUDOCOUNT) / levels)
        expressed = ~np.isnan(residuals) & (levels >= min(EXPRESSED + PSEUDOCOUNT, levels.mean()))
        seen = ~np.isnan(profile[genes.markers])
        if not (expressed.any() and seen.any()):
            continue
        others = residuals[expressed & ~genes.is_marker]
        residuals, differences = residuals[expressed], genes.differences[expressed]
        spread = _spread(residuals)
        markers = genes.markers[seen]
        expected, found = np.log(fitted[markers]), np.log(scale * profile[markers] + PSEUDOCOUNT)

        # Cells that the reference lacks dilute its markers but not the genes that all types share, and add their own.
        shared = quantile(residuals[differences <= quantile(differences, SHARED_QUANTILE)], 0.5)
        dilution = shared - _weighted_median(found - expected, genes.marker_weights[seen]) - bias * spread**2
        variance = np.var(found - expected)
        least = min(max(np.exp(3 * np.sqrt(variance)), OUTLIER_FOLDS[0]), OUTLIER_FOLDS[1])
        outlying, far = max(least, np.exp(3 * spread)), max(MIN_FOLD, np.exp(4 * spread))
        # A gene that a type's few cells could have missed is no sign of other cells.
        unseen = (shares[row] * genes.one_count).sum()
        n_outliers, in_outliers, unexplained = _excess(profile, scale, fitted, unseen, outlying, far)
        n_expressed = max(len(residuals) / len(levels) * len(profile), MIN_BACKGROUND)
        known = np.exp(-max(dilution + weight * n_outliers / n_expressed, 0))
        # On a quiet platform a little of a foreign type makes many outliers. Their RNA bounds how much there is.
        known = max(known, min(np.exp(-max(dilution, 0)), 1 - in_outliers / genes.exclusive))
        correlation = np.corrcoef(expected, found)[0, 1] if np.ptp(expected) > 0 and np.ptp(found) > 0 else 0.0
        known = min(known, 1 - unexplained, (max(correlation, 0) / MIN_CORRELATION) ** 2)

        beyond = variance - _spread(others) ** 2 if len(others) >= MIN_BACKGROUND else USUAL_MISMATCH * variance
        result[:, row] = 1 - known, unexplained, np.sqrt(max(beyond, 0.0))
    return result


@numba.njit(nogil=True, cache=True)
def _spread(residuals: np.ndarray) -> float:
    return 1.4826 * quantile(np.abs(residuals), 0.5)


@numba.njit(nogil=True, cache=True, fastmath={"reassoc"})
def _excess(
    profile: np.ndarray, scale: float, fitted: np.ndarray, unseen: float, outlying: float, far: float
) -> tuple[int, float, float]:
    """Return the net count of genes `outlying` times the fit, their share of RNA, and the net share `far` times it."""
    count, in_outliers, excess, total = 0, 0.0, 0.0, 1e-300
    for gene in range(len(fitted)):
        value = scale * profile[gene]
        found, expected = value + PSEUDOCOUNT + unseen, fitted[gene] + unseen
        count += int(found > outlying * expected) - int(expected > outlying * found)
        in_outliers += found - expected if found > outlying * expected else 0.0
        excess += found - expected if (found > far * expected) | (expected > far * found) else 0.0
        total += value if value > 0 else 0.0
    return count, in_outliers / total, max(excess, 0) / total


@numba.njit(nogil=True, cache=True)
def _weighted_median(values: np.ndarray, weights: np.ndarray) -> float:
    order = np.argsort(values)
    cumulative = np.cumsum(weights[order])
    return values[order[np.searchsorted(cumulative, cumulative[-1] / 2)]]
