"""Reading GCT and GCTX."""

from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

from .._storage.messages import listed, warn
from ._allocate import allocate
from ._files import PathLike
from ._source import Names, made_unique, open_matrix, requested


def read_gct(path: PathLike, *, samples: Names | None = None, genes: Names | None = None) -> AnnData:
    r"""Read a GCT 1.2, GCT 1.3 or GCTX file.

    Parameters
    ----------
    path
        The file. Its content decides the format, and a GCT may be gzipped.
    samples, genes
        Ids to read, in the order wanted; all by default. The rest of the matrix is not loaded.

    Returns
    -------
    Samples × genes, with a dense float32 `X`, the file's ids as text, and its metadata in `obs` and `var`, where -666
    is missing. Repeated gene ids are numbered, with a warning.

    Examples
    --------
    >>> import pathlib, tempfile, scphemd as ph
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "bulk.gct")
    ...     _ = path.write_text("#1.2\n2\t2\nName\tDescription\t007\t008\nESR1\tna\t1\t2\nTFF1\tna\t3\t4\n")
    ...     bulk = ph.io.read_gct(path, samples="007")
    >>> bulk.to_df()
         ESR1  TFF1
    007   1.0   3.0
    """
    source = open_matrix(path)
    rows = _positions(source.path, "samples", samples, source.sample_ids)
    columns = _positions(source.path, "genes", genes, source.gene_ids)
    obs, var = source.obs(rows), source.var(columns)
    values = allocate(source.path, (len(rows), len(columns)), "Read a part with `samples=` or `genes=`.")
    source.fill(values, rows, columns)
    if var.index.has_duplicates:
        repeated = var.index[var.index.duplicated()].unique()
        warn(f"{source.path} repeats the gene ids {listed(repeated)}. All are kept; repeats end in -1, -2 and so on.")
        var.index = made_unique(var.index)
    return AnnData(values, obs=obs, var=var)


def _positions(path: Path, argument: str, names: Names | None, known: pd.Index) -> np.ndarray:
    if names is None:
        return np.arange(len(known))
    wanted = requested(argument, names)
    rank = wanted.get_indexer(known)
    found = np.flatnonzero(rank >= 0)
    absent = wanted.difference(known[found], sort=False)
    if len(absent):
        raise KeyError(f"`{argument}`: {path} has no {listed(absent)}. Use its ids, such as {listed(known[:3])}.")
    return found[np.argsort(rank[found], kind="stable")]
