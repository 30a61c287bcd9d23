"""Finding the separator and the header of a table of numbers, whose column names are not known beforehand."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from .metadata import NOT_A_NUMBER

# Any spelling of a number. Whether it can be read is decided later.
NUMBER_LIKE = re.compile(r"[+\-\u2212]?[.,]?\d[\d.,'\u2019\s]*([eE][+-]?\d+)?%?")
_CORNER = re.compile(r"(\D*[\W_])?(gene|symbol|name|sample|specimen|mixture|probe|feature|ensembl|entrez|id)\D*", re.I)


@dataclass(frozen=True)
class Layout:
    """How a table is laid out."""

    separator: str
    start: int  # lines before the first row, the header included
    first: int  # the column that names the rows, if one does
    names: list[str]  # one for each field of a row
    rows: list[list[str]]  # the first few


def find_layout(path: Path, lines: list[str], *, row_names: bool) -> Layout:
    """Work out the layout from the first lines."""
    splits = {sep: [_fields(line, sep) for line in lines] for sep in "\t;, "}
    separator = max(splits, key=lambda sep: len(_body(splits[sep])))
    if not _body(splits[separator]) and not row_names:
        separator = ","  # a single column
    rows = splits[separator]
    body = _body(rows) or [row for row in rows if len(row) == 1 and not row_names and NUMBER_LIKE.fullmatch(row[0])]
    if not body:
        raise ValueError(
            f"{path} has no rows of numbers; it starts with {''.join(lines).strip()[:120]!r}. Check that it is the "
            "right table and complete, and that tabs, commas or semicolons separate its columns."
        )
    columns = list(zip(*body[len(body) // 2 :], strict=True))
    first = next(i for i, cells in enumerate(columns) if any(cells))
    numeric = [i for i, cells in enumerate(columns) if any(map(NUMBER_LIKE.fullmatch, cells))]
    starts_with_numbers = first in numeric
    numeric = [i for i in numeric if i > first or not row_names] or numeric

    def aligned(row: list[str]) -> list[str]:
        # R leaves the column of row names out of the header.
        short = len(row) == len(columns) - 1 and (any(columns[-1]) or not row[-1:] or not row[-1])
        return ([""] * short + row + [""] * len(columns))[: max(len(columns), len(row))]

    def named(row: list[str]) -> int:
        return sum(bool(row[i]) for i in numeric)

    def is_data(row: list[str]) -> bool:
        return all(NUMBER_LIKE.fullmatch(row[i]) or row[i].casefold() in NOT_A_NUMBER for i in numeric)

    # Of the lines above the numbers, the header is the first of the fullest; titles and comments have fewer fields.
    above: list[tuple[int, list[str]]] = []
    for number, row in enumerate(map(aligned, rows)):
        if 2 * named(row) >= len(numeric) and is_data(row):
            # Samples may be called 1, 2, 3, so a line of numbers is the header if it starts like one.
            wide = [other for _, other in above if 2 * named(other) >= len(numeric)]
            if row[first]:
                has_header = any(other[first] and other[numeric[-1]] for other in wide)
                is_header = not has_header and bool(
                    _CORNER.fullmatch(row[first]) or any(re.match(r"0\d", row[i]) for i in numeric)
                )
            else:
                is_header = not wide
            if row_names and is_header:
                above = [(number, row)]
            break
        if named(row):
            above.append((number, row))
    if not above:
        raise ValueError(
            f"{path} has no header above its numbers; it starts with {''.join(lines).strip()[:60]!r}. Add a line that "
            "names the columns" + (", and call the first one 'gene' or 'sample'." if row_names else ".")
        )
    number, names = max(above, key=lambda pair: (named(pair[1]), len(numeric) == 1 and bool(pair[1][first])))
    names = [name for name, _ in zip_longest(names, columns, fillvalue="")]
    rows = [row for row in rows[number + 1 :] if any(row)]
    first = next(i for i, name in enumerate(names) if name or any(any(row[i : i + 1]) for row in rows))
    if row_names and starts_with_numbers and names[first] and not _CORNER.fullmatch(names[first]):
        first = next((i for i, name in enumerate(names) if i not in numeric and _CORNER.fullmatch(name)), first)
    return Layout(separator, number + 1, first, names, rows)


def _fields(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:  # With the wrong separator, a long line is one field that is too large.
        return []


def _body(rows: list[list[str]]) -> list[list[str]]:
    """Return the rows with numbers that have the usual number of fields."""
    rows = [row for row in rows if len(row) > 1 and any(map(NUMBER_LIKE.fullmatch, row))]
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda n: (widths[n], n), default=0)
    return [row for row in rows if len(row) == width]
