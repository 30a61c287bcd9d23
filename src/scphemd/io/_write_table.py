"""Writing a result for spreadsheets and programs."""

import csv
import gzip
from collections.abc import Iterable, Iterator
from itertools import chain
from numbers import Real
from pathlib import Path

import numpy as np
import pandas as pd

from ._files import PathLike, replacing
from ._spreadsheet import escaped
from ._workbook import check_sheet_size, write_sheet

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}


def write_table(table: pd.DataFrame, path: PathLike, *, escape: bool = True) -> None:
    """Write a table so that its labels stay text when a spreadsheet opens it.

    A failed write leaves an existing file as it was.

    Parameters
    ----------
    table
        Any result. Its index comes first, unless it is unnamed and counts from 0. A list in a cell is joined with "; ".
    path
        A name that ends in `.xlsx`, or in `.csv`, `.tsv` or `.txt` (tabs), which `.gz` may follow. In xlsx every label
        is a text cell, exactly as given.
    escape
        Text files have no cell types, so a label that a spreadsheet would run or change (`=cmd`, `+1`, `007`, `SEPT2`,
        `1E5`) gets an apostrophe in front. False writes every label as it is, for programs.

    Examples
    --------
    >>> import pathlib, tempfile, pandas as pd, scphemd as ph
    >>> table = pd.DataFrame({"score": [0.5, -1.0]}, pd.Index(["ESR1", "SEPT2"], name="gene"))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ph.io.write_table(table, path := pathlib.Path(folder, "genes.csv"))
    ...     print(path.read_text().strip())
    gene,score
    ESR1,0.5
    'SEPT2,-1.0
    """
    if not isinstance(table, pd.DataFrame):
        raise TypeError(
            f"`table` must be a DataFrame, not a {type(table).__name__}. "
            "Convert an AnnData with `.to_df()`, and a Series with `.to_frame()`."
        )
    name = Path(path).name.lower()
    separator = _SEPARATORS.get(Path(name.removesuffix(".gz")).suffix)
    if separator is None and not name.endswith(".xlsx"):
        raise ValueError(f"Cannot tell the format of {path}. End the name in .csv, .tsv, .txt or .xlsx.")
    header, columns = _laid_out(table)
    rows = chain([header], zip(*(map(_cell, column) for column in columns), strict=True))
    with replacing(path) as temporary:
        if separator is None:
            check_sheet_size(len(table) + 1, len(header))
            write_sheet(temporary, rows)
            return
        with (gzip.open if name.endswith(".gz") else open)(temporary, "wt", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter=separator, lineterminator="\n").writerows(_escaped(rows) if escape else rows)


def _laid_out(table: pd.DataFrame) -> tuple[list[object], list[Iterable[object]]]:
    """Return the header and the columns, the levels of the index first."""
    header: list[object] = [_text(name, " ") for name in table.columns]
    columns = [column.array for _, column in table.items()]
    index = table.index
    if index.name is None and index.equals(pd.RangeIndex(len(index))):
        return header, columns
    levels = [index.get_level_values(level).array for level in range(index.nlevels)]
    return [*map(_text, index.names), *header], levels + columns


def _cell(value: object) -> object:
    """Return a number, a truth value, text, or None for a missing value."""
    if isinstance(value, np.float32 | np.float16):
        value = float(str(value))  # so that 0.1 is not 0.10000000149
    elif isinstance(value, np.bool_ | np.integer | np.floating):
        value = value.item()
    if isinstance(value, Real):
        return None if value != value else value
    return _text(value) or None


def _text(value: object, joint: str = "; ") -> str:
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if pd.api.types.is_list_like(value) and isinstance(value, Iterable) and not isinstance(value, dict):
        return joint.join(filter(None, map(_text, value)))
    return "" if pd.isna(value) else str(value)


def _escaped(rows: Iterable[Iterable[object]]) -> Iterator[list[object]]:
    return ([escaped(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
