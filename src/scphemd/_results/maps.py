"""x"""

import numpy as np
from anndata import AnnData

from scphemd._data.columns import text_array

from . import companion
from .record import Record, fingerprint, read_record

DIMENSION, LANDMARKS = "intrinsic_dimension", "landmarks"


def read_map(reference: AnnData) -> tuple[dict[str, np.ndarray], int]:
    """Return the fields of the diffusion map and its number of neighbours. All its specimens must be there."""
    coordinates, record = companion.map_coordinates(reference), reference.uns.get("phemd_map", {})
    if not np.array_equal(text_array(record.get("specimens", ())), reference.obs_names):
        raise ValueError(
            "The reference's map was not fitted on exactly its present specimens. Run `ph.tl.specimen_map` on it again."
        )
    fields = {name: np.asarray(record[name]) for name in ("eigenvalues", "bandwidths", "densities")}
    return {"coordinates": coordinates, **fields}, int(record["params"]["n_neighbors"])


def read_current(specimens: AnnData, key: str, kind: str) -> Record:
    """Fetch the result of the tool named `kind`, unless the distances have changed since."""
    distances = companion.distances(specimens)
    record = read_record(specimens, key, kind, f"ph.tl.{kind}")
    if record["distances"] != fingerprint(distances):
        raise ValueError(
            f"`.uns[{key!r}]` is stale: specimens were selected or reordered, or the distances changed, after it was "
            f"computed. Run `ph.tl.{kind}` again."
        )
    return record


def input_fingerprint(specimens: AnnData, times: np.ndarray) -> str:
    """Return a digest of the times and of all that they and their trends come from."""
    return fingerprint(np.column_stack([companion.distances(specimens), companion.shares(specimens).round(9), times]))


def read_pseudotime(specimens: AnnData, key: str) -> tuple[np.ndarray, Record]:
    """Return each specimen's pseudotime, and the record."""
    record = read_record(specimens, key, "pseudotime", "ph.tl.pseudotime")
    if key not in specimens.obs or record["inputs"] != input_fingerprint(specimens, specimens.obs[key].to_numpy()):
        raise ValueError(
            f"`.uns[{key!r}]` is stale: the specimens, their distances or `obs[{key!r}]` changed after it was "
            "computed. Run `ph.tl.pseudotime` again."
        )
    return specimens.obs[key].to_numpy(), record
