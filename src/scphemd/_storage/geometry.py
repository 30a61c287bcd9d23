"""Reading the stored intrinsic dimension and landmarks, which hold only for the distances they came from."""

from anndata import AnnData

from . import companion
from .results import Record, fingerprint, read_record

DIMENSION, LANDMARKS = "intrinsic_dimension", "landmarks"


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
