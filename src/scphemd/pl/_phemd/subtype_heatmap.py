"""What each subtype expresses."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation

from scphemd._data.columns import text_array
from scphemd._data.genes import find_features, symbols_of
from scphemd._data.mudata import CellData
from scphemd._results import as_cells
from scphemd._results.companion import FEATURES, LARGEST_SHARE, MEAN_EXPRESSION, MOSTLY_FROM, POPULATION
from scphemd._specimens.levels import among, modality_of, subtype_levels
from scphemd._specimens.table import take_census
from scphemd.pl._draw import Panel, by_subtype, draw_means, length_for, literal, margin
from scphemd.pl._input import as_specimens

_LEVELS_HEIGHT = 0.65  # inches
_MAX_MARKERS = 60


def subtype_heatmap(
    adata: CellData,
    var_names: str | Sequence[str] | None = None,
    *,
    scale: bool = True,
    layer: str | None = None,
    gene_symbols: str | None = None,
    key: str = "phemd",
    ax: Axes | None = None,
) -> Axes:
    """Draw the mean expression of markers in each subtype.

    If the subtypes fall into several `var["population"]`, a bracket on the right joins those that no gap divides.
    A subtype with over half of its cells from one specimen has that specimen and its share written beside it.

    Parameters
    ----------
    {specimens_or_cells}
    var_names
        The markers, in order. By default all features, ordered by the subtype in which they peak. Of more than 60,
        up to four for each subtype: those that most exceed their level in every other subtype.
    scale
        Whether to scale each marker from 0 in its lowest subtype to 1 in its highest. The real levels are then drawn
        above, a dot for each subtype, so that a marker that hardly varies can be told from one that does.
    layer
        The cells' values to draw, if not those of the fit. Of a MuData it can be another modality, as in `"prot"`.
    {gene_symbols, key_if_cells, ax}

    Returns
    -------
    The axes of the heatmap.

    Examples
    --------
    >>> import scphemd as ph
    {mapped_tree}
    >>> ax = ph.pl.subtype_heatmap(specimens)
    """
    specimens = as_specimens(adata, key)
    if specimens is adata and (layer or gene_symbols):
        raise ValueError("`layer` and `gene_symbols` need the cells' `var` and values. Pass the cells, not specimens.")
    if layer is not None:
        measured, layer, places = modality_of(adata, cells := as_cells(adata, key), layer)
        means, features = subtype_levels(measured, among(take_census(cells, key), places), layer)
        if (is_empty := np.isnan(means).all(axis=1)).any():
            specimens, means = specimens[:, ~is_empty], means[~is_empty]
    elif MEAN_EXPRESSION.is_in(specimens) and FEATURES.is_in(specimens):
        measured = specimens if gene_symbols is None else as_cells(adata, key)
        means, features = np.asarray(MEAN_EXPRESSION.read(specimens), dtype=float), text_array(FEATURES.read(specimens))
    else:
        raise KeyError(
            'These specimens have no expression to draw. Run `tl.phemd` on the cells, or set `varm["mean_expression"]` '
            '(subtypes × features) and `uns["features"]` (their names).'
        )
    features, subtypes = symbols_of(measured.var, features, gene_symbols), by_subtype(specimens)
    shown = _default_markers(means) if var_names is None else find_features(var_names, features)
    panel = Panel(ax, (length_for(len(shown)), length_for(specimens.n_vars)))
    if scale:
        _real_levels(panel.ax, means[:, shown], subtypes.colors)
    offset = _name_sources(panel.ax, specimens, _name_populations(panel.ax, specimens))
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


def _name_sources(ax: Axes, specimens: AnnData, offset: float) -> float:
    """Name the specimen that gives most of a subtype, `offset` inches to the right, and return where the names end."""
    if not (MOSTLY_FROM.is_in(specimens) and LARGEST_SHARE.is_in(specimens)) or specimens.n_obs <= 2:
        return offset
    sources, shares, width = MOSTLY_FROM.read(specimens), LARGEST_SHARE.read(specimens), 0.0
    for row in np.flatnonzero(sources.notna()):
        text, place = f"{shares.iloc[row]:.0%} from {literal(sources.iloc[row])}", (72 * offset + 4, 0)
        note = ax.annotate(text, (1, row), place, ax.get_yaxis_transform(), "offset points", va="center")
        note.set(fontsize="x-small", color="firebrick")
        width = max(width, note.get_window_extent().width / ax.figure.dpi)
    return offset + width
