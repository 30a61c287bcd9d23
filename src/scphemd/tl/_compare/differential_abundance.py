"""Which subtypes rise or fall with a condition."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._core.common.blocks import one_thread
from scphemd._core.stats import abundance
from scphemd._core.stats.composition import Compositions
from scphemd._core.stats.fdr import qvalues
from scphemd._core.stats.yields import whole_counts
from scphemd._data.design import Trend, as_list
from scphemd._results import companion
from scphemd._utils import check_level, listed, warn

from .study import Names, doubts, read_contrasts, read_study


def differential_abundance(
    specimens: AnnData,
    key: str,
    *,
    control: Hashable | None = None,
    covariates: Names | None = None,
    strata: str | None = None,
    unit: str | None = "auto",
    trend: Trend = "auto",
    reference: Names | None = "auto",
    confidence: float = 0.95,
) -> pd.DataFrame:
    """Test which subtypes grow or shrink with a condition, beyond what the others' changes do to their shares.

    Shares sum to 1, so one subtype's rise lowers all others. Each subtype is therefore tested by its log-ratio to a
    reference of subtypes that do not change. The test is a t test that allows unequal variances and unequal yields.

    Parameters
    ----------
    specimens
        Specimens × subtypes, from cells or from bulk, or any table of counts. Failed deconvolutions are left out.
    key
        A column of `obs`: labels, or numbers such as doses.
    control
        The level that the others are compared with; by default the first. If given, numbers are taken as levels.
    covariates
        Columns to adjust for.
    strata
        A column such as donor or plate, within whose values the comparison is made.
    unit
        The column of the patient or animal that gave several specimens. See :func:`permanova`.
    trend
        The scale of a number. See :func:`permanova`.
    reference
        The subtypes that are known not to change. By default, the majority that change most alike, or all if there
        is none. With None, the shares themselves are tested.
    confidence
        The coverage of the intervals.

    Returns
    -------
    A row for each `contrast` and `subtype`, largest rise in share first.

    `log2_change`, `log2_lower`, `log2_upper`, `pvalue`, `qvalue`
        The change against the reference, its interval and its test. `qvalue` adjusts over the whole table. They are
        NaN if replicates do not vary at all. For a number, a change is per step of the scale that `contrast` names.
    `in_reference`
        Whether the subtype is in the reference. It is never compared with itself.
    `effect`, `lower`, `upper`, `share_pvalue`
        The difference in share, its interval and its test.
    `baseline`, `log2_fold_change`
        The control's mean share (for a number, that of all), and the ratio of mean shares (NaN for a number).
    `control`, `unit`, `n_specimens`, `n_units`
        The level taken as the control and the column taken as the unit, or "", and how many were used.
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
    # The cells that are missing were never counted.
    is_counted = n_cells is not None and not companion.missing_subtype(specimens).any()
    masses = whole_counts(shares, n_cells).astype(float) if n_cells is not None and is_counted else shares
    contrasts = list(read_contrasts(specimens, key, control, trend))
    study = read_study(specimens, [key], covariates, strata, unit)
    study.require_apart(key, np.nan_to_num(np.column_stack([contrast.values for contrast in contrasts])))
    named = None if reference is None or as_list(reference) == ["auto"] else _named(specimens, reference)

    unanchored: list[str] = []
    tables, untested, unpaired = [], [], np.zeros(len(shares), bool)
    with one_thread():
        for contrast in contrasts:
            rows, model = study.compared(contrast.values)
            if model is None or (estimator := abundance.estimator(model)) is None:
                untested.append(contrast.name)
                continue
            unpaired[np.setdiff1d(np.flatnonzero(~np.isnan(contrast.values)), rows)] = True
            means = model.mean(shares[rows])
            estimate = estimator(means)
            counted = None if n_cells is None else 1 / model.variance_of_mean(1 / n_cells[rows, None])[:, 0]
            result = abundance.infer(estimate, means, counted, confidence)
            compositions = Compositions(masses[rows], is_counted, model, estimator)
            steady = compositions.steady() if named is None and reference is not None else named
            if steady is None:
                steady = np.ones(specimens.n_vars, bool)
                unanchored += [contrast.name] * (reference is not None)
            relative = compositions.against(steady, confidence)
            weights = None if contrast.control is None else estimate.weights
            columns = {
                "contrast": contrast.name,
                "subtype": specimens.var_names,
                **{name: result[name] for name in ("effect", "lower", "upper")},
                "pvalue": (result if reference is None else relative)["pvalue"],
                "qvalue": np.nan,
                **_mean_shares(means, model.term[:, 0], weights),
                "n_specimens": len(rows),
                "log2_change": relative["effect"] / np.log(2),
                **{f"log2_{name}": relative[name] / np.log(2) for name in ("lower", "upper")},
                "in_reference": steady,
                "share_pvalue": result["pvalue"],
                "control": contrast.control or "",
                "unit": study.unit_key or "",
                "n_units": study.n_units(rows),
                **doubts(specimens, rows),
            }
            tables.append(pd.DataFrame(columns).sort_values("effect", ascending=False, kind="stable"))
    study.report_untested(untested, is_all=not tables)
    study.report_unpaired(specimens.obs_names[unpaired])
    if unanchored:
        warn(
            f"No majority of the subtypes is steady in {listed(unanchored)}, so each is compared with all others, and "
            "one's rise may show as another's fall. If you know of steady ones, pass them as `reference`."
        )
    table = pd.concat(tables, ignore_index=True)
    table["qvalue"] = qvalues(table["pvalue"].to_numpy())
    return table


def _named(specimens: AnnData, reference: Names) -> np.ndarray:
    names = [str(name) for name in as_list(reference)]
    if (unknown := [name for name in names if name not in specimens.var_names]) or not names:
        raise KeyError(f"`reference` names {listed(unknown)}. Choose from: {listed(specimens.var_names, 20)}.")
    return specimens.var_names.isin(names)


def _mean_shares(shares: np.ndarray, values: np.ndarray, weights: np.ndarray | None) -> dict[str, np.ndarray | float]:
    if weights is None:
        return {"baseline": shares.mean(axis=0), "log2_fold_change": np.nan}
    before, after = ((weights * (values - 1)) @ shares).clip(0), ((weights * values) @ shares).clip(0)
    with np.errstate(divide="ignore", invalid="ignore"):
        return {"baseline": before, "log2_fold_change": np.log2(after / before)}
