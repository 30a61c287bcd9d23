"""Refusing work that cannot fit in memory, before it starts."""

import os
import re
from contextlib import suppress
from pathlib import Path

import numpy as np

PAIR_MATRICES = 5  # the distances, and the copies that checking, mapping and grouping them hold at once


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


def require_room_for_pairs(n_specimens: int) -> None:
    """Refuse so many specimens that the matrices of all pairs would not fit."""
    needed, available = PAIR_MATRICES * 8 * n_specimens**2, available_bytes()
    if needed > available:
        raise ValueError(
            f"The distances and map of {n_specimens:,} specimens need {needed / 1e9:.3g} GB of memory, and "
            f"{available / 1e9:.3g} GB are available. Fit a sample of them, and place the rest with `ph.tl.project`."
        )
