"""Adding up the cells of each subtype in each specimen, a block at a time."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import sparse

from scphemd._core.cells.wild import tamed
from scphemd._core.common.blocks import map_blocks, row_blocks
from scphemd._core.common.grouped import group_sums
from scphemd._core.stats import measures
from scphemd._data.matrix import Matrix, as_block
from scphemd._data.scale import Block, scale_of

type Scale = Literal["values", "counts", "log-normalised"]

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


def add_up(matrix: Matrix, groups: np.ndarray, shape: tuple[int, ...], usual: np.ndarray | None) -> Totals:
    """Add up the cells of each group; -1 is none. Values far outside a `usual` range are moved to its end."""
    scale, size = _scale(matrix), int(np.prod(shape))

    def add_block(rows: slice) -> tuple[np.ndarray, list[np.ndarray]]:
        block: Block = matrix.read_finite(rows).astype(np.float64)
        parts: list[Block]
        if scale == "values":
            block = tamed(block, usual)
            parts = [np.ones((block.shape[0], 1)), block, as_block(block * block)]
        elif scale == "counts":
            parts = [block @ np.ones((block.shape[1], 1)), block]
        else:
            counts, per_count = _counts(block)
            parts = [1 / per_count[:, None], counts]
        present, codes = np.unique(groups[rows], return_inverse=True)
        return present, [group_sums(part, codes, len(present)) for part in parts]

    # The last row takes group -1.
    totals = [np.zeros((size + 1, n)) for n in [1] + [len(matrix.features)] * (2 if scale == "values" else 1)]
    for present, parts in map_blocks(add_block, row_blocks(len(groups), matrix.block_size), "Adding up cells"):
        for total, part in zip(totals, parts, strict=True):
            total[present] += part
    depths, sums, *squares = (total[:-1].reshape(*shape, -1) for total in totals)
    if scale == "log-normalised":  # so far, in units of the total that cells were scaled to
        depths *= sums.sum() / depths.sum()
    n_cells = np.bincount(groups[groups >= 0], minlength=size).reshape(shape)
    return Totals(n_cells, depths[..., 0], sums, squares[0] if squares else None)


def has_lost_its_counts(matrix: Matrix) -> bool:
    """Say whether a matrix holds genes whose counts cannot be recovered, as after `sc.pp.scale`."""
    return len(matrix.features) >= measures.MIN_GENES and _scale(matrix) == "values"


def _scale(matrix: Matrix) -> Scale:
    """Say what a matrix holds, judging by some of its rows."""
    if len(matrix.features) < measures.MIN_GENES:
        return "values"
    rows = np.arange(0, n_cells := matrix.data.shape[0], -(-n_cells // 256))
    block = sparse.csr_array(matrix.read_finite(rows)).astype(np.float64)
    if (scale := scale_of(block)) != "log":
        return "counts" if scale == "counts" and block.nnz else "values"
    counts = _counts(block)[0].data
    is_whole = np.abs(counts - np.rint(counts))[counts > 1.001] < 0.01
    return "log-normalised" if is_whole.sum() > 0.9 * len(is_whole) else "values"


def _counts(logged: Block) -> tuple[sparse.csr_array, np.ndarray]:
    """Undo log(1 + x) and the scaling of each cell, whose smallest value is one count. Also return that value.

    The mean of such logs falls with the depth, so a lane that was read less deeply would change every gene.
    """
    counts = sparse.csr_array(logged)
    counts.eliminate_zeros()
    counts.data, lengths = np.expm1(counts.data), np.diff(counts.indptr)
    per_count = np.full(len(lengths), np.inf)
    per_count[lengths > 0] = np.minimum.reduceat(counts.data, counts.indptr[:-1][lengths > 0])
    counts.data /= np.repeat(per_count, lengths)
    return counts, per_count
