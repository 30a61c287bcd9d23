"""Which subtypes rise or fall with a condition."""

from collections.abc import Hashable, Iterator

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._core.stats import abundance
from scphemd._core.stats.fdr import qvalues
from scphemd._data.columns import as_categorical
from scphemd._data.design import complete_column, is_number, matches
from scphemd._results import companion
from scphemd._utils import check_level, listed, warn


def differential_abundance(
    specimens: AnnData,
    key: str,
    *,
    control: Hashable | None = None,
    strata: str | None = None,
    confidence: float = 0.95,
) -> pd.DataFrame:
    """Test each subtype's share against a condition, with specimens as the unit.

    Levels are compared with the control by Welch's or Student's t test, whichever has the wider 95% interval, and a
    number gets a line with the HC2 variance. With `strata`, each block gives one difference or slope, and these
    get a one-sample t test. Shares are not transformed, because the mean of a logarithm depends on cell yield. Where
    cells were counted, no variance is taken to be below that of counting. Shares sum to 1, so one subtype's rise
    lowers all others.

    Parameters
    ----------
    specimens
        Specimens × subtypes, from cells or from bulk. Samples whose deconvolution failed are left out.
    key
        A column of `obs`: labels, or numbers such as log dose.
    control
        The level that the others are compared with; by default the first. If given, numbers are taken as levels.
    strata
        A column such as donor, within whose values the comparison is made.
    confidence
        The coverage of the intervals.

    Returns
    -------
    A row for each `contrast` and `subtype`, largest rise first. `effect` is the change in share (per unit, for a
    number), between `lower` and `upper`. `qvalue` adjusts `pvalue` over the whole table; both are NaN if replicates do
    not vary at all. `baseline` is the control's mean share (for a number, that of all), `log2_fold_change` the
    ratio of mean shares (NaN for a number), and `n_specimens` the count used.

    Examples
    --------
    >>> import anndata as ad, pandas as pd, scphemd as ph
    >>> counts = pd.DataFrame({"stem": [80, 75, 85, 30, 35, 25], "late": [20, 25, 15, 70, 65, 75]}, list("abcdef"))
    >>> specimens = ad.AnnData(counts)
    >>> specimens.obs["arm"] = ["control"] * 3 + ["drug"] * 3
    >>> ph.tl.differential_abundance(specimens, "arm")[["contrast", "subtype", "effect", "qvalue"]].round(3)
              contrast subtype  effect  qvalue
    0  drug vs control    late     0.5     0.0
    1  drug vs control    stem    -0.5     0.0
    """
    check_level("confidence", confidence)
    shares = companion.shares(specimens, allow_failed=True)
    fitted = ~np.isnan(shares).all(axis=1)
    if not fitted.all():
        warn(f"Left out {listed(specimens.obs_names[~fitted])}, whose deconvolution failed.")
        specimens, shares = specimens[fitted], shares[fitted]
    n_cells = companion.cell_counts(specimens)
    condition = complete_column(specimens, key, "key")
    if condition.nunique() < 2:
        raise ValueError(f"`obs[{key!r}]` has fewer than two values, so there is nothing to compare. Choose another.")
    blocks = None if strata is None else pd.factorize(complete_column(specimens, strata, "strata"))[0]
    continuous = is_number(condition) and control is None

    tables, untestable, unpaired = [], [], np.zeros(len(shares), bool)
    for name, values in _contrasts(condition, control, continuous=continuous):
        rows = ~np.isnan(values)
        if blocks is not None:
            varies = pd.Series(values).groupby(blocks).transform("nunique").to_numpy() > 1
            unpaired |= rows & ~varies
            rows &= varies
        used, values = shares[rows], values[rows]
        estimate = _estimate(used, values, None if blocks is None else blocks[rows], continuous=continuous)
        if estimate is None:
            untestable.append(name)
            continue
        result = abundance.infer(estimate, used, None if n_cells is None else n_cells[rows], confidence)
        baseline, fold = (used.mean(axis=0), np.nan) if continuous else _fold_change(used, estimate.weights)
        rest = {"qvalue": np.nan, "baseline": baseline, "log2_fold_change": fold, "n_specimens": len(used)}
        table = pd.DataFrame({"contrast": name, "subtype": specimens.var_names, **result, **rest})
        tables.append(table.sort_values("effect", ascending=False, kind="stable"))

    if untestable:
        problem = f"Too few specimens to test {listed(untestable)}: {_needs(key, strata, continuous=continuous)}"
        if not tables:
            raise ValueError(problem)
        warn(f"{problem} The other contrasts are reported.")
    if unpaired.any():
        warn(f"{listed(specimens.obs_names[unpaired])} were left out where they lack a partner in {strata!r}.")
    table = pd.concat(tables, ignore_index=True)
    table["qvalue"] = qvalues(table["pvalue"].to_numpy())
    return table


def _contrasts(condition: pd.Series, control: object, *, continuous: bool) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each contrast's name and predictor, which is NaN for the specimens that take no part."""
    if continuous:
        yield f"per unit of {condition.name}", condition.to_numpy(dtype=float)
        return
    groups = as_categorical(condition).remove_unused_categories()
    base = groups.codes == 0 if control is None else matches(condition, control)
    if not base.any():
        raise KeyError(
            f"`control={control!r}` is not in `obs[{condition.name!r}]`. Choose from: {listed(groups.categories)}."
        )
    for code, level in enumerate(groups.categories):
        if (rows := (groups.codes == code) & ~base).any():
            yield f"{level} vs {groups[base.argmax()]}", np.select([base, rows], [0.0, 1.0], np.nan)


def _estimate(
    shares: np.ndarray, values: np.ndarray, blocks: np.ndarray | None, *, continuous: bool
) -> abundance.Estimate | None:
    """Fit the model that suits the design, or return None if it has no replication."""
    if blocks is not None:
        return abundance.within_blocks(shares, values, blocks) if len(np.unique(blocks)) > 1 else None
    sizes = np.unique(values, return_counts=True)[1]
    if len(sizes) == 2 and sizes.min() < 2:
        return None
    return abundance.slope(shares, values) if continuous else abundance.two_groups(shares, values == 1)


def _fold_change(shares: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    before, after = np.maximum(-weights, 0) @ shares, np.maximum(weights, 0) @ shares
    with np.errstate(divide="ignore", invalid="ignore"):
        return before, np.log2(after / before)


def _needs(key: str, strata: str | None, *, continuous: bool) -> str:
    if strata is not None:
        return (
            f"{key!r} must vary within at least two values of {strata!r}, or the two are confounded. "
            "Drop `strata`, or add paired specimens."
        )
    if continuous:
        return "a slope needs three distinct values, or two specimens at each of two. Add specimens."
    return "each level needs at least two. Add replicates, or merge levels."
