"""What all genes together say about a fitted profile: its compression, and how much of it the reference lacks."""

from typing import Any, NamedTuple

import numpy as np

from scphemd._core.common.blocks import row_blocks
from scphemd._core.common.kernels import REORDERED, kernel

from .fit_quality import VALUES_IN_CACHE, common_scale
from .log_fit import PSEUDOCOUNT
from .nnls import combine
from .rows import agreement, only, row_quantiles, weighted_medians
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
    fitted, missing = combine(shares, genes.signature), np.isnan(observed)
    fitted[missing] = np.nan
    n_seen = (~missing).sum(axis=1, keepdims=True, dtype=np.int32)
    ranks = (n_seen * [0.2, 0.9]).astype(int)
    (low, high), (fitted_low, fitted_high) = (
        np.take_along_axis(np.sort(values, axis=1), ranks, axis=1).T for values in (observed, fitted)
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        top = fitted_high + FAINT
        ratios = np.log(top / (fitted_low + FAINT)) / np.log(top / (low / high * fitted_high + FAINT))
    return np.where((n_seen[:, 0] >= MIN_BACKGROUND) & np.isfinite(ratios), ratios, np.nan)


@np.errstate(divide="ignore", over="ignore", invalid="ignore")  # a profile without a fit is NaN throughout
def judge(
    signature: np.ndarray, genes: Background, profiles: np.ndarray, powers: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """Return three rows for the profiles, each raised to its power.

    They are the share that the reference lacks, the share of RNA far above the fit, and the standard deviation of the
    markers' residuals beyond that of other genes. A platform disturbs all genes alike; cells that differ from the
    reference disturb their markers more.
    """
    marked = profiles.take(genes.markers, axis=1)
    units = 1 / np.fmax(np.fmax.reduce(marked, axis=1, keepdims=True), 1e-300)
    sampled, seen = _stretched(profiles.take(genes.genes, axis=1), units, powers), ~np.isnan(marked)
    levels = combine(shares, genes.signature).astype(np.float32)
    scale = common_scale(sampled, levels)
    residuals = np.log((scale * sampled + PSEUDOCOUNT) / (levels + PSEUDOCOUNT))
    expressed = ~np.isnan(residuals) & (levels >= levels.mean(axis=1, keepdims=True).clip(max=EXPRESSED))
    others = expressed & ~genes.is_marker
    spread, others_spread = (1.4826 * row_quantiles(np.abs(residuals), kept, 0.5)[:, 0] for kept in (expressed, others))
    expected = np.log(combine(shares, signature.take(genes.markers, axis=1)) + PSEUDOCOUNT)
    found = np.log(scale.astype(float) * _stretched(marked, units, powers) + PSEUDOCOUNT)
    correlation, squares = agreement(expected, found, seen)
    variance = squares.sum(axis=1) / seen.sum(axis=1)

    # Cells that the reference lacks dilute its markers but not the genes that all types share, and add their own.
    differences = np.broadcast_to(genes.differences.astype(np.float32), expressed.shape)
    is_shared = expressed & (differences <= row_quantiles(differences, expressed, SHARED_QUANTILE))
    shared = row_quantiles(residuals, is_shared, 0.5)[:, 0]
    dilution = shared - weighted_medians(found - expected, seen * genes.marker_weights) - SELECTION_BIAS * spread**2
    outlying = np.maximum(np.exp(3 * np.sqrt(variance)).clip(*OUTLIER_FOLDS), np.exp(3 * spread))
    # A gene that a type's few cells could have missed is no sign of other cells.
    unseen = (shares * genes.one_count).sum(axis=1)
    limits = np.column_stack([scale, unseen, outlying, np.exp(4 * spread).clip(MIN_FOLD)]).astype(np.float32)
    sums, single = np.empty((len(profiles), 4)), signature.astype(np.float32)
    for rows in row_blocks(len(profiles), VALUES_IN_CACHE // profiles.shape[1] + 1):
        stretched = _stretched(profiles[rows], units[rows], powers[rows])
        _excess(stretched, combine(shares[rows].astype(np.float32), single), limits[rows], sums[rows])
    n_outliers, (in_outliers, unexplained) = sums[:, 0], sums.T[1:3].clip(0) / sums[:, 3].clip(1e-300)
    n_expressed = (expressed.mean(axis=1) * profiles.shape[1]).clip(MIN_BACKGROUND)
    known = np.exp(-(dilution + OUTLIER_WEIGHT * n_outliers / n_expressed).clip(0))
    # On a quiet platform a little of a foreign type makes many outliers. Their RNA bounds how much there is.
    known = np.maximum(known, np.minimum(np.exp(-dilution.clip(0)), 1 - in_outliers / genes.exclusive))
    known = np.min([known, 1 - unexplained, (correlation.clip(0) / MIN_CORRELATION) ** 2], axis=0)

    beyond = np.where(others.sum(axis=1) >= MIN_BACKGROUND, variance - others_spread**2, USUAL_MISMATCH * variance)
    return only(np.array([1 - known, unexplained, np.sqrt(beyond.clip(0))]), expressed.any(axis=1) & seen.any(axis=1))


def _stretched(values: np.ndarray, units: np.ndarray, powers: np.ndarray) -> np.ndarray:
    """Scale each row and raise it to its power, in single precision, which is several times quicker."""
    stretched, bent = np.multiply(values, units, out=np.empty(values.shape, np.float32)), powers != 1
    logs = np.log(stretched[bent])
    logs *= powers[bent, None].astype(np.float32)
    stretched[bent] = np.exp(logs, out=logs)
    return stretched


@kernel(fastmath=REORDERED)
def _excess(profiles: np.ndarray, levels: np.ndarray, limits: np.ndarray, sums: np.ndarray) -> None:
    """Sum the net count of genes `outlying` times the fit, their RNA, the net RNA `far` times it, and all RNA."""
    zero: Any = np.float32(0)
    for row in range(len(profiles)):
        scale, outlying, far = limits[row, 0], limits[row, 2], limits[row, 3]
        floor = limits[row, 1] + np.float32(PSEUDOCOUNT)
        count, in_outliers, excess, total = 0, 0.0, 0.0, 0.0
        for gene in range(profiles.shape[1]):
            value = scale * profiles[row, gene]
            found, expected = value + floor, levels[row, gene] + floor
            count += (found > outlying * expected) - (expected > outlying * found)
            in_outliers += found - expected if found > outlying * expected else zero
            excess += found - expected if (found > far * expected) | (expected > far * found) else zero
            total += value if value > 0 else zero
        sums[row, 0], sums[row, 1], sums[row, 2], sums[row, 3] = count, in_outliers, excess, total
