"""Decorators for compiled code, set to keep the first run short.

Kernels are plain loops over arrays that the caller allocates. Numba compiles its version of each NumPy function, array
expression or slice assignment that a kernel uses, at up to several seconds each.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba

# Without its runtime, numba emits no reference counts, and refuses a kernel that allocates.
_compile: Callable[..., Any] = partial(numba.njit, error_model="numpy", no_cfunc_wrapper=True, _nrt=False)

kernel = partial(_compile, nogil=True, cache=True)
step = partial(_compile, no_cpython_wrapper=True)  # for what only kernels call; it is cached as part of them
REORDERED = {"reassoc", "contract"}  # as `fastmath`, lets sums vectorise
