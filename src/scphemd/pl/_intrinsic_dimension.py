"""The intrinsic dimension, against the number of neighbours."""

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from .._storage.geometry import DIMENSION, read_current
from ._layout import Panel
from ._legends import add_legends


def intrinsic_dimension(specimens: AnnData, *, key: str = "intrinsic_dimension", ax: Axes | None = None) -> Axes:
    """Draw the estimate for each number of neighbours, and the range that was averaged. Trust it where it is flat.

    Parameters
    ----------
    specimens
        A companion on which :func:`~scphemd.tl.intrinsic_dimension` has run.
    key
        The `key_added` of that run.
    ax
        Axes to draw on. By default, those of a new figure.

    Returns
    -------
    The axes of the curve.

    Examples
    --------
    >>> import anndata as ad, matplotlib.pyplot as plt, numpy as np, scphemd as ph
    >>> specimens = ad.AnnData(np.random.default_rng(0).dirichlet([1, 1, 1], 30))
    >>> ph.tl.emd(specimens, ground_distance=1 - np.eye(3))
    >>> dimension = ph.tl.intrinsic_dimension(specimens)
    >>> ph.pl.intrinsic_dimension(specimens).get_ylabel()
    'Intrinsic dimension'
    >>> plt.close()
    """
    record = read_current(specimens, key, DIMENSION)
    k_min, k_max, dimension = record["params"]["k_min"], record["params"]["k_max"], record["dimension"]
    panel = Panel(ax, (4, 2.6))
    ax = panel.ax
    ax.plot(record["k"], record["estimates"], marker="o", markersize=2.5, linewidth=1)
    marks = [
        ax.axhline(dimension, color="k", ls="--", lw=0.9, label=f"dimension {dimension:.2f}"),
        ax.axvspan(k_min - 0.5, k_max + 0.5, color="0.9", zorder=0, label=f"k = {k_min} to {k_max}"),
    ]
    ax.set(xlabel="Neighbours, k", ylabel="Intrinsic dimension", ylim=(0, 1.15 * np.nanmax(record["estimates"]) or 1))
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    ax.tick_params(labelsize="small")
    ax.spines[["top", "right"]].set_visible(False)
    add_legends(ax, [], marks=marks)
    return panel.fit()
