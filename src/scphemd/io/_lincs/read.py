"""Reading LINCS L1000 profiles."""

from pathlib import Path

import numpy as np
from anndata import AnnData

from scphemd._utils import warn
from scphemd.io._files import PathLike, allocate, block_rows
from scphemd.io._gct.read import Names, open_matrix
from scphemd.io._tables.metadata import MISSING

from .select import Info, choose_genes, choose_wells

# About half of all z-scores are negative, and next to no log2 intensities are.
_NEGATIVE_SHARE = 0.2
# Level 3 ends at 15; the linear intensities of Level 2 run to thousands.
_LARGEST_LOG2 = 100


def read_lincs(
    path: PathLike,
    *,
    inst_info: Info | None = None,
    gene_info: Info | None = None,
    cell_line: Names | None = None,
    drugs: Names | None = None,
    landmarks: bool = False,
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
    rows, obs = choose_wells(source, inst_info, cell_line, drugs)
    columns, var = choose_genes(source, gene_info, landmarks)
    remedy = "Read a part with `cell_line=`, `drugs=` or `landmarks=True`."
    values = allocate(source.path, (len(rows), len(columns)), remedy)
    source.fill(values, rows, columns)
    step = block_rows(len(columns))
    blocks = [values[start : start + step] for start in range(0, len(rows), step)]
    for block in blocks:
        block[block == MISSING] = np.nan
    return AnnData(values, obs=obs, var=var, uns={"scale": _scale(source.path, blocks)})


def _scale(path: Path, blocks: list[np.ndarray]) -> str:
    negative = sum(np.count_nonzero(block < 0) for block in blocks)
    if negative > _NEGATIVE_SHARE * sum(np.count_nonzero(~np.isnan(block)) for block in blocks):
        return "z-score"
    if any((block > _LARGEST_LOG2).any() for block in blocks):
        warn(
            f"{path} has values above {_LARGEST_LOG2}, too large for log2. "
            'Use Level 3, or if the values are linear (Level 2), set `uns["scale"] = "linear"`.'
        )
    return "log2"
