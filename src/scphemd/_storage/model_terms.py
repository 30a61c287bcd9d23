"""Reading the columns of a companion's `obs` that a statistical test uses."""

import numpy as np
import pandas as pd
from anndata import AnnData

from .columns import Labels, column, labels
from .messages import listed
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
