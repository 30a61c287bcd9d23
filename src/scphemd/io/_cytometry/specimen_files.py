"""One file a specimen: listing the files, and joining their metadata."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from natsort import natsorted

from scphemd._utils import listed, warn
from scphemd.io._files import PathLike, existing, require_room
from scphemd.io._tables.join import Info, described, keyed
from scphemd.io._tables.spelling import plain

_EXTENSION = re.compile(r"(\.(fcs|lmd|csv|tsv|txt|xlsx|gz))+$", re.IGNORECASE)
_KEYS = ("file", "file_name", "filename", "fcs_file", "fcs_filename", "path", "specimen", "sample_id", "sample")


def list_files(paths: PathLike | Iterable[PathLike], suffixes: tuple[str, ...], *tables: object) -> dict[str, Path]:
    """Name each file by its path below the folder that they all share. `tables` are not specimens."""
    others = {Path(table).expanduser().resolve() for table in tables if isinstance(table, str | os.PathLike)}
    files = []
    for given in [paths] if isinstance(paths, str | os.PathLike) or not isinstance(paths, Iterable) else paths:
        if isinstance(given, str | os.PathLike) and (folder := Path(given).expanduser()).is_dir():
            found = [file for file in folder.iterdir() if _is_specimen(file, suffixes) and file.resolve() not in others]
            if not found:
                raise FileNotFoundError(f"{folder} has no file that ends in {listed(suffixes)}. Pass a list of files.")
            files += natsorted(sorted(found), key=lambda file: file.name)
        else:
            files.append(existing(given, "paths"))
    if not files:
        raise ValueError("`paths` is empty. Pass a file, a list of files or a folder.")
    absolute = [Path(os.path.abspath(file)) for file in files]
    names = [file.name for file in absolute]
    if len(set(map(stem, names))) < len(names):
        root = os.path.commonpath([file.parent for file in absolute])
        names = [file.relative_to(root).as_posix() for file in absolute]
    if twice := [name for name, n in Counter(map(stem, names)).items() if n > 1]:
        raise ValueError(f"`paths` has more than one file for {listed(twice)}. Pass a list with each specimen once.")
    return dict(zip(names, files, strict=True))


def describe_files(names: Sequence[str], metadata: Info | None, decimal: str | None) -> dict[Any, Any]:
    """Return columns with a value for each file: `specimen`, `file`, and those of the metadata."""
    specimens, files = [stem(name) for name in names], pd.Index(names, dtype=str)
    columns = {}
    if metadata is not None:
        # A file's own spelling comes first, since two may differ only in letter case.
        spellings = {spell(stem(name)): name for spell in (_folded, str) for name in names}

        def file_of(entry: str) -> str:
            parts = re.split(r"[/\\]", stem(entry))  # It may have more folders in front than the file's name has.
            tails = (spell("/".join(parts[i:])) for i in range(len(parts)) for spell in (str, _folded))
            return next((spellings[tail] for tail in tails if tail in spellings), entry)

        others = described(table := keyed(metadata, "metadata", files, _KEYS, decimal, file_of), files, warn)
        for column in [name for name in others if plain(name) == "specimen" and name != table.index.name][:1]:
            given = others[column]
            if clash := set(files[given.isna()].map(stem)) & set(given.dropna()):
                raise ValueError(f"`metadata` gives the specimen {listed(clash)} to another file. Name every specimen.")
            specimens = [own if pd.isna(name) else name for own, name in zip(specimens, given, strict=True)]
        columns = {name: others[name].array for name in others if plain(name) not in ("unnamed", "specimen", "file")}
    in_order = pd.Categorical(specimens, list(dict.fromkeys(specimens)))
    return {"specimen": in_order, "file": pd.Categorical.from_codes(np.arange(len(files)), files), **columns}


def cell_matrix(n_cells: int, n_channels: int) -> np.ndarray:
    """Allocate the result, or refuse."""
    require_room(f"{n_cells:,} cells × {n_channels:,} channels", 4 * n_cells * n_channels, "Read fewer files at once.")
    return np.empty((n_cells, n_channels), dtype=np.float32)


def cell_table(files: dict[Any, Any], counts: dict[str, int]) -> pd.DataFrame:
    """Repeat each file's row for its cells, which are named by file and position."""
    sizes = np.array(list(counts.values()))
    index = [f"{name}_{i}" for name, count in zip(map(stem, counts), sizes, strict=True) for i in range(count)]
    if not sizes.all():
        files = {name: values[sizes > 0] for name, values in files.items()}
        files |= {key: one.remove_unused_categories() for key, one in files.items() if isinstance(one, pd.Categorical)}
    return pd.DataFrame({name: one.repeat(sizes[sizes > 0]) for name, one in files.items()}, pd.Index(index, dtype=str))


def _is_specimen(file: Path, suffixes: tuple[str, ...]) -> bool:
    name = file.name.casefold()
    # macOS and Excel leave `._name` and `~$name` beside the real files.
    return name.endswith(suffixes) and not name.startswith((".", "~$")) and stem(name) != "metadata" and file.is_file()


def stem(name: str) -> str:
    """Return the name of a file without its extensions."""
    return _EXTENSION.sub("", name)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
