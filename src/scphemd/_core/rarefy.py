"""Bring specimens to a common number of cells."""

import numpy as np


def whole_counts(shares: np.ndarray, n_cells: np.ndarray) -> np.ndarray:
    """Turn shares into counts with the given totals, rounding up the largest remainders."""
    totals = np.rint(n_cells).astype(np.int64)[:, None]
    exact = shares * totals
    counts = np.floor(exact).astype(np.int64)
    ranks = np.argsort(np.argsort(counts - exact, axis=1, kind="stable"), axis=1)
    return counts + (ranks < totals - counts.sum(axis=1, keepdims=True))


def rarefied(counts: np.ndarray, depths: np.ndarray | int, rng: np.random.Generator) -> np.ndarray:
    """Draw `depths` of each row's cells without replacement, which is as if only so many had been measured."""
    depths = np.broadcast_to(depths, len(counts))
    return np.array([rng.multivariate_hypergeometric(row, depth) for row, depth in zip(counts, depths, strict=True)])


def median_pvalue(pvalues: np.ndarray | list[float]) -> float:
    """Combine the p-values of several draws: the level at which more than half of them reject."""
    return float(np.sort(pvalues)[len(pvalues) // 2])
