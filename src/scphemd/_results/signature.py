"""Reading a signature, from cells or from a table."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._data.bulk import looks_logged, numeric_table
from scphemd._data.columns import labels, text_array
from scphemd._utils.messages import listed, warn

from .record import Slot, partition_fingerprint, read_record, require_same_cells

STATISTICS = ("mean", "variance", "error", "log", "wilcoxon")
TYPICAL_N_GENES = 12_000
MIN_WHOLE_TRANSCRIPTOME = 5_000


@dataclass(frozen=True)
class Signature:
    """Profiles per million, genes × types, and what else is known of them. A table has only the `mean`."""

    var: pd.DataFrame
    names: np.ndarray
    statistics: dict[str, np.ndarray]
    n_cells: np.ndarray | None = None
    rna_content: np.ndarray | None = None


def signature_slots(key: str) -> dict[str, Slot]:
    """Name the slot of each statistic."""
    return {name: ("varm", key if name == "mean" else f"{key}_{name}") for name in STATISTICS}


def read_signature(reference: AnnData | pd.DataFrame, key: str) -> Signature:
    """Fetch the signature of cells, under the groups' present names, or check a table of genes × types."""
    if isinstance(reference, pd.DataFrame):
        return _from_table(reference)
    if not isinstance(reference, AnnData):
        raise TypeError(f"`reference` must be cells or a DataFrame of genes × types, not a {type(reference).__name__}.")
    record = read_record(reference, key, "signature", "ph.tl.signature")
    require_same_cells(reference, record, key, "ph.tl.signature")
    groupby, used = record["params"]["groupby"], np.unpackbits(record["used"], count=reference.n_obs).astype(bool)
    groups = labels(reference, groupby, "groupby", where=used) if groupby in reference.obs.columns else None
    if groups is None or partition_fingerprint(groups.codes) != record["partition"]:
        raise ValueError(
            f"The signature is stale: `obs[{groupby!r}]` was removed, or cells changed label. "
            "Run `ph.tl.signature` again."
        )
    return Signature(
        reference.var,
        groups.names[groups.codes[record["rows"]]],
        {name: np.asarray(reference.varm[slot[1]]) for name, slot in signature_slots(key).items()},
        record["n_cells"],
        record.get("rna_content"),
    )


def _from_table(table: pd.DataFrame) -> Signature:
    values, names = numeric_table(table, "reference").astype(np.float64), text_array(table.columns)
    if not 2 <= len(names) < len(table):
        raise ValueError(
            f"`reference` has {len(table):,} rows and {len(names):,} columns, but must be genes × types, with two "
            "types or more. If it is types × genes, pass `reference.T`."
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
    return Signature(var, names, {"mean": values * total / values.sum(axis=0).mean()})
