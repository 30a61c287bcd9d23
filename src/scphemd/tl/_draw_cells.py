"""An equal draw of cells from the specimens that are large enough."""

import numpy as np
from anndata import AnnData

from .._core.draw import draw_equally
from .._storage.cells import takes_cells
from .._storage.columns import Labels, labels
from .._storage.messages import check_count, listed, warn

N_DRAW = 12_000


@takes_cells
def draw_cells(
    adata: AnnData, specimen_key: str, *, n_draw: int = N_DRAW, min_cells: int = 20, rng: int | np.random.Generator = 0
) -> np.ndarray:
    """Draw the same number of cells from each specimen, so that large specimens do not shape the manifold.

    Parameters
    ----------
    adata
        Cells, as an AnnData or a MuData.
    specimen_key
        The column of `obs` that names each cell's specimen.
    n_draw
        Cells to draw in all. A specimen with less than its share gives all it has.
    min_cells
        A specimen with fewer cells gives none, and is named in a warning.
    rng
        Seed or generator.

    Returns
    -------
    A boolean mask of the cells: the draw that :func:`embed_cells` makes with the same arguments.

    Examples
    --------
    >>> import scphemd as ph
    >>> adata = ph.datasets.branching(100)
    >>> drawn = ph.tl.draw_cells(adata, "specimen", n_draw=400)
    >>> set(adata.obs["specimen"][drawn].value_counts())
    {20}
    """
    check_count("n_draw", n_draw)
    specimens = large_enough(labels(adata, specimen_key, "specimen_key"), specimen_key, min_cells)
    drawn = np.zeros(adata.n_obs, bool)
    drawn[draw_equally(specimens.codes, n_draw, np.random.default_rng(rng))] = True
    return drawn


def large_enough(specimens: Labels, specimen_key: str, min_cells: int, minimum: int = 2) -> Labels:
    """Give the cells of small specimens code -1."""
    check_count("min_cells", min_cells)
    sizes = np.bincount(specimens.codes, minlength=len(specimens.names))
    kept = sizes >= min_cells
    if kept.sum() < minimum:
        raise ValueError(
            f"This needs at least {'two specimens' if minimum > 1 else 'one specimen'}, but `obs[{specimen_key!r}]` "
            f"names {len(sizes):,}, of which "
            f"{kept.sum()} with `min_cells={min_cells}` cells or more. Check `specimen_key`, or lower `min_cells`."
        )
    if not kept.all():
        warn(
            f"Specimens with fewer than `min_cells={min_cells}` cells are left out of the specimen results: "
            f"{listed(specimens.names[~kept], 20)}. Their cells still get a subtype."
        )
    codes = np.where(kept, np.cumsum(kept) - 1, -1).astype(np.int32)
    return Labels(codes[specimens.codes], specimens.names[kept])
