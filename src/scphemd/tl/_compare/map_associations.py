"""What the axes of the map follow."""

from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._core.stats.fdr import qvalues
from scphemd._core.stats.model import indicators
from scphemd._core.stats.permanova import ModelTest
from scphemd._core.stats.ranks import stratified_pvalue, with_groups, with_numbers
from scphemd._data.columns import column, text_array
from scphemd._data.design import as_list, is_amount, is_known
from scphemd._results import Map, companion, map_coordinates
from scphemd._utils import check_count, listed, warn

from .study import Names, Study, derived_columns, read_study, refuse_circular
from .yields import similar_yields, varies_within

_MIN_SPECIMENS = 4
_COLUMNS = ["component", "feature", "kind", "correlation", "r2", "pvalue", "n_specimens"]


def map_associations(
    specimens: AnnData,
    *,
    key: Names | None = None,
    covariates: Names | None = None,
    strata: str | None = None,
    unit: str | None = "auto",
    n_components: int = 3,
    n_permutations: int = 999,
    rng: int | np.random.Generator = 0,
) -> pd.DataFrame:
    """Find the subtypes and metadata that follow each axis of the map.

    Shares and numbers get Spearman's correlation, and labels the test of Kruskal and Wallis. Subtypes get no p-value,
    since the map was made from them. With covariates, strata or units, the p-values come from permuting the ranks.
    Few cells alone can set specimens apart on a map, so the p-values compare only specimens of similar yield. A column
    that does not vary among those gets none, with a warning.

    Parameters
    ----------
    specimens
        Specimens with a map.
    key
        Columns of `obs`. By default, all but the groups, pseudotimes and others that come from the compositions.
        Columns that are constant, or give each specimen its own label, are left out.
    covariates, strata, unit
        The design, as in :func:`permanova`. It changes the p-values only, and includes what the map has had removed.
    n_components
        How many of the leading axes to describe, if the map has that many.
    {n_permutations, rng}

    Returns
    -------
    A row for each `component` (counted from 1) and `feature`, strongest first. `kind` is "subtype", "numeric" or
    "categorical". `correlation` is NaN for labels. `r2` is the share of the variance of the axis's ranks that the
    feature explains, adjusted for its number of levels. `qvalue` adjusts `pvalue` over the table, and `n_specimens`
    counts those with a value. A column that the design explains has no p-value.

    Examples
    --------
    >>> import anndata as ad, numpy as np, scphemd as ph
    >>> specimens = ad.AnnData(np.array([[9, 1], [7, 3], [4, 6], [3, 7], [1, 9]]))
    >>> specimens.obsm["X_phemd"] = np.array([[-0.9], [-0.4], [0.1], [0.4], [0.8]])
    >>> specimens.obs["dose"] = [0, 1, 10, 3, 30]
    >>> ph.tl.map_associations(specimens).set_index("feature")["correlation"].round(2).to_dict()
    {'0': -1.0, '1': 1.0, 'dose': 0.9}
    """
    check_count("n_components", n_components)
    check_count("n_permutations", n_permutations)
    shares = companion.shares(specimens)
    coordinates = map_coordinates(specimens)[:, :n_components]
    if specimens.n_obs < _MIN_SPECIMENS:
        raise ValueError(f"Associations need at least {_MIN_SPECIMENS} specimens, not {specimens.n_obs}.")
    if not np.isfinite(coordinates).all():
        raise ValueError("`.obsm['X_phemd']` is NaN or infinite. Run `ph.tl.specimen_map(specimens)` again.")
    # Rounding, so that ranks do not turn the last bits of equal numbers into an order.
    coordinates = (coordinates / (np.abs(coordinates).max() or 1.0)).round(10)
    features = [(name, "subtype", share) for name, share in zip(specimens.var_names, shares.round(12).T, strict=True)]
    names = _own_columns(specimens) if key is None else list(dict.fromkeys(as_list(key)))
    refuse_circular(specimens, names)
    features += [(name, *_numbers(column(specimens, name, "key"))) for name in names]

    # What was taken out of the map has made its specimens dependent, so the test must allow for it too.
    removed = Map.load(specimens).remove if Map.is_in(specimens) else None
    adjusted = [name for given in (covariates, removed) if given is not None for name in as_list(given)]
    adjusted = [name for name in dict.fromkeys(adjusted) if name != strata]
    study = read_study(specimens, [], adjusted, strata, unit)
    if key is not None and study.units is None:  # refuses a column that looks like a unit of those asked for
        read_study(specimens, [name for name in names if name not in adjusted], adjusted, strata, unit)
    has_design = bool(adjusted) or strata is not None or study.units is not None
    yields, generator = similar_yields(specimens), np.random.default_rng(rng)
    rows, confounded = [], []
    for name, kind, values in features:
        known = ~np.isnan(values)
        n_known, n_levels = known.sum(), len(np.unique(values[known]))
        if n_known < _MIN_SPECIMENS or n_levels < 2 or (kind == "categorical" and n_levels == n_known):
            continue
        measure = with_groups if kind == "categorical" else with_numbers
        # The yield itself is tested as it is, to show which axes follow it.
        stratified = kind != "subtype" and name != "n_cells" and np.ptp(yields[known]) > 0
        if follows_yield := stratified and not varies_within(values[known], yields[known]):
            confounded.append(name)
        test = None
        if has_design and kind != "subtype" and not follows_yield:
            test = _test(study, name, values, kind, yields * stratified, n_permutations, generator)
        for component, coordinate in enumerate(coordinates[known].T, start=1):
            if np.ptp(coordinate) > 0:
                correlation, r2, pvalue = measure(coordinate, values[known])
                if kind == "subtype" or follows_yield:
                    pvalue = np.nan
                elif has_design:
                    ranks = pd.Series(coordinate).rank().to_numpy() - (n_known + 1) / 2
                    pvalue = np.nan if test is None else test.location(np.outer(ranks, ranks)).pvalue
                elif stratified:
                    pvalue = stratified_pvalue(coordinate, values[known], yields[known], groups=kind == "categorical")
                rows.append((component, name, kind, correlation, r2, pvalue, n_known))
    if not rows:
        raise ValueError("The specimens are identical or share one place on the map, so its axes follow nothing.")
    described = {name for _, name, kind, *_ in rows if kind != "subtype"}
    if key is not None and (skipped := [name for name in names if name not in described]):
        warn(f"Left out {listed(skipped)}: constant, a label for each specimen, or under {_MIN_SPECIMENS} values.")
    if confounded:
        warn(
            f"No p-value for {listed(confounded)}: constant among specimens of similar yield, and so not to be told "
            "from the number of cells. Use `ph.tl.permanova`, which rarefies."
        )
    table = pd.DataFrame(rows, columns=_COLUMNS)
    table.insert(_COLUMNS.index("pvalue") + 1, "qvalue", qvalues(table["pvalue"].to_numpy()))
    return table.sort_values(["component", "r2"], ascending=[True, False], ignore_index=True)


