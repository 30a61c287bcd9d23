"""What each subtype expresses."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation

from scphemd._data.columns import text_array
from scphemd._data.genes import find_features, shown_names
from scphemd._data.mudata import CellData
from scphemd._results import as_cells
from scphemd._results.companion import FEATURES, MEAN_EXPRESSION, POPULATION
from scphemd.pl._draw import Panel, by_subtype, draw_means, length_for, literal, margin
from scphemd.pl._input import as_specimens

_LEVELS_HEIGHT = 0.65  # inches
_MAX_MARKERS = 60


def subtype_heatmap(
    adata: CellData,
    var_names: str | Sequence[str] | None = None,
    *,
    scale: bool = True,
    gene_symbols: str | None = None,
    key: str = "phemd",
    ax: Axes | None = None,
) -> Axes:
    """Draw the mean expression of markers in each subtype.

    If the subtypes fall into several `var["population"]`, a bracket on the right joins those that no gap divides.

    Parameters
    ----------
    {specimens_or_cells}
    var_names
        The markers, in order. By default all features, ordered by the subtype in which they peak. Of more than 60,
        up to four for each subtype: those that most exceed their level in every other subtype.
    scale
        Whether to scale each marker from 0 in its lowest subtype to 1 in its highest. The real levels are then drawn
        above, a dot for each subtype, so that a marker that hardly varies can be told from one that does.
    {gene_symbols, key_if_cells, ax}

    Returns
    -------
    The axes of the heatmap.

    Examples
    --------
    >>> import anndata as ad, numpy as np, scphemd as ph
    >>> specimens = ad.AnnData(np.array([[0.8, 0.2], [0.6, 0.4], [0.1, 0.9]]))
    >>> specimens.varm["mean_expression"] = np.array([[0.1, 4.0], [3.0, 0.2]])
    >>> specimens.uns["features"] = ["CD19", "CD3"]
    >>> [label.get_text() for label in ph.pl.subtype_heatmap(specimens).get_xticklabels()]
    ['CD3', 'CD19']
    """
    specimens = as_specimens(adata, key)
    if not MEAN_EXPRESSION.is_in(specimens) or not FEATURES.is_in(specimens):
        raise KeyError(
            'These specimens have no expression to draw. Run `tl.phemd` on the cells, or set `varm["mean_expression"]` '
            '(subtypes × features) and `uns["features"]` (their names).'
        )
    means: np.ndarray = np.asarray(MEAN_EXPRESSION.read(specimens), dtype=float)
    features, subtypes = text_array(FEATURES.read(specimens)), by_subtype(specimens)
    if gene_symbols is not None:
        features = _symbols(adata, specimens, features, gene_symbols, key)
    shown = _default_markers(means) if var_names is None else find_features(var_names, features)
    panel = Panel(ax, (length_for(len(shown)), length_for(specimens.n_vars)))
    if scale:
        _real_levels(panel.ax, means[:, shown], subtypes.colors)
    offset = _name_populations(panel.ax, specimens)
    return draw_means(panel, means[:, shown], subtypes, features[shown], scale=scale, legend_offset=offset)


def _default_markers(means: np.ndarray) -> np.ndarray:
    """Return the columns to show, grouped by the subtype in which they peak, the most specific first."""
    n_subtypes, n_features = means.shape
    peak = means.argmax(axis=0)
    ranked = np.sort(means, axis=0)
    lead = ranked[-1] - ranked[-2] if n_subtypes > 1 else ranked[-1]
    order = np.lexsort((-lead, peak))
    if n_features <= _MAX_MARKERS:
        return order
    per_subtype = np.clip(_MAX_MARKERS // n_subtypes, 1, 4)
    return np.concatenate([order[peak[order] == subtype][:per_subtype] for subtype in range(n_subtypes)])


def _symbols(adata: CellData, specimens: AnnData, features: np.ndarray, gene_symbols: str, key: str) -> np.ndarray:
    if specimens is adata:
        raise ValueError("`gene_symbols` is a column of the cells' `var`. Pass those on which `ph.tl.phemd` has run.")
    var = as_cells(adata, key).var
    symbols = dict(zip(var.index, shown_names(var, gene_symbols), strict=True))
    return text_array([symbols.get(name, name) for name in features])


def _real_levels(ax: Axes, means: np.ndarray, colors: np.ndarray) -> None:
    """Draw above each marker its unscaled mean in each subtype."""
    ax.set_xlim(-0.5, means.shape[1] - 0.5)
    top, columns = margin(ax, "top", 0.08, _LEVELS_HEIGHT), np.arange(means.shape[1])
    top.vlines(columns, means.min(axis=0), means.max(axis=0), "0.85", linewidth=5)
    top.scatter(np.tile(columns, len(means)), means.ravel(), 10, colors.repeat(len(columns), axis=0), lw=0, zorder=3)
    top.update_datalim([(0, 0)])
    top.autoscale(axis="y")
    top.yaxis.set_major_locator(MaxNLocator(3))
    top.set_frame_on(True)
    top.spines[["top", "right", "bottom"]].set_visible(False)
    top.grid(visible=False)
    top.tick_params(labelsize="small", length=2)
    top.set_ylabel("Mean", fontsize="small")


def _name_populations(ax: Axes, specimens: AnnData) -> float:
    """Name the populations on the right, if they group the subtypes, and return the inches that this takes."""
    if not POPULATION.is_in(specimens) or not 1 < (found := POPULATION.read(specimens)).nunique() < found.count():
        return 0
    names = found.astype(object).fillna("")
    beside, start = ax.get_yaxis_transform() + ScaledTranslation(0.05, 0, ax.figure.dpi_scale_trans), 0
    for name, run in groupby(names):
        stop = start + len(list(run))
        if name:
            ax.plot([1, 1], [start - 0.3, stop - 0.7], "0.3", linewidth=1.2, transform=beside, clip_on=False)
            middle = (1, (start + stop - 1) / 2)
            ax.annotate(literal(name), middle, (3, 0), beside, "offset points", va="center", fontsize="x-small")
        start = stop
    return 0.5
