"""Reading a PhEMD result from the cells it was computed on."""

from anndata import AnnData

from .columns import Labels, ordered_labels
from .results import Record, Slot, read_record, require_same_cells

KIND = "phemd"

# What each step adds to the record, in the order of the steps. Running one again drops what the later ones added.
STEPS = {
    "embed_cells": ("cells", "specimen_partition", "specimen_rows", "specimens", "manifold"),
    "subtypes": ("subtype_partition", "subtype_rows", "subtypes", "drawn_subtypes"),
    "histograms": ("histograms", "n_cells", "states", "mean_expression", "features"),
    "ground_distance": ("ground_distance", "state_distance"),
    "phemd": ("emd", "map", "groups"),
}


def phate_slot(key: str) -> Slot:
    """Name the slot of the cells' PHATE coordinates."""
    return "obsm", f"X_{key}_phate"


def subtype_slot(key: str) -> Slot:
    """Name the slot of the cells' subtypes."""
    return "obs", f"{key}_subtype"


def read_cohort(adata: AnnData, key: str, step: str) -> Record:
    """Fetch the result, which must have reached `step` and still match the cells."""
    record = read_record(adata, key, KIND, "ph.tl.phemd" if step == "ground_distance" else "ph.tl.embed_cells")
    for earlier, entries in STEPS.items():
        if entries[0] not in record:
            raise KeyError(
                f"`.uns[{key!r}]` is incomplete. Run `ph.tl.{earlier}` first, or `ph.tl.phemd` for all steps."
            )
        if earlier == step:
            break
    require_same_cells(adata, record, key, "ph.tl.phemd")
    return record


def up_to(record: Record, step: str) -> Record:
    """Return the record without what the steps after `step` added."""
    later = list(STEPS)[list(STEPS).index(step) + 1 :]
    dropped = {entry for name in later for entry in STEPS[name]}
    return {name: value for name, value in record.items() if name not in dropped}


def specimen_labels(adata: AnnData, record: Record) -> tuple[Labels, Labels]:
    """Return the specimens that are in the result and those left out; each has code -1 for the other's cells."""
    name = record["params"]["specimen_key"]
    return ordered_labels(adata, name, record["specimen_partition"], record["specimen_rows"], "ph.tl.phemd")


def subtype_labels(adata: AnnData, record: Record, key: str) -> Labels:
    """Return the subtypes, under the names they have now."""
    name = subtype_slot(key)[1]
    return ordered_labels(adata, name, record["subtype_partition"], record["subtype_rows"], "ph.tl.phemd")[0]
