"""The distances that maps, groups, orders and landmarks see: the EMD, with the same sampling noise for every pair."""

from dataclasses import dataclass

import numpy as np
from anndata import AnnData

from scphemd._core.maps.noise import Floor, levelled, noise_floor
from scphemd._core.stats.yields import Cells, whole_counts
from scphemd._results import WithYield, companion, read_distances
from scphemd._results.map_results import StoredFloor

from .emd import emd_mismatch


@dataclass(frozen=True)
class Seen:
    """The stored distances, and the same levelled. The rest is None where sampling noise cannot be known."""

    exact: np.ndarray
    distances: np.ndarray
    cells: Cells | None = None
    floor: Floor | None = None

    @property
    def stored_floor(self) -> StoredFloor | None:
        """What later specimens need to be levelled alike."""
        return None if self.floor is None else StoredFloor(**vars(self.floor))


def seen_distances(specimens: AnnData) -> Seen:
    """Level the distances, if they are EMDs between counted cells whose number is not itself part of them."""
    exact, n_cells = read_distances(specimens), companion.cell_counts(specimens)
    is_counted = n_cells is not None and companion.GROUND_DISTANCE.is_in(specimens) and not WithYield.is_in(specimens)
    if n_cells is None or not is_counted or emd_mismatch(specimens, exact):
        return Seen(exact, exact)
    bins = companion.bins(specimens)
    cells = Cells(whole_counts(bins.shares, n_cells), bins.ground_distance)
    floor = noise_floor(cells)
    return Seen(exact, levelled(floor, exact), cells, floor)


def levelled_as(stored: StoredFloor | None, reference: AnnData, new: tuple[np.ndarray, AnnData] | None) -> np.ndarray:
    """Level the reference's own distances, or those to it from `new` specimens, as an earlier result did."""
    among = read_distances(reference)
    if stored is None:
        return among if new is None else new[0]
    floor = Floor(**vars(stored))
    if new is None:
        return levelled(floor, among)
    distances, n_cells = new[0], companion.cell_counts(new[1])
    typical = np.full(len(distances), np.median(floor.n_cells))
    return levelled(floor, among, (distances, typical if n_cells is None else n_cells))
