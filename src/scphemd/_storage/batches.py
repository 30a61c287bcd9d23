"""Reading batch labels, and noticing what else they stand for."""

from collections.abc import Collection

from anndata import AnnData

from .columns import Labels, constant_columns, labels
from .messages import listed, warn


def batch_labels(adata: AnnData, batch_key: str, *, known: Collection[str] = ()) -> Labels:
    """Read batches, and warn of other columns than the `known` ones that aligning them would erase."""
    batches = labels(adata, batch_key, "batch_key")
    n_batches = len(batches.names)
    if n_batches > max(adata.n_obs // 5, 2):
        raise ValueError(
            f"`obs[{batch_key!r}]` has {n_batches:,} different values for {adata.n_obs:,} cells, so it does not name "
            "batches. Pass a column such as the run or the plate as `batch_key`."
        )
    confounded = [
        name
        for name in constant_columns(adata, batches.codes)
        if name != batch_key and name not in known and adata.obs[name].nunique() > 1
    ]
    if confounded:
        warn(
            f"`obs[{batch_key!r}]` is confounded with {listed(confounded)}: each batch holds one value only, so "
            "aligning the batches also removes those differences. If they are what you study, leave out `batch_key`."
        )
    return batches
