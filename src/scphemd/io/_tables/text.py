"""Delimited text, as people save it."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import batched, chain, islice
from pathlib import Path

import numpy as np
import pandas as pd

from scphemd._utils import listed

from .workbook import open_table

_HEADER_WITHIN = 50
_BLOCK_ROWS = 10_000
_DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+([eE][+-]?\d+)?")


def plain(name: object) -> str:
    """Reduce a column name to what does not vary with the way it was typed."""
    return re.sub(r"[\s_.-]+", "_", str(name).strip().casefold())


def read_table(path: Path, keys: Collection[str], *, ids: Collection[str] = ()) -> pd.DataFrame:
    """Read a table with tabs, commas or semicolons, or an xlsx file, every cell as stripped text.

    The header is the first line that has one of the `plain` column names in `keys`. Given the `ids` that rows may
    have, a header needs none of them.
    """
    with open_table(path) as file:
        top = list(islice(file, _HEADER_WITHIN))
        start, separator, header = _find_header(path, top, keys, ids)
        reader = csv.reader(chain(top[start + 1 :], file), delimiter=separator, skipinitialspace=True)
        numbered = ((start + 1 + reader.line_num, row) for row in reader if any(map(str.strip, row)))
        first = next(numbered, None)
        if first is None:
            raise ValueError(f"{path} has a header but no rows. Download or export it again.")
        if len(first[1]) == len(header) + 1 and first[1][-1].strip():
            header = ["", *header]  # R leaves the column of row names out of the header.
        rows = checked_rows(path, chain([first], numbered), header)
        blocks = [_tidy(block, decimal_comma=separator == ";") for block in batched(rows, _BLOCK_ROWS)]
    table = pd.DataFrame(np.concatenate(blocks), columns=header, dtype=object, copy=False)
    return table.loc[:, [bool(name or table.iloc[:, i].any()) for i, name in enumerate(header)]]


def _find_header(
    path: Path, lines: list[str], keys: Collection[str], ids: Collection[str]
) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines):
        splits = {sep: next(csv.reader([line], delimiter=sep, skipinitialspace=True)) for sep in "\t,;"}
        for separator, names in splits.items():
            if any(plain(name) in keys for name in names):
                return number, separator, [name.strip() for name in names]
        for separator, cells in splits.items():
            if len(cells) > 1 and any(cell.strip() in ids for cell in cells):
                for start, text in enumerate(lines[:number]):
                    names = [name.strip() for name in next(csv.reader([text], delimiter=separator))]
                    if _is_header(names, cells, text):
                        return start, separator, names
    beginning = "".join(lines).strip()[:120]
    raise ValueError(
        f"{path} has no header with one of the columns {listed(keys)}; it starts with {beginning!r}. "
        "Check that it is the right table, and that tabs, commas or semicolons separate its columns."
    )


def _is_header(names: list[str], row: list[str], line: str) -> bool:
    """Tell a header, which names all columns but perhaps the first, from a title."""
    if not any(names[1:]):
        return len(row) == 2 and line.startswith('"') and len(names) == 1  # R's, for a single column
    return sum(map(bool, names)) >= sum(bool(cell.strip()) for cell in row) - 1


def checked_rows(path: Path, rows: Iterable[tuple[int, list[str]]], header: list[str]) -> Iterator[list[str]]:
    """Refuse numbered rows that do not fit the header, and even out empty fields at their ends."""
    width = len(header)
    named = max(i for i, name in enumerate(header) if name) + 1
    for number, row in rows:
        if len(row) != width:
            if len(row) < named or any(map(str.strip, row[width:])):
                raise ValueError(
                    f"{path}, line {number:,}: {len(row):,} fields, but the header has {width:,}. "
                    "If the file is truncated, download it again; otherwise correct or remove that line."
                )
            row = (row + [""] * width)[:width]
        yield row


def _tidy(rows: Iterable[list[str]], *, decimal_comma: bool) -> np.ndarray:
    # Equal cells come to share one string, which keeps a table of millions of rows small.
    cells = np.array(rows, dtype=object)
    codes, distinct = pd.factorize(cells.ravel())
    texts = [text.strip() for text in distinct]
    if decimal_comma:
        texts = [text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text for text in texts]
    return np.array(texts, dtype=object)[codes].reshape(cells.shape)
