"""Test whether specimens differ with their metadata."""

from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._core.common.blocks import one_thread
from scphemd._core.stats.model import Model
from scphemd._core.stats.permanova import ModelTest, Outcome, any_pvalue, gower
from scphemd._core.stats.views import combined
from scphemd._core.stats.yields import median_pvalue
from scphemd._data import design
from scphemd._data.design import Trend, as_list
from scphemd._results import companion
from scphemd._utils import check_choice, check_count, listed, require_room_for_pairs
from scphemd.get._distances import parts_of

from .rarefied_views import common_depths, drawn_views, draws_for
from .study import Names, Study, check_trend, doubts, read_study

type TestedView = Literal["emd", "abundance", "state", "combined", "all"]


def permanova(
    specimens: AnnData,
    key: Names,
    *,
    covariates: Names | None = None,
    strata: str | None = None,
    unit: str | None = "auto",
    view: TestedView = "emd",
    trend: Trend = "auto",
    n_permutations: int = 999,
    rarefy: bool = True,
    n_draws: int | None = None,
    rng: int | np.random.Generator = 0,
) -> pd.DataFrame:
    """Test whether specimens differ with a column of `obs` (PERMANOVA; Anderson 2001).

    Each term is adjusted for all others and for the strata, so their order does not matter. Its p-value comes from
    permuting the residuals of the model without it (Freedman and Lane 1983).

    Parameters
    ----------
    specimens
        A companion, or any table of specimens × cell types with counts or shares.
    key
        The column or columns to test. Numbers are a trend; make them categorical to compare their levels.
    covariates
        Columns to adjust for. They get rows of their own.
    strata
        A column such as donor or plate. Specimens are compared, and permuted, only within its groups.
    unit
        The column of the patient or animal that gave several specimens. Its replicates are averaged, and it is
        compared with itself where the design allows. `"auto"` takes a column called donor, patient, mouse or the
        like, and refuses to guess if another looks like one. None says that the specimens are independent.
    view
        A view of :func:`~scphemd.get.distances`, or `"all"` for a row for each and one test of them all. A table
        with no ground distance has no EMD, and is tested by abundance.
    trend
        The scale of a numeric `key`. `"auto"` is `"log"` for a dilution series and else `"linear"`. On the log scale,
        0 lies one dilution below the lowest dose.
    {n_permutations}
    rarefy
        Where yields differ, draw from each specimen as many cells as the smallest of its stratum has, since few cells
        would otherwise pass for a difference. Bulk has no cells, and always uses the stored distances.
    n_draws
        How often to rarefy. The table holds medians over the draws. By default 11, and fewer beyond 213 specimens.
    {rng}

    Returns
    -------
    A row for each term and `view`.

    `df`, `df_residual`, `r2`, `pseudo_f`, `pvalue`
        The test. The row of the view "all" has only p-values, which allow for having tried every view.
    `min_pvalue`, `n_permutations`, `exact`
        The smallest p-value that the design can give, and whether all arrangements were tried.
    `dispersion_f`, `dispersion_pvalue`
        The test of a difference in spread; NaN with a group of fewer than three.
    `rarefied_to`
        The lowest depth, or NaN.
    `trend`, `unit`, `n_units`
        The term's scale or "levels", the column taken as the unit or "", and the number of units.
    `n_poor_fit`
        For bulk, how many specimens were deconvolved poorly.

    Examples
    --------
    >>> import anndata as ad, numpy as np, scphemd as ph
    >>> specimens = ad.AnnData(np.array([[90, 10], [80, 20], [70, 30], [60, 40], [45, 55], [42, 58]]))
    >>> specimens.obs["treated"], specimens.obs["donor"] = [False] * 3 + [True] * 3, list("abcabc")
    >>> ph.tl.emd(specimens, ground_distance=[[0, 1], [1, 0]])
    >>> table = ph.tl.permanova(specimens, "treated", strata="donor")
    >>> table[["pvalue", "min_pvalue"]].to_numpy().tolist()
    [[0.25, 0.25]]
    """
    check_count("n_permutations", n_permutations)
    check_choice("view", view, TestedView)
    companion.require_two(specimens)
    require_room_for_pairs(specimens.n_obs)
    n_draws = draws_for(specimens.n_obs, n_draws)
    if view == "emd" and "emd" not in parts_of(specimens):
        view = "abundance"
    parts = parts_of(specimens, "combined" if view == "all" else view)
    views = [view] if view != "all" else [*parts, "combined"] if len(parts) > 1 else [*parts]
    if not (keys := as_list(key)):
        raise ValueError("`key` is empty. Name a column of `.obs`.")
    check_trend(specimens, keys, trend)
    terms = {name: design.term(specimens, name, "key", trend) for name in keys}
    study = read_study(specimens, keys, covariates, strata, unit)
    terms |= {name: design.term(specimens, name, "covariates") for name in study.covariates}
    models = _models(replace(study, covariates={name: columns for name, (columns, _) in terms.items()}))
    blocks = np.array([model.strata[model.rows] for model in models.values()])
    generator = np.random.default_rng(rng)
    depths = common_depths(specimens, rarefy, blocks[0] * (blocks == blocks[0]).all())
    draws = drawn_views(specimens, parts, depths, n_draws, generator)

    with one_thread():
        tests = {name: ModelTest(model, n_permutations, generator) for name, model in models.items()}
        location: dict[tuple[str, str], list[Outcome]] = {(name, each): [] for name in tests for each in views}
        dispersion: dict[tuple[str, str], list[Outcome]] = {row: [] for row in location}
        for matrices in draws:
            named = {str(part): matrix for part, matrix in matrices.items()}
            for each in views:
                products = gower(named[each] if each in named else combined(matrices))
                for name, test in tests.items():
                    location[name, each].append(test.location(products))
                    if test.model.term.shape[1] == 1 or test.model.term.sum(axis=0).min() >= 3:
                        dispersion[name, each].append(test.dispersion(products))
    rows = []
    for name, test in tests.items():
        rows += [{**_row(test, location[name, each], dispersion[name, each]), "view": each} for each in views]
        if view == "all":
            pvalues = {
                column: _of_all([outcomes[name, each] for each in views])
                for column, outcomes in (("pvalue", location), ("dispersion_pvalue", dispersion))
            }
            rows.append({**_row(test, [], []), **pvalues, "view": view})
    table = pd.DataFrame(rows, pd.Index(list(tests), name="term").repeat(len(rows) // len(tests)))
    table.insert(len(table.columns) - 1, "rarefied_to", np.nan if depths is None else float(depths.min()))
    return table.assign(
        trend=[terms[name][1] for name in table.index],
        unit=study.unit_key or "",
        n_units=study.n_units(),
        **doubts(specimens),
    )


def _models(study: Study) -> dict[str, Model]:
    """Return the model of each of the study's terms, adjusted for the others."""
    for name, columns in study.covariates.items():
        replace(study, covariates={}).require_apart(name, columns)
    for name, columns in study.covariates.items():
        study.require_apart(name, columns)
    models = {name: study.model(columns, but=name) for name, columns in study.covariates.items()}
    if untestable := [name for name, model in models.items() if not model.freedom()]:
        sources = "specimens" if study.unit_key is None else f"values of {study.unit_key!r} (`unit`)"
        raise ValueError(
            f"{study.n_units()} {sources} are too few to test {listed(untestable)}: no replicates are left to measure "
            "the variation. Add some, or use fewer terms, levels or strata."
        )
    return models


def _of_all(outcomes: list[list[Outcome]]) -> float:
    pvalues = [any_pvalue(list(draw)) for draw in zip(*outcomes, strict=True)]
    return median_pvalue(pvalues) if pvalues else np.nan


def _row(test: ModelTest, location: list[Outcome], dispersion: list[Outcome]) -> dict[str, object]:
    return {
        "df": test.df,
        "df_residual": test.df_residual,
        "r2": np.median([outcome.r2 for outcome in location] or np.nan),
        "pseudo_f": np.median([outcome.statistics[0] for outcome in location] or np.nan),
        "pvalue": median_pvalue([outcome.pvalue for outcome in location] or [np.nan]),
        "min_pvalue": test.min_pvalue,
        "n_permutations": test.n_arrangements - (not test.exact),
        "exact": test.exact,
        "dispersion_f": np.median([outcome.statistics[0] for outcome in dispersion] or np.nan),
        "dispersion_pvalue": median_pvalue([outcome.pvalue for outcome in dispersion] or [np.nan]),
    }
