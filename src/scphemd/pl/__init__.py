"""Plots of stored results. Each takes `ax`, returns its main Axes, and neither shows nor saves the figure."""

from ._accuracy import accuracy
from ._archetype_makeup import archetype_makeup
from ._cell_yield import cell_yield
from ._cocktail import cocktail
from ._composition import composition
from ._confidence import confidence
from ._dose_response import dose_response
from ._emd_heatmap import emd_heatmap
from ._fit_quality import fit_quality
from ._marker_heatmap import marker_heatmap
from ._marker_overlap import marker_overlap
from ._signature import signature
from ._specimen_map import specimen_map
from ._subtype_heatmap import subtype_heatmap
from ._susceptibility import susceptibility

__all__ = [
    "accuracy",
    "archetype_makeup",
    "cell_yield",
    "cocktail",
    "composition",
    "confidence",
    "dose_response",
    "emd_heatmap",
    "fit_quality",
    "marker_heatmap",
    "marker_overlap",
    "signature",
    "specimen_map",
    "subtype_heatmap",
    "susceptibility",
]
