"""Reading a map that new specimens are to be placed on."""

import numpy as np
from anndata import AnnData

from . import companion
from .columns import text_array


def read_map(reference: AnnData) -> tuple[dict[str, np.ndarray], int]:
    """Return the fields of the diffusion map and its number of neighbours. All its specimens must be there."""
    coordinates, record = companion.map_coordinates(reference), reference.uns.get("phemd_map", {})
    if not np.array_equal(text_array(record.get("specimens", ())), reference.obs_names):
        raise ValueError(
            "The reference's map was not fitted on exactly its present specimens. Run `ph.tl.specimen_map` on it again."
        )
    fields = {name: np.asarray(record[name]) for name in ("eigenvalues", "bandwidths", "densities")}
    return {"coordinates": coordinates, **fields}, int(record["params"]["n_neighbors"])
