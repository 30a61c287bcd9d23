"""Reading a table of bulk expression."""

import re
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._utils import check_choice, listed, warn
from scphemd.io._files import PathLike, existing
from scphemd.io._gct.read import made_unique
from scphemd.io._lincs.select import aligned, origin

from . import metadata as _metadata
from .numeric import read_numbers
from .text import plain, read_table
from .workbook import report_dates, unescaped

_SAMPLE_IDS = ("sample", "sample_id", "sample_name", "specimen", "specimen_id", "mixture")
# Columns that describe the rows even where they hold numbers.
_ANNOTATION = re.compile(
    r"((gene|transcript|probe|probeset|sample|entrez|entrezgene|ensembl|ncbi|hgnc|mgi)_?)+(id|name|symbol)?s?"
    r"|id|name|symbol|description|chr|chrom|chromosome(_name)?|seqnames?|strand"
    r"|((gene|transcript|exon|effective|eff)_?)?length|gc_?content"
)
# Only beside a chromosome: otherwise Start and End may be samples.
_POSITION = re.compile(r"(gene_?)?(start|end|stop)(_position)?|width")
# Rows that a spreadsheet, HTSeq or STAR adds.
_SUMMARY = (
    r"(?i:(?:grand )?total|sum)"
    r"|__(?:no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique)"
    r"|N_(?:unmapped|multimapping|noFeature|ambiguous)"
)


def read_bulk(
    path: PathLike,
    *,
    metadata: PathLike | pd.DataFrame | None = None,
    samples: Literal["columns", "rows"] = "columns",
    sheet: str | None = None,
    decimal: Literal[".", ","] | None = None,
) -> AnnData:
    r"""Read a table of genes × samples, such as CIBERSORTx's mixture and signature files or featureCounts' output.

    Parameters
    ----------
    path
        CSV or TSV, plain or gzipped, or xlsx. The first column names the genes.
    metadata
        A table with a row for each sample, and the samples' names in any column or in the index.
    samples
        `"rows"` for a table of samples × genes.
    sheet
        The sheet to read, if the workbook has several.
    decimal
        The decimal mark, where the values leave it open (`1.234`). The other mark may then separate thousands.

    Returns
    -------
    Samples × genes, with a dense float32 `X` in which empty cells and NA are NaN. Columns of text and annotations such
    as Entrez ids and gene lengths are in `var` (in `obs` if samples are rows). Repeated genes are all numbered, and
    `var["gene"]` then has the names as written. For a signature, `.to_df().T` is the genes × types table that
    :func:`scphemd.tl.deconvolve` takes.

    Examples
    --------
    >>> import pathlib, tempfile, scphemd as ph
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "mixture.csv")
    ...     _ = path.write_text("Gene;007;NA\nESR1;1,5;20\nTFF1;3;0,25\n")
    ...     ph.io.read_bulk(path).to_df()
         ESR1  TFF1
    007   1.5  3.00
    NA   20.0  0.25
    """
    check_choice("samples", samples, ("columns", "rows"))
    check_choice("decimal", decimal, (".", ","), optional=True)
    file = existing(path, "path")
    table = read_numbers(file, row_names=True, decimal=decimal, sheet=sheet, text_columns=_annotations)
    table = table.loc[~table.index.str.fullmatch(_SUMMARY)]
    is_number = (table.dtypes == np.float64).to_numpy()
    if not is_number.any():
        raise ValueError(f"{file} has no column of expression values, only {listed(table.columns)}. Check the file.")
    numbers, fields = table.loc[:, is_number], table.loc[:, ~is_number]
    if _numbers_the_rows(table.index) and not is_number[0]:
        fields = fields.iloc[:, 1:].set_axis(pd.Index(fields.iloc[:, 0]))
    if samples == "columns" and (fractions := fields.index.str.fullmatch(r"\d+[.,]\d*[1-9]\d*")).mean() > 0.5:
        raise ValueError(f"{file} has {listed(fields.index[fractions], 3)} for genes. Put their names in column 1.")
    row_names, column_names = (_metadata.ids(map(unescaped, names)) for names in (fields.index, numbers.columns))
    row_names = _metadata.ids(_metadata.without_point(row_names.to_series())) if samples == "columns" else row_names
    rows = _metadata.frame(fields.items(), row_names, np.arange(len(fields)))
    columns, values = pd.DataFrame(index=column_names), numbers.to_numpy(np.float32)
    obs, var, values = (columns, rows, values.T) if samples == "columns" else (rows, columns, values)
    _check_samples(file, obs.index, samples)
    if metadata is not None:
        obs = _with_metadata(obs, metadata, file)
    return AnnData(np.array(values, order="C"), obs=obs, var=_named_genes(file, var))


