"""Tools: they compute a result and store it."""

from ._archetypes import archetypes
from ._assign import assign
from ._embed_cells import draw_cells, embed_cells
from ._emd import emd
from ._ground_distance import ground_distance
from ._histograms import histograms
from ._phemd import phemd
from ._specimen_groups import specimen_groups
from ._specimen_map import specimen_map
from ._stability import stability
from ._subpopulations import subpopulations
from ._subtypes import subtypes

__all__ = [
    "archetypes",
    "assign",
    "draw_cells",
    "embed_cells",
    "emd",
    "ground_distance",
    "histograms",
    "phemd",
    "specimen_groups",
    "specimen_map",
    "stability",
    "subpopulations",
    "subtypes",
]
