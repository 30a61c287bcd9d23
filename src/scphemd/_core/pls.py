"""Partial least squares regression with many responses."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class LinearFit:
    """An affine map from predictors to responses."""

    coefficients: np.ndarray
    intercept: np.ndarray

    def predict(self, predictors: np.ndarray) -> np.ndarray:
        """Return the responses of each row."""
        return predictors @ self.coefficients + self.intercept


def fit_pls(predictors: np.ndarray, responses: np.ndarray, n_components: int) -> LinearFit:
    """Fit PLS2 on centred, unscaled columns. It stops early once no covariance is left."""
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
