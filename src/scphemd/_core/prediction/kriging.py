"""Predict a specimen as a weighted mean of the measured ones: ordinary kriging with a linear variogram."""

from dataclasses import dataclass

import numpy as np

from .features import feature_distances

# In units of the mean feature distance. The first gives the plain mean, and the last all but interpolates.
NUGGETS = np.array([1e9, 10, 3, 1, 0.3, 0.1, 0.01])


@dataclass(frozen=True)
class Kriging:
    """What the measured specimens' features alone decide, for each of the nuggets."""

    features: np.ndarray
    metric: str
    mean_gaps: np.ndarray  # from each specimen to all
    precisions: np.ndarray  # nuggets × specimens × specimens; rows sum to 0

    def weights(self, features: np.ndarray) -> np.ndarray:
        """Return nuggets × new specimens × measured ones. Each row sums to 1."""
        return 1 / len(self.features) + (self.mean_gaps - _gaps(features, self.features, self.metric)) @ self.precisions

    def residual_weights(self) -> np.ndarray:
        """Return the weights that give each measured specimen less its prediction from the others."""
        return self.precisions / np.einsum("kii->ki", self.precisions)[..., None]

    def best_nuggets(self, squares: np.ndarray, orders: np.ndarray) -> np.ndarray:
        """Choose the least leave-one-out error, for each row of `orders`: the specimens that have these features.

        The squared length of a contrast follows from the `squares` of the distances, so no EMD is computed.
        """
        residuals = self.residual_weights()
        forms = (residuals.transpose(0, 2, 1) @ residuals).reshape(len(NUGGETS), -1)
        errors = np.array([-forms @ squares[order][:, order].ravel() for order in orders])
        return (errors <= errors.min(axis=1, keepdims=True) + 1e-6 * np.abs(errors[:, :1])).argmax(axis=1)


def _gaps(features: np.ndarray, reference: np.ndarray, metric: str) -> np.ndarray:
    distances = feature_distances(features, reference, metric)
    return np.sqrt(distances) if metric == "cosine" else distances  # 1 - cosine is a square


def fit_kriging(features: np.ndarray, metric: str) -> Kriging:
    """Solve for all nuggets with one decomposition."""
    from scipy.linalg import helmert

    gaps, contrasts = _gaps(features, features, metric), helmert(len(features))
    values, vectors = np.linalg.eigh(-contrasts @ gaps @ contrasts.T)
    vectors, nuggets = contrasts.T @ vectors, NUGGETS[:, None] * (gaps.mean() or 1.0)
    return Kriging(features, metric, gaps.mean(axis=0), vectors / (values + nuggets)[:, None] @ vectors.T)


def as_shares(masses: np.ndarray) -> np.ndarray:
    """Drop negative masses. The rows summed to 1, so some mass always remains."""
    masses = np.maximum(masses, 0)
    return masses / masses.sum(axis=1, keepdims=True)
