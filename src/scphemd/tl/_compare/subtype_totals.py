"""Adding up the cells of each subtype in each specimen, a block at a time."""

from dataclasses import dataclass

import numpy as np

from scphemd._core.cells.wild import tamed
from scphemd._core.common.blocks import map_blocks, row_blocks
from scphemd._core.common.grouped import group_sums
from scphemd._core.stats import measures
from scphemd._data.matrix import Matrix, as_block
from scphemd._data.scale import Block
from scphemd._specimens.levels import usual_range_of

MIN_TOTAL_COUNT = 15  # of a gene in all specimens together, as in edgeR's `filterByExpr`


@dataclass(frozen=True)
class Totals:
    """Sums over the cells of each subtype (first axis) and specimen (second). Counts have no `squares`.

    `depths` are the total counts, or for other values the cells.
    """

    n_cells: np.ndarray
    depths: np.ndarray
    sums: np.ndarray
    squares: np.ndarray | None

    def testable(self, group: int, rows: np.ndarray) -> np.ndarray:
        """Mark the features that are counted often enough in a subtype of some specimens, or whose means vary."""
        sums = self.sums[group, rows]
        if self.squares is None:
            return (sums.sum(axis=0) >= MIN_TOTAL_COUNT) & ((sums > 0).sum(axis=0) > 1)
        means = sums / self.depths[group, rows, None]
        return np.ptp(means, axis=0) > 1e-7 * np.abs(means).max(axis=0)

    def measured(self, group: int, rows: np.ndarray, features: np.ndarray) -> measures.LogCounts | measures.Means:
        """Return the values of a subtype, in some specimens and features."""
        places, depths = np.ix_(rows, features), self.depths[group, rows]
        if self.squares is None:
            return measures.log_ratios(self.sums[group][places], depths)
        return measures.mean_cells(self.sums[group][places], self.squares[group][places], depths)


def add_up(matrix: Matrix, groups: np.ndarray, shape: tuple[int, ...], *, as_counts: bool) -> Totals:
    """Add up the cells of each group; -1 is none. Unless they are counts, wild values are moved to the usual range."""
    usual, size = None if as_counts else usual_range_of(matrix), int(np.prod(shape))

    def add_block(rows: slice) -> tuple[np.ndarray, list[np.ndarray]]:
        block: Block = (matrix.read_counts(rows) if as_counts else matrix.read_finite(rows)).astype(np.float64)
        parts = [block] if as_counts else [block := tamed(block, usual), as_block(block * block)]
        present, codes = np.unique(groups[rows], return_inverse=True)
        return present, [group_sums(part, codes, len(present)) for part in parts]

    totals = np.zeros((1 if as_counts else 2, size + 1, len(matrix.features)))  # the last row takes group -1
    for present, parts in map_blocks(add_block, row_blocks(len(groups), matrix.block_size), "Adding up cells"):
        totals[:, present] += parts
    sums, *squares = (total[:-1].reshape(*shape, -1) for total in totals)
    n_cells = np.bincount(groups[groups >= 0], minlength=size).reshape(shape)
    return Totals(n_cells, sums.sum(axis=2) if as_counts else n_cells / 1.0, sums, squares[0] if squares else None)
