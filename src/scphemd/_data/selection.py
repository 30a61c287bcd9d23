"""Finding the specimens that a user names, and reading their metadata."""

from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._utils.messages import listed

from .columns import as_categorical, column, text_array

type Selection = Hashable | Iterable[Hashable]


def as_list(selection: Selection) -> list:
    """Return one name or several as a list."""
    return list(selection) if isinstance(selection, Iterable) and not isinstance(selection, str) else [selection]


def matches(values: pd.Series, name: object) -> np.ndarray:
    """Say which values equal `name`, as it is or as text."""
    return (values.astype(object).isin([name]) | (values.notna() & (text_array(values) == str(name)))).to_numpy()


def named_specimens(specimens: AnnData, selection: Selection, groupby: str | None, argument: str) -> np.ndarray:
    """Return the positions of the named specimens, or of those in the named groups of `obs[groupby]`."""
    values = specimens.obs_names.to_series() if groupby is None else column(specimens, groupby, "groupby")
    if not (names := as_list(selection)):
        raise ValueError(f"`{argument}` is empty. Name at least one specimen or group.")
    found = np.array([matches(values, name) for name in names])
    if unknown := [name for name, rows in zip(names, found, strict=True) if not rows.any()]:
        place = "among the specimens" if groupby is None else f"in `obs[{groupby!r}]`"
        hint = " To name a group, pass its column as `groupby`." if groupby is None else ""
        choices = listed(as_categorical(values).remove_unused_categories().categories)
        raise KeyError(f"`{argument}` names {listed(unknown)}, not found {place}. Choose from: {choices}.{hint}")
    if groupby is None and (repeated := found.sum(axis=1) > 1).any():
        raise ValueError(
            f"`{argument}` names {listed(names[i] for i in np.flatnonzero(repeated))}, which several specimens are "
            "called. Run `specimens.obs_names_make_unique()`."
        )
    return np.flatnonzero(found.any(axis=0))


def is_number(values: pd.Series) -> bool:
    """Say whether a column holds quantities rather than labels."""
    return pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values)


def is_known(values: pd.Series) -> np.ndarray:
    """Say which values are neither missing, infinite nor blank."""
    if is_number(values):
        return np.isfinite(values.to_numpy(dtype=float, na_value=np.nan))
    return values.notna().to_numpy() & np.array([bool(text.strip()) for text in text_array(values)], dtype=bool)
