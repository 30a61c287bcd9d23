"""The design that all tests share: covariates, strata, units and contrasts."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._core.stats.model import Model, basis, indicators, model_of
from scphemd._data import design
from scphemd._data.columns import as_categorical, text_array
from scphemd._data.design import Trend, as_list, complete_column, is_amount, matches
from scphemd._results import DISTANCES, Entropy, Groups, Noise, columns_from, computed_from
from scphemd._utils import check_choice, listed, warn

type Names = str | Sequence[str]

_STEPS = {"linear": "per unit of {}", "log": "per tenfold {}", "rank": "per rank of {}"}


def derived_columns(specimens: AnnData) -> list[str]:
    """Name the columns that were computed from the specimens' compositions or distances, and their copies."""
    kinds = [kind for kind in computed_from(DISTANCES) if kind is not Noise]
    kinds.append(Entropy)
    derived = [name for name in (*columns_from(specimens, kinds), Groups.column.name()) if name in specimens.obs]
    # True labels may well divide the specimens as the computed groups do, so only the very same values are a copy.
    values = {name: tuple(text_array(own)) for name, own in specimens.obs.items() if derived and own.dtype != bool}
    computed = {values[name] for name in derived if name in values}
    return list(dict.fromkeys([*derived, *(str(name) for name, own in values.items() if own in computed)]))


def refuse_circular(specimens: AnnData, names: Sequence[str]) -> None:
    """Refuse to test a column against the data that it was made from."""
    if circular := [name for name in derived_columns(specimens) if name in names]:
        raise ValueError(
            f"Testing {listed(circular)} would be circular: it was computed from these specimens' "
            "cells, so it is significant even in noise. Test metadata that were recorded independently, or describe "
            "the difference with `ph.pl.composition` or `ph.tl.transport`."
        )


@dataclass(frozen=True)
class Contrast:
    """A level against the control, or a trend. `values` are NaN for the specimens that take no part."""

    name: str
    values: np.ndarray
    control: str | None = None


@dataclass(frozen=True)
class Study:
    """What a test is adjusted for, and the names of the columns that say so."""

    covariates: dict[str, np.ndarray]
    strata: np.ndarray
    units: np.ndarray | None
    strata_key: str | None
    unit_key: str | None

    def model(self, term: np.ndarray, rows: np.ndarray | slice = slice(None), *, but: str | None = None) -> Model:
        """Return the model of some specimens, for a `term` of all of them, with all covariates `but` one."""
        others = np.hstack([term[:, :0], *(columns for name, columns in self.covariates.items() if name != but)])

        units = None if self.units is None or but == self.unit_key else self.units[rows]
        return model_of(term[rows], others[rows], self.strata[rows], units)

    def compared(self, values: np.ndarray) -> tuple[np.ndarray, Model | None]:
        """Return the specimens that have a value and a partner in their stratum, and their model."""
        rows = np.flatnonzero(~np.isnan(values))
        while len(rows):
            model = self.model(values[:, None], rows)
            varies = pd.Series(model.term[:, 0]).groupby(model.strata).transform("nunique").to_numpy() > 1
            if varies.all():
                return rows, model
            rows = rows[varies[model.rows]]
        return rows, None

    def within_units(self) -> "Study":
        """Return the study with its units as strata, and its strata as covariates."""
        covariates = {**self.covariates, "": indicators(self.strata)}
        return self if self.units is None else replace(self, covariates=covariates, strata=self.units)

    def n_units(self, rows: np.ndarray | slice = slice(None)) -> int:
        """Count the independent sources of some specimens."""
        return len(self.strata[rows] if self.units is None else np.unique(self.units[rows]))

    def require_apart(self, name: str, term: np.ndarray, rows: np.ndarray | slice = slice(None)) -> None:
        """Refuse a term that the strata or the other covariates explain."""
        between, term = basis(indicators(self.strata[rows])), term[rows] / np.ptp(term[rows])
        others = {other: columns[rows] for other, columns in self.covariates.items() if other != name}

        def is_explained(*by: np.ndarray) -> bool:
            return not basis(term, between, basis(np.hstack([term[:, :0], *by]), between)).shape[1]

        if is_explained():
            raise ValueError(
                f"{name!r} is confounded with `strata={self.strata_key!r}`: it never varies within a stratum. As a "
                f"covariate it can be left out. To test it, drop `strata`, and pass `unit={self.strata_key!r}` if "
                "those are patients or animals."
            )
        if is_explained(*others.values()):
            culprits = [other for other, columns in others.items() if is_explained(columns)] or others
            raise ValueError(
                f"{name!r} is confounded with {listed(culprits)}, so their effects cannot be told apart. "
                "Leave one of them out."
            )

    def report_untested(self, contrasts: list[str], *, is_all: bool) -> None:
        """Refuse or warn of contrasts without replication."""
        within = "" if self.strata_key is None else f", within values of {self.strata_key!r}"
        problem = (
            f"Too few specimens to test {listed(contrasts)}: each level needs at least two"
            f"{'' if self.unit_key is None else f' values of {self.unit_key!r}'}{within}, and a trend three values. "
            "Add replicates, merge levels, or use fewer covariates."
        )
        if is_all:
            raise ValueError(problem)
        if contrasts:
            warn(f"{problem} The other contrasts are reported.")

    def report_unpaired(self, names: pd.Index) -> None:
        """Warn of specimens that had nothing to be compared with."""
        if len(names):
            blocks = dict.fromkeys(key for key in (self.strata_key, self.unit_key) if key is not None)
            warn(f"{listed(names)} were left out where they lack a partner in {listed(blocks)}.")


