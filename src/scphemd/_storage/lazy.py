"""Cells that are still on disk."""

from collections.abc import Mapping
from typing import Any

from anndata import AnnData


def is_dask(value: object) -> bool:
    """Say whether a value is a Dask collection, without importing Dask."""
    return hasattr(value, "__dask_graph__")


def load_annotations(adata: AnnData) -> None:
    """Bring `obs`, `var` and `uns` of `anndata.experimental.read_lazy` into memory. The matrices stay on disk."""
    if not any(hasattr(table, "to_memory") for table in (adata.obs, adata.var)):
        return
    for name in ("obs", "var", "uns"):
        setattr(adata, name, _loaded(getattr(adata, name)))


def _loaded(value: Any) -> Any:
    if hasattr(value, "to_memory"):
        return value.to_memory()
    if isinstance(value, Mapping):
        return {name: _loaded(entry) for name, entry in value.items()}
    return value.compute(scheduler="synchronous") if is_dask(value) else value
