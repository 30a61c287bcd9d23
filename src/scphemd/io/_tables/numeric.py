"""Tables of numbers as people save them, read with pandas' fast parser."""

import csv
import re
import warnings
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import TextIO

import pandas as pd

from .layout import NUMBER_LIKE, Layout, find_layout
from .metadata import NOT_A_NUMBER
from .text import checked_rows
from .workbook import open_table

_TOP_LINES = 120
_MISSING = sorted({spelling for word in NOT_A_NUMBER for spelling in (word, word.upper(), word.title())} | {"NaN"})
_FRACTION = {mark: re.compile(rf"[+-]?\d*[{mark}]\d+([eE][+-]?\d+)?") for mark in ".,"}
_GROUPED = r"[+-]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?"
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_AMBIGUOUS = (
    "has either a thousands separator or three decimals. Say which is the decimal mark, with `decimal='.'` or "
    "`decimal=','`, or save the table without thousands separators."
)


def read_numbers(
    path: Path,
    *,
    row_names: bool,
    decimal: str | None = None,
    sheet: str | None = None,
    text_columns: Callable[[list[str]], list[str]] = lambda names: [],
) -> pd.DataFrame:
    """Read CSV, TSV, either of them gzipped, or xlsx.

    A column is float64, with NaN for empty cells and NA, unless it is mostly text or `text_columns` picks it from
    the header: then it is stripped text. Text among numbers is an error. Repeated column names stay as they are.

    With `row_names`, the index is the first column, as text; where that is of numbers, a later one called gene or
    sample. Without, a first column that has no name holds the row names that R and pandas write, and is dropped.
    """
    with open_table(path, sheet) as file:
        layout = find_layout(path, list(islice(file, _TOP_LINES)), row_names=row_names)
        names, first = layout.names, layout.first
        has_index = row_names or not names[first]
        texts = set(text_columns(names))
        labels = [i for i, name in enumerate(names) if (has_index and i == first) or name in texts]
        top = [cell for row in layout.rows[:20] for i, cell in enumerate(row[:200]) if i not in labels]
        mark = decimal or ("," if _shows_mark(top, ",") else ".")
        table = _parse(path, file, layout, labels, mark)
        if decimal is None and mark == ".":
            others = (table[i].dropna().astype(str).str.strip() for i in _not_parsed(table) if i not in labels)
            if any(_shows_mark(cells.tolist(), ",") for cells in others):
                mark = ","
                table = _parse(path, file, layout, labels, mark)
            elif layout.separator != "," and any((table[i] % 1).any() for i in table.select_dtypes(float)):
                _refuse_points_for_thousands(path, file, layout, labels)
    for i in _not_parsed(table):
        cells = table[i].fillna("").astype(str).str.strip()
        table[i] = cells if i in labels else _numbers(path, cells, names[i], mark, grouped=decimal is not None)
    filled = table.notna() & table.ne("") if len(_not_parsed(table)) else table.notna()
    kept = [i for i, used in enumerate(filled.any()) if (used or names[i]) and not (has_index and i == first)]
    if unnamed := [i for i in kept if not names[i] and table[i].dtype.kind in "iuf"]:
        raise ValueError(f"{path}, line {layout.start:,}: column {unnamed[0] + 1:,} has no name. Name or remove it.")
    table = table.loc[filled.any(axis=1)]
    if table.empty:
        raise ValueError(f"{path} has a header but no rows. Download or export it again.")
    index = pd.Index(table[first], dtype=str).rename(names[first] or None) if row_names else pd.RangeIndex(len(table))
    table = table[kept].astype({i: float for i in kept if table[i].dtype.kind in "iu"})
    return table.set_axis(index).set_axis(pd.Index([names[i] for i in kept], dtype=str), axis=1)


def _shows_mark(cells: list[str], mark: str) -> bool:
    return any(_FRACTION[mark].fullmatch(cell) and not _THOUSANDS.fullmatch(cell) for cell in cells)


def _not_parsed(table: pd.DataFrame) -> list[int]:
    return [i for i, dtype in enumerate(table.dtypes) if dtype.kind not in "iuf"]


