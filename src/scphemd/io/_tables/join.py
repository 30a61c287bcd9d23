"""Matching a table of metadata to the samples, files, wells or genes that it describes."""

import re
import unicodedata
from collections.abc import Callable, Sequence

import pandas as pd

from scphemd._utils import check_choice, listed, warn
from scphemd.io._files import PathLike, existing, note

from .metadata import LABEL_COLUMN, frame, text, without_point
from .numbers import marks_shown, with_points
from .spelling import NOT_A_NUMBER, NUMBER_LIKE, SPREADSHEET_ERROR, plain, unescaped
from .table import Table

type Info = PathLike | pd.DataFrame
type Match = Callable[[str], str]

_NO_LABEL = re.compile(rf"nan|NaN|N/A|n/a|NULL|<NA>|{SPREADSHEET_ERROR.pattern}")
_PERSON = re.compile("donor|patient|subject|sample")
# Dates, versions and lists of numbers are labels, though they have only digits and marks.
_NOT_A_QUANTITY = re.compile(r"0\d.*|.*%|\d+([.,]\d{1,2}[.,].*|\s+\d{1,2}(\s.*)?|,\s.*)")


def origin(info: Info, argument: str) -> str:
    """Name a table in a message."""
    return f"`{argument}`" if isinstance(info, pd.DataFrame) else f"`{argument}` ({info})"


def keyed(
    info: Info, argument: str, ids: pd.Index, keys: Sequence[str], decimal: str | None, match: Match = without_point
) -> pd.DataFrame:
    """Return the typed table under its ids, each once. The index is named for the column that it came from.

    That is the first of `keys` with some of `ids`, or else the column with the most. `match` turns entries into ids.
    """
    check_choice("decimal", decimal, (".", ","), optional=True)
    known, source = set(ids), None

    def resolved(entry: str) -> str:
        return entry if entry in known else match(unescaped(entry))

    if isinstance(info, pd.DataFrame):
        table = info
    else:
        source = Table(existing(info, argument), lambda name: plain(name) in keys, lambda cell: resolved(cell) in known)
        table = source.read()
    names = [unescaped(source.names[i]) for i in table.columns.to_numpy()] if source else list(table.columns)
    columns = {i: (plain(name), table.iloc[:, i]) for i, name in enumerate(names)}
    # Row numbers must not be taken for ids.
    if not source and (table.index.dtype.kind not in "iu" or plain(table.index.name) in keys or not columns):
        columns[-1] = plain(table.index.name), table.index.to_series()
    named = [i for key in keys for i in columns if columns[i][0] == key]
    # A Level 5 table lists the wells behind each signature; they are not what its rows are.
    if any(columns[i][0] == "sig_id" for i in named):
        columns = {i: columns[i] for i in named if columns[i][0] != "distil_id"}

    def entries(i: int) -> pd.Index:
        return pd.Index([resolved(text(entry)) for entry in columns[i][1].to_numpy()], dtype=str)

    key = next((i for i in named if i in columns and known.intersection(entries(i))), None)
    if key is None:
        others = [i for i in columns if not (named and all(map(str.isdigit, entries(i))))]  # nor counts or flags
        key = max([*named[:1], *others], key=lambda i: len(known.intersection(entries(i))))
    index, where = entries(key), origin(info, argument)
    if not known.intersection(index):
        found = f"The data has {listed(ids, 3)}; the table has {listed(index, 3)}"
        remedy = f"Name them alike in a column {keys[0]!r}, or for LINCS, use the same release and level"
        raise ValueError(f"{where} shares no name with the data. {found}. {remedy}.")
    if source and "" in index:
        note(f"{source.where(table.index[index == ''][0])}: left out this row, and any other with no {names[key]!r}.")
        table, index = table[index != ""], index[index != ""]
    fields = [(name, table.iloc[:, i]) for i, name in enumerate(names)]
    if source:
        # Between semicolons, one column's 1.1 may be a label, and says nothing of another's 1.000.
        shown = marks_shown(cell for row in source.top for cell in row) - set("." * (source.separator == ";"))
        for i, (name, cells) in enumerate(fields):
            spelled = cells.map(unescaped if i == key else _respelled(source, name, cells, shown, decimal))
            is_text = any(unescaped(cell) not in (cell, "NA") for cell in cells.unique())
            fields[i] = name, spelled.astype("category") if is_text else spelled
    table = frame(fields, index)
    table.index = index.rename(table.columns[key] if key >= 0 else None)
    if index.has_duplicates:
        table = table[~table.reset_index(allow_duplicates=True).duplicated().to_numpy()]
        if len(conflicts := table.index[table.index.duplicated()].intersection(ids)):
            raise ValueError(f"{where} has rows that disagree for {listed(conflicts)}. Keep one each.")
    return table[~table.index.duplicated()]


