"""Reading LINCS L1000 profiles."""

from typing import Literal

import numpy as np
from anndata import AnnData

from scphemd._data.scale import looks_logged
from scphemd._utils import warn
from scphemd.io._files import PathLike, block_rows
from scphemd.io._gct.read import Names, open_matrix, read_values
from scphemd.io._tables.join import Info

from .select import choose_genes, choose_wells

# About half of all z-scores are negative, and next to no log2 intensities are.
_NEGATIVE_SHARE = 0.2


def read_lincs(
    path: PathLike,
    *,
    inst_info: Info | None = None,
    gene_info: Info | None = None,
    cell_line: Names | None = None,
    drugs: Names | None = None,
    landmarks: bool = False,
    qc: bool = True,
    decimal: Literal[".", ","] | None = None,
) -> AnnData:
    """Read L1000 profiles with their metadata, under the same names for GSE92742, GSE70138 and the 2020 release.

    Parameters
    ----------
    path
        A GCTX or GCT file. Only the selected part of the matrix is loaded.
    inst_info, gene_info
        The release's tables of profiles and of genes, as paths or DataFrames. By default, the file's own metadata.
    cell_line
        One cell line or several, in any letter case.
    drugs
        Names or ids of perturbations, in any letter case. The control wells (`ctl_*`) on their plates are kept too.
    landmarks
        Keep only the measured genes.
    qc
        Leave out the profiles whose `qc_pass` is 0, and count them in a warning.
    decimal
        The decimal mark of the tables, where their numbers leave it open.

    Returns
    -------
    Profiles × genes in the file's order, with a dense float32 `X`. -666 is missing everywhere.

    `obs` has `cell_line`, `perturbation`, `perturbation_id`, `perturbation_type`, `dose`, `dose_unit`, `time`,
    `time_unit`, `plate` and `well`, then the other columns. Units are as written. Where they are known, `var_names`
    are gene symbols, and `var` has `gene_id` (Entrez, as text) and `landmark`. `uns["scale"]` is `"z-score"` if more
    than a fifth of the values are negative, as in Levels 4 and 5, and otherwise `"log2"`.

    Examples
    --------
    >>> import pathlib, tempfile, anndata as ad, pandas as pd, scphemd as ph
    >>> wells = pd.DataFrame({"inst_id": ["A1", "A2"], "cell_id": ["MCF7", "PC3"], "pert_dose": [10, -666]})
    >>> genes = pd.DataFrame({"pr_gene_id": [2099], "pr_gene_symbol": ["ESR1"]})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "level3.gctx")
    ...     ph.io.write_gctx(ad.AnnData(pd.DataFrame({"2099": [9.5, 4.0]}, index=["A1", "A2"])), path)
    ...     bulk = ph.io.read_lincs(path, inst_info=wells, gene_info=genes, cell_line="MCF7")
    >>> bulk.to_df()
        ESR1
    A1   9.5
    >>> bulk.obs["dose"].tolist(), bulk.uns["scale"]
    ([10.0], 'log2')
    """
    if not isinstance(landmarks, bool | np.bool_):
        raise TypeError(f"`landmarks` must be True or False, not a {type(landmarks).__name__}.")
    source = open_matrix(path)
    rows, obs = choose_wells(source, inst_info, cell_line, drugs, qc, decimal)
    columns, var = choose_genes(source, gene_info, landmarks, decimal)
    values = read_values(source, rows, columns, "Read a part with `cell_line=`, `drugs=` or `landmarks=True`.")
    step, n_negative, n_known = block_rows(len(columns)), 0, 0
    for block in (values[start : start + step] for start in range(0, len(rows), step)):
        n_negative, n_known = n_negative + int((block < 0).sum()), n_known + int((~np.isnan(block)).sum())
    scale = "z-score" if n_negative > _NEGATIVE_SHARE * n_known else "log2"
    sample = values[:: -(-len(values) // 100)]
    if scale == "log2" and 2 * looks_logged(sample).sum() < (sample > 1).any(axis=1).sum():
        warn(f'{source.path} has values too large for log2. Use Level 3, or set `uns["scale"] = "linear"` for Level 2.')
    return AnnData(values, obs=obs, var=var, uns={"scale": scale})
