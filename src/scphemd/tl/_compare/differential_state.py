"""Which markers or genes change inside which subtype."""

import numpy as np
import pandas as pd

from scphemd._core.common.blocks import one_thread
from scphemd._core.stats.fdr import qvalues
from scphemd._core.stats.measures import LogCounts
from scphemd._core.stats.model import Model, crossed
from scphemd._core.stats.moderated import moderated_fit
from scphemd._data.columns import column, recoded
from scphemd._data.design import is_known
from scphemd._data.matrix import expression
from scphemd._data.mudata import CellData
from scphemd._data.terms import Trend, read_term
from scphemd._results import Cells, Cohort, cohort, specimen_table
from scphemd._utils import check_count, check_level, listed, warn
from scphemd.get._levels import usual_range_of
from scphemd.get._units import Unit
from scphemd.tl._phemd.representation import analysed_channels

from .common_subtypes import common_subtypes
from .comparisons import Comparison, Control, Pairs, named_levels, obstacles, read_comparisons, report_obstacles
from .study import Names, read_study
from .subtype_totals import Totals, add_up

_ENOUGH_FREEDOM = 6
_STATISTICS = ["effect", "lower", "upper", "t", "pvalue"]


def differential_state(
    adata: CellData,
    key: str,
    *,
    control: Control = None,
    contrasts: Pairs = None,
    covariates: Names | None = None,
    strata: str | None = None,
    unit: Unit = "auto",
    trend: Trend = "auto",
    event_key: str | None = "auto",
    layer: str | None = None,
    min_cells: int = 3,
    confidence: float = 0.95,
    phemd_key: str = "phemd",
) -> pd.DataFrame:
    """Test which markers or genes change inside each subtype, with specimens as the unit.

    Each specimen gives one value for each subtype and feature: the mean of its cells, or for genes the log of their
    summed counts. These get a linear model, weighted for the number of cells or the depth, with variances moderated
    across features as in limma (Smyth 2004). Cells are read a block at a time, and sparse ones stay sparse.

    Parameters
    ----------
    adata
        Cells (AnnData or MuData, in memory or on disk) after :func:`phemd`.
    key
        A column of `obs` with one value for each specimen, or an interaction of such columns. Specimens without a
        value are left out, so blank it to test a part of the cohort.
    {control, contrasts, covariates, strata, unit, trend, event_key}
    layer
        The values to test; by default those that :func:`phemd` was given. Counts, and log-normalised counts, of 100
        genes or more are summed as counts. All else is averaged as it is, so transform intensities first.
    min_cells
        A specimen with fewer cells of a subtype is left out of that subtype's tests.
    confidence
        The coverage of the intervals.
    phemd_key
        The `key_added` of the PhEMD run.

    Returns
    -------
    A row for each `contrast`, `subtype` and `feature`, the most significant first.

    `effect`, `lower`, `upper`, `scale`
        The change and its interval: a "difference" of means, or for counts a "log2 fold change".
    `t`, `pvalue`, `qvalue`
        The moderated test. `qvalue` adjusts over the whole table.
    `reason`
        Why a row was not tested, or "".
    `pooled_with`
        A strong effect makes :func:`phemd` split a type of cell by condition. Such automatic subtypes are tested as
        one, in the rows of one of them. The others are named here; else "".
    `mean`
        The mean over specimens; for counts, in log2 per million.
    `control`, `unit`, `adjusted_for`, `n_specimens`, `n_units`
        The design: the control level, the columns taken as the unit and those adjusted for, or "", and how many
        specimens and units were fitted.

    Examples
    --------
    >>> import scphemd as ph
    >>> adata = ph.datasets.branching(50)
    >>> adata.obs["treated"] = adata.obs["specimen"].cat.codes % 2 == 1
    >>> adata.X[adata.obs["treated"], 0] += 1
    >>> ph.tl.phemd(adata, "specimen", n_subtypes=3)
    >>> table = ph.tl.differential_state(adata, "treated")
    >>> table["feature"].iloc[0] == adata.var_names[0]
    True
    """
    check_count("min_cells", min_cells)
    check_level("confidence", confidence)
    cells = Cells(adata, key=phemd_key, layer=layer, announce=False)
    specimens = specimen_table(cells.adata, phemd_key)
    known = np.all([is_known(column(specimens, name, "key")) for name in read_term(specimens, key)], axis=0)
    if known.any() and not known.all():
        warn(f"Left out {listed(specimens.obs_names[~known])}, which have no value of {key!r}.")
        specimens = specimens[known]
    as_levels = named_levels(specimens, key, control, contrasts, trend)
    study = read_study(
        specimens, [key], covariates, strata, unit, trend=trend, event_key=event_key, as_levels=as_levels
    )
    term, result = study.keys[0], Cohort.load(cells.adata, phemd_key)
    comparisons = read_comparisons(specimens, study, term, control, contrasts)
    whole = study.comparable(term, np.arange(specimens.n_obs))[1]
    report_obstacles(study, comparisons, obstacles(whole, comparisons))

    matrix = expression(cells.adata, cells.layer or result.layer)
    if (analysed := analysed_channels(cells.adata)) is not None:
        matrix = matrix.select(analysed | np.isin(matrix.features, result.manifold.representation.features))
    owners = recoded(cohort.specimen_labels(cells.adata, result)[0].codes, np.where(known, known.cumsum() - 1, -1))
    kinds = cohort.subtype_labels(cells.adata, result, allow_merged=True).codes
    pools = [[subtype] for subtype in range(specimens.n_vars)]
    if result.subtype_key is None:
        tested = study.tested(term)
        is_high = np.zeros(specimens.n_obs) if tested.amounts is None else tested.amounts > tested.amounts.mean()
        kinds, pools = common_subtypes(result, kinds, owners, crossed(tested.levels, is_high))
    groups = np.where((owners < 0) | (kinds < 0), -1, kinds * specimens.n_obs + owners)
    totals = add_up(matrix, groups, (len(pools), specimens.n_obs), usual_range_of(matrix, result))

    # In two or three of many donors, a test would rest on a prior that they cannot check.
    tables, least = [], 0 if whole is None else min(whole.freedom() / 2, _ENOUGH_FREEDOM)
    for group, pool in enumerate(pools):
        has_cells = (totals.n_cells[group] >= min_cells) & (totals.depths[group] > 0)
        # A design that is paired stays so, however few of its pairs have the subtype.
        rows, model = study.comparable(term, np.flatnonzero(has_cells), paired=whole is not None and whole.is_paired)
        if model is not None and model.freedom() < least:
            model = None
        with one_thread():
            table = _tests(totals, group, rows, model, comparisons, confidence)
        names = specimens.var_names[pool]
        table.insert(1, "subtype", names[0])
        table.insert(2, "feature", np.tile(matrix.features, len(comparisons)))
        table.insert(len(table.columns) - 1, "pooled_with", ", ".join(names[1:]))
        tables.append(table.assign(**study.described(term), n_specimens=len(rows), n_units=study.n_units(rows)))
    table = pd.concat(tables, ignore_index=True)
    if table["pvalue"].isna().all():
        raise ValueError(
            f"Too few cells or counts to test any subtype: {listed(table['reason'].unique())}. Lower `min_cells`, or "
            "merge subtypes."
        )
    table["qvalue"] = qvalues(table["pvalue"].to_numpy())
    return table.sort_values("pvalue", kind="stable", ignore_index=True)


