"""Checks of plain arguments, and the wording that errors and warnings share."""

import math
import sys
import warnings
from collections.abc import Collection, Iterable
from numbers import Integral, Real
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


def check_count(argument: str, value: object, minimum: int = 1, *, optional: bool = False) -> None:
    """Require a whole number of at least `minimum`."""
    if optional and value is None:
        return
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        alternative = ", or None" if optional else ""
        raise ValueError(f"`{argument}` must be a whole number of at least {minimum}{alternative}, not {value!r}.")


def check_choice(argument: str, value: object, choices: Collection[str | None]) -> None:
    """Require one of a few options."""
    if not isinstance(value, str | None) or value not in choices:
        raise ValueError(f"`{argument}` must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_positive(argument: str, value: object, *, optional: bool = False) -> None:
    """Require a finite number above 0."""
    if optional and value is None:
        return
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"`{argument}` must be a number above 0{', or None' if optional else ''}, not {value!r}.")


def check_nonnegative(argument: str, value: object) -> None:
    """Require a finite number of 0 or more."""
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"`{argument}` must be a number of 0 or more, not {value!r}.")


def check_level(argument: str, value: object, *, optional: bool = False) -> None:
    """Require a level of confidence or of error: a number between 0 and 1, and neither of them."""
    if optional and value is None:
        return
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"`{argument}` must be between 0 and 1{', or None' if optional else ''}, not {value!r}.")
