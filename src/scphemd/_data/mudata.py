"""Naming and aligning the parts of a MuData, without importing mudata."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeGuard

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scphemd._utils import listed

DEFAULT_MODALITY = "rna"


class MuData(Protocol):
    """What is used of a `mudata.MuData`."""

    mod: Mapping[str, AnnData]
    obs: pd.DataFrame
    obs_names: pd.Index
    obsm: Any
    uns: Any
    n_obs: int
    is_view: bool
    update: Callable[[], None]
    copy: Callable[[], Any]


type CellData = AnnData | MuData


def is_mudata(data: object) -> TypeGuard[MuData]:
    """Say whether `data` is a MuData."""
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


def joined_columns(mdata: MuData, main: AnnData) -> pd.DataFrame:
    """Collect the main modality's columns, the MuData's own over them, and every modality's as "mod:key"."""
    columns = dict(main.obs.items()) | dict(mdata.obs.reindex(main.obs_names).items())
    for modality, part in mdata.mod.items():
        columns |= dict(part.obs.reindex(main.obs_names).add_prefix(f"{modality}:").items())
    table = pd.DataFrame(columns, index=main.obs_names)
    complete = [name for name in table.select_dtypes("boolean") if table[name].notna().all()]
    return table.astype(dict.fromkeys(complete, bool))


def widened(attribute: str, value: Any, rows: np.ndarray, mdata: MuData) -> Any:
    """Spread a slot of the cells at `rows` over all cells, with missing values for the others."""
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


def modality_to_change(data: CellData, modality: str | None) -> AnnData:
    """Return the AnnData whose `X` is to be changed: of a MuData one modality, as in muon's preprocessing."""
    if isinstance(data, AnnData):
        return data
    if modality is None:
        raise ValueError(f"Pass the modality to change, as `mdata[name]`. The MuData has {listed(data.mod)}.")
    return data.mod[modality]
