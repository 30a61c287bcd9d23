"""Reading a study's metadata: complete columns, the specimens that a user names, and doubts about them."""

from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._utils import listed, warn

from .columns import Labels, as_categorical, column, labels, text_array

type Selection = Hashable | Iterable[Hashable]


def complete_column(specimens: AnnData, name: str, argument: str) -> pd.Series:
    """Fetch a column in which no value is missing, blank or infinite."""
    values = column(specimens, name, argument)
    if (missing := ~is_known(values)).any():
        raise ValueError(
            f"The specimens {listed(specimens.obs_names[missing])} have no usable value in `obs[{name!r}]` "
            f"(`{argument}`). Fill it in, or remove them."
        )
    return values


def grouping(specimens: AnnData, name: str | None, argument: str) -> Labels:
    """Read a column as groups, whatever its type; None is one group."""
    if name is None:
        return Labels(np.zeros(specimens.n_obs, np.int32), np.array(["all"], dtype=object))
    complete_column(specimens, name, argument)
    return labels(specimens, name, argument)


def as_list(selection: Selection) -> list:
    """Return one name or several as a list."""
    return list(selection) if isinstance(selection, Iterable) and not isinstance(selection, str) else [selection]


def matches(values: pd.Series, name: object) -> np.ndarray:
    """Say which values equal `name`, as it is or as text."""
    if values.dtype == np.float32 and isinstance(name, float):
        return (values == np.float32(name)).to_numpy()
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


def poor_fits(specimens: AnnData) -> np.ndarray | None:
    """Mark the bulk specimens whose deconvolution is in doubt, or return None if nothing was deconvolved."""
    return matches(specimens.obs["poor_fit"], True) if "poor_fit" in specimens.obs else None


def warn_of_doubts(specimens: AnnData, name: str = "specimens") -> None:
    """Pass the doubts of a deconvolution or a projection on to what is computed from its shares."""
    if "batch_doubt" in specimens.obs and (shifted := is_known(specimens.obs["batch_doubt"])).any():
        warn(
            f"The batch shift of {listed(specimens.obs_names[shifted])} could not be told from biology "
            "(`obs['batch_doubt']`), so correcting it may have removed how they differ."
        )
    if (poor := poor_fits(specimens)) is not None and poor.any():
        advice = "The misfit and not their cells may set them apart, so see whether the result holds without them."
        if poor.mean() > 0.5:
            advice = (
                "Too few would be left without them. The result is of shares among the reference's types: it cannot "
                "show a change in their share of the whole sample, and unknown cells may bias it. See whether "
                "`obs['unknown']` differs between the groups. If such cells are expected, as in tumours, deconvolve "
                "with `max_unknown=1`; if samples still fit poorly then, use a reference that is more like them."
            )
        warn(
            f"{poor.sum():,} of {len(poor):,} `{name}` were deconvolved poorly (`obs['poor_fit']`): "
            f"{listed(specimens.obs_names[poor])}. {advice}"
        )


def is_known(values: pd.Series) -> np.ndarray:
    """Say which values are neither missing, infinite nor blank."""
    if is_number(values):
        return np.isfinite(values.to_numpy(dtype=float, na_value=np.nan))
    return values.notna().to_numpy() & np.array([bool(text.strip()) for text in text_array(values)], dtype=bool)
