"""Group specimens that the sampling of cells scatters alike."""

import numpy as np

MAX_RATIO = 1.5  # of the variances within a stratum


def yield_strata(shares: np.ndarray, n_cells: np.ndarray) -> np.ndarray:
    """Return a stratum for each specimen. Yields need not match where neighbours differ by far more than sampling."""
    from scipy.spatial import KDTree

    sampling = (shares * (1 - shares)).sum(axis=1).mean() / n_cells
    # Neighbours rather than the whole cohort, since a map's later axes show noise however large its first is.
    gaps = KDTree(shares).query(shares, k=2)[0][:, 1]
    variances = sampling + max(np.median(gaps**2 / 2 - sampling), 0)
    starts = [variances.min()]
    while (beyond := variances > MAX_RATIO * starts[-1]).any():
        starts.append(variances[beyond].min())
    return np.searchsorted(starts, variances, side="right") - 1
