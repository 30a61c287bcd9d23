"""Tools: they compute a result and store it."""

from ._archetypes import archetypes
from ._assign import assign
from ._cocktail import cocktail
from ._deconvolve import deconvolve
from ._embed_cells import draw_cells, embed_cells
from ._emd import emd
from ._entropy import entropy
from ._ground_distance import ground_distance
from ._histograms import histograms
from ._phemd import phemd
from ._separability import separability
from ._signature import signature
from ._specimen_groups import specimen_groups
from ._specimen_map import specimen_map
from ._stability import stability
from ._subpopulations import subpopulations
from ._subtypes import subtypes
from ._susceptibility import susceptibility

__all__ = [
    "archetypes",
    "assign",
    "cocktail",
    "deconvolve",
    "draw_cells",
    "embed_cells",
    "emd",
    "entropy",
    "ground_distance",
    "histograms",
    "phemd",
    "separability",
    "signature",
    "specimen_groups",
    "specimen_map",
    "stability",
    "subpopulations",
    "subtypes",
    "susceptibility",
]
