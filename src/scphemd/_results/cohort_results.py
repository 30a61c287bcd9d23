"""PhEMD's results on cells. Each step's class extends that of the step before, under one key."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from anndata import AnnData

from scphemd._data.matrix import Matrix, embedding, expression

from .map_results import Groups, Map
from .record import Param, Record, Result, Slot


class Harmony(Result):
    """An embedding with its batches aligned."""

    kind, made_by = "harmony", "ph.pp.harmony"
    aligned = Slot("obsm", "X_{}")
    use_rep = Param[str]()

    cells: str | None = None  # their fingerprint
    features: np.ndarray | None = None


class Normalized(Result):
    """Markers with their `batches` normalised through the reference samples `controls`."""

    kind, made_by = "normalized", "ph.pp.normalize_batches"
    values, cofactors = Slot("layers", "{}"), Slot("var", "arcsinh_cofactor_{}")
    batch_key, control_key, layer = Param[str](), Param[str](), Param[str | None]()

    controls: np.ndarray
    batches: np.ndarray
    features: np.ndarray
    beyond: np.ndarray  # batches × features: the share of cells outside the samples' range
    cells: str  # their fingerprint
    run: str  # a fingerprint of the reference samples, which tells this normalisation from another


class Space(Record):
    """Where cells are compared: some features of a matrix, and the principal axes that reduce them if they are many."""

    features: np.ndarray
    use_rep: str | None = None
    layer: str | None = None
    mean: np.ndarray | None = None
    axes: np.ndarray | None = None
    usual_range: np.ndarray | None = None  # to which wild values are moved
    cofactors: np.ndarray | None = None
    centres: np.ndarray | None = None  # that scanpy's scaling took off
    normalization: str | None = None  # the `run` that made the layer

    def source(self, adata: AnnData) -> Matrix:
        """Return the whole matrix that the features are in."""
        return expression(adata, self.layer) if self.use_rep is None else embedding(adata, self.use_rep)


class DrawnCells(Record):
    """The cells that stand for all others."""

    representation: Space
    loadings: Space | None = None  # how to compute scanpy's PCA for new cells
    points: np.ndarray
    correction: np.ndarray | None = None  # Harmony's shift of each
    batches: np.ndarray
    drawn_batches: np.ndarray
    coordinates: np.ndarray

    def aligned(self) -> np.ndarray:
        """Return the points with their batches aligned."""
        return self.points if self.correction is None else self.points + self.correction


class Manifold(DrawnCells):
    """The drawn cells, and each cell's tie to them."""

    drawn: np.ndarray
    nearest: np.ndarray
    potential: np.ndarray
    n_graph_components: int


class FittedStates(Record):
    """The fine states inside the subtypes. Centres are by space: "expression" or "phate"."""

    subtype: np.ndarray
    scaling: np.ndarray
    counts: np.ndarray  # specimens × states
    centres: Mapping[str, np.ndarray]
    subtype_centres: Mapping[str, np.ndarray]


class Embedded(Result):
    """Cells on a manifold. `specimen_rows` has a cell of each specimen, through which its present name is read."""

    kind, made_by = "phemd", "ph.tl.embed_cells"
    phate = Slot("obsm", "X_{}_phate")
    labels = Slot("obs", "{}_subtype")
    left_over = labels, r"C-\d+"
    specimen_key, layer, min_cells = Param[str](), Param[str | None](), Param[int]()

    specimens: np.ndarray
    specimen_rows: np.ndarray
    manifold: Manifold


class Subtyped(Embedded):
    """Cells with subtypes."""

    made_by = "ph.tl.subtypes"
    colors = Slot("uns", "{}_subtype_colors")
    subtype_key = Param[str | None]()

    subtypes: np.ndarray
    subtype_rows: np.ndarray
    drawn_subtypes: np.ndarray
    populations: np.ndarray | None = None  # of each subtype; -1 if it cannot be told


class Counted(Subtyped):
    """Each specimen's cells, counted in subtypes and states."""

    made_by = "ph.tl.histograms"
    n_states = Param[int | None]()

    histograms: np.ndarray
    n_cells: np.ndarray
    states: FittedStates
    mean_expression: np.ndarray
    features: np.ndarray
    subtype_means: np.ndarray | None = None  # specimens × subtypes × dimensions; 0 where there is no cell


class Grounded(Counted):
    """Histograms with their ground distances: all that a companion needs."""

    made_by = "ph.tl.ground_distance"
    ground = Param[str]()

    ground_distance: np.ndarray
    state_distance: np.ndarray | None = None


class Cohort(Grounded):
    """A whole run. After the single steps, it has no distances, map or groups."""

    made_by = "ph.tl.phemd"

    emd: np.ndarray | None = None
    map: Map | None = None
    groups: Groups | None = None


class Reference(DrawnCells):
    """What a companion keeps, to give new cells a subtype and a state without the old cells."""

    slot = Slot("uns", "reference")
    specimen_key, batch_key, min_cells = Param[str](), Param[str | None](), Param[int]()

    params: Mapping[str, Any]
    mudata: Mapping[str, str | None] | None = None
    subtypes: np.ndarray
    drawn_subtypes: np.ndarray
    state_centres: np.ndarray
    state_subtypes: np.ndarray
    scaling: np.ndarray
