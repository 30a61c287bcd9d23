"""Allocating a matrix only if it fits."""

import os
import re
from contextlib import suppress
from pathlib import Path

import numpy as np

_BLOCK_VALUES = 2**21


def block_rows(width: int) -> int:
    """Return the number of rows to move at a time."""
    return max(1, _BLOCK_VALUES // max(width, 1))


def available_bytes() -> float:
    """Return the tightest limit that the system reports, or infinity."""
    limits = [np.inf]
    with suppress(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError):
        limits += [1024 * int(kb) for kb in re.findall(rb"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_bytes())]
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_bytes()))
    return min(limits)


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
