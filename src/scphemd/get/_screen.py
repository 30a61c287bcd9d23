"""Which subpopulations survive a screen, and which of its controls are unusual."""

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._data.mudata import CellData
from scphemd._results import read_effects, require_one_line, statuses
from scphemd._results.effects import STATUSES, hidden_losses, read_calls
from scphemd._utils import listed

from ._subpopulations import archetype_makeup, markers


def resistance(
    effects: AnnData, reference: CellData | None = None, *, key: str = "subpopulation", n_genes: int = 10
) -> pd.DataFrame:
    """Rank the subpopulations, the most resistant first.

    A subpopulation is `"killed"` or `"depleted"` if any condition is. It is `"resistant"` only on evidence: in half of
    the conditions or more its interval rules out the loss of half its cells, and none suggests such a loss beyond
    chance. That says nothing of drugs that fit so poorly that they could hide a loss, and those must not outnumber the
    active drugs that rule one out. A share of 90% or more can hardly fall, and is never resistant. Otherwise it is
    `"undetectable"`, and the screen cannot tell.

    Parameters
    ----------
    effects
        The result of :func:`~scphemd.tl.susceptibility`, for one cell line.
    reference
        The cells that the subpopulations were learned on, to add their archetypes and markers. Cells may be a MuData.
    key
        The `key_added` of those subpopulations.
    n_genes
        The number of markers.

    Returns
    -------
    A row for each subpopulation: its `status`; its mean `control_share`; the conditions in which it is testable,
    depleted and killed, `n_testable`, `n_depleted` and `n_killed`; `n_hidden`, the top doses whose poor fit could hide
    its loss; its `lowest` susceptibility, and the `median` where it is testable, both from the genes if the test was;
    and with `reference`, its main `archetype` and its `markers`.

    Examples
    --------
    >>> import anndata as ad, numpy as np, pandas as pd, scphemd as ph
    >>> counts = np.repeat([[500, 499, 1], [0, 999, 0]], 3, axis=0)
    >>> wells = ad.AnnData(pd.DataFrame(counts, index=list("abcdef"), columns=["P-1", "P-2", "P-3"]))
    >>> wells.obs["perturbation"] = np.repeat(["DMSO", "drug"], 3)
    >>> ph.get.resistance(ph.tl.susceptibility(wells, control="DMSO"))["status"].to_dict()
    {'P-2': 'resistant', 'P-1': 'killed', 'P-3': 'undetectable'}
    """
    calls = read_calls(effects)
    require_one_line(effects)
    values = pd.DataFrame(calls.values, columns=effects.var_names)
    table = pd.DataFrame(
        {
            "status": pd.Categorical(statuses(effects), list(STATUSES)),
            "control_share": effects.to_df("control").mean(),
            "n_testable": effects.to_df("testable").sum(),
            "n_depleted": calls.depleted.sum(axis=0),
            "n_killed": effects.to_df("killed").sum(),
            "n_hidden": hidden_losses(effects.obs, calls).sum(axis=0),
            "lowest": values.mask(calls.untestable & calls.from_genes).min(),
            "median": values.where(calls.testable).median(),
        }
    )
    if reference is not None:
        makeup = archetype_makeup(reference, key)
        if len(unknown := table.index.difference(makeup.index)):
            raise ValueError(
                f"`reference` has the subpopulations {listed(makeup.index)}, but not {listed(unknown)}. "
                "Pass the cells that the wells were deconvolved with."
            )
        genes = markers(reference, key, n_genes=n_genes)
        table["archetype"] = makeup.idxmax(axis=1)
        table["markers"] = [genes["target"][genes["source"] == name].tolist() for name in table.index]
    depleted_share = table["n_depleted"] / table["n_testable"].clip(lower=1)
    return table.iloc[np.lexsort((-table["lowest"], depleted_share, table["status"].cat.codes))]


def controls(effects: AnnData) -> pd.DataFrame:
    """Return the check of the control wells, which may show that a culture had drifted before it was treated.

    Unusual controls are not removed. Drop them from the wells and run the analysis again if you distrust them.

    Parameters
    ----------
    {effects}

    Returns
    -------
    A row for each control well. `well_distance` is the share of cells by which it differs from its plate's median,
    and `plate_distance` that by which its plate differs from the median plate of the same cell line, time and kind of
    control; both need three to compare. `unusual_well` and `unusual_plate` mark distances that are over 0.05 and four
    robust standard deviations above the usual.

    Examples
    --------
    >>> import anndata as ad, numpy as np, pandas as pd, scphemd as ph
    >>> stem = pd.Series([0.50, 0.51, 0.49, 0.48, 0.90, 0.1, 0.1, 0.1], index=list("abcdefgh"))
    >>> wells = ad.AnnData(pd.DataFrame({"stem": stem, "mature": 1 - stem}))
    >>> wells.obs["perturbation"] = np.repeat(["DMSO", "drug"], [5, 3])
    >>> ph.get.controls(ph.tl.susceptibility(wells, control="DMSO")).query("unusual_well").index.tolist()
    ['e']
    """
    return read_effects(effects).controls.copy()
