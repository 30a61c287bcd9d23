"""Progress of long steps, as a bar for a person and as log records for a pipeline."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

logger = logging.getLogger("scphemd")


def progress_bar(description: str, total: int, *, delay: float = 1.0) -> tqdm:
    """Return a bar that appears after `delay` seconds, in a terminal or a notebook but never in a log file."""
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(desc=description, total=total, delay=delay, leave=False, disable=not watched)


@contextmanager
def steps(name: str, total: int) -> Iterator[Callable[[str], None]]:
    """Yield a function that announces the start of each of `total` steps."""
    started = 0

    def begin(step: str) -> None:
        nonlocal started
        logger.info("%s: %s", name, step)
        bar.n = started
        bar.set_description(f"{name}: {step}")
        started += 1

    with progress_bar(name, total, delay=0) as bar:
        yield begin
