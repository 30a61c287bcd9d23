"""The PhEMD paper's prediction: a place on the map from side features, and a histogram from that place.

It uses Nyström's extension and partial least squares; see docs/prediction.md.
"""

from dataclasses import dataclass

import numpy as np

from scphemd._core.maps.diffusion_map import DiffusionMap, extend

from .features import diffusion_weights, pairs
from .kriging import as_shares


@dataclass(frozen=True)
class LinearFit:
    """An affine map from predictors to responses."""

    coefficients: np.ndarray
    intercept: np.ndarray

    def predict(self, predictors: np.ndarray) -> np.ndarray:
        """Return the responses of each row."""
        return predictors @ self.coefficients + self.intercept


@dataclass(frozen=True)
class PredictionSettings:
    """The choices that a prediction and its validation share."""

    metric: str
    n_components: int | None
    n_neighbors: int
    t: int


@dataclass(frozen=True)
class Predictor:
    """All that is learnt from the measured specimens. It needs to know which have features, but not their values."""

    fitted: DiffusionMap
    n_neighbors: int
    described: np.ndarray  # a mask of the specimens with features
    sorted_emd: np.ndarray  # of their pairs
    completion: np.ndarray  # the other specimens × those
    regression: LinearFit

    def distances(self, ranks: np.ndarray) -> np.ndarray:
        """Estimate new × measured EMDs, from the `pair_ranks` (new × described) of the feature distances."""
        below = ranks.astype(np.intp)
        above = np.minimum(below + 1, len(self.sorted_emd) - 1)
        calibrated = self.sorted_emd[below] + (ranks - below) * (self.sorted_emd[above] - self.sorted_emd[below])
        distances = np.empty((len(ranks), len(self.described)))
        distances[:, self.described] = calibrated
        distances[:, ~self.described] = calibrated @ self.completion.T
        return distances

    def predict(self, ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return places on the map, and histograms."""
        coordinates = extend(self.fitted, self.distances(ranks), self.n_neighbors)
        return coordinates, as_shares(self.regression.predict(coordinates))


def fit_predictor(
    fitted: DiffusionMap,
    n_neighbors: int,
    emd: np.ndarray,
    histograms: np.ndarray,
    described: np.ndarray,
    settings: PredictionSettings,
) -> Predictor:
    """Learn to predict from the measured specimens' map, their `emd`, and their `histograms` (specimens × bins).

    `described` marks those that have side features.
    """
    among_described = emd[described][:, described]
    return Predictor(
        fitted,
        n_neighbors,
        described,
        np.sort(pairs(among_described)),
        diffusion_weights(emd[~described][:, described], among_described, settings.n_neighbors, settings.t),
        fit_pls(fitted.coordinates, histograms, settings.n_components or fitted.coordinates.shape[1]),
    )


def fit_pls(predictors: np.ndarray, responses: np.ndarray, n_components: int) -> LinearFit:
    """Regress rows × `responses` on rows × `predictors` by partial least squares (PLS2), centred but not scaled.

    It stops early once no covariance is left.
    """
    x, y = predictors - predictors.mean(axis=0), responses - responses.mean(axis=0)
    negligible = 1e-10 * np.linalg.norm(x) * np.linalg.norm(y)
    coefficients = np.zeros((x.shape[1], y.shape[1]))
    deflation = np.eye(x.shape[1])  # takes the centred predictors to what is left of them
    for _ in range(min(n_components, x.shape[1])):
        directions, covariances, _ = np.linalg.svd(x.T @ y, full_matrices=False)
        if covariances[0] <= negligible:
            break
        scores, rotation = x @ directions[:, 0], deflation @ directions[:, 0]
        loadings = scores @ x / (scores @ scores)
        coefficients += np.outer(rotation, scores @ y / (scores @ scores))
        deflation -= np.outer(rotation, loadings)
        x -= np.outer(scores, loadings)
    return LinearFit(coefficients, responses.mean(axis=0) - predictors.mean(axis=0) @ coefficients)
