"""How much of the variation between specimens each term explains."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ._input import check_table
from ._layout import Panel
from ._text import name_ticks


def permanova(table: pd.DataFrame, *, alpha: float = 0.05, ax: Axes | None = None) -> Axes:
    """Draw each term's R² as a bar, with its p-value and that of the test of dispersion.

    Parameters
    ----------
    table
        The result of :func:`~scphemd.tl.permanova`.
    alpha
        Bars with a larger p-value are grey.
    ax
        Axes to draw on. By default, those of a new figure.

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
    for position, row in enumerate(table.itertuples()):
        text = f"p = {row.pvalue:.2g}" + " (lowest possible)" * bool(row.pvalue <= row.min_pvalue)
        if not np.isnan(row.dispersion_pvalue):
            text += f"\ndispersion p = {row.dispersion_pvalue:.2g}"
        ax.text(1.03, position, text, transform=ax.get_yaxis_transform(), va="center", fontsize="small")
    ax.set(xlim=(0, None), ylim=(len(table) - 0.5, -0.5), xlabel="Share of variation explained (R²)")
    panel.fit()
    name_ticks(ax.yaxis, table.index)
    return panel.fit()
