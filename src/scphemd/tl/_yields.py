"""Decide whether a test of specimens must rarefy."""

import numpy as np
from anndata import AnnData

from .._core.rarefy import whole_counts
from .._storage import companion


def counts_to_rarefy(specimens: AnnData, rarefy: bool) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the cells in each bin and the ground distance, or None if the stored distances are to be used."""
    if not isinstance(rarefy, bool | np.bool_):
        raise TypeError(f"`rarefy` must be True or False, not {rarefy!r}. To raise the depth, remove small specimens.")
    n_cells = companion.cell_counts(specimens) if rarefy else None
    if n_cells is None or np.ptp(n_cells) == 0:
        return None
    if "ground_distance" not in specimens.varp:
        raise KeyError(
            "The specimens differ in yield, and rarefying them needs `.varp['ground_distance']`. Run "
            "`ph.tl.emd(specimens, ground_distance=...)`, or pass `rarefy=False` to test the stored distances."
        )
    bins = companion.bins(specimens)
    return whole_counts(bins.shares, n_cells), bins.ground_distance
