"""Which treatments kill which subpopulation."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._core.screen import effects as screen
from scphemd._core.stats.fdr import qvalues
from scphemd._data.columns import first_rows
from scphemd._data.matrix import dense
from scphemd._data.screen import CONDITION, DRUG, Design, codes_of, condition_names, read_design
from scphemd._results import Deconvolution, Effects, companion, write
from scphemd._utils import check_count, check_level
from scphemd.tl._deconvolve.entropy import entropy_bits


def susceptibility(
    specimens: AnnData,
    *,
    perturbation_key: str = "perturbation",
    control: str | Collection[str] | None = None,
    dose_key: str | None = "dose",
    time_key: str | None = "time",
    plate_key: str | None = "plate",
    cell_line_key: str | None = "cell_line",
    min_replicates: int = 3,
    threshold: float = -0.9,
    fdr: float | None = 0.05,
) -> AnnData:
    r"""Measure how each perturbation, dose and time changes the share of each subpopulation.

    Susceptibility is the mean over replicates of :math:`(T - C) / (T + C)`, where :math:`T` is the share in a treated
    well and :math:`C` the mean share in the controls of its plate. It is a change in share, not a count of living
    cells: a change of state looks the same.

    Deconvolution leaves a trace of a subpopulation that is gone, which would hide its kill. So unless `fdr` is None,
    :math:`T` counts as 0 where its interval reaches 0 and it is under both 2% and a quarter of :math:`C`.

    Parameters
    ----------
    specimens
        Wells × subpopulations, deconvolved or counted. After :func:`scphemd.io.read_lincs`, nothing else is needed.
    perturbation_key
        The column of `obs` that names the drug or gene.
    control
        The label, or labels, of the controls in that column. By default `obs["perturbation_type"]` gives compounds
        the vehicle wells, and genetic perturbations the vector wells.
    dose_key
        The column of doses, or None. Units come from `obs[f"{dose_key}_unit"]` or from text such as "10 nM". Molar
        doses become µM, and doses of one drug within 3% are one dose.
    time_key
        The column of durations, or None. Wells with no control of their own time take those at time 0.
    plate_key
        The column of plates, or None.
    cell_line_key
        The column of cell lines, which are never pooled, or None.
    min_replicates
        The fewest wells for a condition. Wells where both shares are 0 do not count.
    threshold
        The highest susceptibility that is a kill.
    fdr
        A kill must also pass a t-test against the variation between wells, at this false discovery rate over the whole
        screen. None is the paper's bare rule, which calls many kills among untreated wells.

    Returns
    -------
    The effects, as conditions × subpopulations. A warning names whatever was left out.

    `X`
        Susceptibility, from -1 to 1; NaN if the subpopulation is absent from treated wells and controls alike.
    `layers`
        `killed`, its `qvalue`, and `testable`: whether a complete loss would have been called. `consistency`, the
        median susceptibility at this dose and time or more. `sd` between replicates; the mean shares `treated` and
        `control`.
    `obs`
        The condition, `n_replicates`, and the `entropy_change` in bits with its `entropy_qvalue`.
    `uns["susceptibility"]`
        The wells `left_out`, with reasons, and the table of :func:`scphemd.get.controls`.

    Examples
    --------
    >>> import anndata as ad, pandas as pd, scphemd as ph
    >>> shares = [[0.50, 0.50], [0.48, 0.52], [0.52, 0.48], [0, 1], [0, 1], [0, 1]]
    >>> wells = ad.AnnData(pd.DataFrame(shares, index=list("abcdef"), columns=["stem", "mature"]))
    >>> wells.obs["perturbation"] = ["DMSO"] * 3 + ["drug"] * 3
    >>> ph.tl.susceptibility(wells, control="DMSO").to_df("killed")
          stem  mature
    drug  True   False
    """
    check_count("min_replicates", min_replicates, 1 if fdr is None else 2)
    if not -1 <= threshold < 0:
        raise ValueError(f"`threshold` must be from -1 to below 0, such as -0.9 for -90%, not {threshold!r}.")
    check_level("fdr", fdr, optional=True)
    shares = companion.shares(specimens, allow_failed=True)
    keys = {"perturbation": perturbation_key, "dose": dose_key, "time": time_key, "plate": plate_key}
    keys["cell_line"] = cell_line_key
    design = read_design(specimens, keys, control, np.isnan(shares[:, 0]), min_replicates)
    wells = screen.Wells(
        *(part.to_numpy() for part in (design.treated["condition"], design.treated["pool"], design.controls["pool"]))
    )
    treated, controls = shares[design.treated.index], shares[design.controls.index]
    baseline = wells.baseline(controls)
    conditions = design.treated.iloc[first_rows(wells.conditions)]

    detected = treated
    if fdr is not None and companion.is_bulk(specimens):
        detected = screen.without_traces(
            treated, dense(Deconvolution.lower.read(specimens))[design.treated.index], baseline
        )
    effect, spread = screen.susceptibility(wells, detected, baseline, min_replicates)
    total_loss = screen.susceptibility(wells, 0 * treated, baseline, min_replicates)[0]
    layers = {"sd": spread, "treated": wells.means(treated), "control": wells.means(baseline)}
    sampling = _sampling_variance(companion.cell_counts(specimens), design, wells, baseline)
    observed, best = (screen.drop_pvalues(wells, values, controls, sampling) for values in (treated, 0 * treated))
    layers |= _calls(
        effect <= threshold + 1e-12, ~np.isnan(effect), observed, np.where(total_loss < 0, best, np.nan), fdr
    )
    series = codes_of(conditions.assign(dose=conditions["dose"].isna(), time=conditions["time"].isna()), CONDITION)
    layers["consistency"] = screen.consistency(
        effect, series, conditions["dose"].to_numpy(), conditions["time"].to_numpy()
    )

    obs = _condition_table(conditions).assign(
        n_replicates=wells.n_replicates, **_entropy_change(wells, treated, controls)
    )
    effects = AnnData(effect, obs=obs, var=specimens.var.copy(), layers=layers)
    params: dict[str, object] = {f"{name}_key": key for name, key in keys.items()}
    params |= {"control": control, "min_replicates": min_replicates, "threshold": threshold, "fdr": fdr}
    write(effects, Effects(params=params, left_out=design.left_out, controls=_control_table(design, controls)))
    return effects


def _sampling_variance(
    n_cells: np.ndarray | None, design: Design, wells: screen.Wells, baseline: np.ndarray
) -> np.ndarray | float:
    """Return the binomial variance in the smaller wells; rare counts can agree between wells by chance."""
    if n_cells is None:
        return 0.0
    inverse = np.maximum(
        1 / n_cells[design.treated.index, None], wells.baseline(1 / n_cells[design.controls.index, None])
    )
    return wells.means(baseline * (1 - baseline) * inverse)


def _calls(
    passes: np.ndarray, defined: np.ndarray, observed: np.ndarray, best: np.ndarray, fdr: float | None
) -> dict[str, np.ndarray]:
    """Call kills from the `observed` p-values, and testability from the `best` that a complete loss would give."""
    # Only what passes the threshold competes, so the rate holds for the kills and not merely for all falls.
    adjusted = qvalues(np.where(defined, np.where(passes, observed, 1), np.nan))
    if fdr is None:
        return {"qvalue": adjusted, "killed": passes, "testable": ~np.isnan(best)}
    killed = adjusted <= fdr
    return {
        "qvalue": adjusted,
        "killed": killed,
        "testable": killed | (best <= fdr * (killed.sum() + 1) / defined.sum()),
    }


def _condition_table(conditions: pd.DataFrame) -> pd.DataFrame:
    table = pd.DataFrame(index=pd.Index(condition_names(conditions).to_numpy(), dtype=str))
    for name in ["perturbation", "dose", "dose_unit", "time", "time_unit", *DRUG[::2]]:
        values = conditions[name].to_numpy()
        table[name] = values if name in ("dose", "time") else _categories(values)
    return table


def _categories(values: np.ndarray) -> pd.Categorical:
    """Make "" a missing value."""
    names = pd.Index(pd.unique(values), dtype=str).drop("", errors="ignore")
    return pd.Categorical.from_codes(names.get_indexer(values), names)


def _entropy_change(wells: screen.Wells, treated: np.ndarray, controls: np.ndarray) -> dict[str, np.ndarray]:
    after, before = entropy_bits(treated)[:, None], entropy_bits(controls)[:, None]
    fall, rise = screen.drop_pvalues(wells, after, before), screen.drop_pvalues(wells, -after, -before)
    return {
        "entropy_change": wells.means(after - wells.baseline(before))[:, 0],
        "entropy_qvalue": qvalues((2 * np.minimum(fall, rise)).clip(max=1))[:, 0],
    }


def _control_table(design: Design, shares: np.ndarray) -> pd.DataFrame:
    controls = design.controls
    pools, peers = controls["pool"].to_numpy(), codes_of(controls, ["cell_line", "control", "time_unit", "time"])
    table = pd.DataFrame({name: _categories(controls[name].to_numpy()) for name in ("cell_line", "plate", "control")})
    table["well_distance"], table["unusual_well"] = screen.unusual_rows(shares, pools, peers)
    pool_peers = peers[first_rows(pools)]
    gaps, unusual = screen.unusual_rows(pd.DataFrame(shares).groupby(pools).median().to_numpy(), pool_peers, pool_peers)
    table["plate_distance"], table["unusual_plate"] = gaps[pools], unusual[pools]
    return table.set_axis(pd.Index(controls["well"].to_numpy(), dtype=str))
