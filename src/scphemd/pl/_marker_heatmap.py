"""What each archetype or subpopulation expresses."""

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes

from .._storage.cells import takes_cells
from .._storage.groups import read_groups, top_genes
from ._colors import by_group
from ._layout import Panel, length_for
from ._marks import top_strip
from ._means import draw_means

# About as many names as are legible across a page.
_MAX_MARKERS = 60


@takes_cells
def marker_heatmap(
    adata: AnnData,
    key: str = "subpopulation",
    *,
    n_genes: int | None = None,
    scale: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw the mean log expression of the top markers of each subpopulation or archetype.

    The strip above shows whose marker a gene is. A gene that marks several groups is drawn for each.

    Parameters
    ----------
    adata
        Cells, as an AnnData or a MuData, on which :func:`~scphemd.tl.archetypes` or :func:`~scphemd.tl.subpopulations`
        has run.
    key
        `"archetype"`, `"subpopulation"`, or the `key_added` given to either.
    n_genes
        Markers for each group, as :func:`~scphemd.get.markers` ranks them. By default five, or fewer if there are
        more than 12 groups.
    scale
        Whether to scale each gene from 0 in its lowest group to 1 in its highest.
    ax
        Axes to draw on. By default, those of a new figure.

    Returns
    -------
    The axes of the heatmap.

    Examples
    --------
    >>> import matplotlib.pyplot as plt, scphemd as ph
    >>> adata = ph.datasets.cell_line(300, n_genes=400)
    >>> ph.pp.recipe_premnas(adata, batch_key="clone", n_components=10)
    >>> ph.tl.archetypes(adata, k_max=6)
    >>> ph.tl.subpopulations(adata)
    >>> ph.pl.marker_heatmap(adata, "archetype", n_genes=3).get_ylabel()
    'Archetype'
    >>> plt.close()
    """
    groups = read_groups(adata, key)
    if n_genes is None:
        n_genes = int(np.clip(_MAX_MARKERS // len(groups.names), 1, 5))
    ranked = top_genes(groups, n_genes)
    shown = np.concatenate(ranked)
    if not len(shown):
        raise ValueError(f"No gene is specific to any group of `obs[{key!r}]`, so there are no markers to draw.")
    coloring = by_group(groups)

    panel = Panel(ax, (length_for(len(shown), 0.16), length_for(len(groups.names))))
    ax = panel.ax
    ax.set_xlim(-0.5, len(shown) - 0.5)  # The strip takes its limits from the axes.
    top_strip(ax, coloring.colors.repeat([len(top) for top in ranked], axis=0))
    ax.set_ylabel(coloring.title)
    return draw_means(panel, groups.profiles[shown].T, coloring, adata.var_names[shown], scale=scale)
