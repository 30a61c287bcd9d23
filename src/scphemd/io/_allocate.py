"""Allocating a matrix only if it fits."""

from pathlib import Path

import numpy as np

from .._storage.memory import available_bytes

_BLOCK_VALUES = 2**21


def block_rows(width: int) -> int:
    """Return the number of rows to move at a time."""
    return max(1, _BLOCK_VALUES // max(width, 1))


def allocate(path: Path, shape: tuple[int, int], remedy: str) -> np.ndarray:
    """Return an empty float32 matrix, or refuse. Linux would grant it, and kill the process as it fills."""
    needed, available = 4 * shape[0] * shape[1], available_bytes()
    problem = f"{path}: {shape[0]:,} samples × {shape[1]:,} genes need {needed / 1e9:.3g} GB of memory"
    if needed > available:
        raise ValueError(f"{problem}, and {available / 1e9:.3g} GB are available. {remedy}")
    try:
        return np.empty(shape, dtype=np.float32)
    except MemoryError as error:
        raise ValueError(f"{problem}, which the system refused. {remedy}") from error
