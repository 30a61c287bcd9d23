"""Exact nearest-neighbour search that skips the parts of the reference that are too far away."""

from dataclasses import dataclass

import numba
import numpy as np

from .pca import principal_axes

LEAF_SIZE = 64


@dataclass(frozen=True)
class NearestIndex:
    """Reference points on their principal axes, in leaves of `LEAF_SIZE` with a bounding box each."""

    mean: np.ndarray
    axes: np.ndarray  # scaled to unit spread, so that float32 serves data in any unit
    positions: np.ndarray  # leaves × LEAF_SIZE
    leaves: np.ndarray  # leaves × dimensions × LEAF_SIZE
    lower: np.ndarray  # dimensions × leaves
    upper: np.ndarray

    def query(self, points: np.ndarray) -> np.ndarray:
        """Return the position in the reference of each point's nearest neighbour."""
        rotated = ((points - self.mean) @ self.axes).astype(np.float32)
        return self.positions.ravel()[_search(rotated, self.leaves, self.lower, self.upper)]


def build_index(reference: np.ndarray) -> NearestIndex:
    """Split `reference` along its widest coordinate until each part fits a leaf."""
    mean, axes = principal_axes(reference, reference.shape[1])
    axes = axes / ((reference - mean).std() or 1.0)
    rotated = ((reference - mean) @ axes).astype(np.float32)
    # Repeated rows would tie, and a tie may break differently in another leaf.
    open_parts, parts = [np.unique(reference, axis=0, return_index=True)[1]], []
    while open_parts:
        part = open_parts.pop()
        if len(part) <= LEAF_SIZE:
            parts.append(np.resize(part, LEAF_SIZE))
            continue
        ordered = part[np.argsort(rotated[part, rotated[part].var(axis=0).argmax()], kind="stable")]
        half = -(-len(part) // (2 * LEAF_SIZE)) * LEAF_SIZE
        open_parts += [ordered[:half], ordered[half:]]
    positions = np.array(parts)
    leaves = np.ascontiguousarray(rotated[positions].transpose(0, 2, 1))
    return NearestIndex(mean, axes, positions, leaves, leaves.min(axis=2).T.copy(), leaves.max(axis=2).T.copy())


@numba.njit(nogil=True, cache=True, fastmath=True)
def _search(points: np.ndarray, leaves: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    n_leaves, n_dims, _ = leaves.shape
    nearest = np.zeros(len(points), np.int64)
    bounds = np.empty(n_leaves, np.float32)
    squares = np.empty(LEAF_SIZE, np.float32)
    for row in range(len(points)):
        bounds[:] = 0
        for dim in range(n_dims):
            value = points[row, dim]
            for leaf in range(n_leaves):
                gap = max(lower[dim, leaf] - value, value - upper[dim, leaf], np.float32(0))
                bounds[leaf] += gap * gap
        first = int(bounds.argmin())
        best = np.float32(3e38)
        for step in range(n_leaves):
            leaf = first + step if first + step < n_leaves else first + step - n_leaves
            if bounds[leaf] >= best:
                continue
            squares[:] = 0
            for dim in range(n_dims):
                value = points[row, dim]
                for slot in range(LEAF_SIZE):
                    gap = leaves[leaf, dim, slot] - value
                    squares[slot] += gap * gap
            n_closer = 0
            for slot in range(LEAF_SIZE):
                n_closer += squares[slot] < best
            if n_closer:
                closest = squares.argmin()
                best = squares[closest]
                nearest[row] = leaf * LEAF_SIZE + closest
    return nearest


def nearest_in_batch(
    points: np.ndarray, batches: np.ndarray, indexes: list[tuple[np.ndarray, NearestIndex]]
) -> np.ndarray:
    """Search each point's own batch; `indexes` holds each batch's reference positions and their index."""
    nearest = np.empty(len(points), np.int32)
    for batch in np.unique(batches):
        positions, index = indexes[batch]
        nearest[batches == batch] = positions[index.query(points[batches == batch])]
    return nearest
