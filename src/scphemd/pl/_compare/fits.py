"""Where two fits agree, and where they do not."""

from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from scphemd._utils import check_choice
from scphemd.pl._draw import Coloring, Panel, add_legends, bars, heatmap, length_for, name_specimens, name_ticks, points

type Kind = Literal["distances", "specimens", "groups", "subtypes"]

_USUAL, _DISAGREES = "#7f7f7f", "#d62728"


def fit_comparison(comparison: AnnData, kind: Kind = "distances", *, ax: Axes | None = None) -> Axes:
    """Draw how two fits or replicate experiments agree.

    Parameters
    ----------
    comparison
        From :func:`~scphemd.tl.compare_fits`.
    kind
        `"distances"` draws a point for each pair of specimens, and `"specimens"` how far each has shifted. `"groups"`
        and `"subtypes"` draw how each of the first fit's divides among those of the second.
    {ax}

    Returns
    -------
    The axes.

    Examples
    --------
    >>> import scphemd as ph
    {mapped_tree}
    >>> halves = [cells[start::2].copy() for start in (0, 1)]
    >>> first, second = (ph.get.specimens(half, specimen_key="specimen", subtype_key="true_subtype") for half in halves)
    >>> ax = ph.pl.fit_comparison(ph.tl.compare_fits(first, second, view="abundance"))
    """
    check_choice("kind", kind, Kind)
    if not isinstance(comparison, AnnData) or "agreement" not in comparison.uns:
        raise TypeError("Expected the AnnData that `ph.tl.compare_fits` returns.")
    if kind == "specimens":
        return _shifts(comparison, ax)
    if kind not in (scores := comparison.uns["agreement"]).index:
        needed = "the same cells" if kind == "subtypes" else "`obs['phemd_group']`"
        raise KeyError(f"The {kind} were not compared. Give `ph.tl.compare_fits` {needed} on both sides.")
    score, pvalue = scores.loc[kind, ["score", "pvalue"]]
    title = f"{'Spearman' if kind == 'distances' else 'Adjusted Rand index'} {score:.2f}"
    title = "No score" if np.isnan(score) else title + ("" if np.isnan(pvalue) else f", p = {pvalue:.2g}")
    if kind == "distances":
        return _distances(comparison, title, ax)
    if kind == "groups":
        counts = pd.crosstab(comparison.obs["first_group"], comparison.obs["second_group"])
        return _overlap(counts, "group", title, ax)
    counts = comparison.uns["subtypes"].pivot(index="first", columns="second", values="n_cells").fillna(0)
    return _overlap(counts.sort_index(), "subtype", title, ax)


def _distances(comparison: AnnData, title: str, ax: Axes | None) -> Axes:
    pairs, disagrees = np.triu_indices(comparison.n_obs, 1), comparison.obs["disagrees"].to_numpy()
    marked = disagrees[pairs[0]] | disagrees[pairs[1]]
    order = np.argsort(marked, kind="stable")
    x, y = (np.asarray(comparison.obsp[side])[pairs][order] for side in ("first", "second"))
    panel = Panel(ax, (3, 3))
    ax, limits = panel.ax, (0, 1.05 * max(x.max(), y.max()) or 1)
    ax.axline((0, 0), slope=1, color="k", linewidth=0.8, linestyle="--")
    points(ax, x, y, np.where(marked[order], _DISAGREES, _USUAL))
    ax.set(xlim=limits, ylim=limits, xlabel="Distance in the first", ylabel="Distance in the second")
    ax.set_title(title, fontsize="medium")
    if 0 < (n_marked := disagrees.sum()):
        names = ", ".join(comparison.obs_names[disagrees]) if n_marked <= 3 else f"{n_marked} specimens"
        add_legends(ax, [Coloring("Pairs with", np.empty(0), [(names, _DISAGREES)])], marker="o")
    return panel.fit()


def _shifts(comparison: AnnData, ax: Axes | None) -> Axes:
    obs = comparison.obs.sort_values("shift", ascending=False, kind="stable")
    panel = Panel(ax, (length_for(len(obs)), 2.2))
    ax, shift = panel.ax, obs["shift"].to_numpy()
    bars(ax, np.zeros(len(obs)), shift, np.where(obs["disagrees"], _DISAGREES, _USUAL), len(obs))
    ax.set(ylim=(0, max(0.5, 1.05 * shift.max())), ylabel="Shift, in mean distances")
    ax.tick_params(axis="y", labelsize="small")
    add_legends(ax, [Coloring("", np.empty(0), [("disagrees", _DISAGREES)] * bool(obs["disagrees"].any()))])
    panel.fit()
    name_specimens(ax.xaxis, list(obs.index))
    return panel.fit()


def _overlap(counts: pd.DataFrame, noun: str, title: str, ax: Axes | None) -> Axes:
    counts = counts.iloc[:, np.argsort(counts.to_numpy().argmax(axis=0), kind="stable")]  # so that matches form a line
    panel = Panel(ax, (length_for(counts.shape[1]), length_for(len(counts))))
    ax = panel.ax
    image = heatmap(ax, counts.div(counts.sum(axis=1), axis=0).to_numpy(), "Blues")
    image.set_clim(0, 1)
    ax.set(xlabel=f"Second {noun}", ylabel=f"First {noun}")
    ax.set_title(title, fontsize="medium")
    add_legends(ax, [Coloring("Share of row", np.empty(0), scale=image)])
    panel.fit()
    name_ticks(ax.xaxis, counts.columns)
    name_ticks(ax.yaxis, [f"{name} ({size:,.0f})" for name, size in counts.sum(axis=1).items()])
    return panel.fit()
