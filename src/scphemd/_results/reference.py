"""Reading the reference of a deconvolution, from cells or from a table."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._data.columns import numeric_table, text_array
from scphemd._data.mudata import CellData, is_mudata
from scphemd._data.scale import looks_logged
from scphemd._utils import choices, listed, warn

from .deconvolution_results import Signature, Statistic
from .groups import present_groups
from .handler import as_cells

MAX_TYPES = 200
TYPICAL_N_GENES = 12_000
MIN_WHOLE_TRANSCRIPTOME = 5_000


@dataclass(frozen=True)
class TypeProfiles:
    """Profiles per million, genes × types, and what else is known of them. A table has only the `mean`."""

    var: pd.DataFrame
    names: np.ndarray
    statistics: dict[str, np.ndarray]
    n_cells: np.ndarray | None = None
    rna_content: np.ndarray | None = None
    follows: np.ndarray | None = None


def read_signature(reference: CellData | pd.DataFrame, key: str) -> TypeProfiles:
    """Fetch the signature of cells, under the groups' present names, or check a table of genes × types."""
    if isinstance(reference, pd.DataFrame):
        return _from_table(reference)
    if not isinstance(reference, AnnData) and not is_mudata(reference):
        raise TypeError(f"`reference` must be cells or a DataFrame of genes × types, not a {type(reference).__name__}.")
    result = Signature.load(cells := as_cells(reference, key), key)
    statistics = {name: np.asarray(getattr(Signature, name).read(cells, key)) for name in choices(Statistic)}
    names = present_groups(cells, result, result.groupby).names
    return TypeProfiles(cells.var, names, statistics, result.n_cells, result.rna_content, result.follows)


def technical_doubts(names: np.ndarray, follows: np.ndarray | pd.Series | None) -> list[str]:
    """Return a sentence on the groups that follow a technical property, or none."""
    if follows is None:
        return []
    doubts = "; ".join(f"{name} ({cause})" for name, cause in zip(names, follows, strict=True) if cause)
    return [f"These groups follow a technical property, and may not be biology: {doubts}."]


def _from_table(table: pd.DataFrame) -> TypeProfiles:
    values, names = numeric_table(table, "reference").astype(np.float64), text_array(table.columns)
    if not 2 <= len(names) < len(table):
        raise ValueError(
            f"`reference` has {len(table):,} rows and {len(names):,} columns, but must be genes × types, with two "
            "types or more. If it is types × genes, pass `reference.T`."
        )
    if len(names) > MAX_TYPES:
        raise ValueError(
            f"`reference` has {len(names):,} types, and the limit is {MAX_TYPES}. If its columns are cells or "
            "replicates, average those of each type."
        )
    if (repeated := pd.Index(names).duplicated()).any():
        raise ValueError(f"`reference` repeats the types {listed(names[repeated])}. Give each its own name.")
    if (invalid := ~(np.isfinite(values) & (values >= 0)).all(axis=1)).any():
        raise ValueError(
            f"`reference` is negative, NaN or infinite for the genes {listed(table.index[invalid])}. "
            "Pass linear expression, and remove such genes."
        )
    if (empty := ~values.any(axis=0)).any():
        raise ValueError(f"`reference` is all zero for {listed(names[empty])}. Remove those types.")
    if looks_logged(values.T).all():
        message = "`reference` looks log-transformed. Pass linear expression, such as `2**reference - 1`."
        if len(values) >= 100:
            raise ValueError(message)
        warn(message)  # a few genes may all be faint
    if len(values) >= MIN_WHOLE_TRANSCRIPTOME:
        values = values / values.sum(axis=0)
    # One factor for the whole table, which may hold only some of the genes.
    total = 1e6 * min(1, len(values) / TYPICAL_N_GENES)
    var = pd.DataFrame(index=text_array(table.index))
    return TypeProfiles(var, names, {"mean": values * total / values.sum(axis=0).mean()})
