"""What subpopulations are made of."""

from anndata import AnnData
from matplotlib.axes import Axes

from .. import get
from .._storage.cells import takes_cells
from .._storage.groups import with_archetypes
from ._colors import by_group
from ._layout import Panel, length_for
from ._legends import add_legends
from ._marks import stacked_bars
from ._text import name_ticks


@takes_cells
def archetype_makeup(adata: AnnData, key: str = "subpopulation", *, ax: Axes | None = None) -> Axes:
    """Draw the mean weight of each archetype as stacked bars, one for each subpopulation.

    Parameters
    ----------
    adata
        Cells, as an AnnData or a MuData, on which :func:`~scphemd.tl.subpopulations` has run.
    key
        The `key_added` given to it.
    ax
        Axes to draw on. By default, those of a new figure.

    Returns
    -------
    The axes of the bars. :func:`~scphemd.get.archetype_makeup` returns their values.

    Examples
    --------
    >>> import matplotlib.pyplot as plt, scphemd as ph
    >>> adata = ph.datasets.cell_line(300, n_genes=400)
    >>> ph.pp.recipe_premnas(adata, batch_key="clone", n_components=10)
    >>> ph.tl.archetypes(adata, k_max=6)
    >>> ph.tl.subpopulations(adata)
    >>> ph.pl.archetype_makeup(adata).get_legend().get_title().get_text()
    'Archetype'
    >>> plt.close()
    """
    makeup = get.archetype_makeup(adata, key)
    coloring = by_group(with_archetypes(adata, key)[1])

    panel = Panel(ax, (length_for(len(makeup), 0.36), 2.8))
    ax = panel.ax
    stacked_bars(ax, makeup.to_numpy(), coloring.colors)
    ax.set(xlabel="Subpopulation", ylabel="Mean weight")
    add_legends(ax, [coloring])
    panel.fit()
    name_ticks(ax.xaxis, makeup.index)
    return panel.fit()
