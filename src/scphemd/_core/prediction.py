"""Predict a specimen's place on the map, and its histogram, from how near its side features are to others'."""

from dataclasses import dataclass

import numpy as np

from .diffusion_map import DiffusionMap, extend
from .feature_distance import pairs
from .imputation import diffusion_weights
from .pls import LinearFit, fit_pls


@dataclass(frozen=True)
class Settings:
    """The choices that a prediction and its validation share."""

    metric: str
    n_components: int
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
        """Estimate the EMD to every measured specimen, from the `pair_ranks` of the feature distances."""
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
        # The regression's rows sum to 1, so some mass always remains.
        masses = np.maximum(self.regression.predict(coordinates), 0)
        return coordinates, masses / masses.sum(axis=1, keepdims=True)


def fit_predictor(
    fitted: DiffusionMap,
    n_neighbors: int,
    emd: np.ndarray,
    histograms: np.ndarray,
    described: np.ndarray,
    settings: Settings,
) -> Predictor:
    """Fit the calibration, the completion and the regression."""
    among_described = emd[described][:, described]
    return Predictor(
        fitted,
        n_neighbors,
        described,
        np.sort(pairs(among_described)),
        diffusion_weights(emd[~described][:, described], among_described, settings.n_neighbors, settings.t),
        fit_pls(fitted.coordinates, histograms, settings.n_components),
    )
