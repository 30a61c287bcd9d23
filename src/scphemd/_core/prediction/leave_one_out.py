"""Leave-one-out errors of both predictions, for many assignments of the feature rows to the specimens.

`orders` is runs × described specimens, and says which row of `features` each specimen gets in each run. The first
run is the true one. Both functions return the errors of all runs, and those of the nearest neighbour in the first.
"""

import numpy as np

from scphemd._core.common.blocks import map_blocks
from scphemd._core.maps.diffusion_map import choose_n_neighbors, diffusion_map
from scphemd._core.transport.emd import emd_tile
from scphemd._core.transport.network_simplex import prepare_ground

from .features import diffusion_weights, feature_distances, neighbor_weights, pair_ranks, standardize, unit_length
from .predictor import Settings, fit_predictor


def composition_errors(
    emd: np.ndarray,
    histograms: np.ndarray,
    ground_distance: np.ndarray,
    described: np.ndarray,
    features: np.ndarray,
    orders: np.ndarray,
    settings: Settings,
    *,
    n_axes: int,
    n_neighbors: int | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the EMD between each described specimen and its prediction from a map fitted without it.

    The ranks depend only on the feature row that is held out, and the predictor only on the specimen. So each is
    computed once and serves every run, which gives exactly what refitting every run would.
    """
    positions, ground = np.flatnonzero(described), prepare_ground(ground_distance)
    folds = range(len(positions))

    def rank(row: int) -> tuple[np.ndarray, np.ndarray]:
        distances = feature_distances(features, np.delete(features, row, axis=0), settings.metric)
        ranks = pair_ranks(distances[row], np.delete(distances, row, axis=0))
        return np.insert(ranks, row, 0), np.insert(neighbor_weights(distances[[row]], 1)[0], row, 0)

    ranks, nearest = map(np.array, zip(*map_blocks(rank, folds, "feature distances"), strict=True))

    def hold_out(fold: int) -> np.ndarray:
        kept = np.arange(len(emd)) != positions[fold]
        rest = emd[kept][:, kept]
        neighbors = n_neighbors or choose_n_neighbors(rest)
        fitted = diffusion_map(rest, n_axes, neighbors)
        predictor = fit_predictor(fitted, neighbors, rest, histograms[kept], described[kept], settings)
        _, predicted = predictor.predict(ranks[orders[:, [fold]], np.delete(orders, fold, axis=1)])
        guesses = np.vstack([predicted, nearest[fold] @ histograms[described]])
        return emd_tile(guesses, histograms[~kept], ground, above_diagonal=False)[:, 0]

    errors = np.column_stack(list(map_blocks(hold_out, folds, "leave-one-out")))
    return errors[:-1], errors[-1]


def feature_errors(
    emd: np.ndarray, features: np.ndarray, orders: np.ndarray, settings: Settings
) -> tuple[np.ndarray, np.ndarray]:
    """Return the feature distance between each specimen and its prediction from the others."""
    from scipy.sparse import csr_array

    # A prediction is a weighted mean, so z-scores set the unit of its error and cannot change the prediction itself.
    values = features if settings.metric == "cosine" else standardize(features, features)
    diffused, nearest = np.zeros_like(emd), np.zeros_like(emd)
    for row in range(len(emd)):
        kept = np.arange(len(emd)) != row
        diffused[row, kept] = diffusion_weights(
            emd[[row]][:, kept], emd[kept][:, kept], settings.n_neighbors, settings.t
        )[0]
        nearest[row, kept] = neighbor_weights(emd[[row]][:, kept], 1)[0]

    def error(weights: csr_array, truth: np.ndarray) -> np.ndarray:
        predicted = weights @ truth
        if settings.metric == "cosine":
            return np.maximum(1 - (unit_length(predicted) * unit_length(truth)).sum(axis=1), 0)
        return np.sqrt(((predicted - truth) ** 2).mean(axis=1))

    walk = csr_array(diffused)
    return np.array([error(walk, values[order]) for order in orders]), error(csr_array(nearest), values)
