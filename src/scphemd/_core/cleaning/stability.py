"""Stretches of an acquisition in which the signals or the rate of events depart from the rest."""

import numpy as np

MIN_BIN, MIN_BINS, MAX_BINS = 25, 8, 200
MIN_Z = 4.5
MIN_SHIFT = 0.5  # of a signal, in its standard deviations between events
MIN_RATE_CHANGE = np.log(4)
MAX_RATE_STRETCH = 0.2  # more events than this at another rate mean another setting of the pump


def elapsed(clock: np.ndarray) -> np.ndarray:
    """Undo the wrapping of a clock. Events that were shuffled, or sorted by population, keep their times."""
    restarts = np.flatnonzero(np.diff(clock) < -np.ptp(clock) / 2) + 1
    if not 0 < len(restarts) < len(clock) / MIN_BIN:
        return clock
    runs = np.split(clock, restarts)
    paces = np.array([np.ptp(run) / len(run) for run in runs])
    if np.mean(np.abs(paces - np.median(paces)) < 0.15 * np.median(paces)) <= 0.5:
        return clock
    return clock + np.ptp(clock) * np.searchsorted(restarts, np.arange(len(clock)), side="right")


def can_be_judged(time: np.ndarray) -> bool:
    """Say whether there are enough events, and enough ticks of the clock."""
    return len(time) >= MIN_BIN * MIN_BINS and len(np.unique(time)) >= MIN_BINS


def unstable(time: np.ndarray, signals: np.ndarray) -> np.ndarray:
    """Mark the events of unstable stretches. `signals` are events × measures, on a logarithmic scale."""
    order = np.argsort(time, kind="stable")
    n_bins = min(len(time) // MIN_BIN, MAX_BINS)
    edges = np.linspace(0, len(time), n_bins + 1).astype(int)
    low, middle, high = np.quantile(signals, [0.16, 0.5, 0.84], axis=0)
    standard = ((signals[order] - middle) / np.where(high > low, (high - low) / 2, np.inf)).clip(-4, 4)
    values = np.column_stack([standard, _log_waits(time[order])])

    means = np.add.reduceat(values, edges[:-1]) / np.diff(edges)[:, None]
    usual = np.median(means, axis=0)
    shifts = np.abs(means - usual)
    spread = np.median(np.add.reduceat((values - usual) ** 2, edges[:-1]) / np.diff(edges)[:, None], axis=0) ** 0.5
    error = np.maximum(1.4826 * np.median(shifts, axis=0), spread / np.sqrt(edges[1]))
    least = np.append(np.full(signals.shape[1], MIN_SHIFT), MIN_RATE_CHANGE)
    excess = shifts / np.maximum(MIN_Z * error, least)
    has_one_rate = np.mean(shifts[:, -1] > MIN_RATE_CHANGE / 2) <= MAX_RATE_STRETCH
    departure = np.hypot(excess[:, :-1].max(axis=1, initial=0), has_one_rate * excess[:, -1])

    marked = np.zeros(len(time), bool)
    for start, stop in np.flatnonzero(np.diff(departure > 0.6, prepend=False, append=False)).reshape(-1, 2):
        bins = slice(start, stop)
        if departure[bins].max() > 1:
            around = slice(edges[max(start - 1, 0)], edges[min(stop + 1, n_bins)])
            shift = means[bins].mean(axis=0) - usual
            weights = shift / np.where(spread > 0, spread**2, np.inf)
            marked[order[around][_best_stretch((values[around] - usual - 0.4 * shift) @ weights)]] = True
    return marked


def _log_waits(time: np.ndarray) -> np.ndarray:
    """Return the log of each event's wait, with the events of one tick spread evenly up to the next."""
    ticks, first = np.unique(time, return_index=True)
    waits = np.diff(ticks) / np.diff(first)
    return np.log(np.repeat(np.append(waits, np.median(waits)), np.diff(first, append=len(time))))


def _best_stretch(evidence: np.ndarray) -> slice:
    """Return the consecutive events with the largest sum."""
    sums = np.append(0, np.cumsum(evidence))
    stop = (sums - np.minimum.accumulate(sums)).argmax()
    return slice(sums[: stop + 1].argmin(), stop)
