"""Each subtype's change, with its interval."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from scphemd._utils.docs import shared_docs
from scphemd._utils.messages import listed
from scphemd.pl._draw.colors import Coloring, palette
from scphemd.pl._draw.layout import Panel, length_for
from scphemd.pl._draw.legends import add_legends
from scphemd.pl._draw.text import name_ticks
from scphemd.pl._input import check_table

_MAX_CONTRASTS = 10


@shared_docs
def differential_abundance(table: pd.DataFrame, *, fdr: float = 0.05, ax: Axes | None = None) -> Axes:
    """Draw each subtype's change in share and its interval, with a colour for each contrast.

    Parameters
    ----------
    table
        From :func:`~scphemd.tl.differential_abundance`, or some of its rows; at most 10 contrasts.
    fdr
        Points with a q-value up to this are filled.
    {ax}

    Returns
    -------
    The axes of the intervals.

    Examples
    --------
    >>> import anndata as ad, matplotlib.pyplot as plt, numpy as np, scphemd as ph
    >>> specimens = ad.AnnData(np.array([[80, 20], [75, 25], [30, 70], [35, 65]]))
    >>> specimens.obs["arm"] = ["control", "control", "drug", "drug"]
    >>> ph.pl.differential_abundance(ph.tl.differential_abundance(specimens, "arm")).get_xlabel()
    'Change in share'
    >>> plt.close()
    """
    check_table(table, ["contrast", "subtype", "effect", "lower", "upper", "qvalue"], "ph.tl.differential_abundance")
    contrasts = table["contrast"].unique()
    if len(contrasts) > _MAX_CONTRASTS:
        raise ValueError(
            f"The plot holds at most {_MAX_CONTRASTS} contrasts, but the table has {listed(contrasts)}. "
            "Select rows, as in `table[table['contrast'].isin([...])]`."
        )
    subtypes = table.groupby("subtype", observed=True)["effect"].mean().sort_values(ascending=False).index
    colors = palette(len(contrasts))

    panel = Panel(ax, (3.4, length_for(len(subtypes), 0.14 + 0.09 * len(contrasts))))
    ax = panel.ax
    ax.axvline(0, color="gray", linewidth=0.8)
    for position, (contrast, color) in enumerate(zip(contrasts, colors, strict=True)):
        rows = table[table["contrast"] == contrast]
        heights = subtypes.get_indexer(rows["subtype"]) + 0.7 * ((position + 0.5) / len(contrasts) - 0.5)
        ax.hlines(heights, rows["lower"], rows["upper"], colors=[color], linewidth=1.2)
        faces = np.where((rows["qvalue"] <= fdr).to_numpy()[:, None], color, 1.0)
        ax.scatter(rows["effect"], heights, s=22, facecolors=faces, edgecolors=[color], zorder=3)
    ax.set(xlabel="Change in share", ylim=(len(subtypes) - 0.5, -0.5))
    ax.locator_params(axis="x", nbins=5)
    ax.tick_params(labelsize="small")
    ax.spines[["top", "right"]].set_visible(False)
    marks = [
        Line2D([], [], linestyle="", marker="o", markersize=5, color="k", markerfacecolor=face, label=label)
        for face, label in (("k", f"q ≤ {fdr:g}"), ("w", "not significant"))
    ]
    entries = list(zip(contrasts, map(tuple, colors), strict=True))
    add_legends(ax, [Coloring("", colors, entries)], marks=marks)
    panel.fit()
    name_ticks(ax.yaxis, subtypes)
    return panel.fit()
