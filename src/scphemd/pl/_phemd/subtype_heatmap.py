"""What each subtype expresses."""

from collections.abc import Sequence
from difflib import get_close_matches

import numpy as np
from matplotlib.axes import Axes

from scphemd._data.mudata import CellData
from scphemd._results.companion import FEATURES, MEAN_EXPRESSION
from scphemd._utils import listed
from scphemd.pl._draw import Panel, by_subtype, draw_means, length_for
from scphemd.pl._input import as_specimens

_MAX_MARKERS = 60


def subtype_heatmap(
    adata: CellData,
    var_names: str | Sequence[str] | None = None,
    *,
    scale: bool = True,
    key: str = "phemd",
    ax: Axes | None = None,
) -> Axes:
    """Draw the mean expression of markers in each subtype.

    Parameters
    ----------
    {specimens_or_cells}
    var_names
        The markers, in order. By default all features, ordered by the subtype in which they peak. Of more than 60,
        up to four for each subtype: those that most exceed their level in every other subtype.
    scale
        Whether to scale each marker from 0 in its lowest subtype to 1 in its highest.
    {key_if_cells, ax}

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
    features = [str(name) for name in FEATURES.read(specimens)]
    shown = _default_markers(means) if var_names is None else _find_markers(var_names, features)
    panel = Panel(ax, (length_for(len(shown)), length_for(specimens.n_vars)))
    return draw_means(panel, means[:, shown], by_subtype(specimens), [features[index] for index in shown], scale=scale)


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


def _find_markers(var_names: str | Sequence[str], features: list[str]) -> np.ndarray:
    names = [var_names] if isinstance(var_names, str) else list(var_names)
    if not names:
        raise ValueError("`var_names` is empty. Name at least one marker, or leave it out to have them chosen.")
    if unknown := [name for name in names if name not in features]:
        similar = get_close_matches(str(unknown[0]), features) or features[:5]
        raise KeyError(f'`var_names` has {listed(unknown)}, not among `uns["features"]`. Try {listed(similar)}.')
    return np.array([features.index(name) for name in names])
