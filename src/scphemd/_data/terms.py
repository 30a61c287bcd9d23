"""The design matrix of every test, built by patsy from terms such as "age" and "response:time".

A column's dtype decides how it is read: numbers are a trend, and all else are levels.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._utils import listed, warn

from .columns import labels, text_array
from .design import complete_column, is_number, matches

type Trend = Literal["auto", "linear", "log", "rank"]
type Term = tuple[str, ...]  # the names of its columns; several for an interaction


@dataclass(frozen=True)
class Variable:
    """A column of `obs` as a model sees it: codes of its `levels`, or numbers on a `scale`."""

    name: str
    values: np.ndarray
    scale: str  # "levels", or that of a trend
    levels: np.ndarray | None = None
    centre: float = 0.0
    spread: float = 1.0

    @property
    def standardised(self) -> np.ndarray:
        """The codes, or the numbers with a mean of 0 and a variance of 1."""
        return self.values if self.levels is not None else (self.values - self.centre) / self.spread


def trend_of(name: str, numbers: np.ndarray, scale: str) -> Variable:
    """Return numbers that are already on their scale as a variable."""
    return Variable(name, numbers, scale, None, numbers.mean(), numbers.std())


def read_term(specimens: AnnData, text: str) -> Term:
    """Split a term at its colons, except those in a column's own name, such as a MuData's "rna:donor"."""
    if not isinstance(text, str):
        return (text,)
    parts, names = text.split(":"), []
    while parts:
        n_parts = next((n for n in range(len(parts), 1, -1) if ":".join(parts[:n]) in specimens.obs.columns), 1)
        name, parts = ":".join(parts[:n_parts]), parts[n_parts:]
        names.append(name if name in specimens.obs.columns else name.strip())
    return tuple(dict.fromkeys(names))


def read_variable(
    specimens: AnnData, name: str, argument: str, trend: Trend = "auto", *, as_levels: bool = False
) -> Variable:
    """Read a column. An ordered categorical is a trend over its ranks if any `trend` is asked for."""
    values = complete_column(specimens, name, argument)
    if values.nunique() < 2:
        raise ValueError(f"`obs[{name!r}]` (`{argument}`) is the same for all specimens. Choose a column that varies.")
    if is_number(values) and not as_levels:
        return trend_of(name, *on_scale(values, trend))
    if trend in ("rank", "linear") and isinstance(values.dtype, pd.CategoricalDtype) and values.cat.ordered:
        return trend_of(name, values.cat.codes.to_numpy(dtype=float), "rank")
    groups = labels(specimens, name, argument)
    if is_number(values):  # a natural sort would put 0.25 after 0.5
        order = np.argsort(groups.names.astype(float))
        return Variable(
            name,
            np.argsort(order)[groups.codes],
            "levels",
            text_array([f"{value}" for value in np.unique(values.to_numpy())]),
        )
    return Variable(name, groups.codes, "levels", groups.names)


def read_covariates(specimens: AnnData, terms: Iterable[Term], argument: str) -> dict[str, Variable]:
    """Read the columns of terms that are adjusted for, and warn of whole numbers that look like names."""
    variables = {name: read_variable(specimens, name, argument) for term in terms for name in term}
    for name in (name for name in variables if pd.api.types.is_integer_dtype(specimens.obs[name])):
        counts = specimens.obs[name].value_counts()
        if len(counts) > 2 and counts.min() > 1:
            warn(
                f"`obs[{name!r}]` (`{argument}`) holds whole numbers, which are read as a trend. Make it categorical "
                "if they name batches or donors, or floating-point if they are amounts."
            )
    return variables


def read_like(variable: Variable, known: AnnData, new: AnnData) -> Variable:
    """Read a covariate of `new` specimens as it was read in the `known` ones."""
    if (name := variable.name) not in new.obs.columns:
        raise KeyError(f"`new` lacks the covariate `obs[{name!r}]`. Add it, or leave it out of `covariates`.")
    values = complete_column(new, name, "covariates")
    if variable.levels is None:
        if not is_number(values):
            raise ValueError(f"`obs[{name!r}]` holds numbers in `specimens`, but not in `new`. Convert it.")
        is_log = variable.scale == "log"
        return replace(variable, values=_logs(values, known.obs[name]) if is_log else values.to_numpy(dtype=float))
    examples = known.obs[name].iloc[np.unique(variable.values, return_index=True)[1]]
    found = np.column_stack([matches(values, level) for level in examples])
    if len(unseen := values[~found.any(axis=1)].unique()):
        raise ValueError(
            f"`new` has {listed(unseen)} in `obs[{name!r}]`, whose effect `specimens` cannot show. Remove those "
            "specimens, or leave the column out of `covariates`."
        )
    return replace(variable, values=found.argmax(axis=1))


def design_columns(terms: Iterable[Term], variables: Mapping[str, Variable]) -> dict[frozenset[str], np.ndarray]:
    """Return specimens × columns for each term, and for the main effects and lower interactions that it implies."""
    import patsy

    implied = (part for term in terms for size in range(len(term)) for part in combinations(term, size + 1))
    if not (parts := {frozenset(part): part for part in implied}):
        return {}
    factors = {
        name: patsy.LookupFactor(name)
        if own.levels is None
        else patsy.LookupFactor(name, force_categorical=True, levels=range(len(own.levels)))
        for name, own in variables.items()
    }
    described = {key: patsy.Term([factors[name] for name in part]) for key, part in parts.items()}
    formula = patsy.ModelDesc([], [patsy.INTERCEPT, *sorted(described.values(), key=lambda term: len(term.factors))])
    matrix = patsy.dmatrix(formula, {name: own.standardised for name, own in variables.items()}, NA_action="raise")
    return {key: np.asarray(matrix)[:, matrix.design_info.slice(term)] for key, term in described.items()}


def on_scale(values: pd.Series, trend: Trend) -> tuple[np.ndarray, str]:
    """Return numbers as they are, as decimal logs or as dense ranks, and which."""
    numbers = values.to_numpy(dtype=float)
    levels, ranks = np.unique(numbers, return_inverse=True)
    if trend == "auto":
        trend = "log" if _is_dilution_series(levels, is_replicated=2 * len(levels) <= len(numbers)) else "linear"
    return (_logs(values, values) if trend == "log" else ranks.astype(float) if trend == "rank" else numbers), trend


def _logs(values: pd.Series, series: pd.Series) -> np.ndarray:
    """Return decimal logs. Zero lies one dilution below the lowest dose of a `series`."""
    numbers, doses = values.to_numpy(dtype=float), np.unique(series.to_numpy(dtype=float))
    if numbers.min() < 0:
        raise ValueError(f"`obs[{values.name!r}]` has negative values, which have no log. Pass `trend='rank'`.")
    steps = np.log10(doses[doses > 0])
    zero = steps[0] - (np.median(np.diff(steps)) if len(steps) > 1 else 1)
    return np.log10(numbers, out=np.full(len(numbers), zero), where=numbers > 0)


def _is_dilution_series(levels: np.ndarray, *, is_replicated: bool) -> bool:
    """Say whether doses span a factor of ten, in steps that are more even as ratios than as differences."""
    doses = levels[levels > 0]
    if levels[0] < 0 or len(levels) < 3 or doses[-1] < 10 * doses[0]:
        return False
    if len(doses) == 2:
        return True
    as_ratios, as_differences = np.corrcoef([np.arange(len(doses)), np.log(doses), doses])[0, 1:]
    return bool(as_ratios > as_differences and (is_replicated or as_ratios > 0.99))
