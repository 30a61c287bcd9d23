"""Which subtypes rise or fall with a condition, or go with survival."""

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._core.common.blocks import one_thread
from scphemd._core.outcomes.kinds import Survival
from scphemd._core.stats.composition import against_steady, share_changes
from scphemd._core.stats.fdr import qvalues
from scphemd._core.stats.hazards import log_hazard_ratios
from scphemd._core.stats.measures import LogCounts, log_counts, log_ratios
from scphemd._core.stats.model import Model, crossed, summaries
from scphemd._core.stats.moderated import moderated_fit
from scphemd._data.design import as_list
from scphemd._data.terms import Trend
from scphemd._results import companion
from scphemd._specimens.units import Unit
from scphemd._specimens.views import CELLS_IF_UNKNOWN
from scphemd._utils import check_level, listed, warn

from .comparisons import (
    Comparison,
    Control,
    Pairs,
    named_levels,
    obstacles,
    read_comparisons,
    report_obstacles,
    report_unpaired,
)
from .study import Names, Study, doubts, read_study

_OF_RATIOS, _OF_SHARES = ["log2_change", "log2_lower", "log2_upper"], ["effect", "lower", "upper"]
_NEVER_SEEN, _CONSTANT = "no cell in any specimen", "does not vary between replicates"


