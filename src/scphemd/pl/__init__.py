"""Plots of stored results. Each takes `ax`, returns its main Axes, and neither shows nor saves the figure."""

from ._cell_yield import cell_yield
from ._composition import composition
from ._emd_heatmap import emd_heatmap
from ._specimen_map import specimen_map
from ._subtype_heatmap import subtype_heatmap

__all__ = ["cell_yield", "composition", "emd_heatmap", "specimen_map", "subtype_heatmap"]
