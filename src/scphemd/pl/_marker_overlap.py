"""How far archetypes or subpopulations share their markers."""

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes

from .._storage.cells import takes_cells
from .._storage.groups import read_groups, top_genes
from ._colors import Coloring, by_group
from ._layout import Panel, length_for
from ._legends import add_legends
from ._marks import heatmap, left_strip, top_strip
from ._text import name_ticks, small_font


@takes_cells
def marker_overlap(adata: AnnData, key: str = "subpopulation", *, n_genes: int = 50, ax: Axes | None = None) -> Axes:
    """Draw the overlap between the top markers of every two subpopulations or archetypes.

    The overlap is the Jaccard index: the genes in both lists over the genes in either. Two groups that share many
    markers may be one state, split in two. Overlaps of 0.05 or more are written out where there is room.

    Parameters
    ----------
    adata
        Cells, as an AnnData or a MuData, on which :func:`~scphemd.tl.archetypes` or :func:`~scphemd.tl.subpopulations`
        has run.
    key
        `"archetype"`, `"subpopulation"`, or the `key_added` given to either.
    n_genes
        Markers for each group, as :func:`~scphemd.get.markers` ranks them.
    ax
        Axes to draw on. By default, those of a new figure.

    Returns
    -------
    The axes of the matrix.

    Examples
    --------
    >>> import matplotlib.pyplot as plt, scphemd as ph
    >>> adata = ph.datasets.cell_line(300, n_genes=400)
    >>> ph.pp.recipe_premnas(adata, batch_key="clone", n_components=10)
    >>> ph.tl.archetypes(adata, k_max=6)
    >>> ph.tl.subpopulations(adata)
    >>> float(ph.pl.marker_overlap(adata, n_genes=20).images[0].get_array()[0, 0])
    1.0
    >>> plt.close()
    """
    groups = read_groups(adata, key)
    lists = [set(adata.var_names[top]) for top in top_genes(groups, n_genes)]
    overlap = np.array([[len(one & other) / max(len(one | other), 1) for other in lists] for one in lists])
    coloring = by_group(groups)

    side = min(length_for(len(lists), 0.36), 5.5)
    panel = Panel(ax, (side, side))
    ax = panel.ax
    image = heatmap(ax, overlap, "Blues")
    image.set_clim(0, 1)
    left_strip(ax, coloring.colors)
    top_strip(ax, coloring.colors)
    ax.set(xlabel=coloring.title, ylabel=coloring.title)
    add_legends(ax, [Coloring("Jaccard index", np.empty(0), scale=image)])
    panel.fit()
    for axis in (ax.xaxis, ax.yaxis):
        name_ticks(axis, groups.names)
    _write_values(panel.fit(), overlap)
    return ax


def _write_values(ax: Axes, overlap: np.ndarray) -> None:
    size = 0.85 * small_font()
    if min(ax.bbox.size) * 72 / ax.figure.dpi / len(overlap) < 2.4 * size:
        return
    for row, column in np.argwhere((overlap >= 0.05) & ~np.eye(len(overlap), dtype=bool)):
        value = overlap[row, column]
        ax.text(column, row, f"{value:.2f}", size=size, color="w" if value > 0.6 else "k", ha="center", va="center")