def _tests(
    totals: Totals, group: int, rows: np.ndarray, model: Model | None, comparisons: list[Comparison], confidence: float
) -> pd.DataFrame:
    """Return a row for each comparison and feature of one subtype, which the specimens in `rows` have."""
    is_counts, shape = totals.squares is None, (len(comparisons), totals.sums.shape[2])
    numbers = {name: np.full(shape, np.nan) for name in (*_STATISTICS, "qvalue", "mean")}
    is_open = obstacles(model, comparisons) == ""
    if model is not None and is_open.any() and (tested := totals.testable(group, rows)).any():
        measured, places = totals.measured(group, rows, tested), np.ix_(is_open, tested)
        weights = np.array([own.weights for own in comparisons])[is_open]
        # A gene or marker often scatters far more in a few patients, which the prior would smooth away.
        for name, values in moderated_fit(measured, model, weights, unequal_spread=True).tests(confidence).items():
            numbers[name][places] = values / np.log(2) if is_counts and name in _STATISTICS[:3] else values
        means = measured.values.mean(axis=0)
        numbers["mean"][places] = (means + np.log(1e6)) / np.log(2) if isinstance(measured, LogCounts) else means
    reasons = np.where(is_open, "too few counts" if is_counts else "does not vary", "too few specimens with its cells")
    columns = {
        "contrast": np.repeat([own.name for own in comparisons], shape[1]),
        **{name: numbers[name].ravel() for name in (*_STATISTICS, "qvalue")},
        "reason": np.where(np.isnan(numbers["pvalue"]), reasons[:, None], "").ravel(),
        "mean": numbers["mean"].ravel(),
        "scale": "log2 fold change" if is_counts else "difference",
        "control": np.repeat([own.control for own in comparisons], shape[1]),
    }
    return pd.DataFrame(columns)
