"""One set of column names for every LINCS release."""

from typing import Any

import numpy as np
import pandas as pd

from scphemd._utils import listed, warn
from scphemd.io._tables.metadata import labels, without_point
from scphemd.io._tables.spelling import NOT_A_NUMBER, plain

PROFILE_IDS = ("inst_id", "sample_id", "sig_id", "distil_id", "id", "cid")
GENE_IDS = ("pr_gene_id", "gene_id", "pr_id", "id", "rid")

# Each name, and the columns that stand in for it, best first.
_WELLS = {
    "cell_line": ("cell_iname", "cell_id", "cl_name"),
    "perturbation": ("cmap_name", "pert_iname", "sm_name", "pert_desc", "pert_id"),
    "perturbation_id": ("pert_id", "sm_lincs_id"),
    "perturbation_type": ("pert_type", "sm_pert_type"),
    "dose": ("pert_dose", "sm_dose"),
    "dose_unit": ("pert_dose_unit", "sm_dose_unit"),
    "time": ("pert_time", "sm_time"),
    "time_unit": ("pert_time_unit", "sm_time_unit"),
    "plate": ("det_plate", "rna_plate"),
    "well": ("det_well", "rna_well"),
}
_GENES = {
    "gene_id": ("pr_gene_id",),
    "gene_symbol": ("pr_gene_symbol",),
    "landmark": ("pr_is_lm", "pr_is_lmark", "is_lm", "feature_space"),
}
_LANDMARK = ("1", "1.0", "y", "yes", "true", "landmark")
_NO = ("0", "0.0", "n", "no", "false")
_INFERRED = (*_NO, "inferred", "best inferred", "best_inferred", *NOT_A_NUMBER)


def well_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Put the standard columns first, as text; one that the table lacks is all missing."""
    standard, rest = _renamed(table, _WELLS)
    blank = labels(np.full(len(table), np.nan))
    wells = pd.DataFrame({name: standard.get(name, blank) for name in _WELLS} | rest, index=table.index)
    wells["perturbation_type"] = labels(wells["perturbation_type"].map(str.lower, na_action="ignore"))
    return wells


def failed(wells: pd.DataFrame) -> np.ndarray:
    """Mark the wells that failed LINCS's quality control."""
    flags = labels(next((wells[name] for name in wells if plain(name) == "qc_pass"), np.full(len(wells), np.nan)))
    return np.asarray(flags.isin([flag for flag in flags.categories if flag.casefold() in (*_NO, "f", "fail")]))


def gene_columns(table: pd.DataFrame, origin: str) -> pd.DataFrame:
    """Put those standard columns first that the table has."""
    standard, rest = _renamed(table, _GENES)
    if "gene_id" in standard:
        standard["gene_id"] = labels(standard["gene_id"].map(without_point, na_action="ignore"))
    if "landmark" in standard:
        flags = standard["landmark"]
        if unclear := [flag for flag in flags.categories if flag.casefold() not in _LANDMARK + _INFERRED]:
            raise ValueError(f"{origin} marks landmarks with {listed(unclear)}. Write 1 for a landmark, and else 0.")
        standard["landmark"] = flags.isin([flag for flag in flags.categories if flag.casefold() in _LANDMARK])
    return pd.DataFrame(standard | rest, index=table.index)


def with_quantities(wells: pd.DataFrame, origin: str) -> pd.DataFrame:
    """Turn dose and time into floats. Where they are missing, take them from text such as "1.11 um"."""
    for name in ("dose", "time"):
        for key in [key for key in wells if plain(key) == f"pert_i{name}" and wells[name].hasnans]:
            joined = pd.Series(labels(wells[key]), wells.index, dtype=object).fillna("").str.replace("<b5>", "µ")
            parts = joined.str.extract(r"^(.*\|.*|.*\d)\s*(.*)$").where(wells[name].isna(), axis=0)
            for column, part in ((name, parts[0]), (f"{name}_unit", parts[1].replace("", np.nan))):
                wells[column] = labels(part.astype(object).fillna(wells[column].astype(object)))
        written = wells[name].array
        numbers = pd.to_numeric(written.categories, errors="coerce").to_numpy(float)
        other = [text for text in written.categories[np.isnan(numbers)] if text.casefold() not in NOT_A_NUMBER]
        if unreadable := [text for text in other if "|" not in text]:
            raise ValueError(f"{origin} has the {name}s {listed(unreadable)}. Write plain numbers, or -666 for none.")
        if other:
            warn(f"{origin} has several {name}s in one cell: {listed(other)}. They are NaN; see `{name}_as_written`.")
            wells[f"{name}_as_written"] = written
        wells[name] = np.append(numbers, np.nan)[written.codes]
    return wells


def _renamed(table: pd.DataFrame, names: dict[str, tuple[str, ...]]) -> tuple[dict[str, Any], dict[Any, pd.Series]]:
    present = {plain(name): name for name in reversed(table.columns)}
    standard, rest = {}, dict(table.items())
    for name, others in names.items():
        if found := [present[other] for other in (name, *others) if other in present]:
            values = labels(table[found[0]])
            for other in (other for other in found[1:] if values.isna().any()):
                values = labels(np.where(values.isna(), np.array(labels(table[other])), np.array(values, object)))
            standard[name] = values
            rest = {key: rest[key] for key in rest if key not in (name, found[0]) or key == "pert_desc"}
    return standard, rest
