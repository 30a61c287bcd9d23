"""Doublets: events that resemble the sum of two others, and are no commoner than such sums explain."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from scphemd._core.common.blocks import map_blocks, one_thread, row_blocks

N_TRAINING = 12_000  # of real events, and of sums
N_SUMS = 2_000  # for each file's limit
N_AXES = 5
N_ROUNDS = 3  # of clearing doublets from the events that are summed
LINEAR, CURVED = 0.15, 0.2  # the smaller a term, the more the penalty shrinks it
MAX_RECALL, MIN_PRECISION, MAX_LOSS = 0.97, 0.6, 0.04
GAP_DEPTH, MAX_PEAK = 10, 0.25  # a peak of doublets is this many times as dense as its gap, and at most this share
COST = 0.13  # of marking an event, where leaving a doublet costs 1


@dataclass(frozen=True)
class Instrument:
    """How two events are recorded as one, and the scale on which events are compared."""

    merge: Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]
    scale: Callable[[np.ndarray], np.ndarray]


def _merge_clouds(first: np.ndarray, second: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    merged, lengths = first + second, np.array([first[:, 0], second[:, 0]])
    spans = lengths.mean(axis=0) * rng.uniform(1, 2, len(first))
    merged[:, 0] = spans.clip(lengths.max(axis=0), lengths.max())  # the instrument has a longest event
    return merged


def _merge_pulses(first: np.ndarray, second: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    merged = first + second
    lag = rng.uniform(0.4, 2, (len(first), 1))  # in pulse widths at half height
    peaks = [
        first[:, 1::2] * 16 ** -((at * lag) ** 2) + second[:, 1::2] * 16 ** -(((1 - at) * lag) ** 2)
        for at in np.linspace(0, 1, 9)
    ]
    merged[:, 1::2] = np.max(peaks, axis=0)
    return merged


def _heights_and_widths(pulses: np.ndarray) -> np.ndarray:
    areas, heights = np.log(pulses[:, ::2]), np.log(pulses[:, 1::2])
    return np.hstack([heights, 4 * (areas - heights)])  # widths vary far less than heights


MASS = Instrument(_merge_clouds, lambda events: np.arcsinh(events / 5))  # event length, then counts
FLOW = Instrument(_merge_pulses, _heights_and_widths)  # a positive area and height for each detector


def doublets(
    read: Callable[[np.ndarray], np.ndarray], files: list[np.ndarray], instrument: Instrument, rng: np.random.Generator
) -> list[np.ndarray]:
    """Mark the doublets among each file's rows, which `read` fetches. One classifier serves all files."""
    quota = -(-N_TRAINING // len(files))
    rngs = rng.spawn(len(files))

    def drawn(rows: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
        return read(np.sort(rng.choice(rows, min(len(rows), size), replace=False)))

    def summed(events: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
        first, second = rng.choice(events, (2, size))
        return instrument.scale(instrument.merge(first, second, rng))

    centres, real, sums = [], [], []
    for rows, own_rng in zip(files, rngs, strict=True):
        events = drawn(rows, max(quota, N_SUMS), own_rng)
        scaled = instrument.scale(events)
        centres.append(scaled.mean(axis=0))
        real.append(own_rng.permutation(scaled)[:quota] - centres[-1])
        sums.append(summed(events, min(quota, 4 * len(events)), own_rng) - centres[-1])
    likeness = _classifier(np.vstack(real), np.vstack(sums))

    def mark(file: int) -> np.ndarray:
        rows, centre = files[file], centres[file]
        blocks = (read(rows[block]) for block in row_blocks(len(rows), 8192))
        scores = np.concatenate([likeness(instrument.scale(block) - centre) for block in blocks])
        # Sums with a doublet in them would outscore all real doublets, which would then seem rare.
        of_sums = likeness(sums[file])
        for _ in range(N_ROUNDS):
            single = rows[scores <= max(np.quantile(of_sums, 0.1), np.median(scores))]
            of_sums = likeness(summed(drawn(single, N_SUMS, rngs[file]), N_SUMS, rngs[file]) - centre)
        return scores > _limit(scores, of_sums)

    return list(map_blocks(mark, range(len(files)), "files"))


def _classifier(real: np.ndarray, sums: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Fit the log odds of being a sum. Products of principal components see markers that no one cell has together."""
    from sklearn.linear_model import LogisticRegression

    spread = np.maximum(real.std(axis=0), 0.3)
    first, second = np.triu_indices(min(N_AXES, real.shape[1]))

    def terms(events: np.ndarray) -> np.ndarray:
        standard = (events / spread).clip(-6, 6)
        components = standard @ axes
        products = np.hstack([standard**2, components[:, first] * components[:, second]])
        return np.hstack([LINEAR * standard, CURVED * (len(real) / N_TRAINING) ** 0.5 * products])

    with one_thread():
        variances, axes = np.linalg.eigh(np.cov(real / spread, rowvar=False))
        axes = (axes / np.sqrt(variances.clip(min=1)))[:, : -N_AXES - 1 : -1].astype(real.dtype)
        model = LogisticRegression(solver="newton-cholesky", class_weight="balanced")
        model.fit(terms(np.vstack([real, sums])).astype(float), np.repeat([0, 1], [len(real), len(sums)]))
    return lambda events: terms(events) @ model.coef_[0].astype(events.dtype)


def _limit(scores: np.ndarray, of_sums: np.ndarray) -> float:
    """Return the least costly of the scores above which most events are doublets, and few single cells are lost.

    The share of doublets is the most that the high scores allow, so a file without any loses next to nothing.
    """
    recall = np.linspace(0.1, MAX_RECALL, 88)
    limits = np.quantile(of_sums, 1 - recall)
    marked = 1 - np.searchsorted(np.sort(scores), limits, side="right") / len(scores)
    # The highest scores tell doublets from large cells best, but few events have them.
    at_most = marked + 2 * np.sqrt((marked + 1 / len(scores)) / len(scores))
    share = min((marked / recall)[recall > 0.75].min(), 1.5 * (at_most / recall).min())
    found = share * recall
    is_sound = (found >= MIN_PRECISION * marked) & (marked - found <= MAX_LOSS)
    limit = limits[is_sound][(found - COST * marked)[is_sound].argmax()] if is_sound.any() else np.inf
    return min(limit, _gap_below_peak(scores, of_sums))


def _gap_below_peak(scores: np.ndarray, of_sums: np.ndarray) -> float:
    """Find where a separate peak that reaches in among the sums ends. Real doublets never score quite as sums do."""
    least, lower, upper = np.quantile(of_sums, [1 - MAX_RECALL, 0.25, 0.75])
    lowest, width = max(least - 3 * (upper - lower), np.quantile(scores, 1 - MAX_PEAK)), upper - lower
    places = np.linspace(upper, min(upper, lowest), 40)
    counts = np.subtract(*np.searchsorted(np.sort(scores), [places + width / 2, places - width / 2]))
    is_gap = GAP_DEPTH * (counts + 1) < np.maximum.accumulate(counts * (places >= least))
    return places[is_gap.argmax() + counts[is_gap.argmax() :].argmin()] if is_gap.any() else np.inf
