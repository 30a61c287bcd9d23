"""Passes over a block of samples × genes that follow its order in memory. A DataFrame's lies gene by gene."""

import numba
import numpy as np


def row_ranges(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's lowest and highest value, without its NaN."""
    if values.strides[0] < values.strides[1]:
        return _column_ranges(np.ascontiguousarray(values.T))
    lowest, highest = values.min(axis=1), values.max(axis=1)
    if np.isnan(lowest).any():  # skipping NaN is several times slower
        return np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
    return lowest, highest


@numba.njit(nogil=True, cache=True)
def _column_ranges(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    lowest, highest = np.full_like(values[0], np.inf), np.full_like(values[0], -np.inf)
    for row in range(len(values)):
        for column in range(len(lowest)):
            value = values[row, column]
            lowest[column] = value if value < lowest[column] else lowest[column]
            highest[column] = value if value > highest[column] else highest[column]
    return np.where(lowest > highest, np.nan, lowest), np.where(lowest > highest, np.nan, highest)


@numba.njit(nogil=True, cache=True)
def take_columns(values: np.ndarray, columns: np.ndarray, floor: float) -> np.ndarray:
    """Return some columns in double precision and in order of rows, raised to `floor`. NaN stays NaN."""
    taken = np.empty((len(values), len(columns)))
    n_together = 32 if values.strides[0] < values.strides[1] else len(columns)
    for start in range(0, len(columns), n_together):
        some = columns[start : start + n_together]
        for row in range(len(values)):
            source, target = values[row], taken[row, start:]
            for position in range(len(some)):
                value = source[some[position]]
                target[position] = floor if value < floor else value
    return taken
