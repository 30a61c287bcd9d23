"""Where to cut one channel: below it lies debris, or above it dead cells."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

MIN_EVENTS = 50  # to estimate anything from
# Dead cells are at least 6 times as bright as live ones, since large live cells can be several times as bright.
NEAREST_DEAD, FARTHEST_DEAD = 1.8, 3.2


def dna_limit(dna: np.ndarray) -> float:
    """Return an eighth of the DNA of the event that a typical ion is in, which no amount of debris lowers much."""
    weights = dna.clip(0, np.quantile(dna, 0.99))
    return float(np.quantile(dna, 0.5, weights=weights, method="inverted_cdf")) / 8 if weights.any() else np.nan


def scatter_limit(forward: np.ndarray) -> float:
    """Return the valley between the events that pile up against the trigger and the smallest cells, or NaN.

    Cells of any size make a peak with a flank on its left, and debris has none.
    """
    low, high = np.quantile(forward, [0.002, 0.98])
    if high <= (low := max(low, high / 100, 0)):
        return np.nan
    edges = np.geomspace(low, high, 65)  # so that small cells are resolved as well as large ones
    counts = gaussian_filter1d(np.histogram(forward, edges)[0].astype(float), 1.5)
    widths, centres = np.diff(edges), (edges[1:] + edges[:-1]) / 2
    density = counts / widths
    lowest = np.array([density[: end + 1].argmin() for end in range(len(density))])
    variance = 0.2 * (counts + 1) / widths**2  # smoothing leaves a fifth
    risen = density - density[lowest] > np.maximum(density[lowest] / 2, 3 * np.sqrt(variance + variance[lowest]))
    peaks = np.flatnonzero(risen & (density >= np.append(density[1:], 0)))
    if not len(peaks) or not (valley := lowest[peaks[0]]):
        return np.nan
    return float(min(centres[valley], 0.6 * centres[peaks[0]]))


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
