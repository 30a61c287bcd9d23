"""Reading a PhEMD result from its cells, and building the companion from it."""

from copy import deepcopy

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._data.columns import Labels, as_categorical, constant_columns, label_colors, ordered_labels, text_array

from . import companion
from .record import FORMAT_VERSION, Record, Slot, read_record, require_same_cells

KIND = "phemd"

# What each step adds to the record, in the order of the steps. Running one again drops what the later ones added.
STEPS = {
    "embed_cells": ("cells", "specimen_partition", "specimen_rows", "specimens", "manifold"),
    "subtypes": ("subtype_partition", "subtype_rows", "subtypes", "drawn_subtypes"),
    "histograms": ("histograms", "n_cells", "states", "mean_expression", "features"),
    "ground_distance": ("ground_distance", "state_distance"),
    "phemd": ("emd", "map", "groups"),
}
_OWN_COLUMNS = ("n_cells", "phemd_group")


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


def specimen_table(adata: AnnData, key: str) -> AnnData:
    """Return the whole companion of the result under `key`."""
    record = read_cohort(adata, key, "ground_distance")
    kept, left_out = specimen_labels(adata, record)
    subtypes = subtype_labels(adata, record, key)
    table = composition_table(record, kept.names, subtypes.names)
    add_metadata(table, adata, kept, record["specimen_rows"], own=_OWN_COLUMNS, skip=subtype_slot(key)[1])
    table.obs["n_cells"] = record["n_cells"].copy()
    if (colors := label_colors(adata, subtype_slot(key)[1], subtypes.names)) is not None:
        table.var["color"] = colors
    if len(record["features"]):
        table.varm["mean_expression"] = record["mean_expression"].copy()
        table.uns["features"] = text_array(record["features"])
    table.uns["left_out"] = {
        "specimens": left_out.names,
        "n_cells": np.bincount(left_out.codes[left_out.codes >= 0]),
        "min_cells": int(record["params"]["min_cells"]),
    }
    table.uns["reference"] = _reference(record, subtypes.names)
    if "emd" in record:
        table.obsp["emd"] = record["emd"].copy()
        companion.record_distance_input(table)
        table.uns["phemd_map"] = {**deepcopy(record["map"]), "specimens": kept.names}
        table.obsm["X_phemd"] = table.uns["phemd_map"].pop("coordinates")
        table.uns["phemd_groups"] = deepcopy(dict(record["groups"]))
        table.obs["phemd_group"] = as_categorical(pd.Series(text_array(table.uns["phemd_groups"].pop("labels"))))
    return table


def composition_table(record: Record, specimen_names: np.ndarray, subtype_names: np.ndarray) -> AnnData:
    """Return the least companion on which distances can be computed."""
    table = AnnData(
        record["histograms"].copy(),
        obs=pd.DataFrame(index=specimen_names),
        var=pd.DataFrame({"fitted_name": subtype_names}, index=subtype_names),
        varp={"ground_distance": record["ground_distance"].copy()},
        uns={"format_version": FORMAT_VERSION},
    )
    if record.get("state_distance") is not None:
        table.obsm["state_counts"] = record["states"]["counts"].copy()
        table.uns["states"] = {
            "subtype": subtype_names[record["states"]["subtype"]],
            "ground_distance": record["state_distance"].copy(),
            "subtype_distance": record["ground_distance"].copy(),
        }
    return table


def add_metadata(
    table: AnnData, adata: AnnData, kept: Labels, rows: np.ndarray, *, own: tuple[str, ...], skip: str | None = None
) -> None:
    """Copy the columns that are constant within each specimen, renaming any that the table will have of its `own`."""
    for name in constant_columns(adata, kept.codes):
        if name == skip:
            continue
        values = adata.obs[name]
        # All the cells' categories stay, so that a label has the same colour on cells and on specimens.
        values = as_categorical(values) if pd.api.types.is_string_dtype(values.dtype) else values.array
        new_name = f"{name}_of_cells" if name in own else name
        table.obs[new_name] = values[rows]
        if f"{name}_colors" in adata.uns:
            table.uns[f"{new_name}_colors"] = deepcopy(adata.uns[f"{name}_colors"])


def _reference(record: Record, subtypes: np.ndarray) -> Record:
    """Collect what it takes to give new cells a subtype and a state without the old cells."""
    manifold = record["manifold"]
    kept = ("representation", "loadings", "points", "correction", "batches", "drawn_batches", "coordinates")
    return deepcopy(
        {
            **{name: manifold.get(name) for name in kept},
            "params": record["params"],
            "subtypes": subtypes,
            "mudata": record.get("mudata"),
            "drawn_subtypes": record["drawn_subtypes"],
            "state_centres": record["states"]["centres"]["expression"],
            "scaling": record["states"]["scaling"],
            "state_subtypes": record["states"]["subtype"],
        }
    )
