"""Subtypes along a trajectory of specimens."""

from collections.abc import Sequence

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes

from scphemd._data.selection import as_list
from scphemd._results import companion
from scphemd._results.maps import read_pseudotime
from scphemd._utils.messages import listed
from scphemd.pl._draw.colors import Coloring, by_subtype
from scphemd.pl._draw.layout import Panel
from scphemd.pl._draw.legends import add_legends
from scphemd.pl._input import measured

_DEFAULT_SUBTYPES = 8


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
    key
        The `key_added` of that call.
    ax
        Axes to draw on. By default, those of a new figure.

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
    times, record = read_pseudotime(specimens, key)
    if subtypes is None:
        chosen = np.sort(np.argsort(-np.ptp(record["trends"], axis=0), kind="stable")[:_DEFAULT_SUBTYPES])
    else:
        names = as_list(subtypes)
        if unknown := [name for name in names if name not in specimens.var_names]:
            raise KeyError(f"`subtypes` names {listed(unknown)}. Choose from: {listed(specimens.var_names, 20)}.")
        chosen = specimens.var_names.get_indexer(names)
    coloring = by_subtype(specimens)

    panel = Panel(ax, (4.4, 3))
    ax = panel.ax
    size = float(np.clip(1200 / specimens.n_obs, 4, 22))
    for subtype in chosen:
        color = coloring.colors[subtype]
        ax.scatter(times, shares[:, subtype], s=size, color=color, alpha=0.45, linewidths=0)
        ax.plot(record["grid"], record["trends"][:, subtype], color=color, linewidth=1.8)
    ax.set(xlabel="Pseudotime", ylabel=f"Share of {measured(specimens)}")
    ax.tick_params(labelsize="small")
    ax.spines[["top", "right"]].set_visible(False)
    add_legends(ax, [Coloring(coloring.title, coloring.colors, [coloring.entries[subtype] for subtype in chosen])])
    return panel.fit()
