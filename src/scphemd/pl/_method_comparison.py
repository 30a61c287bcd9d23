"""How well each method separates the labels."""

import pandas as pd
from matplotlib.axes import Axes

from ._input import check_table
from ._layout import Panel
from ._text import literal


def method_comparison(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw a bar for each method's separation, with its p-value against chance.

    Parameters
    ----------
    table
        What :func:`~scphemd.tl.compare_methods` returns.
    ax
        Axes to draw on. By default, those of a new figure.

    Returns
    -------
    The axes of the bars.

    Examples
    --------
    >>> import matplotlib.pyplot as plt, pandas as pd, scphemd as ph
    >>> table = pd.DataFrame({"separation": [0.8, 0.5], "pvalue": [0.001, 0.02]}, index=["PhEMD", "pseudobulk"])
    >>> len(ph.pl.method_comparison(table).patches)
    2
    >>> plt.close()
    """
    check_table(table, ["separation", "pvalue"], "ph.tl.compare_methods")
    panel = Panel(ax, (3.4, 0.4 * len(table) + 0.1))
    ax = panel.ax
    colors = ["C0" if method == "PhEMD" else "0.7" for method in table.index]
    ax.barh(range(len(table)), table["separation"], height=0.65, color=colors)
    for row, (score, pvalue) in enumerate(zip(table["separation"], table["pvalue"], strict=True)):
        text = f"{score:.2f}, p = {pvalue:.2g}"
        ax.annotate(text, (max(score, 0), row), (4, 0), textcoords="offset points", va="center", fontsize="small")
    ax.axvline(0, color="k", lw=0.8)
    ax.set_yticks(range(len(table)), [literal(method) for method in table.index])
    ax.set(xlim=(1.1 * min(table["separation"].min(), 0), 1.001), ylim=(len(table) - 0.5, -0.5), xlabel="Separation")
    ax.tick_params(labelsize="small")
    ax.tick_params(axis="y", length=0)
    ax.spines[["top", "right", "left"]].set_visible(False)
    return panel.fit()
