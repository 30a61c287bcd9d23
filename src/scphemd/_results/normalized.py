"""Whether a layer of `pp.normalize_batches` still belongs to the cells' values, and when a fit takes it unasked."""

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._data.columns import relabelling
from scphemd._data.matrix import dense, expression
from scphemd._utils import listed

from .cohort_results import Normalized
from .dependencies import require_unchanged
from .record import fingerprint


def row_digests(values: np.ndarray) -> np.ndarray:
    """Return a digest of each row of cells × features. It is the same in single and double precision."""
    weights = np.bitwise_or(np.random.PCG64(0).random_raw(values.shape[1]), 1, dtype=np.uint64)
    bits = np.add(values, 0, dtype=np.float32).view(np.uint32)  # adding 0 turns -0 into 0
    return (np.einsum("ij,j->i", bits, weights) >> np.uint64(12)).astype(np.float64)


def require_current_layer(adata: AnnData, layer: str | None) -> bool:
    """Refuse a normalised layer whose source has changed since. Say whether that could be checked."""
    if not layer or not _has_record(adata, layer):
        return False
    result = Normalized.load(adata, layer)
    require_unchanged(adata, result, "marks")
    if not Normalized.sources.is_in(adata, layer):  # formats 1 and 2 have digests of the whole matrix only
        require_unchanged(adata, result, "values")
        return True
    digests, batches = np.asarray(Normalized.sources.read(adata, layer)).T
    change = None
    if (now := adata.obs.get(result.batch_key)) is not None:
        into = relabelling(np.nan_to_num(batches, nan=-1).astype(int), pd.factorize(now)[0], len(result.batches))
        if into is None or not pd.Index(into[into >= 0]).is_unique:
            change = f"cells changed their batch in `obs[{result.batch_key!r}]`"
    has_source = adata.X is not None if result.layer is None else result.layer in adata.layers
    has_features = adata.var_names.is_unique and pd.Index(result.features).isin(adata.var_names).all()
    if has_source and has_features:
        matrix = expression(adata, result.layer).select(adata.var_names.get_indexer(pd.Index(result.features)))
        blocks = (slice(start, start + matrix.block_size) for start in range(0, adata.n_obs, matrix.block_size))
        if not all(np.array_equal(row_digests(dense(matrix.read(rows))), digests[rows]) for rows in blocks):
            change = f"the values in `{matrix.source}` were changed"
    elif has_source and result.cells == fingerprint(adata.obs_names):
        require_unchanged(adata, result, "values")
        has_features = True
    if change:
        raise ValueError(f"`.layers[{layer!r}]` is stale: {change} since. Undo that, or run `{result.made_by}` again.")
    return has_features or not has_source


def default_layer(adata: AnnData) -> str | None:
    """Name the layer that `pp.normalize_batches` made of `X`, unless it has been copied there. Ask if in doubt."""
    keys = [
        key for key in adata.layers if key and (Normalized.is_in(adata, key) or Normalized.sources.is_in(adata, key))
    ]
    if len(keys) > 1:
        raise ValueError(f"The values were normalised into {listed(keys)}. Name one as `layer`, or pass `use_rep='X'`.")
    if not keys:
        return None
    key, rows = keys[0], np.arange(0, adata.n_obs, -(-adata.n_obs // 500))
    if adata.X is not None and np.array_equal(
        dense(expression(adata).read(rows)), dense(expression(adata, key).read(rows))
    ):
        return None
    if not _has_record(adata, key):
        doubt = f"`.uns[{key!r}]` was lost, as in `anndata.concat`"
    elif (source := Normalized.load(adata, key).layer) is not None:
        doubt = f"it was made of `.layers[{source!r}]`, not of `.X`"
    elif not require_current_layer(adata, key):
        doubt = "both cells and features were selected since"
    else:
        return key
    raise ValueError(
        f"`.layers[{key!r}]` holds normalised values, but {doubt}. Pass `layer={key!r}` to use them, or "
        "`use_rep='X'` to fit the values as they are."
    )


def normalization_of(adata: AnnData, layer: str | None) -> Normalized | None:
    """Return the record of a layer, if `pp.normalize_batches` made it."""
    return Normalized.load(adata, layer) if layer and _has_record(adata, layer) else None


def _has_record(adata: AnnData, key: str) -> bool:
    """Say whether the record is whole. Joining objects with `uns_merge="same"` keeps only a part of it."""
    return Normalized.is_in(adata, key) and "run" in adata.uns[key] and "cells" in adata.uns[key]
