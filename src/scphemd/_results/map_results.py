"""Results on a companion."""

import numpy as np

from .record import Param, Record, Result, Slot


class Distances(Result):
    """Earth mover's distances."""

    kind, made_by, fixed_key = "emd", "ph.tl.emd", "emd"
    matrix = Slot("obsp", "emd")
    histograms = Slot("obsm", "emd_histograms")


class StoredFloor(Record):
    """The sampling noise by which the distances were levelled, as in `_core.maps.noise.Floor`."""

    n_cells: np.ndarray
    yields: np.ndarray
    table: np.ndarray


class Map(Result):
    """A diffusion map of `specimens`."""

    kind, made_by, fixed_key = "specimen_map", "ph.tl.specimen_map", "phemd_map"
    places = Slot("obsm", "X_phemd")
    n_components, n_neighbors = Param[int](), Param[int]()
    view, remove = Param[str | None](), Param[np.ndarray | None]()  # format 1 has neither

    specimens: np.ndarray
    eigenvalues: np.ndarray
    bandwidths: np.ndarray
    densities: np.ndarray
    floor: StoredFloor | None = None
    depth: int | None = None  # the yield to which a cohort of pure noise was rarefied
    coordinates: np.ndarray | None = None  # on cells, which have no slot for them

    @property
    def is_of_emd(self) -> bool:
        """Whether it maps `obsp["emd"]`, with nothing removed."""
        return self.view in (None, "emd") and self.remove is None


class Groups(Result):
    """Groups of specimens, and their dendrogram."""

    kind, made_by, fixed_key = "specimen_groups", "ph.tl.specimen_groups", "phemd_groups"
    column = Slot("obs", "phemd_group")
    left_over = column, r"G-\d+"
    CONTINUUM = "cuts of a continuum"

    linkage: np.ndarray
    specimens: np.ndarray | None = None  # its leaves
    support: np.ndarray | None = None
    pvalue: float | None = None  # that the specimens are one cloud; without a `verdict`, one composition
    verdict: str | None = None
    labels: np.ndarray | None = None  # on cells, which have no slot for them


class Noise(Result):
    """What the sampling of cells adds to the distances."""

    kind, made_by = "sampling_noise", "ph.tl.sampling_noise"
    repeat, uncertain = Slot("obs", "{}"), Slot("obs", "{}_uncertain")
    floor, lower, upper = Slot("obsp", "{}_floor"), Slot("obsp", "{}_lower"), Slot("obsp", "{}_upper")

    limit: float


class Pseudotime(Result):
    """An order of the specimens."""

    kind, made_by = "pseudotime", "ph.tl.pseudotime"
    times = Slot("obs", "{}")

    roots: np.ndarray
    length: float
    grid: np.ndarray
    trends: np.ndarray
    subtypes: np.ndarray | None = None  # of the trends, as they were fitted


class Dimension(Result):
    """The intrinsic dimension, and its estimate for each number of neighbours."""

    kind, made_by = "intrinsic_dimension", "ph.tl.intrinsic_dimension"
    k_min, k_max = Param[int](), Param[int]()

    dimension: float
    k: np.ndarray
    estimates: np.ndarray
    interval: np.ndarray | None = None


class Landmarks(Result):
    """The specimens that span the others."""

    kind, made_by = "landmarks", "ph.tl.landmarks"
    chosen, ranks, coordinates = Slot("obs", "{}"), Slot("obs", "{}_rank"), Slot("obsm", "X_{}s")
    mu, bandwidth, view = Param[float](), Param[float](), Param[str | None]()

    positions: np.ndarray
    distortions: np.ndarray
    basis: np.ndarray
    stationary: np.ndarray
    reach: float  # the furthest that a new specimen may lie from its nearest
    floor: StoredFloor | None = None


class Entropy(Result):
    """How mixed each specimen is."""

    kind, made_by = "entropy", "ph.tl.entropy"
    bits = Slot("obs", "{}")


class WithYield(Result):
    """A companion that counts its missing cells as the subtype `name`."""

    kind, made_by, fixed_key = "with_yield", "ph.tl.with_yield", "with_yield"
    name, full_yield, cost = Param[str](), Param[float](), Param[float]()


class Projection(Result):
    """Specimens placed on the `map` with this fingerprint."""

    kind, made_by, fixed_key = "projection", "ph.tl.project", "projection"
    distances = Slot("obsm", "reference_emd")
    batch_doubt = Slot("obs", "batch_doubt")  # not among the recorded slots, so that derived companions keep it

    reference: np.ndarray
    map: str


class Prediction(Result):
    """Specimens predicted on the `map` with this fingerprint."""

    kind, made_by, fixed_key = "prediction", "ph.tl.predict_specimens", "prediction"

    map: str | None = None
