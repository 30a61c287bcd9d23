"""Workbooks, read as text so that one parser serves every format, and what spreadsheets do to names."""

import csv
import datetime
import io
import math
import re
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TextIO

from scphemd._utils import listed, warn
from scphemd.io._files import open_text

_MAX_ROWS, _MAX_COLUMNS, _MAX_CHARACTERS = 1_048_576, 16_384, 32_767
_MONTH = (
    "(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|nov(ember)?"
    "|dec(ember)?|mrz|mär|mai|okt|dez)"
)
_DATE = re.compile(
    rf"\d\d?(-|\. ?| ){_MONTH}\.?([- ]\d+)?|{_MONTH}[- ]\d\d|\d{{1,4}}([-/.]\d{{1,4}}){{2}}([ T][\d:]+)?", re.IGNORECASE
)
_DAY_COUNT = re.compile(r"(3[6-9]|4\d)\d{3}")  # the years 1998 to 2036, in a cell that lost its date format
_CONVERTED = re.compile(
    rf"""[=+\-@\t\r\n].*                          # formulas
    | [\d\s.,:/%$€£()+-]*\d[\d\s.,:/%$€£()+-]*    # numbers, dates, times and amounts
    | [\d.,]+e[+-]?\d+
    | [\d\s:]+[ap]m | [\d:]+\s[ap]
    | \d+[\s./-]*{_MONTH}[\d\s.,/-]* | {_MONTH}[\s./-]*\d[\d\s.,/-]*
    | true | false | \#.*[!?] | \#?n/?a | nan | null | none""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
_SHOWN_AS_WRITTEN = re.compile(r"0|[1-9]\d{0,10}")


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


def report_dates(symbols: Collection[str], where: str) -> None:
    """Warn of genes such as SEPT2 and MARCH1 that have become dates."""
    dates = [symbol for symbol in symbols if _DATE.fullmatch(symbol)]
    numbers = [symbol for symbol in symbols if symbol.isdigit()]
    if 2 * len(numbers) < len(symbols) and all(map(_DAY_COUNT.fullmatch, numbers)):  # else they are Entrez ids
        dates += numbers
    if dates:
        warn(
            f"A spreadsheet turned gene symbols into dates: {listed(dict.fromkeys(dates))}. They will match no gene. "
            f"Use {where} as it was before a spreadsheet saved it."
        )


def escaped(label: str) -> str:
    """Put an apostrophe before a label that a spreadsheet would run or change, or a program take for missing."""
    bare = label.lstrip("' ")
    return f"'{label}" if _CONVERTED.fullmatch(bare) and not _SHOWN_AS_WRITTEN.fullmatch(bare) else label


def unescaped(label: str) -> str:
    """Undo `escaped`."""
    return label[1:] if label.startswith("'") and escaped(label[1:]) == label else label
