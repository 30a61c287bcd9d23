"""Where to cut one channel: below it lies debris, or above it dead cells."""

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.signal import find_peaks

MIN_EVENTS = 50  # to estimate anything from
# Dead cells are at least 6 times as bright as live ones, since large live cells can be several times as bright.
NEAREST_DEAD, FARTHEST_DEAD = 1.8, 3.2


def _typical(sizes: np.ndarray) -> float:
    """Return the size of the event that a typical ion or photon is from, which no amount of debris lowers much."""
    weights = sizes.clip(max=np.quantile(sizes, 0.99)).clip(min=0)
    return float(np.quantile(sizes, 0.5, weights=weights, method="inverted_cdf")) if weights.any() else np.nan


def _clear_peaks(values: np.ndarray, low: float, high: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return places on a logarithmic scale, the density at each, and the positions of peaks that stand apart."""
    counts, edges = np.histogram(values, round(20 * (high - low)), (low, high))
    density = gaussian_filter1d(counts.astype(float), 4)
    peaks, shapes = find_peaks(density, prominence=0)
    is_clear = shapes["prominences"] > np.maximum(density[peaks] / 4, np.sqrt(density[peaks]))  # 2.6 standard errors
    return (edges[1:] + edges[:-1]) / 2, density, peaks[is_clear]


def dna_limit(dna: np.ndarray) -> float:
    """Return an eighth of a typical cell's DNA, or the valley beside a peak that lies at or below that."""
    if not (limit := _typical(dna) / 8) > 0:
        return np.nan
    logged = np.log(dna[dna > 0] / limit)
    places, density, peaks = _clear_peaks(logged, -3, 4)
    if not len(small := places[peaks][places[peaks] < 0.4]):
        return limit
    # Whole nuclei make a narrow peak, and can have an eighth of the DNA of polyploid ones.
    towards = -1 if small[-1] > -0.4 and logged[np.abs(logged - small[-1]) < 0.6].std() < 0.2 else 1
    side = (towards * places > 0) & (towards * places < 1) & (places < places[peaks[len(small) :]].min(initial=1))
    return float(limit * np.exp(places[side][density[side].argmin()]))


def fragment_limit(sizes: np.ndarray) -> float:
    """Return the valley above a separate peak of events with under a third of a typical cell's size, if any."""
    if not (typical := _typical(sizes)) > 0:
        return -np.inf
    places, density, peaks = _clear_peaks(np.log(sizes[sizes > 0] / typical), -4, 2)
    small, cells = peaks[places[peaks] < -np.log(3)], peaks[places[peaks] >= -np.log(3)]
    if not len(small) or not len(cells):
        return -np.inf
    valley = small[-1] + density[small[-1] : cells[0]].argmin()
    return float(typical * np.exp(places[valley])) if density[valley] < density[small[-1]] / 2 else -np.inf


def _holds_cells(sizes: np.ndarray, usual: float) -> bool:
    """Say whether there is a peak, however small, where the other files have their cells."""
    places, _, peaks = _clear_peaks(np.log(sizes[sizes > 0] / usual), -3, 3)
    return bool((np.abs(places[peaks]) < 0.5).any())


def dna_limits(files: list[np.ndarray]) -> np.ndarray:
    """Return each file's limit of DNA. One that is nearly all debris, which sets its own too low, borrows it."""
    limits = np.array([dna_limit(dna) for dna in files])
    if np.isnan(limits).all():
        return limits
    usual = np.nanquantile([_typical(dna) for dna in files], 0.5, method="higher")
    borrowed = np.nanquantile(limits, 0.5, method="higher")
    for file in np.flatnonzero(limits < borrowed / 2):
        if np.median(files[file]) < usual / 8 and _holds_cells(files[file], usual):
            limits[file] = borrowed
    return limits


def scatter_limits(files: list[np.ndarray]) -> np.ndarray:
    """Return each file's limit of forward scatter, the same in files that are alike.

    Chance decides whether a shallow valley is seen, and where. Gates that followed it would set equal specimens apart.
    """
    limits = np.array([_scatter_limit(forward) for forward in files])
    if not (has_own := ~np.isnan(limits)).any():
        return limits
    sizes = np.array([np.quantile(forward, 0.75) for forward in files])
    if has_own.mean() < 0.5:
        for file in np.flatnonzero(has_own).tolist():
            alike = np.flatnonzero(~has_own & (sizes > sizes[file] / 1.5))
            own, *others = (np.mean(files[each] < limits[file]) for each in (file, *alike))
            if others and own < 2 * np.median(others):
                limits[file] = np.nan
        return limits
    usual, common = np.median(sizes[has_own]), np.median(limits[has_own])
    for file, forward in enumerate(files):
        if has_own[file]:
            suits = _is_one_valley(forward, limits[file], common)
        else:
            suits = sizes[file] > usual / 1.5 or (
                _holds_cells(forward, usual) and _has_sharp_edge(forward[forward < common])
            )
        if suits:
            limits[file] = common
    return limits


def _is_one_valley(forward: np.ndarray, own: float, other: float) -> bool:
    """Say whether events are hardly denser between two limits than at the file's `own`."""
    expected = np.sum(np.abs(forward - own) < own / 10) * abs(other - own) / (own / 5)
    between = np.sum((forward < own) != (forward < other))
    return bool(own / 2 < other < 2 * own and between <= 1.5 * expected + 3 * np.sqrt(expected + 1))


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


def dead_limits(stains: list[np.ndarray], sizes: list[np.ndarray], cofactor: float) -> np.ndarray:
    """Return each file's limit. One with few events, or with one peak and that as bright as dead cells, borrows it."""
    own = [
        _live_and_dead(np.arcsinh(stain / cofactor), size) if len(stain) >= MIN_EVENTS else (np.nan, np.nan, False)
        for stain, size in zip(stains, sizes, strict=True)
    ]
    levels, limits, has_both = map(np.array, zip(*own, strict=True))
    if np.isnan(levels).all():
        return limits
    # Files with both kinds of cells show where live ones lie. The dimmest file may be an unstained control.
    usual = np.median(levels[has_both]) if has_both.any() else np.nanquantile(levels, 0.25, method="lower")
    is_usual = levels < usual + NEAREST_DEAD
    lenders = is_usual & has_both if has_both.any() else is_usual
    return cofactor * np.sinh(np.where(is_usual | has_both, limits, np.median(limits[lenders])))


def _live_and_dead(stain: np.ndarray, size: np.ndarray) -> tuple[float, float, bool]:
    """Return the level of live cells, the limit, and whether a peak lies beyond that.

    The limit is where the density first comes near its lowest, within reach of the live cells. Live cells are brighter
    the larger they are, so size decides on which side of it a peak in that reach belongs.
    """
    is_cell = ~(size < 0.6 * _typical(size))  # beside the debris that is left, live cells would look dead
    level = np.quantile(stain[is_cell & (stain < max(np.quantile(stain[is_cell], 0.05), 0) + 2)], 0.5, method="lower")
    places, density, peaks = _clear_peaks(stain - level, -2, 10)
    window = (places > NEAREST_DEAD) & (places < FARTHEST_DEAD)
    limit = places[window & (density <= density[window].min() + 0.02 * density.max())][0]
    bright = peaks[places[peaks] > NEAREST_DEAD]

    def valley_before(peak: int) -> float:
        start = peaks[peaks < peak].max(initial=np.searchsorted(places, 0))
        return places[start + density[start:peak].argmin()]

    if len(bright) and places[bright[0]] < FARTHEST_DEAD + 0.3:
        own, live = (np.median(size[np.abs(stain - level - at) < 0.5]) for at in (places[bright[0]], 0))
        if own < 1.15 * live:
            limit = min(limit, valley_before(bright[0]))
        elif own > 1.4 * live and len(bright) > 1:
            limit = max(limit, valley_before(bright[1]))
    return level, level + limit, bool((places[bright] > limit).any())
