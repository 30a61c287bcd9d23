"""Workbooks. A sheet is read as text, so that one parser serves every format."""

import csv
import datetime
import io
import math
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TextIO

from scphemd._utils.messages import listed
from scphemd.io._files import open_text

_MAX_ROWS, _MAX_COLUMNS, _MAX_CHARACTERS = 1_048_576, 16_384, 32_767


@contextmanager
def open_table(path: Path, sheet: str | None = None) -> Iterator[TextIO]:
    """Open text, or a sheet of an xlsx file as lines with tabs."""
    with path.open("rb") as raw:
        start = raw.read(4)
    if start == b"\xd0\xcf\x11\xe0":
        raise ValueError(f"{path} is an xls file or has a password. Save it as xlsx or CSV, without a password.")
    if start == b"PK\x03\x04":
        yield _sheet_text(path, sheet)
    elif sheet is not None:
        raise ValueError(f"{path} is not an xlsx file, so it has no sheet {sheet!r}. Leave `sheet` out.")
    else:
        with open_text(path) as file:
            yield file


def _sheet_text(path: Path, sheet: str | None) -> TextIO:
    import openpyxl

    text = io.StringIO()
    try:
        with (
            path.open("rb") as raw,
            warnings.catch_warnings(action="ignore", category=UserWarning),  # about styles, which are not read
            closing(openpyxl.load_workbook(raw, read_only=True, data_only=True)) as book,
        ):
            for page in book.worksheets:
                page.reset_dimensions()  # The size that a sheet claims is often wrong.
            filled = [page.title for page in book.worksheets if any(map(any, page.values))]
            if sheet is None and len(filled) > 1:
                raise ValueError(
                    f"{path} has several sheets: {listed(filled)}. Save the one you want as a file of its own, "
                    "or name it with `sheet=` in `io.read_bulk`."
                )
            if sheet is not None and sheet not in filled:
                raise ValueError(f"{path} has no table on a sheet {sheet!r}. Choose from {listed(filled)}.")
            rows = [list(map(_spelled, row)) for row in book[sheet or filled[0]].values] if filled else []
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, SyntaxError) as error:
        raise ValueError(f"{path} is truncated, or is not an xlsx file ({error}). Copy or save it again.") from error
    width = max(map(len, rows), default=0)
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(row + [""] * (width - len(row)) for row in rows)
    text.seek(0)
    return text


def _spelled(cell: object) -> str:
    if isinstance(cell, datetime.datetime):
        return cell.isoformat(" ").removesuffix(" 00:00:00")
    return "" if cell is None else str(cell).replace("\n", " ")


def check_sheet_size(rows: int, columns: int) -> None:
    """Refuse what a spreadsheet could not open."""
    if rows > _MAX_ROWS or columns > _MAX_COLUMNS:
        raise ValueError(
            f"A sheet holds {_MAX_ROWS:,} rows × {_MAX_COLUMNS:,} columns, and the table has {rows:,} × {columns:,}. "
            "Write a .csv or .tsv file."
        )


def write_sheet(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """Write a workbook of one sheet, in which no text is a formula."""
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    book = Workbook(write_only=True)
    page = book.create_sheet()

    def stored(value: object) -> object:
        if isinstance(value, float) and math.isinf(value):
            value = str(value)
        if not isinstance(value, str):
            return value
        if len(value) > _MAX_CHARACTERS or ILLEGAL_CHARACTERS_RE.search(value):
            raise ValueError(
                f"A cell of a sheet cannot hold {value[:40]!r}: it has control characters or is longer than "
                f"{_MAX_CHARACTERS:,}. Write a .csv or .tsv file."
            )
        cell = WriteOnlyCell(page, value)
        cell.data_type, cell.number_format = "s", "@"  # The format keeps it text when someone edits it.
        return cell

    with closing(page):
        for row in rows:
            page.append(list(map(stored, row)))
    book.save(path)
