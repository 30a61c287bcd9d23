"""Matching LINCS metadata to the ids of a matrix."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from scphemd._utils.messages import listed
from scphemd.io._files import PathLike, existing
from scphemd.io._tables import metadata as _metadata
from scphemd.io._tables.text import plain, read_table

type Info = PathLike | pd.DataFrame


def origin(info: Info, argument: str) -> str:
    """Name a table in a message."""
    return f"`{argument}`" if isinstance(info, pd.DataFrame) else f"`{argument}` ({info})"


def keyed_table(info: Info, argument: str, keys: Sequence[str], ids: pd.Index, matrix: str) -> pd.DataFrame:
    """Return the whole table, indexed by the first of its id columns that has some of `ids`."""
    table = info if isinstance(info, pd.DataFrame) else read_table(existing(info, argument), keys)
    # A Level 5 table lists the Level 3 wells behind each signature in distil_id; that is not what its rows are.
    names = [plain(name) for name in table.columns]
    present = [key for key in keys if key in names and not (key == "distil_id" and "sig_id" in names)]
    candidates = [table.iloc[:, names.index(key)] for key in present]
    # Row numbers must not be taken for Entrez ids.
    if table.index.dtype.kind not in "iu" or plain(table.index.name) in keys:
        candidates.append(table.index.to_series())
    if not candidates:
        raise ValueError(f"`{argument}` needs the ids in a column or an index named one of {listed(keys)}.")
    for candidate in candidates:
        index = _metadata.ids(candidate)
        if not index.isin(ids).any():
            index = _metadata.ids(_metadata.without_point(index.to_series()))
        if index.isin(ids).any():
            break
    else:
        raise ValueError(
            f"{origin(info, argument)} shares no id with {matrix}. The matrix has {listed(ids, 3)}; the table has "
            f"{listed(_metadata.ids(candidates[0]), 3)}. Use the table of the same LINCS release and level."
        )
    table = _metadata.frame(table.items(), index, np.arange(len(index)))
    if index.has_duplicates:
        table = table[~table.reset_index(allow_duplicates=True).duplicated().to_numpy()]
        conflicts = table.index[table.index.duplicated()].intersection(ids)
        if len(conflicts):
            raise ValueError(f"{origin(info, argument)} has rows that disagree for {listed(conflicts)}. Keep one each.")
        table = table[~table.index.duplicated()]
    return table


def aligned(table: pd.DataFrame, ids: pd.Index) -> pd.DataFrame:
    """Return a row for each id, of missing values where the table has none, in types that can be stored."""
    result = table.reindex(ids)
    for name, column in result.items():
        if isinstance(column.dtype, pd.CategoricalDtype):
            result[name] = column.cat.remove_unused_categories()
        elif table[name].dtype == bool and column.hasnans:
            result[name] = column.eq(True) if name == "landmark" else column.astype("boolean")
    return result
