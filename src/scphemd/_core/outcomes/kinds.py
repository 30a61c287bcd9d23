"""Classes, numbers and survival: how each becomes the target of a regression, is predicted, and is scored.

See docs/outcomes.md. In all three classes, `rows` and `train` are positions of specimens, `covariates` are rows ×
columns, `predictions` are specimens × columns, and `orders` are permutations × specimens with the observed order first.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri, softmax

from scphemd._core.stats.views import residuals, standardised

from .regression import RidgeFit

type Outcome = Classes | Numbers | Survival

PENALTY = 0.01  # keeps the coefficient of a covariate that predicts perfectly finite


@dataclass(frozen=True)
class Classes:
    """Each specimen's class, from 0."""

    measure = "2 AUC - 1"
    values: np.ndarray
    n_classes: int

    def targets(self, rows: np.ndarray) -> np.ndarray:
        """Return an indicator for each class; of two, for the second only."""
        return np.eye(self.n_classes)[self.values[rows], int(self.n_classes == 2) :]

    def residuals(self, rows: np.ndarray, covariates: np.ndarray) -> np.ndarray:
        """Return the targets less their logistic regression on the covariates."""
        from sklearn.linear_model import LogisticRegression

        covariates = covariates / np.sqrt(PENALTY)  # scikit-learn's versions name the penalty differently
        model = LogisticRegression(max_iter=10_000).fit(covariates, self.values[rows])
        return self.targets(rows) - model.predict_proba(covariates)[:, int(self.n_classes == 2) :]

    def predict(self, train: np.ndarray, fit: RidgeFit, covariates: np.ndarray) -> np.ndarray:
        """Return the probabilities of discriminant analysis, had all classes been equally common in training."""
        shares = self.targets(train).mean(axis=0).clip(1e-6, 1 - 1e-6)
        mean, variance = fit.mean, fit.variance.clip(1e-6)
        midpoints = (1 - variance / (shares * (1 - shares))).clip(0) * (0.5 - shares)
        log_ratios = np.where((shares > 1e-6) & (shares < 1 - 1e-6), (mean - midpoints) / variance, 0)
        scores = np.hstack([0 * log_ratios, log_ratios]) if self.n_classes == 2 else (1 - shares) * log_ratios
        return softmax(scores, axis=1)

    def scores(self, predictions: np.ndarray, orders: np.ndarray) -> np.ndarray:
        """Return 2 AUC - 1, averaged over the classes, with the outcomes in each order."""
        ranks, scores = _centred_ranks(predictions), []
        for code in range(self.n_classes):
            members = self.values[orders] == code
            scores.append(2 * (members @ ranks[:, code]) / (members.sum(axis=1) * (~members).sum(axis=1)))
        return np.mean(scores, axis=0)


@dataclass(frozen=True)
class Numbers:
    """Each specimen's amount."""

    measure = "Spearman's correlation"
    values: np.ndarray

    def targets(self, rows: np.ndarray) -> np.ndarray:
        """Return normal scores, so that neither the scale nor an outlier matters."""
        return ndtri(0.5 + _centred_ranks(self.values[rows]) / len(rows))[:, None]

    def residuals(self, rows: np.ndarray, covariates: np.ndarray) -> np.ndarray:
        """Return the targets less a curve of their linear fit to the covariates, since ranking bends a line."""
        targets = self.targets(rows)
        line = (targets - residuals(targets, covariates)).round(9)
        return residuals(targets, np.hstack([covariates, line**2, Numbers(line[:, 0]).targets(np.arange(len(rows)))]))

    def predict(self, train: np.ndarray, fit: RidgeFit, covariates: np.ndarray) -> np.ndarray:
        """Return the expected amount, within the range of the training set, and its departure as a normal score."""
        levels, counts = np.unique(self.values[train], return_counts=True)
        steps = ndtri(np.cumsum(_shrunk_shares(counts))[:-1])
        spread = np.sqrt(
            fit.variance + max(1 - self.targets(train).var(), 1e-6)
        )  # ties hide some of the scores' spread
        return np.hstack([levels[0] + ndtr((fit.mean - steps) / spread) @ np.diff(levels)[:, None], fit.mean])

    def scores(self, predictions: np.ndarray, orders: np.ndarray) -> np.ndarray:
        """Return Spearman's correlation of the departures, with the outcomes in each order.

        The amounts would score too low: holding out high values lowers the training mean, and so their predictions.
        """
        return correlations(_centred_ranks(predictions[:, 1:]), _centred_ranks(self.values[orders.T]))


