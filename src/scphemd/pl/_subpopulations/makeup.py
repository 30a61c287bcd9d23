"""Which archetypes subpopulations are made of, and how clearly their cells belong to one."""

import numpy as np
from matplotlib.axes import Axes

from scphemd import get
from scphemd._data.mudata import CellData
from scphemd._results import Archetypes, with_archetypes
from scphemd.pl._draw import Panel, add_legends, by_group, length_for, name_ticks, stacked_bars


def archetype_makeup(adata: CellData, key: str = "subpopulation", *, ax: Axes | None = None) -> Axes:
    """Draw the mean weight of each archetype as stacked bars, one for each subpopulation.

    Parameters
    ----------
    {with_subpopulations, run_key, ax}

    Returns
    -------
    The axes of the bars. :func:`~scphemd.get.archetype_makeup` returns their values.

    Examples
    --------
    >>> import scphemd as ph
    {learned_line}
    >>> ph.pl.archetype_makeup(adata).get_legend().get_title().get_text()
    'Archetype'
    """
    makeup = get.archetype_makeup(adata, key)
    coloring = by_group(with_archetypes(adata, key, to_extend=False)[1])

    panel = Panel(ax, (length_for(len(makeup), 0.36), 2.8))
    ax = panel.ax
    stacked_bars(ax, makeup.to_numpy(), coloring.colors)
    ax.set(xlabel="Subpopulation", ylabel="Mean weight")
    add_legends(ax, [coloring])
    panel.fit()
    name_ticks(ax.xaxis, makeup.index)
    return panel.fit()


def confidence(adata: CellData, key: str = "subpopulation", *, ax: Axes | None = None) -> Axes:
    """Draw the archetype confidence of each subpopulation's cells as a violin, with its median.

    A dashed line marks `min_confidence`. Above each violin is the share of cells that reach it, and so are kept as
    representative.

    Parameters
    ----------
    {with_subpopulations, run_key, ax}

    Returns
    -------
    The axes of the violins.

    Examples
    --------
    >>> import scphemd as ph
    {learned_line}
    >>> ph.pl.confidence(adata).get_legend().get_texts()[0].get_text()
    'min_confidence = 0.6'
    """
    subpopulations, archetypes = with_archetypes(adata, key, to_extend=False)
    threshold = float(subpopulations.result.min_confidence)
    values = Archetypes.confidence.read(archetypes.adata, archetypes.key).to_numpy()
    present = np.unique(subpopulations.codes)
    samples = [values[subpopulations.codes == code] for code in present]
    positions = np.arange(len(samples))

    panel = Panel(ax, (length_for(len(samples), 0.5), 2.6))
    ax = panel.ax
    violins = ax.violinplot(samples, positions, widths=0.85, showextrema=False)["bodies"]
    for violin, color in zip(violins, by_group(subpopulations).colors[present], strict=True):  # type: ignore[call-overload]
        violin.set(facecolor=color, linewidth=0, alpha=1)
    line = ax.axhline(threshold, color="k", ls="--", lw=0.9, label=f"min_confidence = {threshold:g}")
    medians = [np.median(sample) for sample in samples]
    dots = ax.plot(positions, medians, "ko", markerfacecolor="w", markersize=4, clip_on=False, label="median")
    ax.set(xlim=(-0.5, len(samples) - 0.5), ylim=(0, 1.02), xlabel="Subpopulation", ylabel="Archetype confidence")
    ax.tick_params(axis="y", labelsize="small")
    ax.spines[["top", "right"]].set_visible(False)
    top = ax.secondary_xaxis("top")
    top.spines[:].set_visible(False)
    top.set_xlabel("Cells kept", fontsize="small")
    add_legends(ax, [], marks=[line, *dots])
    panel.fit()
    name_ticks(ax.xaxis, subpopulations.names[present])
    name_ticks(top.xaxis, [f"{np.mean(sample >= threshold):.0%}" for sample in samples])
    return panel.fit()