def _respelled(source: Table, name: str, cells: pd.Series, shown: set[str], decimal: str | None) -> dict[str, str]:
    """Map a column's cells to labels as they were meant, or to numbers with decimal points."""
    spelled = {cell: unescaped(cell) for cell in cells.unique()}
    filled = [cell for cell in spelled if cell.casefold() not in NOT_A_NUMBER]
    numbers = [cell for cell in filled if NUMBER_LIKE.fullmatch(cell) and not _NOT_A_QUANTITY.fullmatch(cell)]
    is_label = LABEL_COLUMN.fullmatch(plain(name))
    if numbers and not is_label:
        others = [cell for cell in set(filled).difference(numbers) if not SPREADSHEET_ERROR.fullmatch(cell)]
        if not others:
            if source.separator != ";" and marks_shown(numbers) == {","}:
                note(f"{source.path}: the commas in the column {name!r} are read as decimal marks.")
            return spelled | {"NA": ""} | with_points(source, cells, shown, decimal)
        if len(others) < len(numbers) and not any(cell.startswith(("0", "'")) for cell in others):
            warn(f"{source.path}: the column {name!r} is read as text, since it has {listed(others, 3)} among numbers.")
    # Excel may quote decimal commas between tabs, as we quote labels.
    if not is_label and (commas := [cell[1:] for cell in filled if re.fullmatch(r"'\d+,\d+", cell)]):
        (warn if numbers else note)(f"{source.path}: {name!r} is read as text, since {listed(commas, 3)} are quoted.")
    # R writes a missing value as a bare NA. Only where text is not quoted may that be the name of one specimen.
    is_name = not source.quotes_all_text and (is_label or _PERSON.fullmatch(plain(name))) and cells.eq("NA").sum() == 1
    if "NA" in spelled and not is_name:
        spelled["NA"] = ""
        if filled and not source.quotes_all_text:
            note(f'{source.path}: NA in the column {name!r} is read as missing. For a label, write "NA" in quotes.')
    return spelled | dict.fromkeys({"#N/A"} & set(spelled), "")


def described(table: pd.DataFrame, ids: pd.Index, say: Callable[[str], None]) -> pd.DataFrame:
    """Return a row for each sample or file, and warn of those without one."""
    if len(spare := table.index.difference(ids, sort=False)):
        say(f"`metadata` has rows for {listed(spare)}, which are not in the data.")
    if len(absent := ids.difference(table.index, sort=False)):
        warn(f"`metadata` has no row for {listed(absent)}. They are kept, with missing values.")
    report_slips(table := aligned(table, ids), "`metadata`")
    return table


def report_slips(table: pd.DataFrame, where: str) -> None:
    """Warn of labels that look like two spellings of one, or like a missing value."""
    for name, column in table.select_dtypes("category").items():
        labels = column.cat.categories
        folded = pd.Index([unicodedata.normalize("NFKC", label).casefold().rstrip(".") for label in labels])
        if len(twins := labels[folded.duplicated(keep=False)]):
            warn(f"{where} has {listed(twins)} in {name!r}, which count as different.")
        if len(labels) > 1 and (gaps := [label for label in labels if _NO_LABEL.fullmatch(label)]):
            warn(f"{where} has {listed(gaps)} in {name!r}, which count as labels. Empty the cells that are missing.")


def aligned(table: pd.DataFrame, ids: pd.Index) -> pd.DataFrame:
    """Return a row for each id, of missing values where the table has none, in types that can be stored."""
    result = table.reindex(ids).rename_axis(None)
    for name, column in result.items():
        if isinstance(column.dtype, pd.CategoricalDtype):
            result[name] = column.cat.remove_unused_categories()
        elif table[name].dtype == bool and column.hasnans:
            result[name] = column.eq(True) if name == "landmark" else column.astype("boolean")
    return result
