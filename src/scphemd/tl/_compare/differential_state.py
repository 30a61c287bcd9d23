"""Which markers or genes change inside which subtype."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from scphemd._core.common.blocks import one_thread
from scphemd._core.stats import moderated
from scphemd._core.stats.fdr import qvalues
from scphemd._core.stats.model import Model
from scphemd._core.stats.pools import pools
from scphemd._data.columns import column, recoded
from scphemd._data.design import Trend, as_list, is_known
from scphemd._data.matrix import expression
from scphemd._data.mudata import CellData
from scphemd._results import Cells, Cohort, cohort, companion, specimen_table
from scphemd._utils import check_count, check_level, listed, warn
from scphemd.get._distances import read_makeup
from scphemd.get._levels import usual_range_of
from scphemd.tl._phemd.representation import analysed_channels

from .study import Names, Study, read_contrasts, read_study
from .subtype_totals import Totals, add_up

_ENOUGH_FREEDOM = 6
_STATISTICS = ["effect", "lower", "upper", "t", "pvalue"]


def differential_state(
    adata: CellData,
    key: str,
    *,
    control: Hashable | None = None,
    covariates: Names | None = None,
    strata: str | None = None,
    unit: str | None = "auto",
    trend: Trend = "auto",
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
        A column of `obs` with one value for each specimen: labels, or numbers such as doses. Specimens without a
        value are left out, so blank it to test a part of the cohort.
    control
        The level that the others are compared with; by default the first. If given, numbers are taken as levels.
    covariates, strata, unit, trend
        The design, as in :func:`permanova`. The `batch_key` of the fit is a covariate too.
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
    A row for each `contrast`, `subtype` and `feature`, the most significant first. The statistics are NaN for a
    subtype with too few specimens, and for a feature that is constant or too rarely counted.

    `effect`, `lower`, `upper`, `scale`
        The change and its interval: a "difference" of means, or for counts a "log2 fold change".
    `t`, `pvalue`, `qvalue`
        The moderated test. `qvalue` adjusts over the whole table.
    `pooled_with`
        A strong effect makes :func:`phemd` split a type of cell by condition. An automatic subtype that cannot be
        tested alone is therefore pooled with its other half, or its nearest relatives. They are named here; else "".
    `mean`
        The mean over specimens; for counts, in log2 per million.
    `control`, `unit`, `n_specimens`, `n_units`
        The level taken as the control and the column taken as the unit, or "", and how many were used.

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
    known = is_known(column(specimens, key, "key"))
    if known.any() and not known.all():
        warn(f"Left out {listed(specimens.obs_names[~known])}, which have no value in `obs[{key!r}]`.")
        specimens = specimens[known]
    contrasts = list(read_contrasts(specimens, key, control, trend))
    result, covariates = Cohort.load(cells.adata, phemd_key), [] if covariates is None else as_list(covariates)
    # Harmony corrected the subtypes, but the values are read as they were measured.
    batch = result.params.get("batch_key")
    if batch in specimens.obs and batch not in (key, strata, *covariates) and specimens.obs[batch].nunique() > 1:
        specimens, covariates = specimens.copy(), [*covariates, str(batch)]
        specimens.obs[batch] = pd.Categorical(specimens.obs[batch])
    study = read_study(specimens, [key], covariates, strata, unit)
    study.require_apart(key, np.nan_to_num(np.column_stack([contrast.values for contrast in contrasts])))

    matrix = expression(cells.adata, cells.layer or result.layer)
    if (analysed := analysed_channels(cells.adata)) is not None:
        matrix = matrix.select(analysed | np.isin(matrix.features, result.manifold.representation.features))
    owners = recoded(cohort.specimen_labels(cells.adata, result)[0].codes, np.where(known, known.cumsum() - 1, -1))
    subtypes = cohort.subtype_labels(cells.adata, result, allow_merged=True).codes
    groups = np.where(owners < 0, -1, subtypes * specimens.n_obs + owners)
    totals = add_up(matrix, groups, specimens.shape[::-1], usual_range_of(matrix, result))
    makeup, ground = read_makeup(specimens), companion.subtype_distance(specimens)

    tables, untested = [], []
    with one_thread():
        for contrast in contrasts:
            rows = np.flatnonzero(~np.isnan(contrast.values))
            relatives = pools(makeup.of(rows), ground, contrast.values[rows], min_cells)
            if result.subtype_key is not None:
                relatives = [own[:1] for own in relatives]
            if not (found := _comparisons(study, contrast.values, totals, relatives, min_cells)):
                untested.append(contrast.name)
                continue
            for position, subtype in enumerate(specimens.var_names):
                pool, rows, model = found.get(position, ([position], np.empty(0, int), None))
                numbers = np.full((len(matrix.features), len(_STATISTICS) + 2), np.nan)
                if model is not None:
                    measured = totals.measured(pool, rows)
                    numbers[:, -1] = measured.values.mean(axis=0)
                    if measured.tested.any():
                        fit = moderated.feature_tests(measured, model, confidence)
                        numbers[measured.tested, :-2] = np.column_stack([fit[name] for name in _STATISTICS])
                columns = {
                    "contrast": contrast.name,
                    "subtype": subtype,
                    "feature": matrix.features,
                    **dict(zip([*_STATISTICS, "qvalue", "mean"], numbers.T, strict=True)),
                    "scale": "log2 fold change" if totals.squares is None else "difference",
                    "pooled_with": ", ".join(specimens.var_names[pool].drop(subtype)),
                    "control": contrast.control or "",
                    "unit": study.unit_key or "",
                    "test": f"{contrast.name} {pool}",
                    "n_specimens": len(rows),
                    "n_units": study.n_units(rows),
                }
                tables.append(pd.DataFrame(columns))
    study.report_untested(untested, is_all=not tables)
    table = pd.concat(tables, ignore_index=True)
    # Subtypes with one pool share its tests, which count once.
    features = np.tile(np.arange(len(matrix.features)), len(tables))
    tests = pd.factorize(table.pop("test"))[0] * len(matrix.features) + features
    _, first, copies = np.unique(tests, return_index=True, return_inverse=True)
    table["qvalue"] = qvalues(table["pvalue"].to_numpy()[first])[copies]
    return table.sort_values("pvalue", kind="stable", ignore_index=True)


def _comparisons(
    study: Study, values: np.ndarray, totals: Totals, relatives: list[list[list[int]]], min_cells: int
) -> dict[int, tuple[list[int], np.ndarray, Model]]:
    """Return for each subtype that can be tested the subtypes to pool, the specimens and their model."""
    if (whole := study.compared(values)[1]) is None:
        return {}
    if whole.is_paired:  # and so is every subtype, however few pairs have it
        study = study.within_units()
    # With two or three of many donors, a test would rest on a prior that they cannot check.
    least, found = np.clip(2 * whole.freedom() / 3, 1, _ENOUGH_FREEDOM), {}
    for subtype, own in enumerate(relatives):
        for pool in own:
            has_cells = (totals.n_cells[pool].sum(axis=0) >= min_cells) & totals.depths[pool].any(axis=0)
            rows, model = study.compared(np.where(has_cells, values, np.nan))
            if model is not None and model.is_replicated() and model.freedom() >= least:
                found[subtype] = pool, rows, model
                break
    return found
