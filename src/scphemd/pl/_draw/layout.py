"""Make axes, attach margins of a fixed size to them, and keep the whole inside its panel."""

from typing import Literal

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.layout_engine import ConstrainedLayoutEngine, TightLayoutEngine
from matplotlib.transforms import Bbox, ScaledTranslation, Transform, blended_transform_factory

# Inches that a plain grid of subplots leaves for tick labels, left of and below each panel.
_TICK_ROOM = 0.35
# Inches that the constrained layout keeps clear, at two opposite edges of a figure together.
_EDGES = 0.09


class Panel:
    """The user's axes, or those of a new figure whose plotting area is `size` inches."""

    def __init__(self, ax: Axes | None, size: tuple[float, float], *, projection: str | None = None) -> None:
        self._size = size if ax is None else None
        if ax is None:
            figure = plt.figure(figsize=size, layout="constrained")
            ax = figure.add_subplot(figure.add_gridspec(left=0, right=1, bottom=0, top=1)[0], projection=projection)
        if ax.name != "3d":
            ax.grid(visible=False)  # scanpy's style turns the grid on, and it would cross bars and heatmaps.
        self.ax = ax
        low, high = self._position()
        self._room = np.array([np.maximum(low - _TICK_ROOM * ax.figure.dpi, ax.figure.bbox.min), high])

    def fit(self) -> Axes:
        """Make room for the legends and labels added so far: grow our own figure, or shrink the user's axes."""
        figure = self.ax.figure.figure
        engine = figure.get_layout_engine()
        if self._size is not None:
            extra = np.subtract(self._drawn().size, self.ax.bbox.size) / figure.dpi
            figure.set_size_inches(*(self._size + extra + _EDGES))
        if isinstance(engine, ConstrainedLayoutEngine | TightLayoutEngine):
            engine.execute(figure)
        else:
            self._shrink()
        return self.ax

    def _shrink(self) -> None:
        smallest = 0.2 * (self._room[1] - self._room[0])
        # Twice, because ticks change with the size.
        for _ in range(2):
            spill = self._room - self._drawn().get_points()
            box = self._position() + np.array([np.maximum(spill[0], 0), np.minimum(spill[1], 0)])
            box[1] = np.maximum(box[1], box[0] + smallest)
            self.ax.set_position(Bbox(box).transformed(self.ax.figure.transSubfigure.inverted()))
        self.ax.set_in_layout(True)  # `set_position` opts out, which would hide the axes from a later `tight_layout`.

    def _position(self) -> np.ndarray:
        return self.ax.get_position(original=True).transformed(self.ax.figure.transSubfigure).get_points()

    def _drawn(self) -> Bbox:
        return self.ax.get_tightbbox() or self.ax.bbox


def length_for(n_items: int, pitch: float = 0.2) -> float:
    """Return the inches that this many bars, rows or columns need, at `pitch` inches each, within reason."""
    return float(np.clip(pitch * n_items, 1.6, 8))


def inches_from(ax: Axes, corner: tuple[float, float]) -> Transform:
    """Return coordinates in inches from a corner of the axes, which follow it when the layout changes."""
    return ax.figure.dpi_scale_trans + ScaledTranslation(*corner, ax.transAxes)  # type: ignore[arg-type]


def margin(ax: Axes, side: Literal["top", "left"], offset: float, depth: float) -> Axes:
    """Add bare axes along one side, `offset` inches away and `depth` inches deep, with the same limits."""
    inches = inches_from(ax, (0, 1))
    if side == "top":
        added = ax.inset_axes((0, offset, 1, depth), transform=blended_transform_factory(ax.transAxes, inches))
        added.set_xlim(ax.get_xlim())
    else:
        added = ax.inset_axes((-offset - depth, 0, depth, 1), transform=blended_transform_factory(inches, ax.transAxes))
        added.set_ylim(ax.get_ylim())
    added.set(xticks=[], yticks=[], frame_on=False)
    return added
