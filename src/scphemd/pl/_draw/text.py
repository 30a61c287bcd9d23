"""Put users' labels on axes, and beside points without overlaps."""

from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.backend_bases import RendererBase
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text
from mpl_toolkits.mplot3d import Axes3D, proj3d

from scphemd._results import NamedGroups

_MAX_CHARACTERS = 36
_SMALLEST_FONT = 5.0
_ANGLES = np.radians([0, 180, 90, 270, 45, 135, 315, 225, 20, 160, 340, 200, 70, 110, 290, 250])
# Each place that a label may take, nearest first: a direction, and a gap from the marker in points.
_DIRECTIONS = np.tile(np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]), (8, 1))
_GAPS = np.repeat([1.5, 9, 17, 26, 36, 48, 62, 80], len(_ANGLES))
_TO_EDGE = _DIRECTIONS / np.abs(_DIRECTIONS).max(axis=1, keepdims=True)


def small_font() -> float:
    """Return the size in points of tick labels and legends, which follows the user's style."""
    return FontProperties(size="small").get_size_in_points()


def literal(label: object) -> str:
    """Return text that matplotlib draws as written, shortened in the middle if it would crowd out the plot."""
    text = str(label)
    if len(text) > _MAX_CHARACTERS:
        half = _MAX_CHARACTERS // 2
        text = f"{text[: half - 1]}…{text[-half:]}"
    return text.replace("$", r"\$")


def group_title(groups: NamedGroups) -> str:
    """Say what the groups are, for an axis or a legend."""
    return groups.result.kind.removesuffix("s").capitalize()


def name_ticks(axis: Axis, names: Iterable[object], *, optional: bool = False) -> bool:
    """Name positions 0, 1, … in a font that fits, and say if that was done: `optional` names must be legible.

    The axes should be near their final size, so call `Panel.fit` first.
    """
    labels = [literal(name) for name in names]
    horizontal = isinstance(axis, XAxis)
    box = axis.axes.bbox
    # In points, less a little for the room that the names on the other axis will take.
    pitch = 0.85 * (box.width if horizontal else box.height) * 72 / axis.axes.figure.dpi / len(labels)
    if optional and pitch < _SMALLEST_FONT:
        axis.set_ticks([])
        return False
    size = min(small_font(), max(pitch, _SMALLEST_FONT))
    longest = max(len(line) for label in labels for line in label.split("\n"))
    upright = horizontal and 0.6 * size * longest > pitch
    axis.set_ticks(range(len(labels)), labels)
    axis.set_tick_params(labelsize=size, labelrotation=90 if upright else 0, length=0)
    return True


def name_specimens(axis: Axis, names: Sequence[object]) -> None:
    """Name the specimens along an axis, or count them if the names do not fit."""
    if not name_ticks(axis, names, optional=True):
        axis.set_label_text(f"{len(names):,} specimens")


class PointLabels(Artist):
    """Labels that choose their places at each draw, because only then are the layout and the 3-D view known."""

    def __init__(self, ax: Axes, points: np.ndarray, names: Iterable[object], marker_radius: float) -> None:
        super().__init__()
        self._ax, self._points, self._marker_radius = ax, points, marker_radius
        leader = {"arrowstyle": "-", "color": "gray", "linewidth": 0.5, "shrinkA": 0, "shrinkB": marker_radius}
        self._labels = [
            ax.annotate(
                literal(name),
                (point[0], point[1]),
                (0, 0),
                textcoords="offset points",
                ha="center",
                va="center",
                fontsize="x-small",
                arrowprops=leader,
                bbox={"pad": 0.5, "visible": False},
                in_layout=False,
                zorder=10,
            )
            for name, point in zip(names, points, strict=True)
        ]
        self.set(zorder=0, in_layout=False)

    def draw(self, renderer: RendererBase) -> None:
        """Move each label, before it is drawn, to the nearest place that covers least."""
        ax, points = self._ax, self._points
        if isinstance(ax, Axes3D):
            points = np.column_stack(proj3d.proj_transform(*points.T, ax.get_proj())[:2])
        per_point = ax.figure.dpi / 72
        anchors = ax.transData.transform(points) / per_point
        frame = ax.bbox.get_points() / per_point
        taken = np.stack([anchors - self._marker_radius, anchors + self._marker_radius], axis=1)
        for label, point, anchor in zip(self._labels, points, anchors, strict=True):
            label.xy = tuple(point)
            # The extent of the text alone, without its leader line.
            half = np.array(Text.get_window_extent(label, renderer).size) / per_point / 2 + 0.5
            offsets = _DIRECTIONS * (self._marker_radius + _GAPS[:, None]) + _TO_EDGE * half
            boxes = np.stack([anchor + offsets - half, anchor + offsets + half], axis=1)
            outside = 4 * half.prod() - _overlap(boxes, frame[None])
            best = np.argmin(np.round(_overlap(boxes, taken) + 2 * outside, 3))
            label.set_position(tuple(offsets[best]))
            if label.arrow_patch is not None:
                label.arrow_patch.set_visible(_GAPS[best] > _GAPS[0])
            taken = np.concatenate([taken, boxes[[best]]])


def _overlap(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the area that each box shares with the others. A box is its lower and upper corner."""
    sides = np.minimum(boxes[:, None, 1], others[:, 1]) - np.maximum(boxes[:, None, 0], others[:, 0])
    return sides.clip(min=0).prod(axis=2).sum(axis=1)
