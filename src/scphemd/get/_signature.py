"""A signature as a table."""

import pandas as pd

from scphemd._data.mudata import CellData
from scphemd._results.deconvolution_results import Statistic
from scphemd._results.reference import read_signature
from scphemd._utils.checks import check_choice
from scphemd._utils.docs import shared_docs


@shared_docs
def signature(adata: CellData, statistic: Statistic = "mean", *, key: str = "signature") -> pd.DataFrame:
    """Return the signature of cells as genes × groups, under the groups' present names.

    Parameters
    ----------
    adata
        Cells, as an AnnData or a MuData, on which :func:`~scphemd.tl.signature` has run.
    statistic
        `"mean"`, in counts per million; or `"variance"`, `"error"`, `"log"` or `"wilcoxon"`.
    {signature_key}

    Returns
    -------
    Genes × groups.

    Examples
    --------
    >>> import scphemd as ph
    >>> cells = ph.datasets.cell_line(200, n_genes=300)
    >>> ph.tl.signature(cells, "clone")
    >>> list(ph.get.signature(cells))
    ['A', 'B', 'C']
    """
    check_choice("statistic", statistic, Statistic)
    stored = read_signature(adata, key)
    return pd.DataFrame(stored.statistics[statistic], index=stored.var.index, columns=stored.names, copy=True)
