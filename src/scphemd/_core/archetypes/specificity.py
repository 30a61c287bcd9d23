"""How specific each gene is to a weighted group of cells (Mohammadi et al. 2020)."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse


@dataclass(frozen=True)
class Totals:
    """Sums over cells, from which profiles and specificity follow."""

    weighted: np.ndarray  # groups × genes
    expression: np.ndarray  # per gene
    detections: np.ndarray  # per gene
    genes_detected: np.ndarray  # per cell

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(
            self.weighted + other.weighted,
            self.expression + other.expression,
            self.detections + other.detections,
            np.concatenate([self.genes_detected, other.genes_detected]),
        )


def block_totals(logged: np.ndarray | sparse.csr_array, weights: np.ndarray) -> Totals:
    """Sum one block of cells; `weights` is cells × groups."""
    detected = logged > 0
    return Totals(weights.T @ logged, logged.sum(axis=0, dtype=np.float64), detected.sum(axis=0), detected.sum(axis=1))


def specificity(totals: Totals, weights: np.ndarray) -> np.ndarray:
    """Return -log10 of Bernstein's bound on each weighted sum, had genes been detected at random; genes × groups."""
    exposure = weights * (totals.genes_detected / (totals.genes_detected.mean() or 1.0))[:, None]
    means = (totals.expression / len(weights))[:, None]
    when_detected = (totals.expression / np.maximum(totals.detections, 1))[:, None]
    excess = (totals.weighted.T - means * exposure.sum(axis=0)).clip(0)
    spread = when_detected * (means * (exposure**2).sum(axis=0) + exposure.max(axis=0) * excess / 3)
    return np.divide(excess**2, 2 * np.log(10) * spread, out=np.zeros_like(excess), where=spread > 0)
