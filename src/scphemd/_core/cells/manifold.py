"""The cell manifold, by PHATE (Moon et al. 2019)."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from scphemd._core.common.pca import orient, principal_axes

MIN_DISTINCT_CELLS = 10
N_POTENTIAL_AXES = 40


@dataclass(frozen=True)
class Manifold:
    """PHATE's view of each cell."""

    coordinates: np.ndarray  # cells × 3
    potential: np.ndarray  # principal components of the diffusion potential
    t: int
    n_graph_components: int


def fit_manifold(points: np.ndarray, *, knn: int, t: int | None, n_landmarks: int, seed: int) -> Manifold:
    """Embed `points` in three dimensions, turned so that the first two show the most."""
    import phate

    # More than `knn` identical cells would have a bandwidth of zero.
    distinct, copies = np.unique(points, axis=0, return_inverse=True)
    if len(distinct) < MIN_DISTINCT_CELLS:
        raise ValueError(
            f"Only {len(distinct)} cells differ from each other, and PHATE needs {MIN_DISTINCT_CELLS}. "
            "Check that `use_rep`, `layer` and `mask_var` select features that vary."
        )
    distinct = (distinct - distinct.mean(axis=0)) / distinct.std(axis=0).max()
    # A column of zeros changes no distance, and phate reads a square matrix or a narrow one specially.
    distinct = np.pad(distinct, ((0, 0), (0, max(3 - distinct.shape[1], int(len(distinct) == distinct.shape[1])))))

    with _phate_settings():
        operator = phate.PHATE(
            n_components=3,
            knn=min(knn, len(distinct) - 2),
            t=t or "auto",
            n_landmark=n_landmarks,
            n_pca=None,
            random_state=seed,
            verbose=-1,
        )
        coordinates = _principal_components(operator.fit_transform(distinct))
        potential = _principal_components(operator.diff_potential)
    return Manifold(
        coordinates=orient(coordinates)[copies],
        potential=potential[copies].astype(np.float32),
        t=int(t or operator.optimal_t),
        n_graph_components=int(operator.graph.n_connected_components),
    )


@contextmanager
def _phate_settings() -> Iterator[None]:
    """Make phate quiet and repeatable, and put its logger's level back afterwards."""
    logger = logging.getLogger("graphtools")
    level = logger.level
    # One thread, because sums that are split over threads round differently and k-means amplifies that.
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Graph is disconnected", RuntimeWarning)
        warnings.filterwarnings("ignore", "Detected zero distance", RuntimeWarning)
        try:
            yield
        finally:
            logger.setLevel(level)


def _principal_components(points: np.ndarray) -> np.ndarray:
    mean, axes = principal_axes(points, N_POTENTIAL_AXES)
    return points @ axes - mean @ axes
