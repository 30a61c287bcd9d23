"""The specimen-level AnnData of a PhEMD result."""

from anndata import AnnData

from scphemd._data.mudata import CellData
from scphemd._results import as_cells, specimen_table


def specimens(adata: CellData, key: str = "phemd") -> AnnData:
    """Return the specimens of a PhEMD result as an AnnData of their own, for `sc.pl` and the other tools.

    Subtypes and specimens appear under the names they have now, and columns added to the cells since the run are
    included. A result whose cells were selected or relabelled since is refused.

    Parameters
    ----------
    adata
        Cells, as an AnnData or a MuData, on which :func:`scphemd.tl.phemd` has run.
    {run_key}

    Returns
    -------
    A copy, specimens × subtypes. `X` holds the shares; `obs` every column of the cells that is constant within each
    specimen, `n_cells` and `phemd_group` (cell columns of those names get the suffix "_of_cells"); `obsp["emd"]`
    the distances; `obsm["X_phemd"]` the map; and `varp["ground_distance"]` the distances between subtypes.

    Examples
    --------
    >>> import scphemd as ph
    >>> adata = ph.datasets.branching(20)
    >>> ph.tl.phemd(adata, "specimen")
    >>> specimens = ph.get.specimens(adata)
    >>> specimens.obs.loc["A", ["family", "n_cells"]].tolist()
    ['main', np.int64(20)]
    """
    return specimen_table(as_cells(adata, key), key)
