"""Opening a matrix of either format, and choosing from it by name."""

import gzip
import zlib
from collections.abc import Iterable
from contextlib import suppress

import h5py
import pandas as pd

from .._storage.messages import listed
from ._files import PathLike, existing, is_gzip
from ._gct import Gct
from ._gctx import Gctx
from ._metadata import ids

type Source = Gct | Gctx
type Names = str | int | Iterable[str | int]


def open_matrix(path: PathLike) -> Source:
    """Open a GCT or GCTX file, whatever its name."""
    file = existing(path, "path")
    if is_gzip(file):
        # The text reader reports a damaged archive.
        with suppress(EOFError, zlib.error, gzip.BadGzipFile), gzip.open(file) as packed:
            if packed.read(4) == b"\x89HDF":
                raise ValueError(f"{file} is a gzipped GCTX, which cannot be read in parts. Unpack it with gunzip.")
    source = Gctx(file) if h5py.is_hdf5(file) else Gct(file)
    if "" in source.sample_ids:
        raise ValueError(f"{file} has a sample without an id. Name it, or correct the number of samples.")
    if source.sample_ids.has_duplicates:
        repeated = source.sample_ids[source.sample_ids.duplicated()].unique()
        raise ValueError(f"{file} repeats the sample ids {listed(repeated)}. Give each sample an id of its own.")
    return source


def requested(argument: str, names: Names) -> pd.Index:
    """Return one name or several as distinct text."""
    wanted = ids([names] if isinstance(names, str | bytes) or not isinstance(names, Iterable) else names).unique()
    if wanted.empty:
        raise ValueError(f"`{argument}` is empty. Name at least one, or pass None for all.")
    return wanted


def made_unique(names: Iterable[str]) -> pd.Index:
    """Let the first of a name keep it, and number the others."""
    result = list(names)
    taken = set(result)
    last: dict[str, int] = {}
    for position, name in enumerate(result):
        if name in last:
            while result[position] in taken:
                last[name] += 1
                result[position] = f"{name}-{last[name]}"
            taken.add(result[position])
        last.setdefault(name, 0)
    return pd.Index(result, dtype=str)
