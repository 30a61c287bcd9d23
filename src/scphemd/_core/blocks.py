"""Map a function of one block over many blocks."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numba
from threadpoolctl import threadpool_limits

from .progress import progress_bar


def row_blocks(n_rows: int, size: int) -> list[slice]:
    """Cut `n_rows` into consecutive slices of at most `size`."""
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


def map_blocks[Block, Result](
    function: Callable[[Block], Result], blocks: Sequence[Block], description: str
) -> Iterator[Result]:
    """Yield `function(block)` for each block in order, computed on ``NUMBA_NUM_THREADS`` threads.

    `function` must release the GIL to gain from the threads. Callers cut blocks without regard to the number of
    threads, so that results do not depend on it.
    """
    n_threads = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    pending: deque[Future[Result]] = deque()
    with (
        threadpool_limits(1),
        ThreadPoolExecutor(n_threads) as pool,
        progress_bar(description, len(blocks)) as bar,
    ):
        # A short queue bounds both the memory held in results and the wait after an interrupt.
        for position, block in enumerate(blocks, start=1):
            pending.append(pool.submit(function, block))
            while len(pending) > (2 * n_threads if position < len(blocks) else 0):
                yield pending.popleft().result()
                bar.update()
