"""Put users' labels on axes."""

from collections.abc import Iterable, Sequence

from matplotlib.axis import Axis, XAxis
from matplotlib.font_manager import FontProperties

from .._storage.groups import Groups

_MAX_CHARACTERS = 36
_SMALLEST_FONT = 5.0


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


def group_title(groups: Groups) -> str:
    """Say what the groups are, for an axis or a legend."""
    return groups.record["scphemd"].removesuffix("s").capitalize()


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
