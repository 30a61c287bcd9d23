"""What cleaning marked in each specimen."""

import pandas as pd

from scphemd._data.artefacts import REASONS
from scphemd._data.columns import labels
from scphemd._data.mudata import CellData
from scphemd._results import as_cells
from scphemd._results.cleaning_results import Cleaning


def artefacts(adata: CellData) -> pd.DataFrame:
    """Report the share of each specimen's events that is marked, by reason.

    Parameters
    ----------
    adata
        Cells after :func:`~scphemd.pp.clean`.

    Returns
    -------
    A row for each specimen, with `n_events`, `n_kept`, the share `marked`, and the share of each reason, among them any
    that you added to `obs["artefact"]`. A share is missing, not 0, where its step did not run.

    Examples
    --------
    >>> import anndata as ad, numpy as np, scphemd as ph
    >>> adata = ad.AnnData(np.array([[10.0], [20.0], [30.0], [900.0]]))
    >>> adata.var_names, adata.obs["specimen"] = ["Zombie"], "A"
    >>> ph.pp.clean(adata, channels={"viability": "Zombie"}, limits={"dead": 100})
    >>> ph.get.artefacts(adata).loc["A", ["n_kept", "dead", "doublet"]].tolist()
    [3.0, 0.25, nan]
    """
    cells = as_cells(adata, Cleaning.fixed_key)
    result = Cleaning.load(cells)
    specimens = labels(cells, result.specimen_key, "specimen_key")
    marks = result.current_marks(cells)
    counts = pd.get_dummies(marks).groupby(specimens.codes).sum().rename(columns=str)
    judged = pd.DataFrame(result.judged[result.file_codes(cells)], columns=list(REASONS)).groupby(specimens.codes).any()
    n_events, n_marked = specimens.sizes(), counts.sum(axis=1)
    counts = counts.reindex(columns=list(dict.fromkeys([*REASONS, *counts])), fill_value=0)
    shares = counts.div(n_events, axis=0).mask((counts == 0) & ~judged.reindex(columns=counts.columns, fill_value=True))
    totals = pd.DataFrame({"n_events": n_events, "n_kept": n_events - n_marked, "marked": n_marked / n_events})
    return totals.join(shares).set_axis(pd.Index(specimens.names, name=result.specimen_key))