def _test(
    study: Study, name: str, values: np.ndarray, kind: str, yields: np.ndarray, limit: int, rng: np.random.Generator
) -> ModelTest | None:
    """Return the test of a column within the design and at like yields, or None if those explain it."""
    if name == study.strata_key:
        study = replace(study, strata=np.zeros_like(study.strata))
    if study.strata_key is None and study.units is None:
        study = replace(study, strata=yields)
    else:  # crossing them would break up pairs
        study = replace(study, covariates={**study.covariates, "": indicators(yields)})
    known = ~np.isnan(values)
    ranks = pd.Series(values).rank(pct=True).to_numpy()[:, None]
    model = study.model(indicators(values) if kind == "categorical" else ranks, known, but=name)
    return ModelTest(model, limit, rng) if model.freedom() else None


def _own_columns(specimens: AnnData) -> list[str]:
    derived = derived_columns(specimens)
    return [name for name in specimens.obs.columns if isinstance(name, str) and name not in derived]


def _numbers(values: pd.Series) -> tuple[str, np.ndarray]:
    """Return a column's kind, and its values or codes with NaN for the missing."""
    if is_amount(values):
        return "numeric", np.where(is_known(values), values.to_numpy(dtype=float, na_value=np.nan), np.nan)
    return "categorical", np.where(is_known(values), pd.factorize(text_array(values))[0], np.nan)
