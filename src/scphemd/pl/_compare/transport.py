"""The flow of mass between subtypes."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from scphemd._utils import check_choice
from scphemd.pl._draw import Panel, literal, palette, small_font
from scphemd.pl._input import check_table

_NODE_WIDTH = 0.04


def transport(table: pd.DataFrame, *, width: str = "mass", ax: Axes | None = None) -> Axes:
    """Draw a ribbon for each move, from the subtype that loses mass to the one that gains it.

    The percentage beside a subtype is the total width of its ribbons.

    Parameters
    ----------
    table
        From :func:`~scphemd.tl.transport`, or some of its rows.
    width
        What a ribbon's width shows: the `"mass"` moved, or its `"share"` of the distance.
    {ax}

    Returns
    -------
    The axes of the ribbons.

    Examples
    --------
    >>> import scphemd as ph
    {mapped_tree}
    >>> ax = ph.pl.transport(ph.tl.transport(specimens, "control", "drug", groupby="arm"))
    """
    check_table(table, ["source", "target", "mass", "share"], "ph.tl.transport", allow_empty=True)
    check_choice("width", width, ("mass", "share"))
    names = pd.Index([*pd.Categorical(table["source"]).categories, *pd.Categorical(table["target"]).categories])
    names = names.unique()
    colors = palette(len(names), table.attrs.get("colors", ()))
    ends = np.array([names.get_indexer(table[side]) for side in ("source", "target")])
    sizes = table[width].to_numpy() / (table[width].sum() or 1.0)
    n_nodes = max(len(np.unique(codes)) for codes in ends)

    panel = Panel(ax, (3.4, float(np.clip(0.36 * n_nodes, 2.6, 10))))
    ax = panel.ax
    # Gaps as tall as a line of text keep the names of thin subtypes apart.
    line = min(1.15 * small_font() / (ax.bbox.height * 72 / ax.figure.dpi), 0.6 / max(n_nodes, 1))
    sizes = sizes * (1 - line * n_nodes)
    tops = np.zeros(ends.shape)
    for side, (codes, others) in enumerate((ends, ends[::-1])):
        present = np.unique(codes)
        order = np.lexsort((others, codes))
        gaps = np.searchsorted(present, codes[order]) + (n_nodes - len(present) + 1) / 2
        tops[side, order] = np.cumsum(sizes[order]) - sizes[order] + line * gaps
        for code in present:
            rows = codes == code
            top, height = tops[side, rows].min(), sizes[rows].sum()
            ax.bar(side + (side - 0.5) * _NODE_WIDTH, height, _NODE_WIDTH, top, color=colors[code])
            ax.annotate(
                f"{literal(names[code])}  {_percent(table[width][rows].sum())}",
                (side, top + height / 2),
                (4 if side else -4, 0),
                ("axes fraction", "data"),
                "offset points",
                ha="left" if side else "right",
                va="center",
                fontsize=min(small_font(), max(5, line * ax.bbox.height * 72 / ax.figure.dpi)),
            )
    across = np.linspace(0, 1, 50)
    for row in np.argsort(-sizes, kind="stable"):
        edge = tops[0, row] + (tops[1, row] - tops[0, row]) * across**2 * (3 - 2 * across)
        ax.fill_between(across, edge, edge + sizes[row], color=colors[ends[0, row]], alpha=0.5, linewidth=0)
    if table.empty:
        ax.text(0.5, 0.5, "No mass moves", ha="center", va="center")
    meaning = "Mass moved" if width == "mass" else "Share of the distance"
    ax.set(xlim=(-_NODE_WIDTH, 1 + _NODE_WIDTH), ylim=(1, 0), yticks=[], frame_on=False)
    ax.set_xlabel(f"{meaning} ({_percent(table[width].sum())} in all)", fontsize="small")
    ax.set_xticks([0, 1], [literal(table.attrs.get(side, side)) for side in ("source", "target")])
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    return panel.fit()


def _percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"
