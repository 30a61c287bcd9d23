"""From counts to log expression, gene scores, a few components, and each gene's specificity to a group."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from scphemd._core.common.blocks import one_thread
from scphemd._core.common.pca import principal_axes

COUNTS_PER_CELL = 1e4
MAX_DEVIATIONS = 10


def log_normalise(
    counts: np.ndarray | sparse.csr_array, target: float = COUNTS_PER_CELL
) -> np.ndarray | sparse.csr_array:
    """Scale each cell to `target` counts, and take log(1 + x), in float32."""
    logged = counts.astype(np.float32)
    totals = logged @ np.ones(logged.shape[1], np.float32)
    factors = target / np.where(totals > 0, totals, 1)
    if isinstance(logged, np.ndarray):
        values, factors = logged, factors[:, None]
    else:
        values, factors = logged.data, np.repeat(factors, np.diff(logged.indptr))
    values *= factors
    values += 1
    np.log(values, out=values)  # three times as quick as log1p, and as exact at the size of a count
    return logged


def score_weights(gene_means: np.ndarray, genes: np.ndarray, excluded: np.ndarray) -> np.ndarray:
    """Return the contrast of `genes` with other genes of like expression, none of them `excluded`."""
    weights = np.zeros(len(gene_means))
    weights[genes] = 1
    others = np.flatnonzero(~excluded)
    for gene in genes:
        alike = others[np.argsort(np.abs(gene_means[others] - gene_means[gene]), kind="stable")[:30]]
        weights[alike] -= 1 / len(alike)
    return weights / len(genes)


@dataclass(frozen=True)
class Reduction:
    """Principal axes of some genes, each scaled to unit variance."""

    means: np.ndarray
    deviations: np.ndarray
    axes: np.ndarray

    def standardise(self, logged: np.ndarray) -> np.ndarray:
        """Centre and scale, with a cap so that a gene seen in one cell cannot make a component."""
        return np.minimum((logged - self.means) / self.deviations, MAX_DEVIATIONS)


def fit_reduction(sample: np.ndarray, n_components: int) -> Reduction:
    """Fit scaled PCA to dense log expression."""
    deviations = sample.std(axis=0, dtype=np.float64).astype(np.float32)
    scaling = Reduction(sample.mean(axis=0, dtype=np.float64).astype(np.float32), deviations.clip(1e-6), np.empty(0))
    with one_thread():
        axes = principal_axes(scaling.standardise(sample), min(n_components, len(sample) - 1))[1]
    return replace(scaling, axes=axes.astype(np.float32))


@dataclass(frozen=True)
class ExpressionSums:
    """Sums over cells, from which profiles and specificity follow."""

    weighted: np.ndarray  # groups × genes
    expression: np.ndarray  # per gene
    detections: np.ndarray  # per gene
    genes_detected: np.ndarray  # per cell

    def __add__(self, other: "ExpressionSums") -> "ExpressionSums":
        return ExpressionSums(
            self.weighted + other.weighted,
            self.expression + other.expression,
            self.detections + other.detections,
            np.concatenate([self.genes_detected, other.genes_detected]),
        )


def block_totals(logged: np.ndarray | sparse.csr_array, weights: np.ndarray) -> ExpressionSums:
    """Sum one block of cells; `weights` is cells × groups."""
    detected = logged > 0
    return ExpressionSums(
        weights.T @ logged, logged.sum(axis=0, dtype=np.float64), detected.sum(axis=0), detected.sum(axis=1)
    )


def specificity(totals: ExpressionSums, weights: np.ndarray) -> np.ndarray:
    """Return -log10 of Bernstein's bound on each weighted sum, had genes been detected at random; genes × groups."""
    exposure = weights * (totals.genes_detected / (totals.genes_detected.mean() or 1.0))[:, None]
    means = (totals.expression / len(weights))[:, None]
    when_detected = (totals.expression / np.maximum(totals.detections, 1))[:, None]
    excess = (totals.weighted.T - means * exposure.sum(axis=0)).clip(0)
    spread = when_detected * (means * (exposure**2).sum(axis=0) + exposure.max(axis=0) * excess / 3)
    return np.divide(excess**2, 2 * np.log(10) * spread, out=np.zeros_like(excess), where=spread > 0)
