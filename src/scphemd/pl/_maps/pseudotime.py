"""Subtypes along a trajectory of specimens."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from scphemd._data.selection import as_list
from scphemd._results import companion
from scphemd._results.dependencies import read
from scphemd._results.map_results import Pseudotime
from scphemd._utils.docs import shared_docs
from scphemd._utils.messages import listed
from scphemd.pl._draw.colors import Coloring, by_subtype
from scphemd.pl._draw.layout import Panel
from scphemd.pl._draw.legends import add_legends
from scphemd.pl._input import measured

_DEFAULT_SUBTYPES = 8


@shared_docs
def pseudotime(
    specimens: AnnData, subtypes: str | Sequence[str] | None = None, *, key: str = "pseudotime", ax: Axes | None = None
) -> Axes:
    """Draw the shares of subtypes against pseudotime: a point for each specimen, and the smoothed trend.

    For the pseudotime on the map, use `ph.pl.specimen_map(specimens, "pseudotime")`.

    Parameters
    ----------
    specimens
        Specimens on which :func:`~scphemd.tl.pseudotime` has run.
    subtypes
        Which to draw. By default, the eight that change most.
    {run_key, ax}

    Returns
    -------
    The axes of the curves.

    Examples
    --------
    >>> import anndata as ad, matplotlib.pyplot as plt, numpy as np, scphemd as ph
    >>> specimens = ad.AnnData(np.array([[10, 0], [2, 8], [8, 2], [6, 4]]))
    >>> ph.tl.emd(specimens, ground_distance=[[0, 1], [1, 0]])
    >>> ph.tl.pseudotime(specimens, "0")
    >>> len(ph.pl.pseudotime(specimens).lines)
    2
    >>> plt.close()
    """
    shares = companion.shares(specimens)
    record, times = read(specimens, Pseudotime, key), Pseudotime.times.read(specimens, key)
    if subtypes is None:
        chosen = np.sort(np.argsort(-np.ptp(record.trends, axis=0), kind="stable")[:_DEFAULT_SUBTYPES])
    else:
        names = as_list(subtypes)
        if unknown := [name for name in names if name not in specimens.var_names]:
            raise KeyError(f"`subtypes` names {listed(unknown)}. Choose from: {listed(specimens.var_names, 20)}.")
        chosen = specimens.var_names.get_indexer(pd.Index(names))
    coloring = by_subtype(specimens)

    panel = Panel(ax, (4.4, 3))
    ax = panel.ax
    size = float(np.clip(1200 / specimens.n_obs, 4, 22))
    for subtype in chosen:
        color = coloring.colors[subtype]
        ax.scatter(times, shares[:, subtype], s=size, color=color, alpha=0.45, linewidths=0)
        ax.plot(record.grid, record.trends[:, subtype], color=color, linewidth=1.8)
    ax.set(xlabel="Pseudotime", ylabel=f"Share of {measured(specimens)}")
    ax.tick_params(labelsize="small")
    ax.spines[["top", "right"]].set_visible(False)
    add_legends(ax, [Coloring(coloring.title, coloring.colors, [coloring.entries[subtype] for subtype in chosen])])
    return panel.fit()
