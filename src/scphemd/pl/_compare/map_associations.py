"""What the axes of the map follow."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from scphemd._utils.checks import check_count
from scphemd._utils.docs import shared_docs
from scphemd.pl._draw.colors import Coloring
from scphemd.pl._draw.layout import Panel, length_for
from scphemd.pl._draw.legends import add_legends
from scphemd.pl._draw.text import name_ticks
from scphemd.pl._input import check_table


@shared_docs
def map_associations(table: pd.DataFrame, *, n_features: int = 10, fdr: float = 0.05, ax: Axes | None = None) -> Axes:
    """Draw how much of each axis the subtypes (above the line) and the metadata (below it) explain.

    An arrow says whether a share or a number rises or falls along the axis.

    Parameters
    ----------
    table
        From :func:`~scphemd.tl.map_associations`, or some of its rows.
    n_features
        How many of the strongest subtypes to show, and how many columns of metadata.
    fdr
        Metadata with a q-value up to this get a star.
    {ax}

    Returns
    -------
    The axes of the heatmap.

    Examples
    --------
    >>> import anndata as ad, matplotlib.pyplot as plt, numpy as np, scphemd as ph
    >>> specimens = ad.AnnData(np.array([[9, 1], [7, 3], [4, 6], [3, 7], [1, 9]]))
    >>> specimens.obsm["X_phemd"] = np.array([[-0.9], [-0.4], [0.1], [0.4], [0.8]])
    >>> ph.pl.map_associations(ph.tl.map_associations(specimens)).get_xticklabels()[0].get_text()
    'DC1'
    >>> plt.close()
    """
    check_table(table, ["component", "feature", "kind", "correlation", "r2", "qvalue"], "ph.tl.map_associations")
    check_count("n_features", n_features)
    table = table.assign(metadata=table["kind"] != "subtype")
    strongest = table.sort_values("r2", ascending=False, kind="stable").drop_duplicates(["metadata", "feature"])
    shown = strongest.groupby("metadata").head(n_features).sort_values(["metadata", "component"])
    components = np.unique(table["component"])
    cells = table.merge(shown[["metadata", "feature"]].assign(row=range(len(shown))))
    cells["place"] = np.searchsorted(components, cells["component"])
    values = np.full((len(shown), len(components)), np.nan)
    values[cells["row"], cells["place"]] = cells["r2"]

    panel = Panel(ax, (length_for(len(components), 0.7), length_for(len(shown), 0.24)))
    ax = panel.ax
    scale = ScalarMappable(Normalize(0, 1), "Blues")
    ax.imshow(values, cmap=scale.cmap, vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    for cell in cells.to_records():
        arrow = "" if cell.r2 < 0.005 else "↑" if cell.correlation > 0 else "↓" if cell.correlation < 0 else ""
        text = f"{arrow}{cell.r2:.2f}{'*' if cell.qvalue <= fdr else ''}"
        ax.text(cell.place, cell.row, text, ha="center", va="center", size="small", c="w" if cell.r2 > 0.6 else "k")
    if shown["metadata"].nunique() > 1:
        ax.axhline((~shown["metadata"]).sum() - 0.5, color="k", linewidth=1)
        ax.set_xlabel(f"* q ≤ {fdr:g} (metadata only)", fontsize="small")
    add_legends(ax, [Coloring("Rank R²", np.empty(0), scale=scale)])
    panel.fit()
    name_ticks(ax.xaxis, [f"DC{component}" for component in components])
    name_ticks(ax.yaxis, shown["feature"])
    return panel.fit()
