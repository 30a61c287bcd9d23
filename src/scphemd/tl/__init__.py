"""Tools: they compute a result and store it."""

from ._archetypes import archetypes
from ._assign import assign
from ._cocktail import cocktail
from ._compare_methods import compare_methods
from ._deconvolve import deconvolve
from ._differential_abundance import differential_abundance
from ._draw_cells import draw_cells
from ._embed_cells import embed_cells
from ._emd import emd
from ._entropy import entropy
from ._ground_distance import ground_distance
from ._histograms import histograms
from ._intrinsic_dimension import intrinsic_dimension
from ._landmark_coordinates import landmark_coordinates
from ._landmarks import landmarks
from ._map_associations import map_associations
from ._permanova import permanova
from ._perturbation_test import perturbation_test
from ._phemd import phemd
from ._predict_features import predict_features
from ._predict_specimens import predict_specimens
from ._project import project
from ._pseudotime import pseudotime
from ._sampling_noise import sampling_noise
from ._separability import separability
from ._signature import signature
from ._specimen_groups import specimen_groups
from ._specimen_map import specimen_map
from ._stability import stability
from ._subpopulations import subpopulations
from ._subtypes import subtypes
from ._susceptibility import susceptibility
from ._transport import transport
from ._validate_prediction import validate_prediction
from ._with_yield import with_yield

__all__ = [
    "archetypes",
    "assign",
    "cocktail",
    "compare_methods",
    "deconvolve",
    "differential_abundance",
    "draw_cells",
    "embed_cells",
    "emd",
    "entropy",
    "ground_distance",
    "histograms",
    "intrinsic_dimension",
    "landmark_coordinates",
    "landmarks",
    "map_associations",
    "permanova",
    "perturbation_test",
    "phemd",
    "predict_features",
    "predict_specimens",
    "project",
    "pseudotime",
    "sampling_noise",
    "separability",
    "signature",
    "specimen_groups",
    "specimen_map",
    "stability",
    "subpopulations",
    "subtypes",
    "susceptibility",
    "transport",
    "validate_prediction",
    "with_yield",
]
