"""What the plots of a screen share."""

import numpy as np
from anndata import AnnData
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from numpy.typing import ArrayLike


def calls(effects: AnnData) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the susceptibilities, the kills, and where there is a value but no loss could have been called."""
    values = np.asarray(effects.X, dtype=float)
    killed, testable = (np.asarray(effects.layers[name], dtype=bool) for name in ("killed", "testable"))
    return values, killed, ~testable & ~killed & ~np.isnan(values)


def mark_kills(ax: Axes, x: ArrayLike, y: ArrayLike, size: float = 8) -> Artist:
    """Draw stars, which show on any colour."""
    return ax.plot(x, y, "k*", mfc="w", mew=0.6, markersize=size, zorder=4, clip_on=False, label="killed")[0]


def threshold_label(threshold: float) -> str:
    """Name the threshold in a legend."""
    return f"threshold = {threshold:g}".replace("-", "\N{MINUS SIGN}")
