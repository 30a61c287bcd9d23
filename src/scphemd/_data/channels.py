"""What the readers and the transforms have noted about features in `var`."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from anndata import AnnData

from .matrix import Matrix, dense, embedding, expression
from .scale import stored_values

MASS_COFACTOR = 5.0
_MASS = r"(?i)\d\)?D[id]$|\d{3}(?:Ir|Nd|Sm|Yb)|(?:Ir|Nd|Sm|Yb)\d{3}"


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


def channels_of_role(adata: AnnData, role: str) -> np.ndarray | None:
    """Return the mask of the analysed markers that a panel calls "lineage" or "state", if there are any."""
    analysed = analysed_channels(adata)
    if analysed is None or "role" not in adata.var or not (adata.var["role"] == role)[analysed].any():
        return None
    return analysed & (adata.var["role"] == role).to_numpy(bool, na_value=False)


def is_mass_cytometry(adata: AnnData) -> bool:
    """Say whether the channels are named by isotopes, or there is an event length."""
    detectors = pd.Index(adata.var.get("channel", adata.var_names)).astype(str)
    return bool(detectors.str.contains(_MASS).any()) or "event length" in set(adata.var.get("kind", ()))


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


def untransformed(adata: AnnData, layer: str | None) -> Callable[[np.ndarray | slice, np.ndarray], np.ndarray]:
    """Return a function that reads some rows and columns in float32, as they were before `pp.arcsinh`."""
    notes = transform_notes(adata, matrix := expression(adata, layer))
    if "centres" in notes:
        raise ValueError(f"`{matrix.source}` is scaled. Take this step before `sc.pp.scale`, or name another `layer`.")
    cofactors = notes.get("cofactors", np.full(adata.n_vars, np.nan)).astype(np.float32)

    def read(rows: np.ndarray | slice, columns: np.ndarray) -> np.ndarray:
        values, own = dense(matrix.select(columns).read(rows), np.float32), cofactors[columns]
        if np.isnan(own).all():
            return values
        with np.errstate(over="ignore"):  # in the channels that are left as they are
            return np.where(np.isnan(own), values, np.sinh(values) * own)

    return read
