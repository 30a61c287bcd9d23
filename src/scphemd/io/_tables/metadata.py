"""Turning metadata fields into columns that AnnData can store."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from scphemd._utils import listed
from scphemd.io._files import note

from .spelling import NOT_A_NUMBER, plain

type Fields = Iterable[tuple[object, np.ndarray | pd.Series]]
MISSING = -666

_MISSING_TEXT = re.compile(r"(-666(\.0*)?)?")
# No leading zeros, and no more digits than a float holds: 007 and barcodes are labels.
_NUMBER = re.compile(r"[+-]?((0|[1-9]\d{0,14})(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
# Clones are named by plate and well, as 2E10. Programs write an exponent with a sign or a small e.
_CLONE = re.compile(r"[1-9]\d*E\d\d?")
LABEL_COLUMN = re.compile(r"(.*_)?(id|i?name|symbol|plate|well)|cell_line|perturbation|specimen")


def text(value: object) -> str:
    """Spell a cell. Whole numbers lose their `.0`, since MATLAB and R store ids as floats."""
    if isinstance(value, bytes):
        value = value.decode("utf-8", errors="replace")
        if "<U+" in value:  # R's spelling, in GCTX, of what is not ASCII
            value = re.sub(r"<U\+((?:0*|10|0*[0-9A-F])[0-9A-F]{4})>", lambda code: chr(int(code[1], 16)), value)
    elif isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    return str(value).strip()


def ids(values: Iterable[object]) -> pd.Index:
    """Make an index of text."""
    return pd.Index([text(value) for value in values], dtype=str)


def check_samples(where: object, names: pd.Index, remedy: str = "") -> None:
    """Require a name of its own for each sample."""
    if "" in names:
        raise ValueError(f"{where} has a sample without a name. Name or remove it.")
    if len(repeated := names[names.duplicated()].unique()):
        raise ValueError(f"{where} repeats the sample names {listed(repeated)}. Give each its own{remedy}.")


def without_point(name: str) -> str:
    """Turn 5720.0 back into 5720, in an id that was saved as a float."""
    return re.sub(r"^(\d+)\.0+$", r"\1", name) if name.endswith("0") else name


def labels(values: np.ndarray | pd.Series) -> "pd.Categorical[Any]":
    """Read a field as text, with -666 and empty cells missing."""
    codes, distinct = pd.factorize(values)
    texts = [text(value) for value in np.asarray(distinct)]
    categories = pd.Index(sorted(name for name in set(texts) if not _MISSING_TEXT.fullmatch(name)), dtype=str)
    return pd.Categorical.from_codes(np.append(categories.get_indexer(pd.Index(texts)), -1)[codes], categories)


def column(name: str, values: np.ndarray | pd.Series) -> np.ndarray | pd.Categorical:
    """Read a field as numbers if it holds nothing else and its name is not that of a label."""
    if LABEL_COLUMN.fullmatch(plain(name)) or isinstance(values.dtype, pd.CategoricalDtype):
        return labels(values)
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf":
        numbers = np.asarray(values)
        if numbers.dtype == np.float32:
            # By way of the shortest decimal, so that a dose of 0.1 equals 0.1.
            distinct, codes = np.unique(numbers, return_inverse=True)
            numbers = distinct.astype(str).astype(float)[codes]
        return np.where(numbers == MISSING, np.nan, numbers) if (numbers == MISSING).any() else numbers
    field = labels(values)
    known = [name for name in field.categories if name.casefold() not in NOT_A_NUMBER]
    if not known or not all(map(_NUMBER.fullmatch, known)):
        return field
    # Visits 1.9 and 1.10 count on, and 1.1 and 1.10 are two.
    spellings, parts = set(map(without_point, known)), {number.partition(".")[2] for number in known}
    tens = {number[:-2] for number in known if number.endswith(".10")}
    counts_on = all(part[:1] > "0" for part in parts) and any(number[:-1] in tens for number in known)
    is_numbering = counts_on or len(set(map(float, spellings))) < len(spellings)
    if (is_numbering or all(map(_CLONE.fullmatch, known))) and not re.search("dose|conc", plain(name)):
        kind = "numbering such as 1.1 and 1.10" if is_numbering else f"names such as {known[0]}, and no plain number"
        note(f"The column {name!r} is read as text, since it has {kind}.")
        return field
    numbers = np.array([np.nan if c.casefold() in NOT_A_NUMBER else float(c) for c in (*field.categories, "")])
    numbers = numbers[field.codes]
    whole = all(name.lstrip("+-").isdigit() for name in known) and not np.isnan(numbers).any()
    return numbers.astype(np.int64) if whole else numbers


def frame(fields: Fields, index: pd.Index, rows: np.ndarray | slice = slice(None)) -> pd.DataFrame:
    """Keep `rows` of each field. A field's type is that of all its rows, and categories stay labels."""
    columns: dict[str, np.ndarray | pd.Categorical] = {}
    for given, values in fields:
        # HDF5 and zarr take a slash for a subgroup, and anndata reserves `_index`.
        name = re.sub(r"[/\\]", "_", text(given))
        name = name if name.strip(".") else "unnamed"
        while name in columns or name == "_index":
            name += "_"
        kept = column(name, values)[rows]
        columns[name] = kept.remove_unused_categories() if isinstance(kept, pd.Categorical) else kept
    return pd.DataFrame(columns, index=index[rows])
