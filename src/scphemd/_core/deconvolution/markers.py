"""Choosing the genes to deconvolve with. Profiles are genes × types, in counts per million."""

import numpy as np

FOLD_PSEUDOCOUNT = 25.0  # keeps a handful of reads in a faint gene from making it a marker
WILCOXON_Z = 2.576  # two-sided p < 0.01
MIN_MEAN_LOG = 0.5


def specific_markers(profiles: np.ndarray, n_markers: int) -> np.ndarray:
    """Return a weight for each gene, which falls from 1 to 0 along each type's ranking by fold change.

    The fold change is over most other types, so that related types share the markers of their lineage. A shorter
    ranking, over the highest other type, adds the genes that tell them apart.
    """
    weights = np.zeros(len(profiles))
    for position, own in enumerate(profiles.T):
        others = np.delete(profiles, position, axis=1)
        rankings = (np.quantile(others, 0.6, axis=1), n_markers, 1.0), (others.max(axis=1), -(-n_markers // 6), 0.5)
        for rival, count, top_weight in rankings:
            fold = (own + FOLD_PSEUDOCOUNT) / (rival + FOLD_PSEUDOCOUNT)
            best = np.argsort(-fold, kind="stable")[: min(count, int((fold > 1).sum()))]
            weights[best] = np.maximum(weights[best], top_weight * (1 - np.arange(len(best)) / count))
    return weights


def conditioned_markers(profiles: np.ndarray, scores: np.ndarray, logs: np.ndarray, counts: list[int]) -> np.ndarray:
    """Return weight 1 for each type's top significant genes, of `counts` the one with the least condition number."""
    others = (profiles.sum(axis=1, keepdims=True) - profiles) / (profiles.shape[1] - 1)
    passes = (scores > WILCOXON_Z) & (logs >= MIN_MEAN_LOG)
    order = np.argsort(np.where(passes, -(profiles + 1) / (others + 1), 0), axis=0, kind="stable")
    best_rank = np.where(passes, np.argsort(order, axis=0), np.inf).min(axis=1)
    if not passes.any():
        return np.zeros(len(profiles))
    return (best_rank < min(counts, key=lambda count: np.linalg.cond(profiles[best_rank < count]))).astype(float)


def inseparable_pairs(profiles: np.ndarray) -> np.ndarray:
    """Say, as types × types, which profiles are proportional to within 2%."""
    logs = np.log(profiles / profiles.mean(axis=0).clip(1e-300) + 0.01).T
    return (np.array([np.sqrt(((logs - own) ** 2).mean(axis=1)) for own in logs]) < 0.02) & ~np.eye(
        len(logs), dtype=bool
    )
