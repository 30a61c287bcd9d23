"""Writing GCTX."""

import re
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._data.matrix import as_block, dense
from scphemd._utils import listed
from scphemd.io._files import PathLike, block_rows, replacing
from scphemd.io._tables.metadata import MISSING

from .hdf5 import GENES, MATRIX, SAMPLES


def write_gctx(adata: AnnData, path: PathLike) -> None:
    """Write samples × genes as a GCTX file.

    The file takes its name only once it is complete, so a failed write leaves an existing file as it was.

    Parameters
    ----------
    adata
        `X` (dense, sparse or backed) is written as float32, block by block, and `obs` and `var` as metadata, with
        -666 for missing values and 1 and 0 for booleans. The format has no place for the other slots.
    path
        The file to write or replace.

    Examples
    --------
    >>> import pathlib, tempfile, anndata as ad, pandas as pd, scphemd as ph
    >>> bulk = ad.AnnData(pd.DataFrame([[7.5, 9.0]], index=["well"], columns=["ESR1", "TFF1"]))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ph.io.write_gctx(bulk, pathlib.Path(folder, "bulk.gctx"))
    ...     ph.io.read_gct(pathlib.Path(folder, "bulk.gctx")).to_df()
          ESR1  TFF1
    well   7.5   9.0
    """
    if not isinstance(adata, AnnData):
        raise TypeError(f"`adata` must be an AnnData, not a {type(adata).__name__}. Call `write_gctx(adata, path)`.")
    values = adata.X
    if values is None or 0 in adata.shape:
        raise ValueError("`adata.X` is empty. Put the values to write, samples × genes, in `X`.")
    if adata.obs_names.has_duplicates:
        raise ValueError("`adata.obs_names` repeats names. Call `adata.obs_names_make_unique()` first.")
    fields = _fields(adata.obs, "obs", SAMPLES) | _fields(adata.var, "var", GENES)
    try:
        with replacing(path) as temporary:
            _write(temporary, values, fields)
    except SystemError as error:  # h5py goes on after an OSError, which Python 3.13 then turns into this
        raise OSError(f"Cannot write {path}: {error.__cause__}. Check that the disk has room.") from error


def _write(path: Path, values: Any, fields: dict[str, np.ndarray]) -> None:
    # Through a file of Python's, since HDF5's own driver crashes the interpreter when a write fails.
    with path.open("x+b") as raw, h5py.File(raw, "w", track_order=True) as file:
        file.attrs["version"] = np.bytes_("GCTX1.0")
        for group in (SAMPLES, GENES):
            file.create_group(group, track_order=True)
        for name, field in fields.items():
            file.create_dataset(name, data=field).attrs["is_text"] = int(field.dtype.kind == "S")
        matrix = file.create_dataset(MATRIX, values.shape, dtype=np.float32)
        step = block_rows(values.shape[1])
        for start in range(0, values.shape[0], step):
            matrix[start : start + step] = dense(as_block(values[start : start + step]), np.float32)


def _fields(table: pd.DataFrame, slot: str, group: str) -> dict[str, np.ndarray]:
    names = [str(name) for name in table.columns]
    if unfit := [name for name in names if name in ("id", "", ".") or "/" in name or names.count(name) > 1]:
        raise ValueError(f"`adata.{slot}` has {listed(unfit)}. Rename them: GCTX allows no repeat, slash or 'id'.")
    fields = {f"{group}/{name}": _encoded(column) for name, column in table.items()}
    return {f"{group}/id": _encoded(table.index.to_series()), **fields}


def _encoded(column: pd.Series) -> np.ndarray:
    if column.dtype.kind in "biu" and not column.hasnans:
        return column.to_numpy(np.int64)
    if column.dtype.kind in "biuf":
        numbers = column.to_numpy(np.float32 if column.dtype == np.float32 else np.float64, na_value=np.nan)
        return np.where(np.isnan(numbers), MISSING, numbers)
    codes, distinct = pd.factorize(column)
    # cmapPy reads only ASCII, so other characters are spelt as R spells them, which `read_gct` undoes.
    texts = (re.sub(r"[^\0-\x7f]|<(?=U\+)", lambda c: f"<U+{ord(c[0]):04X}>", str(v)) for v in (*distinct, MISSING))
    return np.array([text.encode() for text in texts])[codes]
