"""Control wells and plates of unusual composition."""

import pandas as pd
from anndata import AnnData

from .._storage.effects import read_effects


def controls(effects: AnnData) -> pd.DataFrame:
    """Return the check of the control wells, which may show that a culture had drifted before it was treated.

    Unusual controls are not removed. Drop them from the wells and run the analysis again if you distrust them.

    Parameters
    ----------
    effects
        The result of :func:`~scphemd.tl.susceptibility`.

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
    return read_effects(effects)["controls"].copy()
