"""Bars of how much each term explains, and of how well each method separates."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from scphemd._utils.docs import shared_docs
from scphemd.pl._draw.layout import Panel
from scphemd.pl._draw.text import literal, name_ticks
from scphemd.pl._input import check_table


@shared_docs
def permanova(table: pd.DataFrame, *, alpha: float = 0.05, ax: Axes | None = None) -> Axes:
    """Draw each term's R² as a bar, with its p-value and that of the test of dispersion.

    Parameters
    ----------
    table
        The result of :func:`~scphemd.tl.permanova`.
    alpha
        Bars with a larger p-value are grey.
    {ax}

    Returns
    -------
    The axes of the bars.

    Examples
    --------
    >>> import anndata as ad, matplotlib.pyplot as plt, numpy as np, scphemd as ph
    >>> specimens = ad.AnnData(np.array([[9, 1], [8, 2], [4, 6], [3, 7]]), obs={"group": list("aabb")})
    >>> ph.tl.emd(specimens, ground_distance=[[0, 1], [1, 0]])
    >>> ph.pl.permanova(ph.tl.permanova(specimens, "group")).texts[0].get_text()
    'p = 0.33 (lowest possible)'
    >>> plt.close()
    """
    check_table(table, ["r2", "pvalue", "min_pvalue", "dispersion_pvalue"], "ph.tl.permanova")
    panel = Panel(ax, (3.2, max(0.45 * len(table), 0.7)))
    ax = panel.ax
    ax.barh(range(len(table)), table["r2"], 0.6, color=np.where(table["pvalue"] <= alpha, "tab:blue", "0.7"))
    for position, row in enumerate(table.to_records()):
        text = f"p = {row.pvalue:.2g}" + " (lowest possible)" * bool(row.pvalue <= row.min_pvalue)
        if not np.isnan(row.dispersion_pvalue):
            text += f"\ndispersion p = {row.dispersion_pvalue:.2g}"
        ax.text(1.03, position, text, transform=ax.get_yaxis_transform(), va="center", fontsize="small")
    ax.set(xlim=(0, None), ylim=(len(table) - 0.5, -0.5), xlabel="Share of variation explained (R²)")
    panel.fit()
    name_ticks(ax.yaxis, table.index)
    return panel.fit()


@shared_docs
def method_comparison(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw a bar for each method's separation, with its p-value against chance.

    Parameters
    ----------
    table
        What :func:`~scphemd.tl.compare_methods` returns.
    {ax}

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
