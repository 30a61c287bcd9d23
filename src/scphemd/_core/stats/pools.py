"""Which subtypes to take as one, where a subtype alone has too few specimens on one side of a comparison."""

import numpy as np
from scipy.spatial.distance import pdist, squareform

from .views import Makeup, shares_of, without

COMMON = 0.25  # the share of specimens that must have a subtype, for it to be pooled
LOPSIDED = 0.8  # nine times as common on one side
MAX_IMBALANCE = 3


def pools(makeup: Makeup, ground: np.ndarray, values: np.ndarray, min_cells: int) -> list[list[list[int]]]:
    """Return for each subtype ever larger sets of relatives to compare along `values`, starting with itself.

    A strong stimulus splits a type of cell into two subtypes, which may each lie nearer to other types with the same
    treatment than to one another. A pool that held only one half would compare different types of cell.
    """
    counts, is_high = makeup.subtype_counts, values > values.mean()
    low, high = (shares_of(counts[rows]).mean(axis=0) for rows in (~is_high, is_high))
    is_common = (np.rint(counts) >= min_cells).mean(axis=0) >= COMMON
    lean = (high - low) / (high + low).clip(1e-300)
    lean *= is_common & (np.abs(lean) > LOPSIDED)
    if lean.min() < 0 < lean.max() and makeup.means is not None:
        centres = np.einsum("sk,skd->kd", counts, makeup.means) / counts.sum(axis=0).clip(1)[:, None]
        ground = without(squareform(pdist(centres)), lean[:, None])
    moved = np.array([(high - low) * (lean > 0), (low - high) * (lean < 0)])
    whole = []
    for branch in _branches(ground):
        least, most = sorted(moved[:, branch].sum(axis=1))
        whole.append([one for one in branch if most <= MAX_IMBALANCE * least or not lean[one]])
    return [[[one], *(own for own in whole if is_common[one] and one in own)] for one in range(len(ground))]


def _branches(distances: np.ndarray) -> list[list[int]]:
    """Return the branches of the subtypes' tree, from the tips up."""
    from scipy.cluster.hierarchy import linkage

    branches = [[subtype] for subtype in range(len(distances))]
    if len(distances) > 1:
        for left, right in linkage(squareform(distances, checks=False), "average")[:, :2].astype(int):
            branches.append(sorted(branches[left] + branches[right]))
    return branches[len(distances) :]
