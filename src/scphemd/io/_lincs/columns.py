"""One set of column names for every LINCS release."""

from typing import Any

import numpy as np
import pandas as pd

from scphemd._utils import listed, warn
from scphemd.io._tables.metadata import NOT_A_NUMBER, labels, without_point
from scphemd.io._tables.text import plain

PROFILE_IDS = ("inst_id", "sample_id", "sig_id", "distil_id", "id", "cid")
GENE_IDS = ("pr_gene_id", "gene_id", "pr_id", "id", "rid")

# Each name, and the columns that stand in for it, best first.
_WELLS = {
    "cell_line": ("cell_iname", "cell_id"),
    "perturbation": ("cmap_name", "pert_iname"),
    "perturbation_id": ("pert_id",),
    "perturbation_type": ("pert_type",),
    "dose": ("pert_dose",),
    "dose_unit": ("pert_dose_unit",),
    "time": ("pert_time",),
    "time_unit": ("pert_time_unit",),
    "plate": ("det_plate", "rna_plate"),
    "well": ("det_well", "rna_well"),
}
_GENES = {
    "gene_id": ("pr_gene_id",),
    "gene_symbol": ("pr_gene_symbol",),
    "landmark": ("pr_is_lm", "pr_is_lmark", "is_lm", "feature_space"),
}
_LANDMARK = ("1", "1.0", "y", "yes", "true", "landmark")
_INFERRED = ("0", "0.0", "n", "no", "false", "inferred", "best inferred", "best_inferred", *NOT_A_NUMBER)


def well_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Put the standard columns first, as text; one that the table lacks is all missing."""
    standard, rest = _renamed(table, _WELLS)
    blank = labels(np.full(len(table), np.nan))
    return pd.DataFrame({name: standard.get(name, blank) for name in _WELLS} | rest, index=table.index)


def gene_columns(table: pd.DataFrame, origin: str) -> pd.DataFrame:
    """Put those standard columns first that the table has."""
    standard, rest = _renamed(table, _GENES)
    if "gene_id" in standard:
        standard["gene_id"] = labels(without_point(pd.Series(standard["gene_id"], dtype=object)))
    if "landmark" in standard:
        flags = standard["landmark"]
        if unclear := [flag for flag in flags.categories if flag.casefold() not in _LANDMARK + _INFERRED]:
            raise ValueError(f"{origin} marks landmarks with {listed(unclear)}. Write 1 for a landmark, and else 0.")
        standard["landmark"] = flags.isin([flag for flag in flags.categories if flag.casefold() in _LANDMARK])
    return pd.DataFrame(standard | rest, index=table.index)


def with_quantities(wells: pd.DataFrame, origin: str) -> pd.DataFrame:
    """Turn dose and time into floats."""
    for name in ("dose", "time"):
        written = wells[name].array
        numbers = pd.to_numeric(written.categories, errors="coerce").to_numpy(float)
        other = [text for text in written.categories[np.isnan(numbers)] if text.casefold() not in NOT_A_NUMBER]
        if unreadable := [text for text in other if "|" not in text]:
            raise ValueError(
                f"{origin} has the {name}s {listed(unreadable)}. "
                "Write plain numbers with a decimal point, the unit in its own column, and -666 where there is none."
            )
        if other:
            warn(f"{origin} has several {name}s in one cell: {listed(other)}. They are NaN; see `{name}_as_written`.")
            wells[f"{name}_as_written"] = written
        wells[name] = np.append(numbers, np.nan)[written.codes]
    return wells


def _renamed(table: pd.DataFrame, names: dict[str, tuple[str, ...]]) -> tuple[dict[str, Any], dict[Any, pd.Series]]:
    present = {plain(name): name for name in reversed(table.columns)}
    standard, rest = {}, dict(table.items())
    for name, others in names.items():
        found = [present[other] for other in (name, *others) if other in present]
        if found:
            values = labels(rest.pop(found[0]))
            for other in found[1:]:
                if values.isna().any():
                    values = labels(
                        np.where(values.isna(), np.asarray(labels(table[other]), object), np.asarray(values, object))
                    )
            standard[name] = values
            rest.pop(name, None)
    return standard, rest
