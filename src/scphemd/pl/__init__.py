"""Plots of stored results. Each takes `ax`, returns its main Axes, and neither shows nor saves the figure."""

from ._accuracy import accuracy
from ._archetype_makeup import archetype_makeup
from ._cell_yield import cell_yield
from ._cocktail import cocktail
from ._composition import composition
from ._confidence import confidence
from ._differential_abundance import differential_abundance
from ._dose_response import dose_response
from ._emd_heatmap import emd_heatmap
from ._fit_quality import fit_quality
from ._intrinsic_dimension import intrinsic_dimension
from ._landmarks import landmarks
from ._map_associations import map_associations
from ._marker_heatmap import marker_heatmap
from ._marker_overlap import marker_overlap
from ._method_comparison import method_comparison
from ._permanova import permanova
from ._perturbation_test import perturbation_test
from ._projection import projection
from ._pseudotime import pseudotime
from ._sampling_noise import sampling_noise
from ._signature import signature
from ._specimen_map import specimen_map
from ._subtype_heatmap import subtype_heatmap
from ._susceptibility import susceptibility
from ._transport import transport
from ._validation import validation

__all__ = [
    "accuracy",
    "archetype_makeup",
    "cell_yield",
    "cocktail",
    "composition",
    "confidence",
    "differential_abundance",
    "dose_response",
    "emd_heatmap",
    "fit_quality",
    "intrinsic_dimension",
    "landmarks",
    "map_associations",
    "marker_heatmap",
    "marker_overlap",
    "method_comparison",
    "permanova",
    "perturbation_test",
    "projection",
    "pseudotime",
    "sampling_noise",
    "signature",
    "specimen_map",
    "subtype_heatmap",
    "susceptibility",
    "transport",
    "validation",
]
