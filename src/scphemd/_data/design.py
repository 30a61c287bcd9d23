"""Reading a study's design: the specimens that a user names, the terms of a test, and batches."""

import re
from collections.abc import Collection, Hashable, Iterable
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._utils import listed, warn

from .columns import Labels, as_categorical, column, labels, text_array

type Selection = Hashable | Iterable[Hashable]
type Trend = Literal["auto", "linear", "log", "rank"]

_UNIT_WORDS = {"donor", "patient", "subject", "subj", "individual", "indiv", "ind", "participant", "person"}
_UNIT_WORDS |= {"volunteer", "animal", "mouse", "rat", "pt", "pid", "ptid", "usubjid"}
_ID_WORDS = {"id", "ids", "uid", "uuid", "guid", "identifier", "name", "number", "num", "no", "nr", "code"}
# What an experimenter sets may subdivide a condition without being a source of specimens.
_CONDITION = re.compile("dose|conc|drug|treat|pert|cond|label|group|time|stage|type|column|row", re.IGNORECASE)
_BATCH_WORDS = {"batch", "plate", "run", "lane", "site", "centre", "center", "cohort", "pool", "chip", "slide", "cage"}
_BATCH_WORDS |= {"experiment", "replicate", "rep", "litter", "hospital"}
_MIN_UNNAMED_UNITS = 8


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


def term(specimens: AnnData, name: str, argument: str, trend: Trend = "auto") -> tuple[np.ndarray, str]:
    """Return numbers as one standardised column with their scale, and labels as a column of 0 and 1 each."""
    values = complete_column(specimens, name, argument)
    if values.nunique() < 2:
        raise ValueError(f"`obs[{name!r}]` (`{argument}`) is the same for all specimens. Choose a column that varies.")
    if is_amount(values) and values.nunique() > 2:
        numbers, scale = on_scale(values, trend)
        return ((numbers - numbers.mean()) / numbers.std())[:, None], scale
    groups = labels(specimens, name, argument)
    return np.eye(len(groups.names))[groups.codes], "levels"


def on_scale(values: pd.Series, trend: Trend) -> tuple[np.ndarray, str]:
    """Return numbers as they are, as decimal logs or as dense ranks, and which. Zero is one dilution below the rest."""
    numbers = values.to_numpy(dtype=float)
    levels, ranks = np.unique(numbers, return_inverse=True)
    if trend == "auto":
        trend = "log" if _is_dilution_series(levels, is_replicated=2 * len(levels) <= len(numbers)) else "linear"
    if trend != "log":
        return (ranks.astype(float) if trend == "rank" else numbers), trend
    if levels[0] < 0:
        raise ValueError(f"`obs[{values.name!r}]` has negative values, which have no log. Pass `trend='rank'`.")
    logs = np.log10(levels[levels > 0])
    if levels[0] == 0:
        logs = np.r_[logs[0] - (np.median(np.diff(logs)) if len(logs) > 1 else 1), logs]
    return logs[ranks], trend


def _is_dilution_series(levels: np.ndarray, *, is_replicated: bool) -> bool:
    """Say whether doses span a factor of ten, in steps that are more even as ratios than as differences."""
    doses = levels[levels > 0]
    if levels[0] < 0 or len(levels) < 3 or doses[-1] < 10 * doses[0]:
        return False
    if len(doses) == 2:
        return True
    as_ratios, as_differences = np.corrcoef([np.arange(len(doses)), np.log(doses), doses])[0, 1:]
    return bool(as_ratios > as_differences and (is_replicated or as_ratios > 0.99))


def read_units(
    specimens: AnnData, unit: str | None, key: str | Iterable[str], *, known: Collection[str] = ()
) -> np.ndarray | None:
    """Return a code from 0 for each specimen's patient or animal, or None if the specimens are independent."""
    if (name := unit_column(specimens, unit, key, known=known)) is None:
        return None
    codes = _unit_codes(specimens.obs[name])
    return codes if codes.max() + 1 < len(codes) else None


def unit_column(
    specimens: AnnData, unit: str | None, key: str | Iterable[str], *, known: Collection[str] = ()
) -> str | None:
    """Name the column of units. "auto" takes one that is called so, and refuses an un-`known` one that looks so."""
    if unit is None:
        return None
    if unit != "auto":
        complete_column(specimens, unit, "unit")
        return unit
    keys = [name for name in as_list(key) if name in specimens.obs.columns]
    others = [name for name in specimens.obs.columns if isinstance(name, str) and name not in keys]
    named = {name: _unit_codes(specimens.obs[name]) for name in others if _is_called(name, _UNIT_WORDS)}
    named = {name: codes for name, codes in named.items() if 0 < codes.max() < len(codes) - 1}
    if len({codes.tobytes() for codes in named.values()}) > 1:
        raise ValueError(
            f"{listed(named)} each seem to name who gave the specimens, but disagree. Pass one as `unit`, or "
            "`unit=None` if the specimens are independent."
        )
    if named:
        return next(iter(named))
    for name in others:
        if name in known or _CONDITION.search(name) or is_number(specimens.obs[name]):
            continue
        for tested in (tested for tested in keys if _is_nested(specimens.obs[name], specimens.obs[tested])):
            raise ValueError(
                f"Specimens that share a value of `obs[{name!r}]` always share their {tested!r}, as repeats from one "
                f"patient would. Pass `unit={name!r}` if so, or `unit=None` if the specimens are independent."
            )
    return None


def _is_called(name: str, known: set[str]) -> bool:
    """Accept "donor", "PatientID" and "mouse_no" for "donor", "patient" and "mouse", but not "donor_sex"."""
    words = {word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)} - _ID_WORDS
    return bool(words) and all({word, word.removesuffix("id"), word.removesuffix("s")} & known for word in words)


def _unit_codes(values: pd.Series) -> np.ndarray:
    """Return codes in order of appearance. A specimen without one is its own unit."""
    codes = pd.factorize(text_array(values))[0]
    return pd.factorize(np.where(is_known(values), codes, -1 - np.arange(len(codes))))[0]


def _is_nested(groups: pd.Series, values: pd.Series) -> bool:
    """Say whether many groups each hold one value only, which chance would give under once in a thousand times."""
    codes, levels = _unit_codes(groups), pd.factorize(text_array(values))[0]
    n_groups, agreement = len(set(codes[is_known(groups)])), ((np.bincount(levels) / len(levels)) ** 2).sum()
    is_constant = len(set(zip(codes, levels, strict=True))) == codes.max() + 1
    enough = max(_MIN_UNNAMED_UNITS, 0 if is_number(values) else 2 * (levels.max() + 1))
    return bool(is_constant and n_groups >= enough and agreement ** (len(codes) - codes.max() - 1) < 1e-3)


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


def is_amount(values: pd.Series) -> bool:
    """Say whether a column holds numbers, other than those that name batches, plates or patients."""
    return is_number(values) and not _is_called(str(values.name), _UNIT_WORDS | _BATCH_WORDS)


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
        warn(
            f"{poor.sum():,} of {len(poor):,} `{name}` were deconvolved poorly (`obs['poor_fit']`): "
            f"{listed(specimens.obs_names[poor])}. What sets them apart may be the misfit and not their cells, so see "
            "whether the result holds without them."
        )


def is_known(values: pd.Series) -> np.ndarray:
    """Say which values are neither missing, infinite nor blank."""
    if is_number(values):
        return np.isfinite(values.to_numpy(dtype=float, na_value=np.nan))
    return values.notna().to_numpy() & np.array([bool(text.strip()) for text in text_array(values)], dtype=bool)
