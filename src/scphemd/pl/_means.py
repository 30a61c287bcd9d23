"""A heatmap of mean expression, groups × genes."""

from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes

from ._colors import Coloring
from ._layout import Panel
from ._legends import add_legends
from ._marks import heatmap, left_strip
from ._text import name_ticks


def draw_means(
    panel: Panel,
    means: np.ndarray,
    groups: Coloring,
    genes: Iterable[str],
    *,
    scale: bool,
    optional_names: bool = False,
) -> Axes:
    """Draw and name the matrix; `scale` takes each gene from 0 in its lowest group to 1 in its highest."""
    if scale:
        span = np.ptp(means, axis=0)
        means = (means - means.min(axis=0)) / np.where(span > 0, span, 1)
    ax = panel.ax
    image = heatmap(ax, means)
    left_strip(ax, groups.colors)
    add_legends(ax, [Coloring("Scaled mean" if scale else "Mean", np.empty(0), scale=image)])
    panel.fit()
    name_ticks(ax.xaxis, genes, optional=optional_names)
    panel.fit()  # Long marker names can take much of a panel's height.
    name_ticks(ax.yaxis, [name for name, _ in groups.entries])
    return panel.fit()
