"""Turn columns into colours, by scanpy's rules."""

from collections.abc import Sequence
from dataclasses import dataclass

import matplotlib as mpl
import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize, SymLogNorm, to_rgba_array
from matplotlib.typing import ColorType

from scphemd._data.columns import as_categorical, column, first_rows
from scphemd._data.design import is_number
from scphemd._results import Groups, NamedGroups

from .text import group_title

MISSING_COLOR = "lightgray"
MISSING_LABEL = "NA"


@dataclass(frozen=True)
class Coloring:
    """A colour for each item, and what explains them: legend `entries`, or a colour bar's `scale`."""

    title: str
    colors: np.ndarray
    entries: Sequence[tuple[object, ColorType]] = ()
    scale: ScalarMappable | None = None


def sort_ranks(values: pd.Series) -> np.ndarray:
    """Return numbers that sort a column as its legend does, with missing values last."""
    categorical = as_categorical(values)
    return np.where(categorical.codes < 0, len(categorical.categories), categorical.codes)


def palette(n_categories: int, stored: Sequence[ColorType] = ()) -> np.ndarray:
    """Return RGBA rows: the stored colours if there are enough, else those that scanpy would pick."""
    for colors in (stored, mpl.rcParams["axes.prop_cycle"].by_key().get("color", ())):
        if len(colors) >= n_categories:
            return to_rgba_array(list(colors[:n_categories]))
    from scanpy.plotting import palettes  # Takes seconds, and few plots have this many categories.

    choices = (palettes.default_20, palettes.default_28, palettes.default_102, ["grey"] * n_categories)
    return palette(n_categories, next(colors for colors in choices if len(colors) >= n_categories))


def by_value(title: str, values: np.ndarray, norm: Normalize | None = None) -> Coloring:
    """Colour numbers on the default colour map, by default linearly."""
    masked = np.ma.masked_invalid(values)
    colormap = mpl.colormaps.get_cmap(mpl.rcParams["image.cmap"]).with_extremes(bad=MISSING_COLOR)
    low, high = (masked.min(), masked.max()) if masked.count() else (0, 1)
    # A colour bar widens an empty range, and would then disagree with the colours.
    linear = Normalize(low, high) if low < high else Normalize(low - 0.5, high + 0.5)
    scale = ScalarMappable(norm or linear, colormap)
    return Coloring(title, scale.to_rgba(masked), scale=scale)


def _log_scale(values: np.ndarray) -> Normalize | None:
    """Return a log scale if a linear one would give most levels one colour, as with doses."""
    levels = np.unique(values[np.isfinite(values)])
    positive = levels[levels > 0]
    if len(levels) < 3 or levels[0] < 0 or positive[-1] < 50 * positive[0] or np.median(levels) > levels[-1] / 5:
        return None
    # A dose of 0 gets a short linear stretch below the others.
    decade = 10 ** np.floor(np.log10(positive[0]))
    return LogNorm(levels[0], levels[-1]) if levels[0] > 0 else SymLogNorm(decade, 0.6, vmin=0, vmax=levels[-1])


def by_column(specimens: AnnData, name: str | None, argument: str) -> Coloring:
    """Colour specimens by a column of `obs`, or all alike if there is no `name`."""
    if name is None:
        return Coloring("", palette(1).repeat(specimens.n_obs, axis=0))
    values = column(specimens, name, argument)
    if is_number(values):
        numbers = values.to_numpy(dtype=float, na_value=np.nan)
        return by_value(name, numbers, _log_scale(numbers))
    categorical = as_categorical(values)
    labels = [*categorical.categories, MISSING_LABEL]
    known = palette(len(categorical.categories), specimens.uns.get(f"{name}_colors", ()))
    colors = np.vstack([known, to_rgba_array(MISSING_COLOR)])
    ranks = sort_ranks(values)
    if name == Groups.column.name() and Groups.is_in(specimens) and (verdict := Groups.load(specimens).verdict):
        name = f"{name}\n({verdict})"
    return Coloring(name, colors[ranks], [(labels[rank], tuple(colors[rank])) for rank in np.unique(ranks)])


def by_subtype(specimens: AnnData) -> Coloring:
    """Colour the subtypes as they are coloured on the cells."""
    colors = palette(specimens.n_vars, list(specimens.var.get("color", ())))
    return Coloring("Subtype", colors, list(zip(specimens.var_names, map(tuple, colors), strict=True)))


def by_group(groups: NamedGroups) -> Coloring:
    """Colour archetypes or subpopulations as they are coloured on the cells."""
    colors, rows = palette(len(groups.names)).copy(), first_rows(groups.codes)
    if groups.key in groups.adata.obs.columns:
        colors[groups.codes[rows]] = by_column(groups.adata, groups.key, "key").colors[rows]
    return Coloring(group_title(groups), colors, list(zip(groups.names, map(tuple, colors), strict=True)))