def _rewind(file: TextIO, layout: Layout) -> TextIO:
    file.seek(0)
    for _ in range(layout.start):
        file.readline()
    return file


def _numbered_rows(file: TextIO, layout: Layout) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(_rewind(file, layout), delimiter=layout.separator, skipinitialspace=True)
    return ((layout.start + reader.line_num, row) for row in reader if any(map(str.strip, row)))


def _parse(path: Path, file: TextIO, layout: Layout, labels: list[int], mark: str) -> pd.DataFrame:
    """Return the rows under their line numbers, and the columns under their positions."""

    def check_widths() -> None:
        for _ in checked_rows(path, _numbered_rows(file, layout), layout.names):
            pass

    columns = range(len(layout.names))
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            warnings.simplefilter("error", pd.errors.ParserWarning)
            table = pd.read_csv(
                _rewind(file, layout),
                sep=layout.separator,
                decimal=mark,
                names=columns,
                index_col=False,
                dtype=dict.fromkeys(labels, object),
                na_values={i: _MISSING for i in columns if i not in labels},  # type: ignore[misc]
                keep_default_na=False,
                skipinitialspace=True,
                skip_blank_lines=False,
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        check_widths()
        raise ValueError(
            f"{path} cannot be split into fields ({str(error).strip()}). Look for an unclosed quote or a stray "
            "separator; if the file is truncated, download it again."
        ) from error
    # pandas fills up short rows in silence, so they can hide wherever the last field is empty.
    last = table[max(i for i in columns if layout.names[i])]
    gaps = table[last.isna() | last.eq("")]
    if len(gaps) and (gaps.notna() & gaps.ne("")).any(axis=None):
        check_widths()
    return table.set_axis(table.index + layout.start + 1)


def _refuse_points_for_thousands(path: Path, file: TextIO, layout: Layout, labels: list[int]) -> None:
    """Refuse what may be counts written as 1.234: no other kind of fraction, and semicolons or whole numbers."""
    doubtful, suspect = None, layout.separator == ";"
    for line, row in _numbered_rows(file, layout):
        cells = [cell.strip() for i, cell in enumerate(row) if i not in labels]
        if _shows_mark(cells, "."):
            return
        suspect = suspect or any(cell.isdigit() and cell != "0" for cell in cells)
        doubtful = doubtful or next(((line, cell) for cell in cells if _THOUSANDS.fullmatch(cell)), None)
        if not suspect and line > _TOP_LINES:  # plainly three decimals throughout
            return
    if doubtful and suspect:
        raise ValueError(f"{path}, line {doubtful[0]:,}: {doubtful[1]!r} {_AMBIGUOUS}")


def _numbers(path: Path, cells: pd.Series, name: str, mark: str, *, grouped: bool) -> pd.Series:
    """Convert a column that the parser left as text, unless it is text."""
    missing = cells.str.casefold().isin(NOT_A_NUMBER)
    spelled = cells.str.replace("\u2212", "-")
    if mark == ",":
        spelled = spelled.str.translate(str.maketrans(",.", ".,"))
    if grouped:
        spelled = spelled.mask(spelled.str.fullmatch(_GROUPED), spelled.str.replace(",", ""))
    numbers = pd.to_numeric(spelled.mask(missing), errors="coerce").astype(float)
    wrong = cells[numbers.isna() & ~missing]
    if wrong.empty:
        return numbers
    distinct = cells[~missing].unique()
    if 2 * sum(bool(NUMBER_LIKE.fullmatch(cell)) for cell in distinct) < len(distinct):
        return cells
    line, value = next(wrong.items())
    if not NUMBER_LIKE.fullmatch(value):
        fault = "is not a number, as others in that column are. Correct it, or empty the cell if it is missing."
    elif mark == "," and "." in value:
        fault = "has a point, beside decimal commas. Save the table with one decimal mark and no thousands separators."
    elif _THOUSANDS.fullmatch(value):
        fault = _AMBIGUOUS
    else:
        fault = "is a formatted number. Save the table with plain numbers: no thousands separators or percent signs."
    raise ValueError(f"{path}, line {line:,}, column {name!r}: {value!r} {fault}")