@dataclass(frozen=True)
class Survival:
    """How long each specimen's patient was followed, and whether that ended in the event."""

    measure = "2 C - 1"
    values: np.ndarray
    events: np.ndarray

    def targets(self, rows: np.ndarray) -> np.ndarray:
        """Return the events less those expected by then (Nelson and Aalen), on which Cox's score test regresses."""
        return self._cox(rows, np.zeros(len(rows)))[1][:, None]

    def residuals(self, rows: np.ndarray, covariates: np.ndarray) -> np.ndarray:
        """Return the events less those that Cox's model of the covariates expects."""
        columns = covariates / np.sqrt(PENALTY)
        return self._cox(rows, columns @ self._coefficients(rows, columns))[1][:, None]

    def _coefficients(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Fit Cox's model to rows × columns, with a standard normal prior on each coefficient."""
        from scipy.optimize import minimize

        def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            likelihood, left = self._cox(rows, columns @ weights)
            return weights @ weights / 2 - likelihood, weights - left @ columns

        start = np.zeros(columns.shape[1])
        return minimize(loss, start, jac=True, method="L-BFGS-B", tol=1e-12).x if len(start) else start

    def _cox(self, rows: np.ndarray, risks: np.ndarray) -> tuple[float, np.ndarray]:
        """Return Breslow's log partial likelihood of some log hazard ratios, and the martingale residuals."""
        steps, events = np.unique(self.values[rows], return_inverse=True)[1], self.events[rows]
        ratios = np.exp(risks := (risks - risks.max()).clip(-300))
        at_risk = np.cumsum(np.bincount(steps, ratios)[::-1])[::-1]
        expected = ratios * np.cumsum(np.bincount(steps, events) / at_risk)[steps]
        return events @ (risks - np.log(at_risk[steps])), events - expected

    def predict(self, train: np.ndarray, fit: RidgeFit, covariates: np.ndarray) -> np.ndarray:
        """Return the log hazard ratio to the average training specimen, by ridge Cox regression (Li and Luan 2003).

        The kernel and its penalty are those that the `fit` of the martingale residuals found likely. Those move by
        about the share of events for each unit of log hazard. The `covariates` have the training rows first.
        """
        variances, axes = np.linalg.eigh((prior := fit.prior / (self.events[train].mean() or 1.0) ** 2)[: len(train)])
        kept = variances > 1e-9 * variances.max()
        # Covariates get a prior of one log hazard ratio per SD, or a level without events would get an extreme risk.
        columns = np.hstack(
            [standardised(covariates, slice(len(train))), prior @ axes[:, kept] / np.sqrt(variances[kept])]
        )
        columns -= columns[: len(train)].mean(axis=0)
        return (columns[len(train) :] @ self._coefficients(train, columns[: len(train)]))[:, None]

    def scores(self, predictions: np.ndarray, orders: np.ndarray) -> np.ndarray:
        """Return 2 C - 1 for Harrell's concordance C, with the outcomes in each order."""
        higher, scores = np.sign(predictions - predictions.T), []
        for times, events in zip(self.values[orders], self.events[orders], strict=True):
            ended = times[events, None]
            earlier = (ended < times) | ((ended == times) & ~events)
            scores.append(higher[events][earlier].sum() / max(earlier.sum(), 1))
        return np.array(scores)


def correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return Pearson's correlation along the first axis, or 0 where either is constant."""
    first, second = first - first.mean(axis=0), second - second.mean(axis=0)
    lengths = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
    return (first * second).sum(axis=0) / np.where(lengths > 1e-12, lengths, np.inf)


def _shrunk_shares(counts: np.ndarray) -> np.ndarray:
    """Return shares, evened out as far as chance explains their differences (James and Stein).

    Otherwise holding out the top dose would lower every prediction, and chance would score well below 0.
    """
    shares = counts / counts.sum()
    by_chance, seen = (1 - shares @ shares) / (counts.sum() - 1), ((shares - shares.mean()) ** 2).sum()
    return shares + (shares.mean() - shares) * (by_chance / seen if seen > by_chance else 1)


def _centred_ranks(values: np.ndarray) -> np.ndarray:
    from scipy.stats import rankdata

    return rankdata(values, axis=0) - (len(values) + 1) / 2
