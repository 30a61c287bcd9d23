"""How columns of `obs` show on a map: as shapes, and as lines between specimens."""

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.lines import Line2D

from scphemd._data.columns import as_categorical, column
from scphemd.pl._draw import MISSING_LABEL
from scphemd.pl._draw.colors import sort_ranks
from scphemd.pl._draw.text import literal

MARKERS = "o^sDvPX*<>ph"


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
