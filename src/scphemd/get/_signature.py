"""A signature as a table."""

import pandas as pd
from anndata import AnnData

from scphemd._results.handler import takes_cells
from scphemd._results.signature import STATISTICS, read_signature
from scphemd._utils.messages import check_choice


@takes_cells
def signature(adata: AnnData, statistic: str = "mean", *, key: str = "signature") -> pd.DataFrame:
    """Return the signature of cells as genes × groups, under the groups' present names.

    Parameters
    ----------
    adata
        Cells, as an AnnData or a MuData, on which :func:`~scphemd.tl.signature` has run.
    statistic
        `"mean"`, in counts per million; or `"variance"`, `"error"`, `"log"` or `"wilcoxon"`.
    key
        The `key_added` of the signature.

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
    check_choice("statistic", statistic, STATISTICS)
    stored = read_signature(adata, key)
    return pd.DataFrame(stored.statistics[statistic], index=stored.var.index, columns=stored.names, copy=True)