def differential_abundance(
    specimens: AnnData,
    key: str,
    *,
    control: Control = None,
    contrasts: Pairs = None,
    covariates: Names | None = None,
    strata: str | None = None,
    unit: Unit = "auto",
    trend: Trend = "auto",
    event_key: str | None = "auto",
    reference: Names | None = "auto",
    confidence: float = 0.95,
) -> pd.DataFrame:
    """Test which subtypes grow or shrink with a condition, beyond what the others' changes do to their shares.

    Shares sum to 1, so one subtype's rise lowers all others. Each subtype is therefore tested by its log-ratio to the
    subtypes that do not change, in a linear model with precision weights and moderated variances (limma; Smyth 2004).
    For survival, each log-ratio gets a Cox model.

    Parameters
    ----------
    specimens
        Specimens × subtypes, from cells or from bulk, or any table of counts. Failed deconvolutions are left out.
    key
        A column of `obs` with labels or numbers, or an interaction of columns such as `"response:time"`.
    {control, contrasts, covariates, strata, unit, trend, event_key}
    reference
        The subtypes that are known not to change. By default, those that change most alike. With None, the shares
        themselves are tested.
    confidence
        The coverage of the intervals.

    Returns
    -------
    A row for each `contrast` and `subtype`, largest rise in share first.

    `log2_change`, `log2_lower`, `log2_upper`, `pvalue`, `qvalue`
        The change against the reference, its interval and its test. `qvalue` adjusts over the whole table. For a
        number, a change is per step of the scale that `contrast` names. An interval is infinite where the cells are
        too few to limit a change.
    `effect`, `lower`, `upper`, `share_pvalue`
        The difference in share, its interval and its test. With `reference=None`, these come first, and `pvalue`
        is theirs.
    `hazard_ratio`, `hazard_lower`, `hazard_upper`
        With `event_key`, in place of both: the hazard ratio for a doubling of the subtype against the others.
    `reason`
        Why a row was not tested, or "".
    `in_reference`
        Whether the subtype is in the reference. If most are not steady, none is, and each is compared with all cells.
    `baseline`, `log2_fold_change`
        The control's mean share, and the ratio of mean shares. For a number or an interaction, the mean share of all,
        and NaN.
    `control`, `unit`, `adjusted_for`, `n_specimens`, `n_units`
        The design: the control level, the columns taken as the unit and those adjusted for, or "", and how many
        specimens and units were fitted.
    `n_poor_fit`
        For bulk, how many of those specimens were deconvolved poorly.

    Examples
    --------
    >>> import anndata as ad, numpy as np, pandas as pd, scphemd as ph
    >>> counts = np.random.default_rng(0).poisson([[500, 500, 500, 500]] * 4 + [[1500, 500, 500, 500]] * 4)
    >>> specimens = ad.AnnData(pd.DataFrame(counts, list("abcdefgh"), ["B", "T", "NK", "myeloid"]))
    >>> specimens.obs["arm"] = ["control"] * 4 + ["drug"] * 4
    >>> table = ph.tl.differential_abundance(specimens, "arm")
    >>> table.query("qvalue < 0.05")[["contrast", "subtype", "log2_change", "effect"]].round(1)
              contrast subtype  log2_change  effect
    0  drug vs control       B          1.6     0.2
    """
    check_level("confidence", confidence)
    shares = companion.shares(specimens, allow_failed=True)
    fitted = ~np.isnan(shares).all(axis=1)
    if not fitted.all():
        warn(f"Left out {listed(specimens.obs_names[~fitted])}, whose deconvolution failed.")
        specimens, shares = specimens[fitted], shares[fitted]
    n_cells = companion.cell_counts(specimens)
    counts = shares * (CELLS_IF_UNKNOWN if n_cells is None else n_cells[:, None])
    named = None if reference is None or as_list(reference) == ["auto"] else _named(specimens, reference, counts)
    as_levels = named_levels(specimens, key, control, contrasts, trend)
    study = read_study(
        specimens, [key], covariates, strata, unit, trend=trend, event_key=event_key, as_levels=as_levels
    )
    term, rows = study.keys[0], np.arange(specimens.n_obs)

    if study.survival is not None:
        if as_levels or trend != "auto" or reference is None:
            raise ValueError(
                "`control`, `contrasts`, `trend` and `reference=None` do not apply to survival. Drop them."
            )
        table = _hazards(study, study.survival, counts, named, confidence).assign(contrast=f"hazard of {event_key}")
        order = ["hazard_ratio", "hazard_lower", "hazard_upper", "pvalue", "qvalue", "reason"]
    else:
        comparisons = read_comparisons(specimens, study, term, control, contrasts)
        rows, model = study.comparable(term, rows)
        report_obstacles(study, comparisons, reasons := obstacles(model, comparisons))
        report_unpaired(specimens, study, rows)
        logs, seen = _logs(counts[rows], named)
        tables = []
        for own, reason in zip(comparisons, reasons, strict=True):
            part = pd.DataFrame({"contrast": own.name, "control": own.control, "reason": reason}, range(len(seen)))
            if model is not None and not reason:
                with one_thread():
                    of_ratios = _ratio_changes(logs, seen, named, model, own, confidence)
                    of_shares = _share_changes(shares, n_cells, rows, model, own, confidence)
                part = part.join([of_ratios, of_shares]).sort_values("effect", ascending=False, kind="stable")
                part["pvalue"] = part["share_pvalue" if reference is None else "pvalue"]
                part["reason"] = np.select([~seen[part.index], part["pvalue"].isna()], [_NEVER_SEEN, _CONSTANT], "")
            tables.append(part)
        table = pd.concat(tables)
        if reference is not None and len(unsteady := table["contrast"][table["is_unsteady"].eq(True)].unique()):
            warn(
                f"No majority of the subtypes is steady in {listed(unsteady)}, so each is compared with all cells, and "
                "one's rise may show as another's fall. If you know of steady ones, pass them as `reference`."
            )
        table["in_reference"] = table["in_reference"].eq(True)
        if named is not None and named.sum() == 1:
            table.loc[named[table.index] & (table["reason"] == _CONSTANT), "reason"] = "is the reference"
        first, second = (_OF_SHARES, _OF_RATIOS) if reference is None else (_OF_RATIOS, _OF_SHARES)
        order = [*first, "pvalue", "qvalue", "reason", *second, "share_pvalue", "in_reference", "baseline"]
        order += ["log2_fold_change", "control"]
    table = table.assign(subtype=specimens.var_names[table.index], qvalue=qvalues(table["pvalue"].to_numpy()))
    sizes = {"n_specimens": len(rows), "n_units": study.n_units(rows), **doubts(specimens, rows)}
    return table[["contrast", "subtype", *order]].assign(**study.described(term), **sizes).reset_index(drop=True)


