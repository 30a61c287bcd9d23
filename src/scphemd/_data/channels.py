"""What the readers and `pp.arcsinh` have noted about cytometry channels."""

import numpy as np
from anndata import AnnData

from .matrix import Matrix, embedding


def analysed_channels(adata: AnnData) -> np.ndarray | None:
    """Return the mask with which the readers set instrument channels aside, if there is one."""
    marks = adata.var.get("analysed")
    return marks.to_numpy() if marks is not None and marks.dtype == bool else None


def analysed_embedding(adata: AnnData, use_rep: str) -> Matrix:
    """Return an entry of `obsm`, or for "X" the channels that are analysed."""
    matrix = embedding(adata, use_rep)
    if use_rep != "X" or (analysed := analysed_channels(adata)) is None:
        return matrix
    if not analysed.any():
        raise ValueError("`var['analysed']` selects nothing. Set at least one value to True.")
    return matrix.select(analysed)


def cofactor_column(layer: str | None) -> str:
    """Name the column of `var` with the cofactors of `X` or a layer."""
    return "arcsinh_cofactor" if layer is None else f"arcsinh_cofactor_{layer}"


def cofactors(adata: AnnData, matrix: Matrix) -> np.ndarray | None:
    """Return the cofactor of each feature of an expression matrix, NaN if it has none; None if nothing was noted."""
    if (noted := adata.var.get(cofactor_column(matrix.layer))) is None:
        return None
    return noted.to_numpy(float)[slice(None) if matrix.columns is None else matrix.columns]
