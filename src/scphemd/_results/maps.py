"""Reading the map of a companion."""

import numpy as np
from anndata import AnnData

from .dependencies import read
from .map_results import Distances, Map
from .migrations import require_known_format


def map_coordinates(specimens: AnnData) -> np.ndarray:
    """Return the specimens' places, on their own map or on one that they were placed on."""
    if not Map.places.is_in(specimens):
        raise KeyError("`.obsm['X_phemd']` is missing. Run `ph.tl.specimen_map(specimens)` first.")
    require_known_format(specimens.uns, "This companion")
    return np.asarray(Map.places.read(specimens))


def whole_map(specimens: AnnData) -> Map | None:
    """Return the record of the map, if it was fitted on exactly these specimens."""
    fitted = Map.load(specimens) if Map.is_in(specimens) else None
    return fitted if fitted is not None and np.array_equal(fitted.specimens, specimens.obs_names) else None


def read_map(reference: AnnData) -> tuple[dict[str, np.ndarray], int]:
    """Return the fields of the diffusion map and its number of neighbours. All its specimens must be there."""
    coordinates = map_coordinates(reference)
    if Distances.is_in(reference) and Distances.histograms.is_in(reference):
        read(reference, Distances)
    if Map.is_in(reference):
        read(reference, Map)
    if (fitted := whole_map(reference)) is None:
        raise ValueError(
            "The reference's map was not fitted on exactly its present specimens. Run `ph.tl.specimen_map` on it again."
        )
    fields = {"eigenvalues": fitted.eigenvalues, "bandwidths": fitted.bandwidths, "densities": fitted.densities}
    return {"coordinates": coordinates, **fields}, int(fitted.n_neighbors)
