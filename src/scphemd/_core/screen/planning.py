"""The smallest loss that a screen could detect, before it is run."""

import numpy as np
from scipy import special

from .changes import TAIL, cells_lost
from .gene_wells import choose_genes
from .reader import Covariance, Reader, share_contrasts


def detectable_losses(signature: np.ndarray, noise: float, n_replicates: int = 3) -> np.ndarray:
    """Return the part of each type's cells whose death a screen would show half of the time; NaN if not even all.

    `signature` is genes × types, and `noise` the standard deviation of a gene's natural log between wells. The culture
    is an even mix, the controls are many, and the drug has no response, so a real screen seldom does as well. The test
    is one-sided at 5%, with Bonferroni's correction for the types.
    """
    kept = signature[choose_genes(signature)]
    n_genes, n_types = kept.shape
    shares, variances = np.full(n_types, 1 / n_types), np.full(n_genes, noise**2 / n_replicates + 1e-12)
    reader = Reader(kept / kept.sum(axis=1, keepdims=True), Covariance(variances, np.empty((0, n_genes)), np.empty(0)))
    contrasts, from_others = share_contrasts(reader.information, shares, np.eye(n_types))
    errors = np.sqrt((contrasts @ reader.solver) ** 2 @ variances + from_others)
    return cells_lost(-special.ndtri(TAIL / n_types) * errors, shares)
