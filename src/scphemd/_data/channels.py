"""What the readers and the transforms have noted about features in `var`."""

import numpy as np
from anndata import AnnData

from .matrix import Matrix, embedding
from .scale import stored_values


def analysed_channels(adata: AnnData, *, required: bool = False) -> np.ndarray | None:
    """Return the mask with which the readers set instrument channels aside, if there is one.

    If it is `required`, refuse cells that have plainly lost it.
    """
    marks = adata.var.get("analysed")
    if marks is not None and marks.dtype == bool:
        return marks.to_numpy()
    # Scatter may be a feature by choice, but not in what a reader made.
    pattern = "time|event.?length" + "|[fs]sc.*" * ("file" in adata.obs.columns)
    if required and len(found := adata.var_names[adata.var_names.astype(str).str.fullmatch(pattern, case=False)]):
        raise ValueError(
            f"`.X` has the channel {found[0]!r}, but no `var['analysed']` to set it aside. Join files with "
            "`anndata.concat(..., merge='same')`, or mark the markers as True in that column."
        )
    return None


def has_usable_pca(adata: AnnData) -> bool:
    """Say whether there is an "X_pca" that no instrument channel has entered."""
    analysed = analysed_channels(adata)
    is_spoilt = analysed is not None and "PCs" in adata.varm and np.asarray(adata.varm["PCs"])[~analysed].any()
    return "X_pca" in adata.obsm and not is_spoilt


def analysed_embedding(adata: AnnData, use_rep: str) -> Matrix:
    """Return an entry of `obsm`, or for "X" the channels that are analysed."""
    matrix = embedding(adata, use_rep)
    if use_rep != "X":
        return matrix
    if (analysed := analysed_channels(adata, required=True)) is None:
        return matrix
    if not analysed.any():
        raise ValueError("`var['analysed']` selects nothing. Set at least one value to True.")
    return matrix.select(analysed)


def cofactor_column(layer: str | None) -> str:
    """Name the column of `var` with the cofactors of `X` or a layer."""
    return "arcsinh_cofactor" if layer is None else f"arcsinh_cofactor_{layer}"


def transform_notes(adata: AnnData, matrix: Matrix) -> dict[str, np.ndarray]:
    """Return what is known of each feature's transform: its `cofactors`, and the `centres` of `sc.pp.scale`."""
    columns = {"cofactors": cofactor_column(matrix.layer)}
    # scanpy's columns stay behind when unscaled values are put back.
    if "std" in adata.var and stored_values(matrix.read(slice(100))).min(initial=0) < 0:
        columns["centres"] = "mean"
    features = slice(None) if matrix.columns is None else matrix.columns
    return {note: adata.var[name].to_numpy(float)[features] for note, name in columns.items() if name in adata.var}
