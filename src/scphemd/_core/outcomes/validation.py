"""Cross-validate the outcome model, and test it by permutations (docs/outcomes.md).

A split is the positions of the training specimens, and those of the held-out ones. `orders` are permutations ×
specimens with the observed order first, and the versions of the targets are the outcome in each of those orders.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from scphemd._core.common.grouped import group_means
from scphemd._core.stats.views import residuals

from .kinds import Outcome, correlations
from .regression import RidgeFit, regress

type Kernels = Callable[[np.ndarray], Iterable[np.ndarray]]  # given the training specimens
type Split = tuple[np.ndarray, np.ndarray]

N_FOR_INTERVAL = 200


@dataclass(frozen=True)
class HeldOut:
    """Predictions in the order of the specimens, and the cells' part in them for each version of the targets."""

    predictions: np.ndarray
    of_cells: np.ndarray  # specimens × versions × targets


@dataclass(frozen=True)
class Problem:
    """What is to be predicted. The `covariates` may go on past the known specimens, to new ones."""

    outcome: Outcome
    covariates: np.ndarray
    replicates: np.ndarray  # a code for the specimens that share both a unit and an outcome

    def predict(self, kernels: Kernels, splits: Sequence[Split], versions: np.ndarray | None = None) -> HeldOut:
        """Predict each split's second part from its first. More `versions` of the targets are fitted alongside."""
        predictions, fits = zip(*(self._fit(kernels, train, test, versions) for train, test in splits), strict=True)
        order = np.argsort(np.concatenate([test for _, test in splits]))
        return HeldOut(np.concatenate(predictions)[order], np.concatenate([fit.of_cells for fit in fits])[order])

    def _fit(
        self, kernels: Kernels, train: np.ndarray, test: np.ndarray, versions: np.ndarray | None
    ) -> tuple[np.ndarray, RidgeFit]:
        # Replicates are averaged, or a model that merely recognises each patient would seem sure of itself.
        _, first, codes = np.unique(self.replicates[train], return_index=True, return_inverse=True)

        def rows(values: np.ndarray) -> np.ndarray:
            return np.vstack([group_means(values[train], codes, len(first)), values[test]])

        targets = self.outcome.targets(train[first])[:, None]
        targets = targets if versions is None else np.hstack([targets, versions[train[first]]])
        averaged = (group_means(rows(kernel).T, codes, len(first)).T for kernel in kernels(train))
        fit = regress(averaged, covariates := rows(self.covariates), targets)
        return self.outcome.predict(train[first], fit, covariates), fit

    def test(self, kernels: Kernels, splits: Sequence[Split], orders: np.ndarray) -> tuple[HeldOut, float]:
        """Test whether the cells predict what the covariates leave, by refitting its permutations (Freedman and Lane).

        The first of the `orders` is the observed one. The statistic is the correlation out of fold.
        """
        first = np.unique(self.replicates, return_index=True)[1]
        covariates = group_means(self.covariates[: len(self.replicates)], self.replicates, len(first))
        # A chance or a hazard is a curve of the covariates, which the cells would get the credit for straightening.
        left = self.outcome.residuals(first, covariates) if covariates.size else self.outcome.targets(first)
        left = self.unexplained(left[self.replicates])
        versions = self.unexplained(left[orders.T])
        held_out = self.predict(kernels, splits, versions)
        statistics = correlations(held_out.of_cells[:, 1:], versions).mean(axis=1)
        return held_out, float((statistics >= statistics[0] - 1e-9).mean())

    def unexplained(self, values: np.ndarray) -> np.ndarray:
        """Return what the covariates leave of the known specimens' values, once replicates are averaged."""
        n_rows = self.replicates.max() + 1
        covariates = group_means(self.covariates[: len(values)], self.replicates, n_rows)
        means = group_means(values.reshape(len(values), -1), self.replicates, n_rows)
        return residuals(means, covariates)[self.replicates].reshape(values.shape)


def score_interval(
    outcome: Outcome, predictions: np.ndarray, orders: np.ndarray, confidence: float
) -> tuple[float, float, float]:
    """Return the score of specimens × columns `predictions`, and its lower and upper limits.

    The interval is built as Wilson's is for a share. The variance at a true score s is taken as 1 - s² times that at 0.
    That one is twice what the `orders` show, since two specimens of different folds each take part in the other's
    prediction. Folds train on fewer specimens than the final model, so a score errs low, and its upper limit is no
    lower than Wald's.
    """
    scores = outcome.scores(predictions, orders[: N_FOR_INTERVAL + 1])
    score, reach = float(scores[0]), 2 * scores[1:].var() * ndtri(0.5 + confidence / 2) ** 2
    half = np.sqrt(reach * max(1 + reach - score**2, 0))
    upper = max((score + half) / (1 + reach), score + np.sqrt(reach * max(1 - score**2, 0)))
    return score, (score - half) / (1 + reach), min(upper, 1.0)
