"""Reading a table of side features, and matching its rows to the specimens by name."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._utils import listed

from .columns import text_array


@dataclass(frozen=True)
class SideFeatures:
    """The features of measured specimens, in their order, and those of unmeasured ones."""

    described: np.ndarray  # a mask of the specimens that have features
    measured: pd.DataFrame
    unmeasured: pd.DataFrame


def read_features(
    specimens: AnnData, features: pd.DataFrame | pd.Series, *, minimum: int, unmeasured: str | Iterable[str] | None
) -> SideFeatures:
    """Match the rows. Only the names in `unmeasured` may be new; None accepts those that cannot be misspellings."""
    table, names = _numbers(features), specimens.obs_names
    if names.has_duplicates:
        raise ValueError(f"The specimens {listed(names[names.duplicated()])} are repeated. Give each its own name.")
    new = table.index[~table.index.isin(names)]
    if len(new) == len(table) and table.columns.astype(str).isin(names).any():
        raise ValueError("`features` has the specimens as columns. Pass `features.T`.")
    unlisted = names[~names.isin(table.index)]
    if unmeasured is None:
        _refuse_misspellings(new, names, unlisted)
    else:
        new = _declared(
            pd.Index(text_array([unmeasured] if isinstance(unmeasured, str) else [*unmeasured])), new, names
        )

    blank = table.index[table.isna().all(axis=1)].difference(new)
    table = table.drop(blank)
    if (invalid := ~np.isfinite(table)).any(axis=None):
        raise ValueError(
            f"`features` is NaN or infinite for {listed(table.index[invalid.any(axis=1)])}, in the columns "
            f"{listed(table.columns[invalid.any(axis=0)])}. Fill in those values, or drop the rows or columns."
        )
    described = names.isin(table.index)
    if described.sum() < minimum:
        raise ValueError(
            f"This needs at least {minimum} measured specimens with side features, not {described.sum()}. "
            f"Add rows to `features`, indexed by names such as {listed(names, 3)}."
        )
    return SideFeatures(described, table.loc[names[described]], table.loc[new])


def _numbers(features: pd.DataFrame | pd.Series) -> pd.DataFrame:
    table = features.to_frame() if isinstance(features, pd.Series) else features
    if not isinstance(table, pd.DataFrame):
        raise TypeError(f"`features` must be a DataFrame indexed by specimen, not a {type(features).__name__}.")
    if table.empty:
        raise ValueError("`features` is empty. Give it a row for each specimen and a column for each feature.")
    if text := [name for name, dtype in table.dtypes.items() if not pd.api.types.is_numeric_dtype(dtype)]:
        raise TypeError(
            f"The columns {listed(text)} of `features` are not numeric. Encode categories with `pandas.get_dummies`, "
            "convert numbers with `.astype(float)`, and put the specimens' names in the index."
        )
    index = pd.Index(text_array(table.index))
    if index.has_duplicates:
        raise ValueError(f"`features` repeats {listed(index[index.duplicated()].unique())}. Keep one row for each.")
    return pd.DataFrame(table.to_numpy(dtype=float, na_value=np.nan), index=index, columns=table.columns)


def _spelling(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


def _suggestions(unknown: pd.Index, names: pd.Index) -> str:
    spellings = {_spelling(name): name for name in names}
    guesses = [
        f"{spellings[match]!r} for {name!r}"
        for name in unknown[:4]
        for match in get_close_matches(_spelling(name), list(spellings), n=1)
    ]
    return f" Did you mean {', '.join(guesses)}?" if guesses else ""


def _refuse_misspellings(new: pd.Index, names: pd.Index, unlisted: pd.Index) -> None:
    remedy = "Correct the names, or list the specimens to predict as `unmeasured=[...]`."
    if len(variants := new[new.map(_spelling).isin(names.map(_spelling))]):
        raise ValueError(
            f"`features` names {listed(variants)}, which differ from measured specimens only in letter case or "
            f"separators.{_suggestions(variants, names)} {remedy}"
        )
    # Any misspelling leaves a measured specimen without a row, however unlike the two names are.
    if len(new) and len(unlisted):
        raise ValueError(
            f"`features` names the unknown specimens {listed(new)} and has no row for the measured {listed(unlisted)}, "
            f"so some may be misspelt rather than unmeasured.{_suggestions(new, unlisted)} {remedy}"
        )


def _declared(declared: pd.Index, new: pd.Index, names: pd.Index) -> pd.Index:
    if len(measured := declared[declared.isin(names)]):
        raise ValueError(
            f"`unmeasured` names {listed(measured)}, which were measured. Remove them from it, or use "
            "`ph.tl.validate_prediction` to predict measured specimens."
        )
    if len(absent := declared[~declared.isin(new)]):
        raise KeyError(f"`unmeasured` names {listed(absent)}, which `features` lacks. Give each a row.")
    if len(unknown := new[~new.isin(declared)]):
        raise ValueError(
            f"`features` names the unknown specimens {listed(unknown)}; the measured ones are {listed(names, 4)}."
            f"{_suggestions(unknown, names)} Correct the names, or drop those rows."
        )
    return declared.unique()
