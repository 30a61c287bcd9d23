"""One file a specimen: listing the files, and joining their metadata."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from natsort import natsorted

from scphemd._utils import listed, warn
from scphemd.io._files import PathLike, allocate, existing, open_text
from scphemd.io._tables.metadata import frame, labels, text
from scphemd.io._tables.text import plain, read_table

_EXTENSION = re.compile(r"(\.(fcs|lmd|csv|tsv|txt|xlsx|gz))+$", re.IGNORECASE)
_KEYS = ("file", "file_name", "filename", "fcs_file", "fcs_filename", "path", "specimen", "sample_id", "sample")


def list_files(paths: PathLike | Iterable[PathLike], suffixes: tuple[str, ...], metadata: object) -> dict[str, Path]:
    """Name each file by its path below the folder that they all share."""
    table = Path(metadata).expanduser().resolve() if isinstance(metadata, str | os.PathLike) else None
    files = []
    for given in [paths] if isinstance(paths, str | os.PathLike) or not isinstance(paths, Iterable) else paths:
        if isinstance(given, str | os.PathLike) and (folder := Path(given).expanduser()).is_dir():
            found = [file for file in folder.iterdir() if _is_specimen(file, suffixes) and file.resolve() != table]
            if not found:
                raise FileNotFoundError(f"{folder} has no file that ends in {listed(suffixes)}. Pass a list of files.")
            files += natsorted(sorted(found), key=lambda file: file.name)
        else:
            files.append(existing(given, "paths"))
    if not files:
        raise ValueError("`paths` is empty. Pass a file, a list of files or a folder.")
    absolute = [Path(os.path.abspath(file)) for file in files]
    names = [file.name for file in absolute]
    if len(set(map(_stem, names))) < len(names):
        root = os.path.commonpath([file.parent for file in absolute])
        names = [file.relative_to(root).as_posix() for file in absolute]
    if twice := [stem for stem, n in Counter(map(_stem, names)).items() if n > 1]:
        raise ValueError(f"`paths` has more than one file for {listed(twice)}. Pass a list with each specimen once.")
    return dict(zip(names, files, strict=True))


def describe_files(names: Sequence[str], metadata: PathLike | pd.DataFrame | None) -> pd.DataFrame:
    """Return a row for each file: `specimen`, `file`, and the columns of the metadata."""
    specimens = [_stem(name) for name in names]
    others = pd.DataFrame(index=range(len(names)))
    if metadata is not None:
        table, key = _metadata_table(metadata)
        rows = _rows(names, table.iloc[:, key])
        headers = [plain(name) for name in table.columns]
        if "specimen" in headers and headers[key] != "specimen":
            given = labels(table.iloc[:, headers.index("specimen")]).take(rows, allow_fill=True)
            unnamed = {stem for stem, name in zip(specimens, given, strict=True) if pd.isna(name)}
            if clash := unnamed & set(given.dropna()):
                raise ValueError(f"`metadata` gives the specimen {listed(clash)} to another file. Name every specimen.")
            specimens = [stem if pd.isna(name) else name for stem, name in zip(specimens, given, strict=True)]
        kept = [i for i, header in enumerate(headers) if header not in ("", "specimen", "file")]
        fields = ((table.columns[i], table.iloc[:, i]) for i in kept)
        others = frame(fields, pd.RangeIndex(len(table)), np.arange(len(table))).reindex(rows).reset_index(drop=True)
        # Booleans with a gap have become objects, which cannot be stored.
        others = others.astype({name: "boolean" for name in others if others[name].dtype == object})
    others.insert(0, "specimen", pd.Series(specimens, others.index, pd.CategoricalDtype(pd.Index(specimens).unique())))
    others.insert(1, "file", pd.Series(names, others.index, pd.CategoricalDtype(pd.Index(names))))
    return others


def with_cells(counts: dict[str, int]) -> list[str]:
    """Return the files that are not empty, and report the rest."""
    empty = [name for name, count in counts.items() if not count]
    if len(empty) == len(counts):
        raise ValueError(f"There are no cells in {listed(empty)}. Export them again.")
    if empty:
        warn(f"Left out {listed(empty)}, with no cells.")
    return [name for name, count in counts.items() if count]


def cell_matrix(n_cells: int, n_channels: int) -> np.ndarray:
    """Allocate the result, or refuse."""
    try:
        return allocate(Path(), (n_cells, n_channels), "")
    except ValueError:
        raise ValueError(
            f"{n_cells:,} cells × {n_channels:,} channels need {4e-9 * n_cells * n_channels:.3g} GB of memory, which "
            "is more than is available. Read fewer files at a time, and write each part to disk."
        ) from None


def cell_table(files: pd.DataFrame, counts: dict[str, int]) -> pd.DataFrame:
    """Repeat each file's row for its cells, which are named by file and position."""
    obs = files.take(np.repeat(np.arange(len(files)), list(counts.values())))
    stems = {_stem(name): count for name, count in counts.items()}
    obs.index = pd.Index([f"{stem}_{i}" for stem, count in stems.items() for i in range(count)], dtype=str)
    for name in obs.select_dtypes("category"):
        obs[name] = obs[name].cat.remove_unused_categories()
    return obs


