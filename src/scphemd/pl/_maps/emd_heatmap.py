"""The distances between specimens."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from scphemd._data.columns import column
from scphemd._data.mudata import CellData
from scphemd._results import Groups, require_unchanged, stored_distances
from scphemd.pl._draw import Panel, add_legends, heatmap, margin, name_specimens, top_strips
from scphemd.pl._draw.colors import Coloring, by_column, sort_ranks
from scphemd.pl._input import GROUP, as_fitted


def emd_heatmap(
    adata: CellData,
    color: str | Sequence[str] | None = None,
    *,
    dendrogram: bool = True,
    key: str = "phemd",
    ax: Axes | None = None,
) -> Axes:
    """Draw the earth mover's distance between every two specimens.

    Parameters
    ----------
    {specimens_or_cells}
    color
        Columns of the specimens' `obs` to show as strips above the matrix. By default, the groups if there are any.
    dendrogram
        Whether to draw the tree stored by :func:`~scphemd.tl.specimen_groups` and order the specimens by it.
        Without it, they are ordered by the columns in `color`.
    {key_if_cells, ax}

    Returns
    -------
    The axes of the matrix. The strips, the tree and colour bars are its `child_axes`.

    Examples
    --------
    >>> import scphemd as ph
    {mapped_tree}
    >>> ax = ph.pl.emd_heatmap(specimens, "family")
    """
    specimens = as_fitted(adata, key)
    distances = stored_distances(specimens)
    if color is None:
        color = [GROUP] if GROUP in specimens.obs else []
    columns = [color] if isinstance(color, str) else list(color)
    strips = [by_column(specimens, name, "color") for name in columns]
    if dendrogram:
        linkage = _tree(specimens)
        order: np.ndarray = hierarchy.leaves_list(linkage)
    else:
        ranks = [sort_ranks(column(specimens, name, "color")) for name in reversed(columns)]
        order = np.lexsort([np.arange(specimens.n_obs), *ranks])

    side = float(np.clip(2.4 + 0.08 * specimens.n_obs, 3, 5.5))
    panel = Panel(ax, (side, side))
    ax = panel.ax
    # Not the default colour map, which numeric strips use.
    image = heatmap(ax, distances[np.ix_(order, order)], "magma")
    offset = top_strips(ax, strips, order)
    if dendrogram:
        _draw_tree(margin(ax, "top", offset, 0.15 * ax.bbox.height / ax.figure.dpi), linkage, order)
    add_legends(ax, [Coloring("EMD", np.empty(0), scale=image), *strips])
    panel.fit()
    for axis in (ax.xaxis, ax.yaxis):
        name_specimens(axis, list(specimens.obs_names[order]))
    return panel.fit()


def _tree(specimens: AnnData) -> np.ndarray:
    """Return the stored dendrogram, pruned to the specimens that are there."""
    groups = Groups.load(specimens)
    leaves = pd.Index([] if groups.specimens is None else groups.specimens)
    if not leaves.is_unique or leaves.equals(specimens.obs_names) or not specimens.obs_names.isin(leaves).all():
        require_unchanged(specimens, groups, "distances")  # which renamed specimens pass
        return groups.linkage
    rows = leaves.get_indexer(specimens.obs_names)
    return hierarchy.linkage(squareform(squareform(hierarchy.cophenet(groups.linkage))[np.ix_(rows, rows)]), "single")


def _draw_tree(ax: Axes, linkage: np.ndarray, order: np.ndarray) -> None:
    # SciPy's own drawing recurses, and fails on the deep trees of large cohorts.
    nodes = [(float(position), 0.0) for position in np.argsort(order)]
    links = []
    for first, second, height, _ in linkage:
        (x1, y1), (x2, y2) = nodes[int(first)], nodes[int(second)]
        links.append([(x1, y1), (x1, height), (x2, height), (x2, y2)])
        nodes.append(((x1 + x2) / 2, height))
    ax.add_collection(LineCollection(links, colors="0.25", linewidths=0.8 if len(order) < 100 else 0.4))
    ax.set_ylim(0, 1.03 * linkage[:, 2].max() or 1)
