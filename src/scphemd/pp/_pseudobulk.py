"""Bulk profiles made by adding up cells."""

import numpy as np
from anndata import AnnData
from scipy import sparse

from .._core.blocks import map_blocks, row_blocks
from .._storage.cells import takes_cells
from .._storage.columns import Labels, constant_columns, first_rows, labels
from .._storage.matrix import Matrix, dense, expression, raw_counts


@takes_cells
def pseudobulk(adata: AnnData, groupby: str, *, layer: str | None = None) -> AnnData:
    """Add up the counts of each group of cells.

    Parameters
    ----------
    adata
        The cells, as an AnnData or a MuData.
    groupby
        A column of `obs` in which every cell has a label, such as its specimen.
    layer
        The layer that holds counts. By default `"counts"` if there is one, else `X`.

    Returns
    -------
    Groups × genes, ready for :func:`~scphemd.tl.deconvolve`, with these slots.

    `X`
        The summed counts.
    `obs`
        Every column that is constant within each group, and `n_cells`.
    `var`
        A copy of the cells' own.
    `uns["scale"]`
        `"linear"`.

    Examples
    --------
    >>> import scphemd as ph
    >>> bulk = ph.pp.pseudobulk(ph.datasets.cell_line(200, n_genes=300), "clone")
    >>> bulk.obs["n_cells"].to_dict()
    {'A': 80, 'B': 70, 'C': 50}
    """
    counts, groups = grouped_counts(adata, groupby, layer)
    membership = sparse.csr_array((np.ones(adata.n_obs), (np.arange(adata.n_obs), groups.codes)))
    sums, _ = add_cells(counts, membership)
    columns = constant_columns(adata, groups.codes)
    obs = adata.obs[columns].iloc[first_rows(groups.codes)].set_axis(list(groups.names))
    obs["n_cells"] = np.bincount(groups.codes)
    colors = {key: list(adata.uns[key]) for name in columns if (key := f"{name}_colors") in adata.uns}
    return AnnData(sums, obs=obs, var=adata.var.copy(), uns={**colors, "scale": "linear"})


def grouped_counts(adata: AnnData, groupby: str, layer: str | None) -> tuple[Matrix, Labels]:
    """Find the counts and the group of each cell."""
    if not isinstance(adata, AnnData):
        raise TypeError(f"`adata` must be an AnnData of cells × genes, not a {type(adata).__name__}.")
    if adata.n_obs == 0:
        raise ValueError("`adata` has no cells. Check the selection that made it.")
    groups = labels(adata, groupby, "groupby")
    return raw_counts(adata) if layer is None else expression(adata, layer), groups


def add_cells(counts: Matrix, copies: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Return profiles × genes, given the `copies` of each cell (row) in each profile, and each cell's total count."""

    def add_block(rows: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        block, here = counts.read_counts(rows), copies[rows]
        profiles = np.unique(here.indices)
        return profiles, dense(here[:, profiles].T @ block), block @ np.ones(block.shape[1])

    sums, totals = np.zeros((copies.shape[1], len(counts.features))), []
    blocks = row_blocks(copies.shape[0], counts.block_size)
    for profiles, block_sums, block_totals in map_blocks(add_block, blocks, "Adding up cells"):
        sums[profiles] += block_sums
        totals.append(block_totals)
    return sums, np.concatenate(totals)