def _is_specimen(file: Path, suffixes: tuple[str, ...]) -> bool:
    name = file.name.casefold()
    # macOS and Excel leave `._name` and `~$name` beside the real files.
    return name.endswith(suffixes) and not name.startswith((".", "~$")) and _stem(name) != "metadata" and file.is_file()


def _stem(name: str) -> str:
    return _EXTENSION.sub("", name)


def _metadata_table(metadata: PathLike | pd.DataFrame) -> tuple[pd.DataFrame, int]:
    if isinstance(metadata, pd.DataFrame):
        table = metadata
        if plain(table.index.name) in _KEYS and table.index.name not in table.columns:
            table = table.reset_index()
        elif not any(plain(name) in _KEYS for name in table.columns) and not isinstance(table.index, pd.RangeIndex):
            table = table.reset_index(names="file")
    else:
        path = existing(metadata, "metadata")
        table = read_table(path, _KEYS)
        _refuse_points_for_thousands(path)
    headers = [plain(name) for name in table.columns]
    for key in _KEYS:
        if key in headers:
            distinct = table[~table.astype(str).duplicated()]
            return distinct, headers.index(key)
    raise KeyError(f"`metadata` has the columns {listed(table.columns)}. Add one named 'file', with the file names.")


def _refuse_points_for_thousands(path: Path) -> None:
    """Where semicolons separate the fields, a dose of 1.000 may be a thousand."""
    with open_text(path) as file:
        cells = [cell.strip(' "\r\n') for line in file if ";" in line for cell in line.split(";")]
    pointed = [cell for cell in cells if re.fullmatch(r"[+-]?\d*\.\d+", cell)]
    if pointed and all(re.fullmatch(r"[+-]?[1-9]\d{0,2}\.\d{3}", cell) for cell in pointed):
        raise ValueError(
            f"{path}: {pointed[0]!r} has either a thousands separator or three decimals. Save the table without "
            "thousands separators, and with decimal commas between semicolons or decimal points between commas."
        )


def _rows(names: Sequence[str], column: pd.Series) -> np.ndarray:
    """Return each file's row, or -1. An entry may have more folders in front of it than the file's name has."""
    stems = [_stem(name) for name in names]
    exact = {stem: i for i, stem in enumerate(stems)}
    folded = {stem.casefold(): i for i, stem in enumerate(stems)}
    entries = [text(value) for value in column]
    rows, spare = np.full(len(names), -1), []
    for row, entry in enumerate(entries):
        parts = re.split(r"[/\\]", _stem(entry))
        tails = ("/".join(parts[i:]) for i in range(len(parts)))
        file = next((exact.get(tail, folded[tail.casefold()]) for tail in tails if tail.casefold() in folded), None)
        if file is None:
            spare.append(entry)
        elif rows[file] >= 0:
            raise ValueError(f"`metadata` has rows for {names[file]!r} that differ. Keep one of them.")
        else:
            rows[file] = row
    if (rows < 0).all():
        raise ValueError(
            f"`metadata` names none of the files: its column {column.name!r} has {listed(entries, 3)}, and the files "
            f"are {listed(names, 3)}. Put the file names in a column named 'file'."
        )
    if missing := [name for name, row in zip(names, rows, strict=True) if row < 0]:
        warn(f"`metadata` has no row for {listed(missing)}. Their cells are kept, with missing values.")
    if spare:
        warn(f"`metadata` has rows for {listed(spare)}, which are not among the files.")
    return rows
