"""Keep differences in the number of cells from passing for biology."""

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._core.stats.yields import Cells, whole_counts, yield_strata
from scphemd._results import companion
from scphemd._results.companion import States, missing_subtype
from scphemd._utils.messages import listed, warn
from scphemd.tl._maps.emd import require_emd


def seen_cells(specimens: AnnData, n_cells: np.ndarray) -> tuple[Cells, np.ndarray]:
    """Return the cells that can be drawn again, and the subtype of each bin of their histograms."""
    bins = companion.bins(specimens)
    is_missing = missing_subtype(specimens)[bins.subtypes]
    if not is_missing.any():
        return Cells(whole_counts(bins.shares, n_cells), bins.ground_distance), bins.subtypes
    order, masses = np.argsort(is_missing, kind="stable"), bins.shares[:, ~is_missing]
    # With nothing left, a specimen's cells weigh nothing. Stand-ins keep it from lowering the others' depth.
    gone = ~masses.any(axis=1)
    masses[gone] = masses.mean(axis=0) if masses.any() else 1
    counts = whole_counts(masses / masses.sum(axis=1, keepdims=True), np.where(gone, n_cells.max(), n_cells))
    missing = bins.shares[:, is_missing][:, 0]
    return Cells(counts, bins.ground_distance[np.ix_(order, order)], missing), bins.subtypes[order]


def cells_to_rarefy(specimens: AnnData, rarefy: bool, strata: np.ndarray | None = None) -> Cells | None:
    """Return the cells, or None if the stored distances are to be used, as when no stratum's yields differ."""
    if not isinstance(rarefy, bool | np.bool_):
        raise TypeError(f"`rarefy` must be True or False, not {rarefy!r}. To raise the depth, remove small specimens.")
    n_cells = companion.cell_counts(specimens) if rarefy else None
    if n_cells is None or not varies_within(n_cells, np.zeros(len(n_cells)) if strata is None else strata):
        return None
    if not companion.GROUND_DISTANCE.is_in(specimens):
        raise KeyError(
            "The specimens differ in yield, and rarefying them needs `.varp['ground_distance']`. Run "
            "`ph.tl.emd(specimens, ground_distance=...)`, or pass `rarefy=False` to test the stored distances."
        )
    require_emd(specimens, "rarefying", ", or pass `rarefy=False` to test the stored distances")
    return seen_cells(specimens, n_cells)[0]


def lowest_yields(n_cells: np.ndarray, strata: np.ndarray, names: pd.Index) -> np.ndarray:
    """Return the lowest yield in each specimen's stratum."""
    by_stratum = pd.Series(n_cells).groupby(strata)
    depths = by_stratum.transform("min").to_numpy()
    small = 10 * n_cells < by_stratum.transform("quantile", 0.1, interpolation="higher").to_numpy()
    if small.any():
        warn(
            f"The specimens {listed(names[small])} have under a tenth of the cells of the rest, which are rarefied "
            f"to as few as {depths.min():,} to match. Remove them for a more powerful test."
        )
    return depths


def similar_yields(specimens: AnnData) -> np.ndarray:
    """Return strata within which the number of cells makes little difference. Bulk is one stratum."""
    if (n_cells := companion.cell_counts(specimens)) is None:
        return np.zeros(specimens.n_obs, np.intp)
    shares = companion.bins(specimens).shares if States.slot.is_in(specimens) else companion.shares(specimens)
    return yield_strata(shares, n_cells)


def varies_within(values: np.ndarray, strata: np.ndarray) -> bool:
    """Say whether any stratum holds two different values, or rows of values."""
    _, first, codes = np.unique(strata, return_index=True, return_inverse=True)
    return bool((values != values[first[codes]]).any())
