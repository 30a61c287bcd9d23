"""Reading a pseudotime, unless it is stale."""

import numpy as np
from anndata import AnnData

from . import companion
from .results import Record, fingerprint, read_record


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
