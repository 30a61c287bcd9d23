"""Reading a study's design: the terms of a test, and batches."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._utils.messages import listed, warn

from .columns import Labels, column, constant_columns, labels
from .selection import is_known


def complete_column(specimens: AnnData, name: str, argument: str) -> pd.Series:
    """Fetch a column in which no value is missing, blank or infinite."""
    values = column(specimens, name, argument)
    if (missing := ~is_known(values)).any():
        raise ValueError(
            f"The specimens {listed(specimens.obs_names[missing])} have no usable value in `obs[{name!r}]` "
            f"(`{argument}`). Fill it in, or remove them."
        )
    return values


def grouping(specimens: AnnData, name: str | None, argument: str) -> Labels:
    """Read a column as groups, whatever its type; None is one group."""
    if name is None:
        return Labels(np.zeros(specimens.n_obs, np.int32), np.array(["all"], dtype=object))
    complete_column(specimens, name, argument)
    return labels(specimens, name, argument)


def term(specimens: AnnData, name: str, argument: str) -> np.ndarray:
    """Return numbers as one standardised column, and labels as a column of 0 and 1 each."""
    values = complete_column(specimens, name, argument)
    if values.nunique() < 2:
        raise ValueError(f"`obs[{name!r}]` (`{argument}`) is the same for all specimens. Choose a column that varies.")
    if pd.api.types.is_numeric_dtype(values) and values.nunique() > 2:
        numbers = values.to_numpy(dtype=float)
        return ((numbers - numbers.mean()) / numbers.std())[:, None]
    groups = labels(specimens, name, argument)
    return np.eye(len(groups.names))[groups.codes]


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
