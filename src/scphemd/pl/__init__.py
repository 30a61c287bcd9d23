"""Plots of stored results. Each takes `ax`, returns its main Axes, and neither shows nor saves the figure."""

from ._compare.differential_abundance import differential_abundance
from ._compare.map_associations import map_associations
from ._compare.perturbation_test import perturbation_test
from ._compare.sampling_noise import sampling_noise
from ._compare.scores import method_comparison, permanova
from ._compare.transport import transport
from ._deconvolve.accuracy import accuracy
from ._deconvolve.fit import fit_quality, signature
from ._maps.emd_heatmap import emd_heatmap
from ._maps.geometry import intrinsic_dimension, landmarks
from ._maps.pseudotime import pseudotime
from ._maps.specimen_map import projection, specimen_map
from ._phemd.composition import cell_yield, composition
from ._phemd.subtype_heatmap import subtype_heatmap
from ._predict.validation import validation
from ._screen.cocktail import cocktail
from ._screen.dose_response import dose_response
from ._screen.susceptibility import susceptibility
from ._subpopulations.makeup import archetype_makeup, confidence
from ._subpopulations.markers import marker_heatmap, marker_overlap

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
