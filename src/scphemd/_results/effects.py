"""A screen's stored results: the genes that its test needs, and the effects."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import special

from scphemd._utils import listed

from .record import Param, Result, Slot


class GeneEvidence(Result):
    """Deconvolved wells on some `genes`, and the `signature` of all types, of which `columns` follows a selection.

    `error` is the signature's sampling variance, if it was learned from cells.
    """

    kind, made_by, fixed_key = "gene_evidence", "ph.tl.deconvolve", "gene_evidence"
    logs, columns = Slot("obsm", "gene_logs"), Slot("varm", "gene_evidence_column")

    genes: np.ndarray
    signature: np.ndarray
    error: np.ndarray | None = None


class Effects(Result):
    """A screen's wells that were `left_out`, the check of its `controls`, and the `genes` if it was tested on them."""

    kind, made_by, fixed_key = "susceptibility", "ph.tl.susceptibility", "susceptibility"
    gene_changes, culture = Slot("obsm", "gene_log2_fold"), Slot("obsm", "gene_culture")
    supply, signal_share = Slot("varm", "gene_supply"), Slot("varm", "signal_share")
    threshold, fdr = Param[float](), Param[float | None]()

    left_out: pd.DataFrame
    controls: pd.DataFrame
    genes: np.ndarray | None = None
    control_fit: np.ndarray | None = None


def read_effects(effects: AnnData) -> Effects:
    """Fetch the record of `tl.susceptibility`. Conditions and subpopulations may have been selected since."""
    if not isinstance(effects, AnnData):
        raise TypeError(f"Expected the result of `ph.tl.susceptibility`, not a {type(effects).__name__}.")
    record = Effects.load(effects)
    if 0 in effects.shape:
        raise ValueError("`effects` is empty. Check the selection that made it.")
    return record


def require_one_line(effects: AnnData) -> None:
    """Refuse to pool cell lines."""
    if len(lines := effects.obs["cell_line"].dropna().unique()) > 1:
        raise ValueError(
            f"`effects` holds the cell lines {listed(lines)}, which are never pooled. Select one: "
            f"`effects[effects.obs['cell_line'] == {lines[0]!r}]`."
        )


def as_fold[Value: (np.ndarray, float)](susceptibility: Value) -> Value:
    """Turn (T - C) / (T + C) into T / C."""
    with np.errstate(divide="ignore"):
        return np.divide(1 + susceptibility, 1 - susceptibility)


def as_susceptibility(fold: np.ndarray) -> np.ndarray:
    """Turn T / C into (T - C) / (T + C)."""
    return 1 - 2 / (fold + 1)


@dataclass(frozen=True)
class Calls:
    """What a screen shows, as conditions × subpopulations. `values` is the susceptibility that the calls rest on."""

    values: np.ndarray
    fold: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    depleted: np.ndarray
    killed: np.ndarray
    testable: np.ndarray
    from_genes: bool

    @property
    def untestable(self) -> np.ndarray:
        """Mark where there is a value, but no loss could have been called."""
        return ~self.testable & ~self.depleted & ~np.isnan(self.values)

    @property
    def shown(self) -> np.ndarray:
        """Mark the changes that the data show: the depletions, and the rises whose interval lies above no change."""
        return self.depleted | (self.lower > 1)


def read_calls(effects: AnnData) -> Calls:
    """Fetch the calls. Format 1 has no fold changes, so its susceptibilities and their spread stand in."""
    record, layers = read_effects(effects), effects.layers
    values = np.asarray(effects.X, dtype=float)
    killed, testable = (np.asarray(layers[name], dtype=bool) for name in ("killed", "testable"))
    if "log2_fold" in layers:
        fold, lower, upper = (np.exp2(np.asarray(layers[f"log2_fold{end}"])) for end in ("", "_lower", "_upper"))
    else:
        n_wells = effects.obs["n_replicates"].to_numpy()[:, None]
        reach = special.stdtrit(n_wells - 1, 0.95) * np.asarray(layers["sd"]) / np.sqrt(n_wells)
        fold, lower, upper = (as_fold((values + step).clip(-1, 1)) for step in (0, -reach, reach))
    depleted = np.asarray(layers.get("depleted", killed), dtype=bool)
    from_genes = record.genes is not None and record.fdr is not None
    values = as_susceptibility(fold) if from_genes else values
    return Calls(values, fold, lower, upper, depleted, killed, testable, from_genes)
