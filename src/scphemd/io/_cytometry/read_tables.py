"""Cells exported as one table a specimen."""

import re
from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._utils import listed, warn
from scphemd.io._files import PathLike
from scphemd.io._gct.read import made_unique
from scphemd.io._tables.metadata import frame
from scphemd.io._tables.numbers import read_numbers, without_summaries
from scphemd.io._tables.spelling import NUMBER_LIKE, unescaped
from scphemd.io._tables.table import Table

from .channel_alignment import Columns, align
from .channel_names import Column
from .channel_values import judged
from .panel import read_panel
from .specimen_files import cell_matrix, cell_table, describe_files, list_files

_SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".txt.gz", ".xlsx")
_SPREAD = r"(?i:sd|stdev|std|sem|min|max|count)"  # ImageJ, pandas and spreadsheets add these below the mean.


def read_tables(
    paths: PathLike | Iterable[PathLike],
    *,
    metadata: PathLike | pd.DataFrame | None = None,
    panel: PathLike | pd.DataFrame | None = None,
    rename: Mapping[str, str] | None = None,
    decimal: Literal[".", ","] | None = None,
) -> AnnData:
    r"""Read tables of cells × channels, one a specimen, as Cytobank and FlowJo export them.

    Values are kept as they were exported, with no compensation or transform.

    Parameters
    ----------
    paths
        A file, a list of files, or a folder, whose `.csv`, `.tsv`, `.txt` (gzipped or not) and `.xlsx` files are
        read, apart from the metadata table and the panel.
    metadata, panel, rename
        As in :func:`read_fcs`.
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
    files = list_files(paths, _SUFFIXES, metadata, panel)
    rows = describe_files(list(files), metadata, decimal)
    layouts, numbers, texts = zip(*(_read(path, decimal) for path in files.values()), strict=True)
    given = None if panel is None else read_panel(panel, decimal)
    var, positions = align(dict(zip(files, layouts, strict=True)), rename, given)
    counts = dict(zip(files, map(len, numbers), strict=True))
    values = cell_matrix(sum(counts.values()), len(var))
    for out, block, kept in zip(np.split(values, np.cumsum([*counts.values()])), numbers, positions, strict=False):
        out[:] = block[:, kept]
    var, obs = judged(var, values, list(counts.values()), by_values=panel is None), cell_table(rows, counts)
    if (gaps := ~np.isfinite(values) & var["analysed"].to_numpy()).any():
        names, markers = obs["file"][gaps.any(axis=1)].unique(), var.index[gaps.any(axis=0)]
        warn(f"{listed(names)} have empty or infinite values of {listed(markers)}. Drop those cells or markers.")
    for column, labels in frame(pd.concat(texts, ignore_index=True).items(), obs.index).items():
        obs[f"{column}_in_table" if column in obs else column] = labels
    return AnnData(values, obs=obs, var=var)


def _read(path: Path, decimal: str | None) -> tuple[Columns, np.ndarray, pd.DataFrame]:
    """Return a table's channels, its numbers and its text."""
    source = Table(path, lambda name: False, NUMBER_LIKE.fullmatch)
    row_names = [] if source.names[source.first] else [source.first]  # as R and pandas write them
    table = read_numbers(source, row_names, decimal)
    if source.omits_corner and source.separator == "," and decimal != "." and "".join(chain(*source.top)).isdigit():
        remedy = "Pass `decimal='.'` if that is a row name. If it is a decimal comma, export with decimal points"
        raise ValueError(f"{source.where(0)} has one field more than the header. {remedy}.")
    for i in table.select_dtypes(object):  # A label that cells share, or that stands far from the end, is no footer.
        singles = table[i].drop_duplicates(keep=False)
        table = without_summaries(source, table, singles[singles.index.isin(table.index[-10:])], _SPREAD)
    if row_names and (table.iloc[:, 0].duplicated().any() or table.iloc[:, 0].str.fullmatch(r"-?\d+[.,]\d+").all()):
        raise ValueError(f"{source.where()}: the first column has no name, and does not name the rows. Name it.")
    if row_names and not table.iloc[:, 0].str.isdigit().all():
        source.names[row_names.pop()] = "row_name"
    table = table.drop(columns=row_names).rename(columns=lambda i: unescaped(source.names[i]))
    numeric = np.array([dtype.kind in "iuf" for dtype in table.dtypes], dtype=bool)
    if not numeric.any():
        raise ValueError(f"{path} has no column of numbers. If it is the metadata table, pass it as `metadata`.")
    # FlowJo writes `channel :: marker`, and OMIQ `channel___marker`.
    columns = tuple(Column(*map(str.strip, re.split("::|___", name, maxsplit=1))) for name in table.columns[numeric])
    texts = table.loc[:, ~numeric].set_axis(made_unique(table.columns[~numeric]), axis=1)
    return columns, (table if numeric.all() else table.loc[:, numeric]).to_numpy(np.float32), texts
