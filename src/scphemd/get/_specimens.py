"""The specimen-level AnnData of a PhEMD result."""

from anndata import AnnData

from scphemd._data.mudata import CellData
from scphemd._results import as_cells
from scphemd._specimens.table import take_census


def specimens(
    adata: CellData,
    key: str = "phemd",
    *,
    specimen_key: str | None = None,
    subtype_key: str | None = None,
    min_cells: int | None = None,
) -> AnnData:
    """Return the specimens as an AnnData of their own, for `sc.pl` and the other tools.

    Subtypes and specimens appear under the names they have now, and columns added to the cells since the fit are
    included. If cells were selected or marked since, they are counted again in the fit's states. The companion then has
    no distances, and its map is still that of the fitted cells. No value of the matrix is read.

    Parameters
    ----------
    adata
        Cells, as an AnnData or a MuData.
    {run_key}
    specimen_key, subtype_key
        Columns of `obs`, to count your own labels with no fit. The result has no ground distance, so it is tested and
        mapped in the abundance view. If there is a fit, one of the two is enough.
    min_cells
        With those, smaller specimens are named in a warning and left out. By default 20.

    Returns
    -------
    A copy, specimens × subtypes. `X` holds the shares; `obs` every column of the cells that is constant within each
    specimen, `n_cells` and `phemd_group` (cell columns of those names get the suffix "_of_cells"); `obsp["emd"]`
    the distances; `obsm["X_phemd"]` the map; and `varp["ground_distance"]` the distances between subtypes.

    Examples
    --------
    >>> import scphemd as ph
    >>> adata = ph.datasets.branching(20)
    >>> ph.get.specimens(adata, specimen_key="specimen", subtype_key="true_subtype").n_obs
    20
    >>> ph.tl.phemd(adata, "specimen")
    >>> specimens = ph.get.specimens(adata)
    >>> specimens.obs.loc["A", ["family", "n_cells"]].tolist()
    ['main', np.int64(20)]
    """
    return take_census(as_cells(adata, key), key, specimen_key, subtype_key, min_cells).table
