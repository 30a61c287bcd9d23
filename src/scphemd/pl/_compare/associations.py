"""Which subtypes change with a condition, and what the axes of the map follow."""

from typing import Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.lines import Line2D

from scphemd._utils import check_choice, check_count, listed
from scphemd.pl._draw import Coloring, Panel, add_legends, length_for, name_ticks, palette
from scphemd.pl._input import check_table

_MAX_CONTRASTS = 10
_CHANGES = {
    "effect": ("lower", "upper", "Change in share"),
    "log2_change": ("log2_lower", "log2_upper", "Change against the reference (log₂)"),
    "hazard_ratio": ("hazard_lower", "hazard_upper", "Hazard ratio for a doubling"),
}


def differential_abundance(
    table: pd.DataFrame,
    *,
    x: Literal["effect", "log2_change", "hazard_ratio"] | None = None,
    fdr: float = 0.05,
    ax: Axes | None = None,
) -> Axes:
    """Draw each subtype's change and its interval, with a colour for each contrast; for survival, a forest plot.

    An arrow marks an interval that goes on beyond the axes.

    Parameters
    ----------
    table
        From :func:`~scphemd.tl.differential_abundance`, or some of its rows; at most 10 contrasts.
    x
        The difference in share, the change against the reference, or the hazard ratio. By default, the one that the
        q-values test.
    fdr
        Points with a q-value up to this are filled.
    {ax}

    Returns
    -------
    The axes of the intervals.

    Examples
    --------
    >>> import scphemd as ph
    {mapped_tree}
    >>> ax = ph.pl.differential_abundance(ph.tl.differential_abundance(specimens, "arm", unit=None))
    """
    check_table(table, ["pvalue"], "ph.tl.differential_abundance")
    if x is None and "hazard_ratio" in table:
        x = "hazard_ratio"
    elif x is None:
        x = "effect" if table["pvalue"].equals(table.get("share_pvalue", table["pvalue"])) else "log2_change"
    check_choice("x", x, _CHANGES)
    lower, upper, label = _CHANGES[x]
    check_table(table, ["contrast", "subtype", x, lower, upper, "qvalue"], "ph.tl.differential_abundance")
    contrasts = table["contrast"].unique()
    if len(contrasts) > _MAX_CONTRASTS:
        raise ValueError(
            f"The plot holds at most {_MAX_CONTRASTS} contrasts, but the table has {listed(contrasts)}. "
            "Select rows, as in `table[table['contrast'].isin([...])]`."
        )
    subtypes = table.groupby("subtype", observed=True)[x].mean().sort_values(ascending=False).index
    colors = palette(len(contrasts))

    panel = Panel(ax, (3.4, length_for(len(subtypes), 0.14 + 0.09 * len(contrasts))))
    ax = panel.ax
    to_axis = np.log2 if x == "hazard_ratio" else np.asarray
    with np.errstate(divide="ignore"):
        table = table.assign(**{name: to_axis(table[name].to_numpy(dtype=float)) for name in (x, lower, upper)})
    low, high = _limits(table[x].to_numpy(), table[[lower, upper]].to_numpy())
    from_axis = np.exp2 if x == "hazard_ratio" else np.asarray
    ax.axvline(float(from_axis(0)), color="gray", linewidth=0.8)
    for position, (contrast, color) in enumerate(zip(contrasts, colors, strict=True)):
        rows = table[table["contrast"] == contrast]
        heights = subtypes.get_indexer(rows["subtype"]) + 0.7 * ((position + 0.5) / len(contrasts) - 0.5)
        starts, ends = (from_axis(rows[name].clip(low, high)) for name in (lower, upper))
        ax.hlines(heights, starts, ends, colors=[color], linewidth=1.2)
        for marker, end, is_cut in (("<", low, rows[lower] < low), (">", high, rows[upper] > high)):
            ax.plot(from_axis(np.full(is_cut.sum(), end)), heights[is_cut], marker, color=color, markersize=4)
        faces = np.where((rows["qvalue"] <= fdr).to_numpy()[:, None], color, 1.0)
        ax.scatter(from_axis(rows[x]), heights, s=22, facecolors=faces, edgecolors=[color], zorder=3)
    ax.set(xlabel=label, ylim=(len(subtypes) - 0.5, -0.5))
    if x == "hazard_ratio":
        ax.set_xscale("log", base=2)
        ax.xaxis.set_major_formatter("{x:.3g}")
    else:
        ax.locator_params(axis="x", nbins=5)
    ax.tick_params(labelsize="small")
    ax.spines[["top", "right"]].set_visible(False)
    marks = [
        Line2D([], [], linestyle="", marker="o", markersize=5, color="k", markerfacecolor=face, label=label)
        for face, label in (("k", f"q ≤ {fdr:g}"), ("w", "not significant"))
    ]
    entries = list(zip(contrasts, map(tuple, colors), strict=True))
    add_legends(ax, [Coloring("", colors, entries)], marks=marks)
    panel.fit()
    name_ticks(ax.yaxis, subtypes)
    return panel.fit()


