"""The check of an argument that is a length, a cost or an amount."""

import math
from numbers import Real


def check_positive(argument: str, value: object, *, optional: bool = False) -> None:
    """Require a finite number above 0."""
    if optional and value is None:
        return
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"`{argument}` must be a number above 0{', or None' if optional else ''}, not {value!r}.")
