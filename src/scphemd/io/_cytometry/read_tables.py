"""Cells exported as one table a specimen."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._utils import check_choice, listed, warn
from scphemd.io._files import PathLike
from scphemd.io._tables.metadata import frame
from scphemd.io._tables.numeric import read_numbers

from .channel_alignment import Columns, align
from .specimen_files import cell_matrix, cell_table, describe_files, list_files

_SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".txt.gz", ".xlsx")


def read_tables(
    paths: PathLike | Iterable[PathLike],
    *,
    metadata: PathLike | pd.DataFrame | None = None,
    rename: Mapping[str, str] | None = None,
    decimal: Literal[".", ","] | None = None,
) -> AnnData:
    r"""Read tables of cells × channels, one a specimen, as Cytobank and FlowJo export them.

    The result takes 4 bytes a value, and reading takes up to twice that. Values are kept as they were exported, with
    no compensation or transform.

    Parameters
    ----------
    paths
        A file, a list of files, or a folder, whose `.csv`, `.tsv`, `.txt` (gzipped or not) and `.xlsx` files are
        read, apart from the metadata table.
    metadata
        A table with a row for each file, named in a column `file` with or without its extension. A column `specimen`
        names the specimens, which otherwise take their files' names.
    rename
        New marker names, by channel or by marker. Applied before the files are aligned.
    decimal
        The decimal mark, `"."` or `","`, for tables whose numbers leave it in doubt.

    Returns
    -------
    Cells, with float32 values of the channels that all files share. `obs` has `specimen`, `file`, the metadata and
    the tables' columns of text. `var` has `channel`, `kind` and `analysed` (true for markers).

    Examples
    --------
    >>> import pathlib, tempfile, scphemd as ph
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = pathlib.Path(folder, "A1.csv").write_text("Time,142Nd_CD19\n1,20.5\n2,30\n")
    ...     cells = ph.io.read_tables(folder)
    >>> cells.var["analysed"].to_dict()
    {'Time': False, 'CD19': True}
    """
    check_choice("decimal", decimal, (".", ","), optional=True)
    files = list_files(paths, _SUFFIXES, metadata)
    rows = describe_files(list(files), metadata)
    columns, blocks, texts = {}, {}, []
    for name, path in files.items():
        columns[name], blocks[name], text = _read(path, decimal)
        texts.append(text)
    var, positions = align(columns, rename)

    counts = {name: len(block) for name, block in blocks.items()}
    values = cell_matrix(sum(counts.values()), len(var))
    start, gaps = 0, {}
    for name, kept in zip(files, positions, strict=True):
        block = blocks.pop(name)[:, kept]
        if (bad := ~np.isfinite(block).all(axis=0) & var["analysed"].to_numpy()).any():
            gaps[name] = var.index[bad]
        values[start : start + len(block)] = block
        start += len(block)
    if gaps:
        markers = dict.fromkeys(marker for names in gaps.values() for marker in names)
        warn(f"{listed(gaps)} have empty or infinite values of {listed(markers)}. Drop those cells or markers.")

    obs = cell_table(rows, counts)
    if any(len(text.columns) for text in texts):
        labels = frame(pd.concat(texts, ignore_index=True).items(), obs.index, np.arange(len(obs)))
        for column in labels:
            obs[f"{column}_in_table" if column in obs else column] = labels[column]
    return AnnData(values, obs=obs, var=var)


def _read(path: Path, decimal: str | None) -> tuple[Columns, np.ndarray, pd.DataFrame]:
    """Return a table's (channel, label) pairs, its numbers and its text."""
    table = read_numbers(path, row_names=False, decimal=decimal)
    numeric = np.array([dtype.kind == "f" for dtype in table.dtypes])
    if not numeric.any():
        raise ValueError(f"{path} has no column of numbers. If it is the metadata table, pass it as `metadata`.")
    # FlowJo writes `channel :: marker`.
    parts = (name.partition("::") for name in table.columns[numeric])
    columns = tuple((channel.strip(), label.strip()) for channel, _, label in parts)
    values = cell_matrix(len(table), len(columns))
    values[:] = table.loc[:, numeric].to_numpy()
    return columns, values, table.loc[:, ~numeric & ~table.columns.duplicated()]
