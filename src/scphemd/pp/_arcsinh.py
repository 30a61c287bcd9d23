"""The usual transform of cytometry intensities."""

from collections.abc import Mapping
from typing import cast

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._data.channels import cofactor_column
from scphemd._data.matrix import expression
from scphemd._data.mudata import CellData, is_mudata, modality_to_change, split
from scphemd._utils import listed

# The values of `var["kind"]` that are not the intensity of a stain.
_NOT_STAINS = ("time", "event length", "scatter", "instrument", "annotation")


def arcsinh[Data: CellData](
    adata: Data,
    cofactor: float | Mapping[str, float] | pd.Series = 5.0,
    *,
    layer: str | None = None,
    copy: bool = False,
) -> Data | None:
    """Transform intensities to `arcsinh(x / cofactor)`.

    Parameters
    ----------
    adata
        Cells with raw intensities. Sparse values stay sparse. For a MuData, name the modality as `layer`.
    cofactor
        5 suits mass cytometry; flow cytometry needs 150 or more. With a cofactor for each channel, by name, the
        channels not named stay as they are. A single number leaves alone the channels whose `var["kind"]` is time,
        event length, scatter, instrument or annotation, unless `var["analysed"]` includes them.
    layer
        A layer to transform in place of `X`.
    {copy}

    Returns
    -------
    None, or a copy if `copy` is set. Replaces the values, and notes the cofactors in `var["arcsinh_cofactor"]`
    (`var["arcsinh_cofactor_<layer>"]` for a layer), so that no channel is transformed twice.

    Examples
    --------
    >>> import anndata as ad, numpy as np, scphemd as ph
    >>> adata = ad.AnnData(np.array([[0.0, 5.0, 500.0]]))
    >>> ph.pp.arcsinh(adata, 5)
    >>> adata.X.round(2)
    array([[0.  , 0.88, 5.3 ]])
    """
    # No default modality, because the RNA is not what anyone means to transform.
    modality, layer = split(adata, layer) if is_mudata(adata) else (None, layer)
    if modality_to_change(adata, modality).isbacked:
        raise ValueError("Values on disk cannot be transformed in place. Call `adata.to_memory()` first.")
    adata = cast(Data, adata.copy()) if copy else adata
    _transform(modality_to_change(adata, modality), cofactor, layer)
    return adata if copy else None


def _transform(adata: AnnData, cofactor: float | Mapping[str, float] | pd.Series, layer: str | None) -> None:
    matrix = expression(adata, layer)
    cofactors = _per_channel(cofactor, adata.var_names)
    chosen = ~np.isnan(cofactors)
    if not isinstance(cofactor, Mapping | pd.Series) and {"kind", "analysed"} <= set(adata.var.columns):
        chosen &= ~adata.var["kind"].isin(_NOT_STAINS).to_numpy() | adata.var["analysed"].to_numpy(bool)
    note = cofactor_column(layer)
    earlier = adata.var[note].to_numpy(float) if note in adata.var.columns else np.full(adata.n_vars, np.nan)
    if (again := chosen & ~np.isnan(earlier)).any():
        raise ValueError(
            f"{listed(adata.var_names[again])} in `{matrix.source}` are already transformed. "
            f"If you have put raw values back, delete `.var[{note!r}]`."
        )

    values = matrix.read(slice(None))
    values = values.astype(np.result_type(values.dtype, np.float32))
    stored, columns = (values, slice(None)) if isinstance(values, np.ndarray) else (values.data, values.indices)
    np.divide(stored, cofactors[columns], out=stored, where=chosen[columns])
    np.arcsinh(stored, out=stored, where=chosen[columns])

    # Writing to `var` first turns a view into a copy, so the parent's values never change.
    adata.var[note] = np.where(chosen, cofactors, earlier)
    if layer is None:
        adata.X = values
    else:
        adata.layers[layer] = values


def _per_channel(cofactor: float | Mapping[str, float] | pd.Series, channels: pd.Index) -> np.ndarray:
    given = pd.Series(cofactor if isinstance(cofactor, Mapping | pd.Series) else dict.fromkeys(channels, cofactor))
    if len(unknown := given.index.difference(channels)):
        raise KeyError(f"`cofactor` names {listed(unknown)}, but the channels are {listed(channels, 20)}.")
    if not pd.api.types.is_numeric_dtype(given) or not (np.isfinite(given) & (given > 0)).all():
        raise ValueError(f"`cofactor` must be a positive number, or one for each channel by name, not {cofactor!r}.")
    return given.reindex(channels).to_numpy(float)
