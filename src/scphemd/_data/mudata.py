"""A MuData seen as one AnnData, and the way back for what is written to it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scphemd._results.record import drop_result, is_record
from scphemd._utils.messages import listed, warn

type MuData = Any
DEFAULT_MODALITY = "rna"


def is_mudata(data: object) -> bool:
    """Say whether `data` is a MuData, without importing mudata."""
    return isinstance(getattr(data, "mod", None), Mapping) and hasattr(data, "obsmap")


def split(mdata: MuData, name: object) -> tuple[str | None, Any]:
    """Split "mod:key" or "mod" into the modality and the rest. Anything else has no modality."""
    if not isinstance(name, str) or name.partition(":")[0] not in mdata.mod:
        return None, name
    modality, _, rest = name.partition(":")
    return modality, rest or None


def default_modality(mdata: MuData) -> str | None:
    """Return the only modality, or else the RNA."""
    return next(iter(mdata.mod)) if len(mdata.mod) == 1 else DEFAULT_MODALITY if DEFAULT_MODALITY in mdata.mod else None


def as_anndata(mdata: MuData, modality: str | None, joint: str | None, *, announce: bool) -> AnnData:
    """Return the cells of a modality, or those with a `joint` embedding, aligned by name and sharing the matrices."""
    if not all(part.obs_names.is_unique for part in (mdata, *mdata.mod.values())):
        raise ValueError("The MuData repeats names of cells, so modalities cannot be aligned. Make the names unique.")
    main = None if modality is None else mdata.mod[modality]
    if main is not None and not main.obs_names.isin(mdata.obs_names).all():
        raise ValueError(f"{modality!r} has cells that the MuData does not know. Call `mdata.update()` first.")
    if joint is not None:
        embedded = mdata.obs_names[~np.isnan(np.asarray(mdata.obsm[joint], dtype=float)).all(axis=1)]
        if main is None or not embedded.isin(main.obs_names).all():
            main, modality = AnnData(obs=pd.DataFrame(index=embedded)), None
        elif len(embedded) < main.n_obs:
            main = main[main.obs_names.isin(embedded)]
    if main is None:
        raise ValueError(
            f"Name what to use from the MuData: one of the modalities {listed(mdata.mod)}, or a joint embedding in "
            "`.obsm`, as `use_rep`; or pass `mdata[name]`."
        )
    if announce and (n_left := mdata.n_obs - main.n_obs):
        warn(f"{n_left:,} of {mdata.n_obs:,} cells are not in {joint or modality!r}, and get missing values.")

    names, rows = main.obs_names, mdata.obs_names.get_indexer(main.obs_names)
    cells = AnnData(main.X, obs=_columns(mdata, main), var=main.var.copy(), uns={**main.uns, **mdata.uns})
    results = [key for key in mdata.uns if is_record(mdata, key)]
    for key in results:
        if _modality_of(record := mdata.uns[key]) != modality:  # its `varm` is another modality's
            cells.uns[key] = {**record, "slots": [slot for slot in record["slots"] if not slot.startswith("varm:")]}
    cells.layers.update({name: layer for name, layer in main.layers.items() if name is not None})
    cells.varm.update(main.varm)
    cells.obsm.update(main.obsm)
    owned = {slot for key in results for slot in mdata.uns[key]["slots"]}
    for name, values in mdata.obsm.items():
        if name == joint or f"obsm:{name}" in owned:
            cells.obsm[name] = values.loc[names] if isinstance(values, pd.DataFrame) else values[rows]
    return cells


def _modality_of(record: Mapping[str, Any]) -> str | None:
    return record.get("mudata", {}).get("modality")


def _columns(mdata: MuData, main: AnnData) -> pd.DataFrame:
    """Collect the main modality's columns, the MuData's own over them, and every modality's as "mod:key"."""
    columns = dict(main.obs.items()) | dict(mdata.obs.reindex(main.obs_names).items())
    for modality, part in mdata.mod.items():
        columns |= dict(part.obs.reindex(main.obs_names).add_prefix(f"{modality}:").items())
    table = pd.DataFrame(columns, index=main.obs_names)
    complete = [name for name in table.select_dtypes("boolean") if table[name].notna().all()]
    return table.astype(dict.fromkeys(complete, bool))


def write_back(mdata: MuData, cells: AnnData, before: Mapping[str, Any], source: Mapping[str, str | None]) -> None:
    """Copy the results that changed in `cells.uns` to the MuData, with missing values for its other cells."""
    rows, owner = mdata.obs_names.get_indexer(cells.obs_names), mdata.mod.get(source["modality"])
    changed = [key for key, record in cells.uns.items() if is_record(cells, key) and record is not before.get(key)]
    for key in changed:
        slots = [*cells.uns[key]["slots"], *before.get(key, {}).get("slots", ())]
        values = {
            (attribute, name): _widened(attribute, getattr(cells, attribute).get(name), rows, mdata)
            for attribute, name in (slot.split(":", 1) for slot in slots)
        }
        _clear_gene_slots(mdata, key, owner)
        for (attribute, name), value in values.items():
            container = getattr(owner if attribute == "varm" else mdata, attribute)
            if value is not None:
                container[name] = value
            elif name in container:
                del container[name]
        mdata.uns[key] = {**cells.uns[key], "mudata": dict(source)}
    for key in set(before).intersection(mdata.uns).difference(cells.uns):
        del mdata.uns[key]


def _clear_gene_slots(mdata: MuData, key: str, owner: AnnData | None) -> None:
    """Remove the results that are about to lose their `varm`: the MuData's earlier one, and the modality's own."""
    earlier = mdata.uns.get(key, {})
    for slot in earlier.get("slots", ()):
        if slot.startswith("varm:") and _modality_of(earlier) in mdata.mod:
            mdata.mod[_modality_of(earlier)].varm.pop(slot.removeprefix("varm:"), None)
    if (
        owner is not None
        and is_record(owner, key)
        and any(slot.startswith("varm:") for slot in owner.uns[key]["slots"])
    ):
        drop_result(owner, key)


def _widened(attribute: str, value: Any, rows: np.ndarray, mdata: MuData) -> Any:
    if value is None or attribute in ("uns", "varm"):
        return value
    if attribute == "obs":
        partial_flag = value.dtype == bool and len(rows) < mdata.n_obs
        return (value.astype("boolean") if partial_flag else value).reindex(mdata.obs_names)
    if attribute == "obsp":
        spread = sparse.csr_matrix(
            (np.ones(len(rows), value.dtype), (rows, np.arange(len(rows)))), (mdata.n_obs, len(rows))
        )
        return spread @ value @ spread.T
    wide = np.full((mdata.n_obs, value.shape[1]), np.nan, value.dtype)
    wide[rows] = value
    return wide
