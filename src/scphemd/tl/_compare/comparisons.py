"""The contrasts of a term: pairs of levels, slopes, and for an interaction the differences between those."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import Literal

import numpy as np
from anndata import AnnData

from scphemd._core.stats.least_squares import LeastSquares
from scphemd._core.stats.model import Model
from scphemd._data.design import is_number, matches
from scphemd._data.terms import Term, Trend, Variable, design_columns, read_term
from scphemd._utils import listed, warn

from .study import LOG_RANK, Study

type Control = Hashable | Mapping[str, Hashable] | None
type Pairs = Literal["all"] | Sequence[tuple[Hashable, Hashable]] | None

CONFOUNDED = "confounded with the rest of the design"
UNREPLICATED = "too few independent specimens"
ENOUGH_FREEDOM = 6
_STEPS = {
    "linear": "per unit of {}",
    "log": "per tenfold {}",
    "rank": "per rank of {}",
    LOG_RANK: "per log-rank score of {}",
}


@dataclass(frozen=True)
class Comparison:
    """One contrast. For a pair of levels, `sides` is -1 for the control's specimens, 1 for the other's and else 0."""

    name: str
    weights: np.ndarray  # of the term's columns
    control: str
    involved: np.ndarray  # marks the specimens of the levels that it compares
    sides: np.ndarray | None = None


@dataclass(frozen=True)
class _Step:
    """From one value of a variable to another: two levels' codes, or two numbers that are 1 apart."""

    name: str
    start: float
    end: float
    control: str = ""


def named_levels(specimens: AnnData, key: str, control: Control, pairs: Pairs, trend: Trend) -> list[str]:
    """Name the columns whose numbers are to be compared as levels, since `control` or `contrasts` asks for that."""
    if not isinstance(key, str):
        raise TypeError(f"`key` must be one term, such as 'response:time', not {key!r}. Pass others as `covariates`.")
    term = read_term(specimens, key)
    if isinstance(control, Mapping):
        if unknown := [name for name in control if name not in term]:
            raise KeyError(f"`control` names the columns {listed(unknown)}, which are not in `key={key!r}`.")
        return list(control)
    if len(term) > 1 or (control is None and pairs is None):
        return []
    if trend != "auto":
        raise ValueError(
            "`control` and `contrasts` compare levels, and `trend` fits one line through them. Pass only one."
        )
    return list(term)


def read_comparisons(specimens: AnnData, study: Study, term: Term, control: Control, pairs: Pairs) -> list[Comparison]:
    """Return the contrasts that are asked for. By default, each level is compared with the first."""
    is_listed = pairs is not None and not isinstance(pairs, str)
    if isinstance(pairs, str) and pairs != "all" or is_listed and not _are_pairs(pairs):
        raise ValueError(f"`contrasts` must be 'all' or a list of (level, control) pairs, not {pairs!r}.")
    if is_listed and control is not None:
        raise ValueError("Each pair in `contrasts` names its own control. Leave out `control`.")
    variables = [study.variables[name] for name in term]
    if control is not None and not isinstance(control, Mapping):
        level, control = control, {own.name: control for own in variables if _has_level(specimens, own, control)}
        if not control:
            raise _unknown_level(specimens, variables, level)
    codes = {name: _code(specimens, study.variables[name], level) for name, level in (control or {}).items()}
    steps = [_steps(own, codes.get(own.name, 0), all_pairs=pairs == "all") for own in variables]
    if is_listed:
        steps = [
            _listed_steps(specimens, own, variables, pairs or ()) or usual
            for own, usual in zip(variables, steps, strict=True)
        ]

    # A contrast is the difference between the design's rows at the two ends of a step; for an interaction, the
    # difference of such differences.
    chosen, corners = list(product(*steps)), np.array(list(product([0, 1], repeat=len(term))))
    ends = np.array([[(step.start, step.end) for step in own] for own in chosen])
    grid = {
        own.name: replace(own, values=ends[:, axis, corners[:, axis]].ravel()) for axis, own in enumerate(variables)
    }
    rows = design_columns([term], grid)[frozenset(term)].reshape(len(chosen), len(corners), -1)
    comparisons = []
    for own, weights in zip(chosen, (2 * corners - 1).prod(axis=1) @ rows, strict=True):
        name = own[0].name if len(own) == 1 else " × ".join(f"({step.name})" for step in own)
        values, is_pair = variables[0].values, len(own) == 1 and variables[0].levels is not None
        sides = (values == own[0].end).astype(int) - (values == own[0].start) if is_pair else None
        involved = np.ones(len(values), bool)
        for step, variable in zip(own, variables, strict=True):
            involved &= variable.levels is None or np.isin(variable.values, [step.start, step.end])
        controls = ", ".join(step.control for step in own if step.control)
        comparisons.append(Comparison(name, weights, controls, involved, sides))
    return comparisons


def _are_pairs(pairs: object) -> bool:
    return (
        isinstance(pairs, Sequence)
        and len(pairs) > 0
        and all(isinstance(pair, tuple | list) and len(pair) == 2 and pair[0] != pair[1] for pair in pairs)
    )


def _has_level(specimens: AnnData, variable: Variable, level: Hashable) -> bool:
    return variable.levels is not None and bool(matches(specimens.obs[variable.name], level).any())


def _code(specimens: AnnData, variable: Variable, level: Hashable) -> int:
    if not _has_level(specimens, variable, level):
        raise _unknown_level(specimens, [variable], level)
    return int(variable.values[matches(specimens.obs[variable.name], level).argmax()])


