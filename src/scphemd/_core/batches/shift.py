"""How far a new batch lies from a frozen reference, overall and in each subtype."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from scphemd._core.common.grouped import group_means

PRIOR_CELLS = 10  # at which a subtype's own shift counts half
MAX_ROUNDS = 30
TOLERANCE = 0.01  # of the median distance to the reference

type Match = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # the subtype of the nearest cell, and its distance


@dataclass(frozen=True)
class Shift:
    """What is added to all cells of a batch, and then to those of each subtype. The last row is for subtype -1."""

    overall: np.ndarray
    within: np.ndarray

    def move(self, points: np.ndarray, match: Match) -> np.ndarray:
        """Return the cells as the reference would have measured them."""
        moved = points + self.overall
        return moved + self.within[match(moved)[0]]


def fit_shift(points: np.ndarray, means: np.ndarray, sizes: np.ndarray, match: Match, limit: float) -> Shift:
    """Bring the mean of `points` in each subtype to the reference's `means`, which are of `sizes` cells.

    Cells are compared within subtypes, so the subtypes' shares may differ. Cells further than `limit` from the
    reference, and than twice the median, are of a new kind and do not count.
    """

    def compare(overall: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        subtypes, gaps = match(moved := points + overall)
        used = (subtypes >= 0) & (gaps <= max(limit, 2 * np.median(gaps)))
        counts = np.bincount(subtypes[used], minlength=len(means))
        weights = counts * sizes / (counts + sizes).clip(1)
        return means - group_means(moved[used], subtypes[used], len(means)), weights, float(np.median(gaps))

    def settle(overall: np.ndarray) -> tuple[float, Shift]:
        for _ in range(MAX_ROUNDS):
            differences, weights, gap = compare(overall)
            step = weights @ differences / (weights.sum() or 1.0)
            overall = overall + step
            if np.linalg.norm(step) <= TOLERANCE * gap:
                break
        within = (differences - step) * (weights / (weights + PRIOR_CELLS))[:, None]
        return gap, Shift(overall, np.vstack([within, np.zeros_like(step)]))

    # From nothing, a large shift matches the wrong subtypes; from the difference of the means, other shares do.
    starts = np.zeros(points.shape[1]), sizes @ means / sizes.sum() - points.mean(axis=0)
    return min(map(settle, starts), key=lambda found: found[0])[1]