def _annotations(names: list[str]) -> list[str]:
    located = any(re.match(r"chr|seqname", plain(name)) and _ANNOTATION.fullmatch(plain(name)) for name in names)
    return [n for n in names if _ANNOTATION.fullmatch(plain(n)) or (located and _POSITION.fullmatch(plain(n)))]


def _numbers_the_rows(index: pd.Index) -> bool:
    """Recognise what R and pandas write before the first real column, also after rows were filtered."""
    if index.name is not None or not index.str.isdigit().all():
        return False
    return index.astype(float).max() <= len(index) or "0" in index


def _check_samples(file: Path, names: pd.Index, samples: str) -> None:
    if "" in names:
        raise ValueError(f"{file} has a sample without a name. Name or remove it.")
    if names.has_duplicates:
        other = "rows" if samples == "columns" else "columns"
        raise ValueError(
            f"{file} repeats the sample names {listed(names[names.duplicated()].unique())}. "
            f"Give each sample its own name or, if these are genes, pass `samples={other!r}`."
        )


def _named_genes(file: Path, var: pd.DataFrame) -> pd.DataFrame:
    names = var.index
    symbols = [var[key].dropna().astype(str) for key in var if re.search("symbol|name|^gene$", plain(key))]
    for column in (names, *symbols):
        report_dates(column.tolist(), str(file))
    unclear = names.duplicated(keep=False) | (names == "")
    if not unclear.any():
        return var
    key = "gene"
    while key in var:
        key += "_"
    warn(
        f"{file} has repeated or empty gene names: {listed(names[unclear].unique(), 3)}. They are numbered; "
        f"`var[{key!r}]` has them as written, and `tl.deconvolve` sums the repeats."
    )
    # No repeat keeps the bare name, or matching by the index would take that one row for the whole gene.
    names = names.where(names != "", "unnamed")
    reserved = names[unclear].unique()
    unique = made_unique([*reserved, *names])[len(reserved) :]
    return var.assign(**{key: _metadata.labels(var.index.to_numpy())}).set_axis(unique)


def _with_metadata(obs: pd.DataFrame, metadata: PathLike | pd.DataFrame, file: Path) -> pd.DataFrame:
    names, where = obs.index, origin(metadata, "metadata")
    if isinstance(metadata, pd.DataFrame):
        table = metadata
    else:
        table = read_table(existing(metadata, "metadata"), _SAMPLE_IDS, ids=set(names))
    candidates = {i: column for i, (_, column) in enumerate(table.items())}
    if table.index.name is not None or table.index.dtype.kind not in "iu" or not candidates:
        candidates = {-1: table.index.to_series()} | candidates
    spelled = {i: _metadata.ids(map(unescaped, _metadata.ids(values))) for i, values in candidates.items()}
    # Where samples are called 1, 2, 3, a column of replicates matches too, so a column named for samples comes first.
    named = [i for i in spelled if plain(table.columns[i] if i >= 0 else table.index.name) in _SAMPLE_IDS]
    matches = {i: names.isin(ids).sum() for i, ids in spelled.items()}
    key = max(spelled, key=lambda i: (i in named and matches[i] > 0, matches[i], i in named))
    ids = spelled[key]
    if not matches[key]:
        raise ValueError(
            f"{where} names no sample of {file}. That has {listed(names, 3)}; the metadata has {listed(ids, 3)}. "
            "Write the names alike in both."
        )
    fields = [field for i, field in enumerate(table.items()) if i != key]
    table = _metadata.frame(fields, ids, np.flatnonzero(ids.isin(names)))
    table = table[~table.reset_index(allow_duplicates=True).duplicated().to_numpy()]
    if table.index.has_duplicates:
        conflicts = table.index[table.index.duplicated()].unique()
        raise ValueError(f"{where} has rows that disagree for {listed(conflicts)}. Keep one each.")
    if len(absent := names.difference(ids, sort=False)):
        warn(f"{where} has no row for the samples {listed(absent)}; their metadata is missing.")
    table = aligned(table, names)
    return obs.drop(columns=obs.columns.intersection(table.columns)).join(table)
