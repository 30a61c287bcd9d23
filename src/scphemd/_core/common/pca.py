"""Principal axes with repeatable signs."""

import numpy as np
from scipy import sparse


def orient(vectors: np.ndarray) -> np.ndarray:
    """Flip each column so that its entry of largest magnitude is positive."""
    largest = vectors[np.abs(vectors).argmax(axis=0), np.arange(vectors.shape[1])]
    return vectors * np.where(largest < 0, -1.0, 1.0)


def principal_axes(points: np.ndarray | sparse.csr_array, n_axes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and at most `n_axes` principal axes as columns, without making sparse input dense."""
    from scipy.sparse.linalg import aslinearoperator, svds

    n_points, n_features = points.shape
    mean = np.asarray(points.mean(axis=0, dtype=np.float64))
    if n_features <= 1000 and not sparse.issparse(points):
        centred = points - mean
        axes = np.linalg.eigh(centred.T @ centred)[1][:, ::-1]
    elif min(points.shape) <= 2 * n_axes:
        axes = np.linalg.svd(points - mean, full_matrices=False)[2].T
    else:
        offset = aslinearoperator(np.ones((n_points, 1))) @ aslinearoperator(mean[None])
        operator = aslinearoperator(points.astype(np.float64, copy=False)) - offset
        _, singular_values, rows = svds(operator, n_axes, tol=1e-6, rng=0, return_singular_vectors="vh")
        axes = rows[np.argsort(-singular_values)].T
    return mean, orient(axes[:, :n_axes])