def _unknown_level(specimens: AnnData, variables: list[Variable], level: object) -> KeyError:
    levels = [name for own in variables if own.levels is not None for name in own.levels]
    numbers = [own.name for own in variables if own.levels is None and is_number(specimens.obs[own.name])]
    hint = f" To compare values of {listed(numbers)}, make that categorical." if numbers else ""
    return KeyError(
        f"{level!r} (`control` or `contrasts`) is not a level of {listed(own.name for own in variables)}. "
        f"Choose from: {listed(levels)}.{hint}"
    )


def _steps(variable: Variable, control: int, *, all_pairs: bool) -> list[_Step]:
    if variable.levels is None:
        return [_Step(_STEPS[variable.scale].format(variable.name), 0, 1)]
    others = [code for code in range(len(variable.levels)) if code != control]
    pairs = combinations([control, *others], 2) if all_pairs else product([control], others)
    return [_between(variable.levels, start, end) for start, end in pairs]


def _listed_steps(specimens: AnnData, variable: Variable, variables: list[Variable], pairs: Sequence) -> list[_Step]:
    """Return the steps of those pairs that are levels of this variable."""
    for pair in pairs:
        if not any(all(_has_level(specimens, own, level) for level in pair) for own in variables):
            missing = (level for level in pair if not any(_has_level(specimens, own, level) for own in variables))
            raise _unknown_level(specimens, variables, next(missing, pair))
    own = [pair for pair in pairs if all(_has_level(specimens, variable, level) for level in pair)]
    codes = [[_code(specimens, variable, level) for level in pair] for pair in own]
    return [_between(np.asarray(variable.levels), start, end) for end, start in codes]


def _between(levels: np.ndarray, start: int, end: int) -> _Step:
    return _Step(f"{levels[end]} vs {levels[start]}", start, end, str(levels[start]))


@dataclass(frozen=True)
class Plan:
    """The specimens on which a comparison is fitted, and their model; or the `reason` why it cannot be."""

    comparison: Comparison
    rows: np.ndarray
    model: Model | None
    reason: str

    @property
    def has_other_levels(self) -> bool:
        """Say whether levels take part that are not compared, and may scatter differently."""
        return not self.comparison.involved[self.rows].all()


def plan_of(study: Study, comparison: Comparison, rows: np.ndarray, *, paired: bool | None = None) -> Plan:
    """Fit a comparison on those of its `rows` that have a partner in their stratum or pair."""
    rows, model = study.comparable(study.keys[0], rows, paired=paired)
    if model is None:
        return Plan(comparison, rows, None, UNREPLICATED)
    plain, weights = LeastSquares(model), comparison.weights[None]
    reason = (
        CONFOUNDED if not plain.is_estimable(weights)[0] else "" if plain.is_replicated(weights)[0] else UNREPLICATED
    )
    return Plan(comparison, rows, None if reason else model, reason)


def plan(study: Study, comparison: Comparison, enough: int = ENOUGH_FREEDOM) -> Plan:
    """Fit the levels of a comparison alone if that leaves `enough` degrees of freedom, and else all levels together.

    Other levels link batches and lend their variance. But a subtype that a normal tissue lacks does not vary there,
    which would make any difference between two groups of tumours seem certain.
    """
    alone = plan_of(study, comparison, np.flatnonzero(comparison.involved))
    if comparison.involved.all() or (alone.model is not None and alone.model.freedom() >= enough):
        return alone
    together = plan_of(study, comparison, np.arange(len(comparison.involved)))
    return alone if together.model is None and alone.model is not None else together


def report_obstacles(study: Study, plans: list[Plan]) -> None:
    """Refuse if no comparison can be tested, and warn if some cannot."""
    names, reasons = np.array([(own.comparison.name, own.reason) for own in plans]).T
    problems, blocks = [], [name for name in (study.strata_key, study.batch_key) if name is not None]
    if (reasons == UNREPLICATED).any():
        within = f", within values of {listed(blocks)}" if blocks else ""
        problems.append(
            f"Too few specimens to test {listed(names[reasons == UNREPLICATED])}: each level needs at least two"
            f"{'' if study.units is None else f' values of {study.units.name!r}'}{within}, and a trend three values. "
            "Add replicates, merge levels, or use fewer covariates."
        )
    if (reasons == CONFOUNDED).any():
        problems.append(
            f"{listed(names[reasons == CONFOUNDED])} cannot be told apart from "
            f"{study.described(study.keys[0])['adjusted_for'] or 'the units'}. Add specimens that link them"
            f"{', and for an interaction some of each combination of its levels' if len(study.keys[0]) > 1 else ''}."
        )
    if (reasons != "").all():
        raise ValueError(" ".join(problems))
    if problems:
        warn(f"{' '.join(problems)} The other contrasts are reported.")


def report_unpaired(specimens: AnnData, study: Study, plans: list[Plan]) -> None:
    """Warn of the specimens that a comparison left out, because they had nothing to be compared with."""
    lost = (np.setdiff1d(np.flatnonzero(own.comparison.involved), own.rows) for own in plans if not own.reason)
    if len(rows := np.unique(np.concatenate(list(lost)))):
        blocks = [study.strata_key, study.batch_key, study.units and study.units.name]
        warn(
            f"{listed(specimens.obs_names[rows])} were left out where they lack a partner in "
            f"{listed(dict.fromkeys(name for name in blocks if name))}."
        )
