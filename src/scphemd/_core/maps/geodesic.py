"""Distances along a cloud of points, and trends along them."""

import numpy as np

from .diffusion_map import local_bandwidths


def path_lengths(distances: np.ndarray, roots: np.ndarray, n_neighbors: int) -> np.ndarray:
    """Return the shortest path from any root to each point, through neighbours and the minimum spanning tree."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import dijkstra, minimum_spanning_tree

    linked = distances <= local_bandwidths(distances, n_neighbors)[:, None]
    # SciPy reads a dense entry near 0 as no edge. Adding a constant leaves the tree as it is.
    linked[minimum_spanning_tree(distances / (distances.max() or 1.0) + 1).nonzero()] = True
    rows, columns = np.nonzero(linked)
    graph = csr_array((distances[linked], (rows, columns)), shape=distances.shape)
    return dijkstra(graph, directed=False, indices=roots, min_only=True)


def trends(times: np.ndarray, values: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Return Gaussian-weighted means of the rows of `values` at each point of `grid`; times run from 0 to 1."""
    bandwidth = max(0.03, 0.6 / len(np.unique(times)))
    exponents = -0.5 * ((grid[:, None] - times) / bandwidth) ** 2
    weights = np.exp(exponents - exponents.max(axis=1, keepdims=True))
    return weights @ values / weights.sum(axis=1, keepdims=True)
