"""Where to cut one channel: below it lies debris, or above it dead cells."""

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.signal import find_peaks

MIN_EVENTS = 50  # to estimate anything from
# Dead cells are at least 6 times as bright as live ones, since large live cells can be several times as bright.
NEAREST_DEAD, FARTHEST_DEAD = 1.8, 3.2


def dna_limit(dna: np.ndarray) -> float:
    """Return an eighth of the DNA of the event that a typical ion is in, which no amount of debris lowers much."""
    weights = dna.clip(0, np.quantile(dna, 0.99))
    return float(np.quantile(dna, 0.5, weights=weights, method="inverted_cdf")) / 8 if weights.any() else np.nan


def scatter_limits(files: list[np.ndarray]) -> np.ndarray:
    """Return each file's limit of forward scatter. If most have one, files with events as large borrow it."""
    limits = np.array([_scatter_limit(forward) for forward in files])
    if not len(files) or (has_own := ~np.isnan(limits)).mean() < 0.5:
        return limits
    sizes = np.array([np.quantile(forward, 0.75) for forward in files])
    return np.where(~has_own & (sizes > np.median(sizes[has_own]) / 1.5), np.median(limits[has_own]), limits)


def _scatter_limit(forward: np.ndarray) -> float:
    """Return the valley between the events that pile up against the trigger and the smallest cells, or NaN.

    A peak is one of cells if it has a flank on its left, or lies far from the trigger.
    """
    low, high = np.quantile(forward, [0.0005, 0.98])
    if high <= (low := max(low, high / 100, 0)):
        return np.nan
    edges = np.geomspace(low, high, 65)  # so that small cells are resolved as well as large ones
    counts = gaussian_filter1d(np.histogram(forward, edges)[0].astype(float), 1.5)
    density, centres = counts / np.diff(edges), (edges[1:] + edges[:-1]) / 2
    peaks, shapes = find_peaks(counts, prominence=0)
    for peak, prominence in zip(peaks, shapes["prominences"], strict=True):
        valley = density[: peak + 1].argmin()
        is_clear = prominence > max(0.1 * counts[peak], 1.3 * np.sqrt(counts[peak] + 1))  # two standard errors
        if density[peak] > 1.5 * density[valley] or (is_clear and centres[peak] > 4 * low):
            limit = min(centres[valley], 0.6 * centres[peak])
            return float(limit) if valley and _has_sharp_edge(forward[forward < limit]) else np.nan
    return np.nan


def _has_sharp_edge(small: np.ndarray) -> bool:
    """Tell debris from small cells that are too rare to make a peak. A handful of events shows neither."""
    if len(small) < MIN_EVENTS:
        return False
    edge, lower, upper = np.quantile(small, [0.01, 0.25, 0.75])
    return bool(lower - edge < 0.65 * (upper - lower))  # 0.5 for an even spread, and 1.2 for a bell


def noise_level(stain: np.ndarray) -> float:
    """Return the fluorescence below which a stain's differences are noise."""
    return float(max(-np.quantile(stain, 0.02), np.quantile(np.abs(stain[stain != 0]), 0.1))) if stain.any() else 1.0


def dead_limits(stains: list[np.ndarray], cofactor: float) -> np.ndarray:
    """Return each file's limit. One with few events, or with none as dim as live cells, borrows the others'."""
    scaled = [np.arcsinh(stain / cofactor) for stain in stains]
    own = [_live_level_and_limit(one) if len(one) >= MIN_EVENTS else (np.nan, np.nan) for one in scaled]
    levels, limits = np.transpose(own)
    if np.isnan(levels).all():
        return limits
    has_live = levels < np.nanquantile(levels, 0.25, method="lower") + NEAREST_DEAD
    return cofactor * np.sinh(np.where(has_live, limits, np.median(limits[has_live])))


def _live_level_and_limit(stain: np.ndarray) -> tuple[float, float]:
    """Cut where the density first comes near its lowest, within reach of the live cells."""
    level = np.median(stain[stain < max(np.quantile(stain, 0.05), 0) + 2])
    counts, edges = np.histogram(stain - level, 140, (-2, 5))
    density, centres = gaussian_filter1d(counts.astype(float), 4), (edges[1:] + edges[:-1]) / 2
    window = (centres > NEAREST_DEAD) & (centres < FARTHEST_DEAD)
    is_low = density <= density[window].min() + 0.02 * density.max()
    return level, level + centres[window & is_low][0]
