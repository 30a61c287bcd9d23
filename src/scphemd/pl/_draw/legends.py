"""Stack legends and colour bars to the right of a plot."""

from collections.abc import Sequence
from math import ceil

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.legend import Legend
from matplotlib.lines import Line2D

from .colors import Coloring
from .layout import inches_from
from .text import literal, small_font

# Lengths are in inches.
_GAP = 0.14
_BAR_WIDTH, _BAR_HEIGHT, _BAR_TITLE_HEIGHT = 0.13, 0.9, 0.22
_MIN_ROWS, _MAX_COLUMNS = 4, 4


def add_legends(
    ax: Axes, colorings: Sequence[Coloring], *, marks: Sequence[Artist] = (), marker: str = "s", offset: float = 0
) -> None:
    """Explain each colouring, then any labelled `marks`, in columns from `offset` inches right of the axes."""
    dpi = ax.figure.dpi
    height = ax.bbox.height / dpi
    row_height = 1.45 * small_font() / 72
    n_rows = max(int(height / row_height) - 1, _MIN_ROWS)
    left, depth, right = offset + _GAP, 0.0, offset
    items = [(item.title, _swatches(item, marker, n_rows * _MAX_COLUMNS), item.scale) for item in colorings]
    for title, handles, scale in [*items, ("", list(marks), None)]:
        if not handles and scale is None:
            continue
        needed = row_height * (min(len(handles), n_rows) + 1) if handles else _BAR_TITLE_HEIGHT + _BAR_HEIGHT
        if depth and depth + needed > height:
            left, depth = right + _GAP, 0.0
        if scale is not None:
            drawn: Artist = _color_bar(ax, title, scale, (left, -depth))
        else:
            drawn = _legend(ax, title, handles, (left, -depth), ceil(len(handles) / n_rows))
        box = drawn.get_tightbbox() or ax.bbox
        right = max(right, (box.x1 - ax.bbox.x1) / dpi)
        depth = (ax.bbox.y1 - box.y0) / dpi + _GAP


def _swatches(coloring: Coloring, marker: str, limit: int) -> list[Artist]:
    shown = coloring.entries if len(coloring.entries) <= limit else coloring.entries[: limit - 1]
    handles: list[Artist] = [
        Line2D([], [], linestyle="", marker=marker, markersize=7, markeredgewidth=0, color=color, label=literal(label))
        for label, color in shown
    ]
    if n_hidden := len(coloring.entries) - len(shown):
        handles.append(Line2D([], [], linestyle="", label=f"and {n_hidden} more"))
    return handles


def _legend(ax: Axes, title: str, handles: list[Artist], corner: tuple[float, float], n_columns: int) -> Legend:
    if (earlier := ax.get_legend()) is not None:
        # Axes keep one legend of their own; the others stay as plain artists.
        ax.add_artist(earlier).set_clip_on(False)
    return ax.legend(
        handles,
        [str(handle.get_label()) for handle in handles],
        title=literal(title) or None,
        ncols=n_columns,
        loc="upper left",
        bbox_to_anchor=corner,
        bbox_transform=inches_from(ax, (1, 1)),
        alignment="left",
        frameon=False,
        fontsize="small",
        title_fontsize="small",
        borderpad=0,
        borderaxespad=0,
        labelspacing=0.35,
        handlelength=1.2,
        handletextpad=0.4,
        columnspacing=0.8,
    )


def _color_bar(ax: Axes, title: str, scale: ScalarMappable, corner: tuple[float, float]) -> Axes:
    left, top = corner
    bounds = (left, top - _BAR_TITLE_HEIGHT - _BAR_HEIGHT, _BAR_WIDTH, _BAR_HEIGHT)
    bar = ax.inset_axes(bounds, transform=inches_from(ax, (1, 1)))
    ax.figure.colorbar(scale, cax=bar).outline.set_linewidth(0.5)
    bar.tick_params(labelsize="small", length=2)
    # Not a title, whose width layout engines ignore.
    bar.annotate(literal(title), (0, 1), (0, 8), "axes fraction", "offset points", fontsize="small")
    return bar
