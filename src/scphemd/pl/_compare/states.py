"""The three forms of `pl.differential_state`.

Each takes the rows that were tested, the most significant first and with a column `changed`, and all `subtypes`.
"""

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from scphemd.pl._draw import Coloring, Panel, PointLabels, add_legends, by_column, heatmap, length_for, name_ticks

DIVERGING = "RdBu_r"
_DOWN, _UP = "#4393c3", "#d6604d"


def effect_heatmap(tested: pd.DataFrame, subtypes: list[str], n_features: int, fdr: float, ax: Axes | None) -> Panel:
    """Draw subtypes × features. Subtypes with no test of these features are counted below it."""
    is_common = 2 * tested.groupby("feature", observed=True)["subtype"].transform("size") > tested["subtype"].nunique()
    turns = tested.groupby([tested["subtype"], is_common]).cumcount()
    order = np.lexsort((turns.where(tested["changed"], 0), ~is_common, ~tested["changed"]))
    shown = tested[tested["feature"].isin(tested["feature"].iloc[order].unique()[:n_features])]
    effects = shown.pivot(index="subtype", columns="feature", values="effect").reindex(subtypes).dropna(how="all")
    effects = effects[effects.mean().dropna().sort_values(ascending=False).index]
    is_changed = shown.pivot(index="subtype", columns="feature", values="qvalue").reindex_like(effects) <= fdr

    panel = Panel(ax, (length_for(effects.shape[1]), length_for(len(effects))))
    ax = panel.ax
    image, limit = heatmap(ax, effects.to_numpy(), DIVERGING), np.nanmax(np.abs(effects)) or 1.0
    image.set_clim(-limit, limit)
    ax.set_facecolor("0.8")
    rows, columns = np.nonzero(is_changed.to_numpy())
    is_dark = abs(effects.to_numpy()[rows, columns]) > 0.6 * limit
    ax.scatter(columns, rows, s=7, linewidths=0, c=np.where(is_dark, "w", "k"))
    notes = {
        f"• q ≤ {fdr:g}": True,
        "+ tested as one": tested["pooled_with"].fillna("").ne("").any(),
        "grey: not tested": effects.isna().to_numpy().any(),
        f"{len(subtypes) - len(effects)} of {len(subtypes)} subtypes untested": len(effects) < len(subtypes),
    }
    ax.set_xlabel("    ".join(note for note, applies in notes.items() if applies), fontsize="small")
    add_legends(ax, [Coloring(str(tested["scale"].iloc[0]).capitalize(), np.empty(0), scale=image)])
    panel.fit()
    name_ticks(ax.xaxis, effects.columns)
    panel.fit()
    name_ticks(ax.yaxis, effects.index)
    return panel


def volcano(tested: pd.DataFrame, subtypes: list[str], n_named: int, fdr: float, ax: Axes | None) -> Panel:
    """Draw each effect against its p-value, and name the most significant features."""
    panel, is_changed = Panel(ax, (3.2, 3.0)), tested["changed"].to_numpy()
    ax, changed = panel.ax, tested[is_changed]
    places = np.column_stack([tested["effect"], -np.log10(tested["pvalue"].clip(1e-300))])
    ax.scatter(places[~is_changed, 0], places[~is_changed, 1], s=5, c="0.8", linewidths=0, rasterized=True)
    if len(changed):
        present = [name for name in subtypes if name in set(changed["subtype"])]
        owners = pd.DataFrame({"subtype": pd.Categorical(changed["subtype"], present)}).rename(index=str)
        coloring = by_column(AnnData(obs=owners), "subtype", "subtype")
        ax.scatter(places[is_changed, 0], places[is_changed, 1], s=10, c=coloring.colors, linewidths=0)
        named = np.flatnonzero(~changed["feature"].duplicated())[:n_named]
        ax.add_artist(PointLabels(ax, places[is_changed][named], changed["feature"].iloc[named], 1.5))
        add_legends(ax, [Coloring(f"q ≤ {fdr:g}", coloring.colors, coloring.entries)], marker="o")
    reach = 1.15 * np.abs(places[:, 0]).max() or 1.0
    ax.set(xlabel=str(tested["scale"].iloc[0]).capitalize(), ylabel="−log10 p", xlim=(-reach, reach))
    ax.set_ylim(0, 1.1 * places[:, 1].max() or 1.0)
    ax.tick_params(labelsize="small")
    ax.spines[["top", "right"]].set_visible(False)
    return panel


def changed_counts(tested: pd.DataFrame, subtypes: list[str], fdr: float, ax: Axes | None) -> Panel:
    """Draw bars of the features that went down and up, and write beside them how many were tested."""
    panel, rows = Panel(ax, (2.8, length_for(len(subtypes)))), np.arange(len(subtypes))
    ax, changed = panel.ax, tested[tested["changed"]]
    down, up, n_tested = (
        own["subtype"].value_counts().reindex(subtypes, fill_value=0).to_numpy()
        for own in (changed[changed["effect"] < 0], changed[changed["effect"] > 0], tested)
    )
    for counts, side, color in ((down, -1, _DOWN), (up, 1, _UP)):
        labels = [f"{count:,}" if count else "" for count in counts]
        ax.bar_label(ax.barh(rows, side * counts, color=color), labels, padding=2, fontsize="x-small")
    for row, count in enumerate(n_tested):
        text = f"of {count:,}" if count else "not tested"
        ax.text(1.01, row, text, transform=ax.get_yaxis_transform(), va="center", size="x-small", color="0.4")
    reach = 1.3 * np.max([down, up], initial=1)
    ax.axvline(0, color="k", linewidth=0.6)
    ax.set(xlim=(-reach, reach), ylim=(len(subtypes) - 0.5, -0.5), xlabel=f"Down | up at q ≤ {fdr:g}")
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, symmetric=True))
    ax.xaxis.set_major_formatter(lambda value, _: f"{abs(value):,.0f}")
    ax.tick_params(labelsize="small")
    ax.spines[["top", "right", "left"]].set_visible(False)
    panel.fit()
    name_ticks(ax.yaxis, subtypes)
    return panel
