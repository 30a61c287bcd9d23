"""Compensation of fluorescence spillover, by channel name."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from scphemd._utils import listed, warn

from .channel_names import COMPENSATED, bare_name
from .fcs import DataSet

_REMEDY = "Pass a matrix as `compensate`, or `compensate=False` for the stored values."


@dataclass(frozen=True)
class Compensation:
    """Columns of a file, and the matrix to multiply them by."""

    columns: list[int]
    inverse: np.ndarray


def compensations(files: list[DataSet], compensate: bool | pd.DataFrame | None) -> list[Compensation | None]:
    """Work out what to apply to each file."""
    if isinstance(compensate, pd.DataFrame):
        return [_by_name(data, _square(compensate)) for data in files]
    if not isinstance(compensate, bool | None):
        raise TypeError(f"`compensate` must be None, True, False or a DataFrame, not a {type(compensate).__name__}.")
    if compensate is False:
        return [None] * len(files)
    matrices = [_stored(data) for data in files]
    if compensate and all(matrix is None for matrix in matrices):
        raise ValueError(f"No file has a spillover matrix that applies to its channels. {_REMEDY}")
    if compensate is None:
        # flowCore marks values that it has transformed, and keeps the matrix of the raw ones.
        altered = [data.keywords.get("transformation") == "custom" for data in files]
        if names := [d.path.name for d, a, m in zip(files, altered, matrices, strict=True) if a and m is not None]:
            raise ValueError(
                f"{listed(names)} carry a spillover matrix, but were processed in R and may be compensated already. "
                "Pass `compensate=False` if they are, and `compensate=True` if not."
            )
    found = [None if matrix is None else _by_name(data, matrix) for data, matrix in zip(files, matrices, strict=True)]
    raw = [data.path.name for data, one in zip(files, found, strict=True) if not one and not _is_compensated(data)]
    if raw and any(found):
        problem = f"{listed(raw)} have no spillover matrix, and the other files have one"
        if compensate is None:
            raise ValueError(f"{problem}, so their values would not be comparable. {_REMEDY}")
        warn(f"{problem}. They stay uncompensated.")
    return found


def _is_compensated(data: DataSet) -> bool:
    return any(COMPENSATED.match(parameter.channel) for parameter in data.parameters)


def _stored(data: DataSet) -> pd.DataFrame | None:
    """Return the file's own matrix, if it would change anything."""
    text = data.keywords.get("spillover") or data.keywords.get("spill")
    if not text or _is_compensated(data):
        return None
    count, *fields = (field.strip() for field in text.rstrip(",").split(","))
    try:
        n = int(count)
        names, values = fields[:n], np.array(fields[n:], dtype=float).reshape(n, n)
    except ValueError as error:
        raise ValueError(f"{data.path} has a malformed spillover matrix ({error}). {_REMEDY}") from error
    if np.array_equal(values, np.eye(n)):
        return None
    channels = [parameter.channel for parameter in data.parameters]
    if not set(names) & set(channels):
        numbered = {str(number): channel for number, channel in enumerate(channels, 1)}
        names = [numbered.get(name, name) for name in names]
    return pd.DataFrame(values, index=names, columns=names)


def _square(matrix: pd.DataFrame) -> pd.DataFrame:
    if matrix.columns.is_unique and len(matrix) == matrix.shape[1]:
        if isinstance(matrix.index, pd.RangeIndex):
            return matrix
        if set(matrix.index) == set(matrix.columns):
            return matrix.loc[matrix.columns]
    raise ValueError(
        f"`compensate` must name the same channels once in its rows ({listed(matrix.index)}) and its columns "
        f"({listed(matrix.columns)}). Read it with `index_col=0`."
    )


def _by_name(data: DataSet, matrix: pd.DataFrame) -> Compensation:
    channels = [parameter.channel for parameter in data.parameters]
    columns = []
    for name in map(str, matrix.columns):
        # FlowJo writes `FITC-A :: CD4` in its matrices, and `_` for a slash.
        found = [i for i, channel in enumerate(channels) if channel == name] or [
            i for i, channel in enumerate(channels) if bare_name(channel) == bare_name(name.partition("::")[0])
        ]
        if len(found) != 1 or found[0] in columns:
            raise ValueError(
                f"{data.path}: {name!r} in the spillover matrix is not exactly one of the channels "
                f"{listed(channels, 20)}. {_REMEDY}"
            )
        columns += found
    values = matrix.to_numpy(float)
    if not np.isfinite(values).all() or np.linalg.matrix_rank(values) < len(values):
        raise ValueError(f"{data.path}: the spillover matrix cannot be inverted. {_REMEDY}")
    if np.allclose(np.diag(values), 100):
        values = values / 100
    return Compensation(columns, np.linalg.inv(values))
