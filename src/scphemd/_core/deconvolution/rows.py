"""Statistics of each row of a block, without its NaN. NumPy's `nanquantile` loops over the rows in Python."""

import numpy as np


def only(values: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Return NaN in place of the values that are not `kept`. `np.where` would mispredict a branch at every other."""
    with np.errstate(invalid="ignore"):
        return values + np.divide(0, kept, dtype=values.dtype)


def row_quantiles(values: np.ndarray, kept: np.ndarray, share: float) -> np.ndarray:
    """Return, as a column, a quantile of each row's `kept` values, none of which is NaN; NaN if it keeps none."""
    ordered, rows = only(values, kept), np.arange(len(values))
    ordered.sort(axis=1)
    positions = share * (kept.sum(axis=1, dtype=np.int32) - 1).clip(0)
    low, high = (ordered[rows, ranks.astype(int)] for ranks in (np.floor(positions), np.ceil(positions)))
    return (low + positions % 1 * (high - low)).astype(values.dtype)[:, None]


def weighted_medians(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the value at which each row reaches half its weight. NaN must have no weight."""
    order, rows = np.argsort(np.fmin(values, np.inf), axis=1), np.arange(len(values))
    cumulative = weights[rows[:, None], order].cumsum(axis=1)
    return values[rows, order[rows, (cumulative < cumulative[:, -1:] / 2).sum(axis=1)]]


def centred(values: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Return the `kept` values less their row's mean, and 0 for the rest. A constant row becomes exactly 0."""
    first = values[np.arange(len(values)), kept.argmax(axis=1), None]
    shifted = np.where(kept, values - first, 0)
    return (shifted - shifted.sum(axis=1, keepdims=True) / kept.sum(axis=1, keepdims=True).clip(1)) * kept


def agreement(expected: np.ndarray, found: np.ndarray, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's correlation, 0 if a side is constant, and the squares of its centred differences."""
    expected, found = centred(expected, kept), centred(found, kept)
    spread = np.sqrt(np.vecdot(expected, expected) * np.vecdot(found, found))
    return np.vecdot(expected, found) / spread.clip(1e-300), (found - expected) ** 2
