"""The false discovery rate."""

import numpy as np


def qvalues(pvalues: np.ndarray) -> np.ndarray:
    """Adjust p-values of any shape together, by Benjamini and Hochberg's rule; NaN is no test."""
    from scipy.stats import false_discovery_control

    adjusted, tested = np.full(pvalues.shape, np.nan), ~np.isnan(pvalues)
    adjusted[tested] = false_discovery_control(pvalues[tested])
    return adjusted
