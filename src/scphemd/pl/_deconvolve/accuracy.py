"""Estimated against true fractions."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from scphemd._utils.docs import shared_docs
from scphemd.get._accuracy import compare, scores
from scphemd.pl._draw.colors import Coloring, by_subtype, palette
from scphemd.pl._draw.layout import Panel
from scphemd.pl._draw.legends import add_legends
from scphemd.pl._draw.marks import points
from scphemd.pl._input import measured

# More intervals than this would hide the points.
_MAX_INTERVALS = 200


@shared_docs
def accuracy(
    specimens: AnnData,
    truth: pd.DataFrame | None = None,
    *,
    types: Mapping[str, str] | pd.Series | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw estimated against true fractions, with a point for each type in each sample.

    The values and scores are those of :func:`~scphemd.get.accuracy`. Up to 200 points show their intervals, where
    those apply.

    Parameters
    ----------
    specimens
        The result of :func:`~scphemd.tl.deconvolve`, or any AnnData of samples × types.
    truth
        Samples × types, matched by name. By default, the truth that :func:`~scphemd.pp.mixtures` stored.
    types
        The truth's name for each estimated label.
    {ax}

    Returns
    -------
    The axes of the points.

    Examples
    --------
    >>> import anndata as ad, matplotlib.pyplot as plt, pandas as pd, scphemd as ph
    >>> truth = pd.DataFrame({"B": [0.1, 0.3, 0.5], "T": [0.9, 0.7, 0.5]}, index=["a", "b", "c"])
    >>> ph.pl.accuracy(ad.AnnData(truth + [0.1, -0.1]), truth).get_title()
    'Pooled r = 0.94, RMSE = 0.100'
    >>> plt.close()
    """
    comparison = compare(specimens, truth, types)
    table = scores(comparison)
    if (comparison.members.sum(axis=0) == 1).all():
        colors = by_subtype(specimens).colors[comparison.members.argmax(axis=0)]
    else:
        colors = palette(len(comparison.names))
    names = [f"{name} ({r:.2f})" for name, r in zip(comparison.names, table["r"], strict=False)]
    # Sample after sample, so that no type is drawn over all the others.
    true, estimated = comparison.true.ravel(), comparison.estimated.ravel()
    point_colors = np.tile(colors, (len(comparison.true), 1))

    panel = Panel(ax, (3.4, 3.4))
    ax = panel.ax
    points(ax, true, estimated, point_colors)
    top = max(true.max(), estimated.max())
    lower, upper = comparison.lower.ravel(), comparison.upper.ravel()
    if len(true) <= _MAX_INTERVALS and (known := ~np.isnan(lower + upper)).any():
        ax.vlines(true[known], lower[known], upper[known], point_colors[known], linewidth=0.8, alpha=0.5, zorder=0.5)
        top = max(top, upper[known].max())
    ax.axline((0, 0), slope=1, color="k", ls="--", lw=0.8)
    limits = (-0.03 * top, 1.04 * top)
    ax.set(xlim=limits, ylim=limits)
    ax.set(xlabel=f"True share of {measured(specimens)}", ylabel=f"Estimated share of {measured(specimens)}")
    ax.set_title("Pooled r = {r:.2f}, RMSE = {rmse:.3f}".format(**table.loc["pooled"]), fontsize="medium")
    add_legends(ax, [Coloring("Type (r)", colors, list(zip(names, map(tuple, colors), strict=True)))], marker="o")
    return panel.fit()
