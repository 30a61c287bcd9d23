"""The errors of a validated prediction."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from scphemd.pl._draw import Panel
from scphemd.pl._input import check_table

_METHODS = {
    "error": ("Prediction", "tab:blue"),
    "baseline_error": ("Nearest\nneighbour", "tab:orange"),
    "constant_error": ("Constant\nguess", "tab:green"),
    "null_error": ("Shuffled\nfeatures", "tab:gray"),
}


def validation(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw each specimen's leave-one-out error beside those of its two rivals and of shuffled features.

    The title gives the gain over the better rival, with its 95% interval. Black lines mark the means, which are
    also written under each column.

    Parameters
    ----------
    table
        The result of :func:`~scphemd.tl.validate_prediction`.
    {ax}

    Returns
    -------
    The axes.

    Examples
    --------
    >>> import scphemd as ph
    {mapped_tree}
    >>> main = specimens[specimens.obs["family"] == "main"].copy()
    >>> ax = ph.pl.validation(ph.tl.validate_prediction(main, main.obs["position"]))
    """
    check_table(table, ["error", "baseline_error", "null_error", "pvalue", "measure"], "ph.tl.validate_prediction")
    methods = {column: style for column, style in _METHODS.items() if column in table}
    panel = Panel(ax, (4, 2.6))
    ax = panel.ax
    # Multiples of the golden ratio spread any number of points evenly, with no random numbers.
    offsets = 0.5 * ((0.5 + np.arange(len(table)) * (np.sqrt(5) - 1) / 2) % 1 - 0.5)
    size = float(np.clip(1200 / len(table), 6, 24))
    labels = []
    for position, (column, (label, color)) in enumerate(methods.items()):
        mean = table[column].mean()
        ax.scatter(position + offsets, table[column], s=size, color=color, alpha=0.7, linewidths=0, clip_on=False)
        ax.plot([position - 0.33, position + 0.33], [mean, mean], color="k", lw=1.5)
        labels.append(f"{label}\nmean {mean:.3g}")
    ax.set_xticks(range(len(labels)), labels)
    ax.set(xlim=(-0.5, len(labels) - 0.5), ylabel=f"Leave-one-out error\n({table['measure'].iloc[0]})")
    ax.set_ylim(bottom=0)
    ax.tick_params(labelsize="small")
    pvalue = table["pvalue"].iloc[0]
    title = "No test: features follow yield" if np.isnan(pvalue) else f"Against shuffled features: p = {pvalue:.2g}"
    if {"gain", "gain_lower", "gain_upper"} <= set(table):
        gain, lower, upper = table[["gain", "gain_lower", "gain_upper"]].iloc[0]
        title = f"Gain over the better rival: {gain:z.0%} ({lower:z.0%} to {upper:z.0%})\n{title}"
    ax.set_title(title, fontsize="medium")
    return panel.fit()