def _named(specimens: AnnData, reference: Names, counts: np.ndarray) -> np.ndarray:
    names = [str(name) for name in as_list(reference)]
    if (unknown := [name for name in names if name not in specimens.var_names]) or not names:
        raise KeyError(f"`reference` names {listed(unknown)}. Choose from: {listed(specimens.var_names, 20)}.")
    if not counts[:, (named := specimens.var_names.isin(names))].any():
        raise ValueError(f"No specimen has cells of the `reference` {listed(names)}. Choose common subtypes.")
    return named


def _logs(counts: np.ndarray, named: np.ndarray | None) -> tuple[LogCounts, np.ndarray]:
    """Return the log-ratios of the subtypes that have cells, to the `named` or the typical one; and mark them."""
    seen = counts.any(axis=0)
    if named is None:
        return log_ratios(counts[:, seen], counts.sum(axis=1)), seen
    return log_counts(counts[:, seen], counts[:, named].sum(axis=1) + 0.5), seen


def _ratio_changes(
    logs: LogCounts, seen: np.ndarray, named: np.ndarray | None, model: Model, own: Comparison, confidence: float
) -> pd.DataFrame:
    if named is None:
        estimates, steady = against_steady(logs, model, own.weights)
    else:
        estimates, steady = moderated_fit(logs, model, own.weights[None]), named[seen]
        estimates.error[0, named[seen] & (named.sum() == 1)] = np.nan
    tests = estimates.tests(confidence)
    columns = {name: tests[part][0] / np.log(2) for name, part in zip(_OF_RATIOS, _OF_SHARES, strict=True)}
    table = pd.DataFrame({**columns, "pvalue": tests["pvalue"][0]}, np.flatnonzero(seen))
    return table.assign(in_reference=False if steady is None else steady, is_unsteady=steady is None)


def _share_changes(
    shares: np.ndarray, n_cells: np.ndarray | None, rows: np.ndarray, model: Model, own: Comparison, confidence: float
) -> pd.DataFrame:
    estimates = share_changes(shares[rows], None if n_cells is None else n_cells[rows], model, own.weights[None])
    tests, means = estimates.tests(confidence), model.mean(shares[rows])
    table = pd.DataFrame({**{name: tests[name][0] for name in _OF_SHARES}, "share_pvalue": tests["pvalue"][0]})
    if own.sides is None:
        return table.assign(baseline=means.mean(axis=0), log2_fold_change=np.nan)
    before = means[model.mean(own.sides[rows]) < -0.5].mean(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        return table.assign(
            baseline=before, log2_fold_change=np.log2((1 + tests["effect"][0] / before).round(12).clip(0))
        )


def _hazards(
    study: Study, survival: Survival, counts: np.ndarray, named: np.ndarray | None, confidence: float
) -> pd.DataFrame:
    """Return each subtype's hazard ratio. Specimens that share a unit and an outcome are averaged."""
    logs, seen = _logs(counts, named)
    units = np.arange(len(counts)) if study.units is None else study.units.codes
    summary, first = summaries(crossed(units, survival.values, survival.events))
    repeats = units[first] if len(np.unique(units)) < len(first) else None
    others, strata = summary @ study.others(study.keys[0]), crossed(study.strata[first])
    with one_thread():
        estimates = log_hazard_ratios(
            summary @ logs.values / np.log(2), survival.values[first], survival.events[first], others, strata, repeats
        )
    if named is not None and named.sum() == 1:
        estimates.effect[0, named[seen]] = np.nan
    tests = estimates.tests(confidence)
    with np.errstate(over="ignore"):
        columns = {
            f"hazard_{name}": np.exp(tests[part][0])
            for name, part in zip(("ratio", "lower", "upper"), _OF_SHARES, strict=True)
        }
    table = pd.DataFrame({**columns, "pvalue": tests["pvalue"][0]}, np.flatnonzero(seen)).reindex(range(len(seen)))
    reasons = [_NEVER_SEEN, "Cox's model has no finite estimate"]
    table["reason"] = np.select([~seen, table["pvalue"].isna()], reasons, "")
    return table.sort_values("hazard_ratio", ascending=False, kind="stable")
