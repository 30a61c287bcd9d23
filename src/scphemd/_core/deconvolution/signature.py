"""What each group of cells expresses and how sure that is, its RNA content, and the genes that mark it."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.spatial.distance import pdist, squareform

from scphemd._core.common.grouped import group_sums

PER_MILLION = 1e6
FOLD_PSEUDOCOUNT = 25.0  # keeps a handful of reads in a faint gene from making it a marker
N_MARKERS = 90  # of each type
RIVAL_QUANTILE = 0.3
SIGNIFICANT_Z = 2.576  # two-sided p < 0.01
MIN_MEAN_LOG = 0.5
RELATIVE_DISTANCE = 0.35  # of the usual distance between distinct types


@dataclass(frozen=True)
class Sums:
    """Sums over the cells of each donor and group; all but `n_cells` and `rna` are per gene too."""

    n_cells: np.ndarray  # donors × groups
    rna: np.ndarray  # donors × groups
    values: np.ndarray  # donors × groups × genes
    squares: np.ndarray  # groups × genes
    logs: np.ndarray  # groups × genes

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(*(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))


def per_million(linear: sparse.csr_array) -> tuple[sparse.csr_array, np.ndarray]:
    """Scale each cell to a million, and return the totals too."""
    scaled = linear.astype(np.float64)
    totals = scaled.sum(axis=1)
    scaled.data *= np.repeat(PER_MILLION / np.where(totals > 0, totals, 1), np.diff(scaled.indptr))
    return scaled, totals


def block_sums(linear: sparse.csr_array, groups: np.ndarray, donors: np.ndarray, shape: tuple[int, int]) -> Sums:
    """Add up a block of cells; `shape` is donors × groups. Cells with no counts do not count."""
    scaled, totals = per_million(linear)
    pairs, n_pairs = donors * shape[1] + groups, shape[0] * shape[1]
    return Sums(
        np.bincount(pairs, totals > 0, n_pairs).reshape(shape),
        np.bincount(pairs, totals, n_pairs).reshape(shape),
        group_sums(scaled, pairs, n_pairs).reshape(*shape, -1),
        group_sums(scaled.power(2), groups, shape[1]),
        group_sums(scaled.log1p(), groups, shape[1]) / np.log(2),
    )


def summarise(sums: Sums) -> dict[str, np.ndarray]:
    """Return, as genes × groups, the `mean`, the `variance` between cells, the mean `log` and the `error`.

    The error is the variance of the mean as a guess at another donor's.
    """
    n_cells = sums.n_cells.sum(axis=0)[:, None]
    mean = sums.values.sum(axis=0) / n_cells
    variance = (sums.squares - n_cells * mean**2).clip(0) / (n_cells - 1).clip(1)
    variance = np.where(n_cells > 1, variance, mean**2)  # one cell says nothing of its spread
    # The method of moments for one-way random effects.
    sizes = sums.n_cells[..., None]
    between = (sizes * (sums.values / sizes.clip(1) - mean) ** 2).sum(axis=0)
    excess = (between - ((sizes > 0).sum(axis=0) - 1) * variance).clip(0)
    donor_variance = excess / (n_cells - (sizes**2).sum(axis=0) / n_cells).clip(1)
    error = variance / n_cells + donor_variance
    return {"mean": mean.T, "variance": variance.T, "log": (sums.logs / n_cells).T, "error": error.T}


def rna_content(sums: Sums) -> np.ndarray:
    """Return the mean counts of a cell of each group, as if all donors had been sequenced equally deeply."""
    content = sums.rna.sum(axis=0) / sums.n_cells.sum(axis=0)
    for _ in range(100):
        depth = sums.rna.sum(axis=1) / (sums.n_cells @ content).clip(1e-300)
        content = sums.rna.sum(axis=0) / (depth @ sums.n_cells)
    return content


def wilcoxon_scores(values: sparse.csr_array, groups: np.ndarray, n_groups: int) -> np.ndarray:
    """Return the rank-sum z-score of each group against the rest, genes × groups, corrected for ties."""
    by_gene = sparse.csc_array(values)
    by_gene.eliminate_zeros()
    n_cells, sizes = float(len(groups)), np.bincount(groups, minlength=n_groups)
    n_zeros = n_cells - np.diff(by_gene.indptr)
    rank_sums, ties = np.outer(n_zeros + 1, sizes) / 2, n_zeros**3 - n_zeros
    for gene, (start, stop) in enumerate(pairwise(by_gene.indptr.tolist())):
        order = start + by_gene.data[start:stop].argsort()
        ordered = by_gene.data[order]
        below, up_to = ordered.searchsorted(ordered), ordered.searchsorted(ordered, "right")
        beyond_zero = (n_zeros[gene] + below + up_to) / 2
        rank_sums[gene] += np.bincount(groups[by_gene.indices[order]], beyond_zero, n_groups)
        ties[gene] += ((up_to - below) ** 2.0 - 1).sum()
    variance = np.outer(n_cells + 1 - ties / (n_cells * (n_cells - 1)), sizes * (n_cells - sizes) / 12)
    return (rank_sums - sizes * (n_cells + 1) / 2) / np.sqrt(variance.clip(1e-9))


def specific_markers(profiles: np.ndarray, n_markers: int) -> np.ndarray:
    """Return a weight for each gene, which falls from 1 to 0 along each type's ranking by fold change.

    `profiles` is genes × types. The fold change is over a low quantile of the other types, so that related types share
    the markers of their lineage.
    """
    ordered, weights = np.sort(profiles, axis=1), np.zeros(len(profiles))
    position = RIVAL_QUANTILE * (profiles.shape[1] - 2)
    for own in profiles.T:
        # With its own value taken out of the order, those above it move down by one.
        low, high = (
            np.where(ordered[:, rank] < own, ordered[:, rank], ordered[:, rank + 1])
            for rank in (math.floor(position), math.ceil(position))
        )
        fold = (own + FOLD_PSEUDOCOUNT) / (low + position % 1 * (high - low) + FOLD_PSEUDOCOUNT)
        raised = np.flatnonzero(fold > 1)
        best = raised[np.argsort(-fold[raised], kind="stable")[:n_markers]]
        weights[best] = np.maximum(weights[best], 1 - np.arange(len(best)) / n_markers)
    return weights


def conditioned_markers(profiles: np.ndarray, scores: np.ndarray, logs: np.ndarray, counts: list[int]) -> np.ndarray:
    """Return weight 1 for each type's top significant genes, of `counts` the one with the least condition number."""
    others = (profiles.sum(axis=1, keepdims=True) - profiles) / (profiles.shape[1] - 1)
    passes = (scores > SIGNIFICANT_Z) & (logs >= MIN_MEAN_LOG)
    order = np.argsort(np.where(passes, -(profiles + 1) / (others + 1), 0), axis=0, kind="stable")
    best_rank = np.where(passes, np.argsort(order, axis=0), np.inf).min(axis=1)
    if not passes.any():
        return np.zeros(len(profiles))
    return (best_rank < min(counts, key=lambda count: np.linalg.cond(profiles[best_rank < count]))).astype(float)


def inseparable_pairs(profiles: np.ndarray) -> np.ndarray:
    """Say, as types × types, which profiles are proportional to within 2%."""
    logs = np.log1p(FOLD_PSEUDOCOUNT * profiles / profiles.mean(axis=0).clip(1e-300)).T
    return squareform(pdist(logs) / np.sqrt(len(profiles)) < 0.02)


def families(profiles: np.ndarray) -> np.ndarray:
    """Label the groups of types that are linked by being far more alike, on these genes, than other types are."""
    distances = pdist((profiles / (profiles.mean(axis=1, keepdims=True) + FOLD_PSEUDOCOUNT)).T)
    close = squareform(distances < RELATIVE_DISTANCE * np.quantile(distances, 0.75))
    return sparse.csgraph.connected_components(sparse.csr_array(close), directed=False)[1]
