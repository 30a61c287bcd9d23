"""Scores of the S and G2/M phases."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from scphemd._core.archetypes.cell_cycle_genes import G2M_GENES, OLD_SYMBOLS, S_GENES
from scphemd._core.archetypes.expression import score_weights
from scphemd._data.gene_ids import with_known_symbols
from scphemd._data.genes import best_names, comparable

MIN_GENES = 5
PHASES = ("G1", "S", "G2M")


def cycle_genes(
    var: pd.DataFrame, s_genes: Sequence[str] | None, g2m_genes: Sequence[str] | None
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the positions of each phase's genes, or None if the data have too few of the built-in ones."""
    if isinstance(s_genes, str) or isinstance(g2m_genes, str) or (s_genes is None) != (g2m_genes is None):
        raise ValueError("Pass both `s_genes` and `g2m_genes` as lists of genes, or neither.")

    def present_day(names: pd.Index) -> pd.Index:
        return with_known_symbols(names).map(lambda name: OLD_SYMBOLS.get(name, name))

    lists = (S_GENES, G2M_GENES) if s_genes is None or g2m_genes is None else (s_genes, g2m_genes)
    wanted = [present_day(comparable(pd.Index(list(genes), dtype=str))) for genes in lists]
    names = present_day(best_names(var, lambda names: present_day(names).isin(wanted[0].append(wanted[1])).sum()))
    s_found, g2m_found = (np.flatnonzero(names.isin(genes)) for genes in wanted)
    if s_genes is None:
        return (s_found, g2m_found) if min(len(s_found), len(g2m_found)) >= MIN_GENES else None
    if not (len(s_found) and len(g2m_found)):
        raise ValueError(
            f"The data have {len(s_found)} of `s_genes` and {len(g2m_found)} of `g2m_genes`. "
            f"Name genes as `var` does, for example {names[0]!r}."
        )
    return s_found, g2m_found


def phase_contrasts(gene_means: np.ndarray, genes: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """Return the genes × 2 weights whose product with log expression gives the two scores."""
    in_cycle = np.isin(np.arange(len(gene_means)), np.concatenate(genes))
    return np.column_stack([score_weights(gene_means, found, in_cycle) for found in genes]).astype(np.float32)


def call_phases(scores: np.ndarray) -> np.ndarray:
    """Return codes of `PHASES`: that of the higher score, or G1 if neither is positive."""
    return np.where(scores.max(axis=1) > 0, 1 + scores.argmax(axis=1), 0)
