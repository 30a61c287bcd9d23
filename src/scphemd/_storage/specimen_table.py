"""Building the specimen-level AnnData from a PhEMD record and its cells."""

from copy import deepcopy

import numpy as np
import pandas as pd
from anndata import AnnData

from . import cohort, companion
from .columns import Labels, as_categorical, constant_columns, label_colors, text_array
from .results import FORMAT_VERSION, Record

_OWN_COLUMNS = ("n_cells", "phemd_group")


def specimen_table(adata: AnnData, key: str) -> AnnData:
    """Return the whole companion of the result under `key`."""
    record = cohort.read_cohort(adata, key, "ground_distance")
    kept, left_out = cohort.specimen_labels(adata, record)
    subtypes = cohort.subtype_labels(adata, record, key)
    table = composition_table(record, kept.names, subtypes.names)
    add_metadata(table, adata, kept, record["specimen_rows"], own=_OWN_COLUMNS, skip=cohort.subtype_slot(key)[1])
    table.obs["n_cells"] = record["n_cells"].copy()
    if (colors := label_colors(adata, cohort.subtype_slot(key)[1], subtypes.names)) is not None:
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
