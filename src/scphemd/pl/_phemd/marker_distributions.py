"""Each marker's distribution in every specimen, by batch."""

from collections.abc import Sequence
from math import ceil

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from scphemd._data.artefacts import unmarked
from scphemd._data.channels import analysed_channels
from scphemd._data.columns import as_categorical, first_rows, labels
from scphemd._data.genes import find_features, shown_names
from scphemd._data.matrix import dense, expression
from scphemd._data.mudata import CellData
from scphemd._results import Cells
from scphemd.pl._draw import Coloring, Panel, add_legends, by_column, literal

_MAX_MARKERS = 80
_MAX_CELLS = 2_000  # of a specimen
_MAX_NAMED = 16  # columns in a panel
_N_BINS = 40
# In inches: a panel with its labels, the room for those, and the width of all panels together.
_HEIGHT, _TITLE, _TICKS, _WIDTH = 1.05, 0.24, 0.3, 13


def marker_distributions(
    adata: CellData,
    specimen_key: str,
    batch_key: str | None = None,
    *,
    var_names: str | Sequence[str] | None = None,
    layer: str | None = None,
    after: str | None = None,
    gene_symbols: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each marker's distribution in every specimen, by batch, and before and after normalising.

    A marker has a panel, and a specimen a column in its batch's colour, darker where it has more cells. A black line
    marks the median. Cells marked in `obs["artefact"]` are left out, and at most 2,000 of a specimen are drawn.

    Parameters
    ----------
    adata
        Cells, as an AnnData or a MuData.
    specimen_key
        The column of `obs` that names each cell's specimen.
    batch_key
        The column by which specimens are ordered and coloured.
    var_names
        The markers, in order. By default those in `var["analysed"]`, or all.
    layer
        A layer to draw in place of `X`.
    after
        A second layer to draw beside it on the same scale, such as that of :func:`scphemd.pp.normalize_batches`.
    {gene_symbols, ax}

    Returns
    -------
    The axes that hold the panels, as `child_axes`.

    Examples
    --------
    >>> import scphemd as ph
    >>> adata = ph.datasets.branching(20, n_features=10)
    >>> len(ph.pl.marker_distributions(adata, "specimen", "family").child_axes)
    10
    """
    source = Cells(adata, layer=layer)
    cells, good = source.adata, unmarked(source.adata)
    names = pd.Index(shown_names(cells.var, gene_symbols))
    shown = _markers(names, analysed_channels(cells), var_names)
    specimens = labels(cells, specimen_key, "specimen_key", where=good)
    batches = (
        np.zeros(cells.n_obs, int) if batch_key is None else labels(cells, batch_key, "batch_key", where=good).codes
    )
    columns = np.full(cells.n_obs, -1)
    columns[good] = np.unique(
        (batches.astype(int) * len(specimens.names) + specimens.codes)[good], return_inverse=True
    )[1]
    first = first_rows(columns)
    coloring = by_column(_as_groups(cells, first, batch_key), batch_key, "batch_key")
    order = np.split(np.argsort(columns, kind="stable"), np.bincount(columns + 1).cumsum()[:-1])[1:]
    drawn = [rows[:: ceil(len(rows) / _MAX_CELLS)] for rows in order]
    sides = [source.layer] if after is None else [source.layer, after]
    values = [dense(expression(cells, side).select(shown).read(np.concatenate(drawn)), np.float32) for side in sides]
    cuts = np.cumsum([len(rows) for rows in drawn])[:-1]

    width = _TICKS + float(np.clip(0.11 * len(first) * len(sides), 1.3, 2.9))
    n_across = min(len(shown), int(_WIDTH / width), ceil(1.3 * len(shown) ** 0.5))
    n_down = ceil(len(shown) / n_across)
    panel = Panel(ax, (n_across * width, n_down * _HEIGHT))
    panel.ax.set(xticks=[], yticks=[], frame_on=False)
    for position, name in enumerate(names[shown]):
        row, place = divmod(position, n_across)
        corner = (place + _TICKS / width) / n_across, 1 - (row + 1) / n_down
        inner = panel.ax.inset_axes((*corner, (1 - _TICKS / width) / n_across, (1 - _TITLE / _HEIGHT) / n_down))
        starts = _draw_marker(inner, [np.split(side[:, position], cuts) for side in values], coloring)
        inner.set_title(literal(name), fontsize="small", pad=2)
        if position + n_across >= len(shown):
            _name_columns(inner, starts, specimens.names[specimens.codes[first]])
    add_legends(panel.ax, [coloring])
    return panel.fit()


def _markers(features: pd.Index, analysed: np.ndarray | None, var_names: str | Sequence[str] | None) -> np.ndarray:
    if var_names is None:
        shown = np.arange(len(features)) if analysed is None else np.flatnonzero(analysed)
    else:
        shown = pd.unique(find_features(var_names, features.to_numpy()))
    if not 0 < len(shown) <= _MAX_MARKERS:
        raise ValueError(f"This draws 1 to {_MAX_MARKERS} markers, not {len(shown):,}. Name them as `var_names`.")
    return shown


def _as_groups(cells: AnnData, rows: np.ndarray, batch_key: str | None) -> AnnData:
    """Return some rows with their batch as a category, even if it is a number."""
    obs = {} if batch_key is None else {batch_key: as_categorical(cells.obs[batch_key])[rows]}
    colors = {name: cells.uns[name] for name in [f"{batch_key}_colors"] if name in cells.uns}
    return AnnData(obs=pd.DataFrame(obs, index=rows.astype(str)), uns=colors)


def _draw_marker(ax: Axes, sides: list[list[np.ndarray]], coloring: Coloring) -> np.ndarray:
    """Draw a block of columns for each side, and return where the blocks start."""
    sides = [[values[np.isfinite(values)] for values in side] for side in sides]
    ends = [np.quantile(values, [0.005, 0.995]) for side in sides for values in side if len(values)] or [np.zeros(2)]
    low, high = np.min(ends), max(np.max(ends), np.min(ends) + 1e-3)
    n_columns = len(sides[0])
    starts = np.arange(len(sides)) * n_columns * 1.1
    for start, side in zip(starts, sides, strict=True):
        counts = np.array([np.histogram(values, _N_BINS, (low, high))[0] for values in side]).T
        image = np.tile(coloring.colors, (_N_BINS, 1, 1))
        # Scaled to the second fullest bin, since a spike of zeros would hide all else.
        image[..., 3] = np.sqrt(counts / np.sort(counts, axis=0)[-2].clip(1)).clip(max=1)
        ax.imshow(
            image, aspect="auto", origin="lower", interpolation="none", extent=(start, start + n_columns, low, high)
        )
        medians, left = [np.median(values) if len(values) else np.nan for values in side], start + np.arange(n_columns)
        ax.hlines(medians, left, left + 1, color="black", linewidth=1, clip_on=False)
    ax.set(xlim=(0, starts[-1] + n_columns), ylim=(low, high), xticks=[])
    ax.locator_params(axis="y", nbins=3)
    ax.tick_params(labelsize="x-small", length=2, pad=1)
    ax.spines[["top", "right", "bottom"]].set_visible(False)
    ax.grid(visible=False)
    return starts


def _name_columns(ax: Axes, starts: np.ndarray, names: np.ndarray) -> None:
    if len(starts) * len(names) <= _MAX_NAMED:
        places = (starts[:, None] + np.arange(len(names)) + 0.5).ravel()
        ax.set_xticks(places, [literal(name) for name in names] * len(starts), rotation=90, fontsize="xx-small")
    elif len(starts) == 1:
        ax.set_xlabel(f"{len(names):,} specimens", fontsize="x-small")
    if len(starts) > 1:
        ax.set_xlabel("before  |  after", fontsize="x-small")
