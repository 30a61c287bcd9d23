"""How many cells each specimen has."""

import numpy as np
from anndata import AnnData
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from ._colors import by_column
from ._input import as_specimens
from ._layout import Panel, length_for
from ._legends import add_legends
from ._marks import MAX_SEPARATE_BARS, bars
from ._text import name_specimens


def cell_yield(
    adata: AnnData, color: str | None = None, *, log: bool = False, key: str = "phemd", ax: Axes | None = None
) -> Axes:
    """Draw the number of cells in each specimen, largest first.

    A dashed line marks `min_cells`, and crosses mark the specimens that were left out for having fewer.

    Parameters
    ----------
    adata
        The specimens, or cells on which :func:`~scphemd.tl.phemd` has run. Cells may be a MuData.
    color
        A column of the specimens' `obs`.
    log
        Whether to use a logarithmic axis.
    key
        Where the result is stored, if `adata` holds cells.
    ax
        Axes to draw on. By default, those of a new figure.

    Returns
    -------
    The axes of the bars.

    Examples
    --------
    >>> import anndata as ad, matplotlib.pyplot as plt, numpy as np, scphemd as ph
    >>> specimens = ad.AnnData(np.array([[0.8, 0.2], [0.6, 0.4], [0.1, 0.9]]))
    >>> specimens.obs["n_cells"] = [120, 900, 450]
    >>> [label.get_text() for label in ph.pl.cell_yield(specimens).get_xticklabels()]
    ['1', '2', '0']
    >>> plt.close()
    """
    specimens = as_specimens(adata, key)
    if "n_cells" not in specimens.obs:
        raise KeyError('These specimens have no cell counts. Run `tl.phemd` on the cells, or set `obs["n_cells"]`.')
    coloring = by_column(specimens, color, "color")
    counts = specimens.obs["n_cells"].to_numpy(dtype=float)
    order = np.argsort(-counts, kind="stable")
    left_out = specimens.uns.get("left_out", {})
    too_few = np.asarray(left_out.get("n_cells", []), dtype=float)
    left_out_order = np.argsort(-too_few, kind="stable")
    names = [*specimens.obs_names[order], *(left_out["specimens"][index] for index in left_out_order)]

    panel = Panel(ax, (length_for(len(names), 0.25), 2.6))
    ax = panel.ax
    floor = 0.8 if log else 0.0
    ax.set_yscale("log" if log else "linear")
    bars(ax, np.full(len(counts), floor), counts[order], coloring.colors[order], len(names))
    marks: list[Artist] = []
    if "min_cells" in left_out:
        label = f"min_cells = {left_out['min_cells']}"
        # White between the dashes, so that the line shows on dark bars.
        marks.append(ax.axhline(left_out["min_cells"], color="k", gapcolor="w", ls="--", lw=0.9, label=label))
    if len(too_few):
        # Crosses, because bars this short would not show.
        positions = np.arange(len(counts), len(names))
        size = 5 if len(names) <= MAX_SEPARATE_BARS else 3
        label = f"left out ({len(too_few)})"
        marks += ax.plot(positions, too_few[left_out_order], "kx", markersize=size, clip_on=False, label=label)
    ax.update_datalim([(0, counts.max())])  # matplotlib 3.10 overlooks the bars on a log scale
    ax.autoscale(axis="y")
    ax.set_ylim(bottom=floor)
    ax.set_ylabel("Cells")
    ax.tick_params(axis="y", labelsize="small")
    add_legends(ax, [coloring], marks=marks)
    panel.fit()
    name_specimens(ax.xaxis, names)
    return panel.fit()