def read_study(
    specimens: AnnData, tested: Sequence[str], covariates: Names | None, strata: str | None, unit: str | None
) -> Study:
    """Read and check the design of a test of some columns."""
    names = [] if covariates is None else as_list(covariates)
    if twice := [name for name in names if [*tested, *names].count(name) > 1]:
        raise ValueError(f"{twice[0]!r} is named twice in `key` and `covariates`. Name it once.")
    refuse_circular(specimens, [*tested, *names])
    design.warn_of_doubts(specimens)
    known = [*names, *derived_columns(specimens), *([] if strata is None else [strata])]
    units = design.read_units(specimens, unit, tested, known=known)
    return Study(
        {name: design.term(specimens, name, "covariates")[0] for name in names},
        design.grouping(specimens, strata, "strata").codes,
        units,
        strata,
        None if units is None else design.unit_column(specimens, unit, tested, known=known),
    )


def doubts(specimens: AnnData, rows: np.ndarray | slice = slice(None)) -> dict[str, int]:
    """Return a table's column that counts the poorly deconvolved among some specimens; none unless they are bulk."""
    return {} if (poor := design.poor_fits(specimens)) is None else {"n_poor_fit": int(poor[rows].sum())}


def read_contrasts(specimens: AnnData, key: str, control: Hashable | None, trend: Trend) -> Iterator[Contrast]:
    """Yield each level against the control, or the trend of a number for which no control is named."""
    check_trend(specimens, [key], trend)
    condition = complete_column(specimens, key, "key")
    if condition.nunique() < 2:
        raise ValueError(f"`obs[{key!r}]` has fewer than two values, so there is nothing to compare. Choose another.")
    if is_amount(condition) and control is None:
        values, scale = design.on_scale(condition, trend)
        yield Contrast(_STEPS[scale].format(key), values)
        return
    if trend != "auto":
        raise ValueError("`control` compares levels, and `trend` fits one line through them. Pass only one of the two.")
    groups = as_categorical(condition).remove_unused_categories()
    base = groups.codes == 0 if control is None else matches(condition, control)
    if not base.any():
        raise KeyError(f"`control={control!r}` is not in `obs[{key!r}]`. Choose from: {listed(groups.categories)}.")
    baseline = str(groups[base.argmax()])
    for code, level in enumerate(groups.categories):
        if (rows := (groups.codes == code) & ~base).any():
            yield Contrast(f"{level} vs {baseline}", np.select([base, rows], [0.0, 1.0], np.nan), baseline)


def check_trend(specimens: AnnData, keys: Sequence[str], trend: Trend) -> None:
    """Refuse a scale for columns that hold no numbers."""
    check_choice("trend", trend, Trend)
    if trend != "auto" and not any(is_amount(complete_column(specimens, key, "key")) for key in keys):
        raise ValueError(f"`trend={trend!r}` needs numbers, but {listed(keys)} holds labels. Convert it to numbers.")
