"""Passes over a block of samples × genes that follow its order in memory. A DataFrame's lies gene by gene."""

import numpy as np

from scphemd._core.common.kernels import kernel


def row_ranges(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's lowest and highest value, without its NaN."""
    if values.strides[0] < values.strides[1]:
        lowest, highest = np.full((2, len(values)), np.nan, values.dtype)
        _column_ranges(np.ascontiguousarray(values.T), lowest, highest)
        return lowest, highest
    lowest, highest = values.min(axis=1), values.max(axis=1)
    if np.isnan(lowest).any():  # skipping NaN is several times slower
        return np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
    return lowest, highest


@kernel
def _column_ranges(values: np.ndarray, lowest: np.ndarray, highest: np.ndarray) -> None:
    for row in range(len(values)):
        for column in range(len(lowest)):
            value, low, high = values[row, column], lowest[column], highest[column]
            lowest[column] = value if (value < low) | (low != low) else low
            highest[column] = value if (value > high) | (high != high) else high


def take_columns(values: np.ndarray, columns: np.ndarray, floor: float) -> np.ndarray:
    """Return some columns in double precision and in order of rows, raised to `floor`. NaN stays NaN."""
    taken = np.empty((len(values), len(columns)))
    if values.strides[0] < values.strides[1]:
        _take_in_strips(values, columns.astype(np.uintp), floor, taken)
        return taken
    return np.maximum(values.take(columns, axis=1), floor, out=taken)


@kernel
def _take_in_strips(values: np.ndarray, columns: np.ndarray, floor: float, taken: np.ndarray) -> None:
    for start in range(0, len(columns), 32):
        stop = start + 32 if start + 32 < len(columns) else len(columns)
        for row in range(len(values)):
            for position in range(np.uintp(start), np.uintp(stop)):
                value = values[row, columns[position]]
                taken[row, position] = floor if value < floor else value
