"""The wording that errors and warnings share."""

import sys
import warnings
from collections.abc import Iterable
from pathlib import Path

from tqdm import tqdm

_PACKAGE = str(Path(__file__).parents[1])


def warn(message: str) -> None:
    """Warn at the user's own line."""
    with tqdm.external_write_mode(file=sys.stderr):  # not in the middle of a progress bar
        warnings.warn(message, UserWarning, skip_file_prefixes=(_PACKAGE,), stacklevel=2)


def listed(names: Iterable[object], limit: int = 8) -> str:
    """Quote the first few names, and count the rest."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - limit:,} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + rest or "none"
