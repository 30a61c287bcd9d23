"""Each specimen's sampling noise, beside the distances between specimens."""

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.ticker import LogLocator, NullFormatter
from scipy.spatial.distance import squareform

from scphemd._results import Noise, companion, stored_distances
from scphemd.pl._draw import Coloring, Panel, PointLabels, add_legends, points

_MAX_LABELLED = 12
_SETTLED, _UNCERTAIN = "tab:blue", "tab:orange"


def sampling_noise(specimens: AnnData, *, key: str = "noise", ax: Axes | None = None) -> Axes:
    """Draw how far each specimen would lie from a repeat of itself, against its number of cells.

    The band holds the middle half of the distances between specimens. Points above the dashed line are uncertain,
    and are named if there are at most 12.

    Parameters
    ----------
    specimens
        A companion after :func:`~scphemd.tl.sampling_noise`.
    {run_key, ax}

    Returns
    -------
    The axes of the points.

    Examples
    --------
    >>> import anndata as ad, numpy as np, scphemd as ph
    >>> rng = np.random.default_rng(0)
    >>> n_cells = np.geomspace(10, 1000, 20).astype(int)
    >>> specimens = ad.AnnData(rng.multinomial(n_cells, rng.dirichlet([3] * 5, 20)))
    >>> ph.tl.emd(specimens, ground_distance=1 - np.eye(5))
    >>> ph.tl.sampling_noise(specimens)
    >>> ax = ph.pl.sampling_noise(specimens)
    """
    distances, record = stored_distances(specimens), Noise.load(specimens, key)
    n_cells = np.asarray(companion.cell_counts(specimens))
    places = np.column_stack([n_cells, Noise.repeat.read(specimens, key)])
    uncertain = Noise.uncertain.read(specimens, key).to_numpy(dtype=bool)
    colors = to_rgba_array([_SETTLED, _UNCERTAIN])[uncertain.astype(int)]

    panel = Panel(ax, (4, 3.2))
    ax = panel.ax
    low, high = np.quantile(squareform(distances), [0.25, 0.75])
    band = ax.axhspan(low, high, color="0.88", zorder=0, label="between specimens")
    line = ax.axhline(record.limit, color="k", ls="--", lw=0.8, label="limit")
    radius = points(ax, places[:, 0], places[:, 1], colors)
    ax.set(xlim=(n_cells.min() / 1.7, n_cells.max() * 1.7), xscale="log", xlabel="Cells")
    ax.set(ylim=(0, 1.12 * max(high, record.limit, places[:, 1].max()) or 1), ylabel="EMD to a repeat of itself")
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if n_cells.max() < 30 * n_cells.min() else (1,)))
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.xaxis.set_minor_formatter(NullFormatter())
    if 0 < uncertain.sum() <= _MAX_LABELLED:
        ax.add_artist(PointLabels(ax, places[uncertain], specimens.obs_names[uncertain], radius))
    entries = [(f"settled ({(~uncertain).sum():,})", _SETTLED), (f"uncertain ({uncertain.sum():,})", _UNCERTAIN)]
    add_legends(ax, [Coloring("Place", colors, entries)], marks=[band, line], marker="o")
    return panel.fit()