def _limits(estimates: np.ndarray, ends: np.ndarray) -> tuple[float, float]:
    """Return a range that holds 0, the estimates and their intervals, but for ends that would dwarf the rest."""
    known, reach = np.r_[0, estimates[np.isfinite(estimates)]], np.abs(ends - estimates[:, None])
    usual = 3 * np.median(reach[np.isfinite(reach)]) if np.isfinite(reach).any() else 1.0
    ends = np.nan_to_num(ends, nan=0).clip(known.min() - usual, known.max() + usual)
    return min(known.min(), ends.min()), max(known.max(), ends.max())


def map_associations(table: pd.DataFrame, *, n_features: int = 10, fdr: float = 0.05, ax: Axes | None = None) -> Axes:
    """Draw how much of each axis the subtypes (above the line) and the metadata (below it) explain.

    An arrow says whether a share or a number rises or falls along the axis.

    Parameters
    ----------
    table
        From :func:`~scphemd.tl.map_associations`, or some of its rows.
    n_features
        How many of the strongest subtypes to show, and how many columns of metadata.
    fdr
        Metadata with a q-value up to this get a star.
    {ax}

    Returns
    -------
    The axes of the heatmap.

    Examples
    --------
    >>> import scphemd as ph
    {mapped_tree}
    >>> ax = ph.pl.map_associations(ph.tl.map_associations(specimens, key=["arm", "position"], unit=None))
    """
    check_table(table, ["component", "feature", "kind", "correlation", "r2", "qvalue"], "ph.tl.map_associations")
    check_count("n_features", n_features)
    table = table.assign(metadata=table["kind"] != "subtype")
    strongest = table.sort_values("r2", ascending=False, kind="stable").drop_duplicates(["metadata", "feature"])
    shown = strongest.groupby("metadata").head(n_features).sort_values(["metadata", "component"])
    components = np.unique(table["component"])
    cells = table.merge(shown[["metadata", "feature"]].assign(row=range(len(shown))))
    cells["place"] = np.searchsorted(components, cells["component"])
    values = np.full((len(shown), len(components)), np.nan)
    values[cells["row"], cells["place"]] = cells["r2"]

    panel = Panel(ax, (length_for(len(components), 0.7), length_for(len(shown), 0.24)))
    ax = panel.ax
    scale = ScalarMappable(Normalize(0, 1), "Blues")
    ax.imshow(values, cmap=scale.cmap, vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    for cell in cells.to_records():
        arrow = "" if cell.r2 < 0.005 else "↑" if cell.correlation > 0 else "↓" if cell.correlation < 0 else ""
        text = f"{arrow}{cell.r2:.2f}{'*' if cell.qvalue <= fdr else ''}"
        ax.text(cell.place, cell.row, text, ha="center", va="center", size="small", c="w" if cell.r2 > 0.6 else "k")
    if shown["metadata"].nunique() > 1:
        ax.axhline((~shown["metadata"]).sum() - 0.5, color="k", linewidth=1)
        ax.set_xlabel(f"* q ≤ {fdr:g} (metadata only)", fontsize="small")
    add_legends(ax, [Coloring("Rank R²", np.empty(0), scale=scale)])
    panel.fit()
    name_ticks(ax.xaxis, [f"DC{component}" for component in components])
    name_ticks(ax.yaxis, shown["feature"])
    return panel.fit()
