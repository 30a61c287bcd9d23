"""Quantiles for use inside other kernels. Numba's own mispredict a branch at every other value."""

import numba
import numpy as np


@numba.njit(nogil=True, cache=True)
def quantile(values: np.ndarray, share: float) -> float:
    """Return what `np.quantile` does, for values without NaN."""
    position = share * (len(values) - 1)
    rank = int(position)
    low, high, n_up_to = _select(values.copy(), rank), np.inf, 0
    for value in values:
        n_up_to += value <= low
        high = min(high, value if value > low else np.inf)
    return low if n_up_to > rank + 1 or position == rank else low + (position - rank) * (high - low)


@numba.njit(nogil=True, cache=True)
def _select(values: np.ndarray, rank: int) -> float:
    """Return the value of this rank, by keeping the side of a pivot that holds it. `values` is overwritten."""
    size = len(values)
    while size:
        pivot, n_below, n_up_to = values[size // 2], 0, 0
        for position in range(size):
            n_below += values[position] < pivot
            n_up_to += values[position] <= pivot
        if n_below <= rank < n_up_to:
            return pivot
        side, kept = (-1.0, 0) if rank < n_below else (1.0, 0)
        for position in range(size):
            value = values[kept] = values[position]
            kept += side * value > side * pivot
        size, rank = kept, rank if side < 0 else rank - n_up_to
    return np.nan
