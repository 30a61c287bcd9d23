"""The shape of a cohort: its intrinsic dimension, its landmarks, and subtypes along its trajectory."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from scphemd._data.design import as_list
from scphemd._results import Dimension, Landmarks, Pseudotime, companion, map_coordinates, require_unchanged
from scphemd._utils import check_choice, check_count, listed
from scphemd.pl._draw import Coloring, Panel, PointLabels, add_legends, by_column, by_subtype
from scphemd.pl._input import measured

_DEFAULT_SUBTYPES = 8


def intrinsic_dimension(specimens: AnnData, *, key: str = "intrinsic_dimension", ax: Axes | None = None) -> Axes:
    """Draw the estimate for each number of neighbours, the range that was averaged, and the interval.

    Parameters
    ----------
    specimens
        A companion on which :func:`~scphemd.tl.intrinsic_dimension` has run.
    {run_key, ax}

    Returns
    -------
    The axes of the curve.

    Examples
    --------
    >>> import scphemd as ph
    {mapped_tree}
    >>> dimension = ph.tl.intrinsic_dimension(specimens)
    >>> ax = ph.pl.intrinsic_dimension(specimens)
    """
    record = Dimension.load(specimens, key)
    k_min, k_max, dimension = record.k_min, record.k_max, record.dimension
    panel = Panel(ax, (4, 2.6))
    ax = panel.ax
    ax.plot(record.k, record.estimates, marker="o", markersize=2.5, linewidth=1)
    marks: list[Artist] = [ax.axhline(dimension, color="k", ls="--", lw=0.9, label=f"dimension {dimension:.2f}")]
    top = 1.15 * np.nanmax(record.estimates) or 1
    if record.interval is not None and record.interval[1] > 0:
        lower, upper = record.interval
        top, label = max(top, 1.05 * upper if np.isfinite(upper) else 0), f"95% interval {lower:.1f} to {upper:.1f}"
        marks.append(ax.axhspan(lower, min(upper, top), color="C0", alpha=0.15, lw=0, label=label))
    if record.estimates.any():
        marks.append(ax.axvspan(k_min - 0.5, k_max + 0.5, color="0.9", zorder=0, label=f"k = {k_min} to {k_max}"))
    else:
        ax.text(0.5, 0.5, "No direction stands out\nfrom sampling noise", ha="center", transform=ax.transAxes)
    ax.set(xlabel="Neighbours, k", ylabel="Intrinsic dimension", ylim=(0, top))
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    ax.tick_params(labelsize="small")
    ax.spines[["top", "right"]].set_visible(False)
    add_legends(ax, [], marks=marks)
    return panel.fit()


def landmarks(
    specimens: AnnData,
    color: str | None = None,
    *,
    kind: Literal["map", "distortion"] = "map",
    n_labels: int = 15,
    key: str = "landmark",
    ax: Axes | None = None,
) -> Axes:
    """Ring the landmarks on the map, or draw how the distortion falls as they are added.

    Parameters
    ----------
    specimens
        A companion on which :func:`~scphemd.tl.landmarks` has run; for the map, :func:`~scphemd.tl.specimen_map` too.
    color
        A column of `obs`, for the map.
    kind
        Which of the two to draw.
    n_labels
        How many landmarks to name on the map, from the first chosen.
    key
        The `key_added` of :func:`~scphemd.tl.landmarks`.
    {ax}

    Returns
    -------
    The axes.

    Examples
    --------
    >>> import scphemd as ph
    {mapped_tree}
    >>> ph.tl.landmarks(specimens, n_landmarks=6)
    >>> ax = ph.pl.landmarks(specimens, "family")
    """
    check_choice("kind", kind, ("map", "distortion"))
    check_count("n_labels", n_labels, 0)
    record = Landmarks.load(specimens, key)
    ranks = Landmarks.ranks.read(specimens, key).to_numpy(dtype=float, na_value=np.nan)
    positions = np.argsort(ranks)[: np.isfinite(ranks).sum()]
    panel = _map(specimens, positions, color, n_labels, ax) if kind == "map" else _distortion(record, ax)
    panel.ax.tick_params(labelsize="small")
    panel.ax.spines[["top", "right"]].set_visible(False)
    return panel.fit()


def _map(specimens: AnnData, positions: np.ndarray, color: str | None, n_labels: int, ax: Axes | None) -> Panel:
    coordinates, coloring = map_coordinates(specimens), by_column(specimens, color, "color")
    points = np.pad(coordinates, ((0, 0), (0, 1)))[:, :2]
    size = float(np.clip(4000 / specimens.n_obs, 6, 40))
    panel = Panel(ax, (4.4, 4))
    ax = panel.ax
    ax.scatter(points[:, 0], points[:, 1], s=size, c=coloring.colors, edgecolors="white", linewidths=0.4)
    ring = (np.sqrt(size) + 3) ** 2
    label = f"landmarks ({len(positions)} of {specimens.n_obs})"
    x, y = points[positions].T
    rings = ax.scatter(x, y, s=ring, facecolors="none", edgecolors="k", linewidths=0.9, label=label)
    ax.set(xlabel="DC1", ylabel="DC2" if coordinates.shape[1] > 1 else "")
    ax.margins(0.12)
    ax.locator_params(nbins=5)
    if len(named := positions[:n_labels]):
        ax.add_artist(PointLabels(ax, points[named], specimens.obs_names[named], np.sqrt(ring) / 2))
    add_legends(ax, [coloring], marks=[rings], marker="o")
    return panel


def _distortion(record: Landmarks, ax: Axes | None) -> Panel:
    distortions, mu = record.distortions, record.mu
    panel = Panel(ax, (4, 2.6))
    ax = panel.ax
    ax.plot(np.arange(len(distortions)) + 1, distortions, marker="o", markersize=3, linewidth=1, clip_on=False)
    limit = ax.axhline(mu, color="k", ls="--", lw=0.9, label=f"mu = {mu:.2g}")
    ax.set(xlabel="Landmarks", ylabel="Largest distortion", ylim=(0, None))
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    add_legends(ax, [], marks=[limit])
    return panel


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
    >>> import scphemd as ph
    {mapped_tree}
    >>> main = specimens[specimens.obs["family"] == "main"].copy()
    >>> ph.tl.pseudotime(main, "A")
    >>> ax = ph.pl.pseudotime(main)
    """
    shares = companion.shares(specimens)
    record, times = Pseudotime.load(specimens, key), Pseudotime.times.read(specimens, key)
    trends = record.trends[:, _fitted_columns(specimens, record)]
    if subtypes is None:
        chosen = np.sort(np.argsort(-np.ptp(trends, axis=0), kind="stable")[:_DEFAULT_SUBTYPES])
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
        ax.plot(record.grid, trends[:, subtype], color=color, linewidth=1.8)
    ax.set(xlabel="Pseudotime", ylabel=f"Share of {measured(specimens)}")
    ax.tick_params(labelsize="small")
    ax.spines[["top", "right"]].set_visible(False)
    add_legends(ax, [Coloring(coloring.title, coloring.colors, [coloring.entries[subtype] for subtype in chosen])])
    return panel.fit()


def _fitted_columns(specimens: AnnData, record: Pseudotime) -> np.ndarray:
    """Return the stored trend of each subtype. Beside the shares of other subtypes, those would mislead."""
    stored = pd.Index([] if record.subtypes is None else record.subtypes)
    if len(stored.symmetric_difference(names := companion.fitted_names(specimens))):
        require_unchanged(specimens, record)
        return np.arange(specimens.n_vars)
    return stored.get_indexer(names)
