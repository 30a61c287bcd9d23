"""How columns of `obs` show on a map: as colours, as shapes, and as lines between specimens."""

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, SymLogNorm
from matplotlib.lines import Line2D

from scphemd._data.columns import as_categorical, column
from scphemd.pl._draw import MISSING_LABEL, Coloring, by_column
from scphemd.pl._draw.colors import sort_ranks
from scphemd.pl._draw.text import literal

MARKERS = "o^sDvPX*<>ph"


def by_column_or_dose(specimens: AnnData, name: str | None) -> Coloring:
    """Colour by a column, on a log scale if a linear one would give most of its values one colour, as with doses."""
    coloring = by_column(specimens, name, "color")
    if name is None or coloring.scale is None:
        return coloring
    values = np.ma.masked_invalid(column(specimens, name, "color").to_numpy(dtype=float, na_value=np.nan))
    levels = np.unique(values.compressed())
    positive = levels[levels > 0]
    if len(positive) < 3 or levels[0] < 0 or positive[-1] < 50 * positive[0] or np.median(positive) > positive[-1] / 5:
        return coloring
    # A dose of 0 gets a short linear stretch below the others.
    decade = 10 ** np.floor(np.log10(positive[0]))
    norm = LogNorm(levels[0], levels[-1]) if levels[0] > 0 else SymLogNorm(decade, 0.6, vmin=0, vmax=levels[-1])
    scale = ScalarMappable(norm, coloring.scale.cmap)
    return Coloring(coloring.title, scale.to_rgba(values), scale=scale)


def by_shape(specimens: AnnData, name: str | None) -> tuple[dict[str, np.ndarray], list[Line2D]]:
    """Return the specimens of each marker, and the legend's entries."""
    if name is None:
        return {MARKERS[0]: np.arange(specimens.n_obs)}, []
    values = column(specimens, name, "shape")
    ranks, labels = sort_ranks(values), [*as_categorical(values).categories, MISSING_LABEL]
    if len(present := np.unique(ranks)) > len(MARKERS):
        raise ValueError(
            f"`shape={name!r}` has {len(present)} values, and there are {len(MARKERS)} shapes. Pass it as `color`, or "
            "as `connect` to join the specimens that share a value."
        )
    shapes = dict(zip(MARKERS, present, strict=False))
    entries = [
        Line2D([], [], linestyle="", marker=marker, color="0.4", label=literal(f"{name}: {labels[rank]}"))
        for marker, rank in shapes.items()
    ]
    return {marker: np.flatnonzero(ranks == rank) for marker, rank in shapes.items()}, entries


def connections(specimens: AnnData, points: np.ndarray, name: str, order_by: str | None) -> list[np.ndarray]:
    """Return a path through the specimens that share each value, in the order of another column.

    It passes through the mean of those that tie in that column, since replicates would make it zigzag.
    """
    codes = as_categorical(column(specimens, name, "connect")).codes
    in_obs = order_by is not None and order_by in specimens.obs
    ranks = sort_ranks(specimens.obs[order_by]) if in_obs else np.zeros(len(codes))
    paths = []
    for rows in (codes == code for code in np.unique(codes[codes >= 0])):
        means = pd.DataFrame(points[rows]).groupby(ranks[rows]).mean().to_numpy()
        paths.append(means if len(means) > 1 else points[rows])
    return [path for path in paths if len(path) > 1]
