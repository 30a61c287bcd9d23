"""Principal axes with repeatable signs."""

import numpy as np
from scipy import sparse

MAX_DENSE_FEATURES = 3000  # up to here, the covariance matrix is quicker than iterating


def orient(vectors: np.ndarray) -> np.ndarray:
    """Flip each column so that its entry of largest magnitude is positive."""
    largest = vectors[np.abs(vectors).argmax(axis=0), np.arange(vectors.shape[1])]
    return vectors * np.where(largest < 0, -1.0, 1.0)


def principal_axes(points: np.ndarray | sparse.csr_array, n_axes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and at most `n_axes` principal axes as columns, without making sparse input dense."""
    from scipy.linalg import eigh
    from scipy.sparse.linalg import aslinearoperator, svds

    n_points, n_features = points.shape
    mean = np.asarray(points.mean(axis=0, dtype=np.float64))
    if n_features <= MAX_DENSE_FEATURES and isinstance(points, np.ndarray):
        centred = points - points.mean(axis=0)  # in single precision if they are
        leading = max(n_features - n_axes, 0), n_features - 1
        axes = eigh((centred.T @ centred).astype(np.float64), subset_by_index=leading)[1][:, ::-1]
    elif min(points.shape) <= 2 * n_axes:
        axes = np.linalg.svd(points - mean, full_matrices=False)[2].T
    else:
        offset = aslinearoperator(np.ones((n_points, 1))) @ aslinearoperator(mean[None])
        operator = aslinearoperator(points.astype(np.float64, copy=False)) - offset
        _, singular_values, rows = svds(operator, n_axes, tol=1e-6, rng=0, return_singular_vectors="vh")
        axes = rows[np.argsort(-singular_values)].T
    return mean, orient(axes[:, :n_axes])


def approximate_axes(points: sparse.csr_array, n_axes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and at most `n_axes` axes, by randomised subspace iteration (Halko et al. 2011).

    This takes a few passes over the stored values. The last axes, which are mostly noise, are not exact.
    """
    mean = np.full(points.shape[0], 1 / points.shape[0]) @ points
    axes = np.random.default_rng(0).normal(size=(points.shape[1], min(n_axes + 10, points.shape[1])))

    def places(axes: np.ndarray) -> np.ndarray:
        return (points @ axes.astype(points.dtype) - mean @ axes).astype(points.dtype)

    for _ in range(5):
        axes = np.linalg.qr((points.T @ places(axes)).astype(np.float64))[0]
    return mean, orient(axes @ principal_axes(places(axes), n_axes)[1])
