"""New specimens on the map of a reference."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from .._storage import companion
from .._storage.results import fingerprint
from ._colors import MISSING_LABEL, by_column
from ._input import as_specimens
from ._layout import Panel
from ._legends import add_legends
from ._point_labels import PointLabels
from ._specimen_map import MAX_LABELLED, checked_components


def projection(
    new: AnnData,
    reference: AnnData,
    color: str | None = None,
    *,
    components: Sequence[int] | None = None,
    key: str = "phemd",
    ax: Axes | None = None,
) -> Axes:
    """Draw projected or predicted specimens as diamonds among those of the reference.

    Parameters
    ----------
    new
        The result of :func:`~scphemd.tl.project` or :func:`~scphemd.tl.predict_specimens`.
    reference
        The specimens, or the cells, whose map they were placed on. Cells may be a MuData.
    color
        A column of `obs` in either object or in both, such as "novelty". Specimens without it are grey.
    components
        One or two diffusion components, counted from 1.
    key
        Where the result is stored, if `reference` holds cells.
    ax
        Axes to draw on. By default, those of a new figure.

    Returns
    -------
    The axes of the map.

    Examples
    --------
    >>> import anndata as ad, matplotlib.pyplot as plt, numpy as np, scphemd as ph
    >>> reference = ad.AnnData(np.array([[9.0, 1], [5, 5], [1, 9]]))
    >>> ph.tl.emd(reference, ground_distance=[[0, 1], [1, 0]])
    >>> ph.tl.specimen_map(reference)
    >>> new = ph.tl.project(ad.AnnData(np.array([[7.0, 3]])), reference)
    >>> [len(points.get_offsets()) for points in ph.pl.projection(new, reference).collections]
    [3, 1]
    >>> plt.close()
    """
    reference = as_specimens(reference, key)
    known, placed = companion.map_coordinates(reference), companion.map_coordinates(new)
    other_map = new.uns.get("projection", {}).get("map", fingerprint(known)) != fingerprint(known)
    if "phemd_map" in new.uns or other_map or known.shape[1] != placed.shape[1]:
        raise ValueError("`new` is not on this reference's map. Run `ph.tl.project(new, reference)` first.")
    chosen = checked_components(components, known.shape[1], None)
    if len(chosen) > 2:
        raise ValueError(f"`components` must be one or two numbers, not {components!r}.")
    points = np.pad(np.vstack([known, placed])[:, np.array(chosen) - 1], ((0, 0), (0, 2 - len(chosen))))
    colorings, colors = [], np.repeat(["darkgray", "C3"], [len(known), len(placed)])
    if color is not None:
        coloring = by_column(_joined_metadata(reference, new), color, "color")
        if (color in reference.obs) != (color in new.obs):  # grey then means only the other set
            coloring = replace(coloring, entries=[entry for entry in coloring.entries if entry[0] != MISSING_LABEL])
        colorings, colors = [coloring], coloring.colors

    panel = Panel(ax, (4, 3.6))
    ax, size = panel.ax, float(np.clip(6000 / len(points), 8, 50))
    (x, y), (new_x, new_y) = points[: len(known)].T, points[len(known) :].T
    ax.scatter(x, y, s=size, c=colors[: len(known)], edgecolors="white", linewidths=0.4)
    ax.scatter(new_x, new_y, s=0.8 * size, c=colors[len(known) :], marker="D", edgecolors="black", linewidths=0.6)
    ax.set(**{f"{axis}label": f"DC{component}" for axis, component in zip("xy", chosen, strict=False)})
    ax.locator_params(nbins=5)
    ax.margins(0.1)
    ax.spines[["top", "right"]].set_visible(False)
    if new.n_obs <= MAX_LABELLED // 2:
        ax.add_artist(PointLabels(ax, points[len(known) :], new.obs_names, np.sqrt(size) / 2))
    marks = [
        Line2D([], [], linestyle="", marker="o", color="darkgray", label="Reference"),
        Line2D(
            [], [], linestyle="", marker="D", color="black", markerfacecolor="white" if color else "C3", label="New"
        ),
    ]
    add_legends(ax, colorings, marks=marks, marker="o")
    return panel.fit()


def _joined_metadata(reference: AnnData, new: AnnData) -> AnnData:
    """Stack the two `obs`, with the reference's categories first, so that they keep their colours."""
    obs = pd.concat([reference.obs, new.obs], ignore_index=True).rename(index=str)
    for name in reference.obs.select_dtypes("category"):
        own = reference.obs[name].cat.categories
        obs[name] = pd.Categorical(
            obs[name], own.union(pd.Index(obs[name].dropna().astype(object).unique()), sort=False)
        )
    return AnnData(obs=obs, uns={name: value for name, value in reference.uns.items() if name.endswith("_colors")})
