"""Changes of subtypes against those that do not change, so that one subtype's rise is not the others' fall."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, gammaln, log_expit

from .abundance import Estimator, t_test
from .fdr import qvalues
from .model import Model

DEPTH_IF_UNKNOWN = 256  # for bulk: shares well under 1 / 256 are hardly told from 0
STEADY = 0.05  # a subtype with a larger p-value joins the reference


def _series(depths: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Return powers j and weights w, for which the sum of w (p^j - (1 - p)^j) is logit(p) down to p = 1 / depth."""
    powers = 2 ** np.arange(int(np.log2(depths.max())) + 1)
    return [(j, (j <= depths) * (np.log(2) / 2 + np.euler_gamma if j == 1 else np.log(2))) for j in powers.tolist()]


def soft_logit(shares: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """Return a logit that turns linear where fewer than one in `depths` cells are expected, and so is finite at 0."""
    return np.sum([weight * (shares**j - (1 - shares) ** j) for j, weight in _series(depths)], axis=0)


def unbiased_logit(own: np.ndarray, rest: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """Estimate `soft_logit` from counts, without bias at any total from `depths` up.

    The log of a count has a mean that depends on the yield. But p^j has an exact estimate: the chance that j of the
    cells, drawn without replacement, are all of the subtype.
    """

    def log_ways(counts: np.ndarray, j: int) -> np.ndarray:
        return gammaln(np.maximum(counts, j) + 1) - gammaln(np.maximum(counts, j) - j + 1)

    logits = np.zeros(own.shape)
    for j, weight in _series(depths):
        of_all = log_ways(own + rest, j)
        logits += weight * sum(sign * (n >= j) * np.exp(log_ways(n, j) - of_all) for sign, n in ((1, own), (-1, rest)))
    return logits


@dataclass(frozen=True)
class Compositions:
    """Specimens × subtypes, as counts if `is_counted` and else as shares, with the model to fit."""

    masses: np.ndarray
    is_counted: bool
    model: Model
    estimator: Estimator

    def against(self, reference: np.ndarray, confidence: float = 0.95) -> dict[str, np.ndarray]:
        """Test each subtype's log-ratio to the pooled `reference` subtypes but itself. Effects are natural logs."""
        own, model = self.masses, self.model
        totals = own + own @ (reference[:, None] & ~np.eye(len(reference), dtype=bool))
        is_seen, n_seen = totals > 0, np.maximum((totals > 0).sum(axis=0), 1)
        pooled = own.sum(axis=0) / np.maximum(totals.sum(axis=0), 1e-300)
        if self.is_counted:
            depths = np.where(is_seen, totals, max(totals.max(), 1)).min(axis=0)
            logits = unbiased_logit(own, totals - own, depths)
        else:
            depths = np.full(len(reference), DEPTH_IF_UNKNOWN)
            logits = soft_logit(own / np.where(is_seen, totals, 1), depths)
        # A specimen with neither the subtype nor the reference says nothing of their ratio.
        logits = model.mean(np.where(is_seen, logits, (logits * is_seen).sum(axis=0) / n_seen))
        estimate, least = self.estimator(logits), np.zeros(len(reference))
        if self.is_counted:
            slope = sum(w * j * (pooled ** (j - 1) + (1 - pooled) ** (j - 1)) for j, w in _series(depths))
            counting = estimate.weights**2 @ model.variance_of_mean(1 / np.maximum(totals, 1))
            least = slope**2 * pooled * (1 - pooled) * counting
        result = t_test(estimate, logits, least, confidence)

        # Back to true log-ratios, between the fitted values at the two ends of the term.
        values, limits = model.term[:, 0], np.log(2 * depths * len(own))
        ends = logits.mean(axis=0) + np.outer([values.min(), values.max()] - values.mean(), result["effect"])
        grid = np.linspace(-1, 1, 201)[:, None] * limits
        curves = soft_logit(expit(grid), depths)
        low, high = np.transpose([np.interp(*parts) for parts in zip(ends.T, curves.T, grid.T, strict=True)])
        stretch = np.divide(high - low, ends[1] - ends[0], out=np.ones(len(low)), where=np.abs(high - low) > 1e-9)
        scaled = {name: result[name] * stretch for name in ("effect", "lower", "upper")}
        return {**scaled, "pvalue": result["pvalue"], "log_share_ratio": log_expit(high) - log_expit(low)}

    def steady(self) -> np.ndarray | None:
        """Mark the majority of subtypes whose shares change most alike, and all that do not differ from those.

        Return None if most of these differ from one another, so that no majority is steady.
        """
        everything = np.ones(self.masses.shape[1], bool)
        result = self.against(everything)
        changes, margins = result["log_share_ratio"], result["upper"] - result["effect"]
        # If nothing changes, a reference chosen from the data would only add false calls.
        if (known := np.flatnonzero(margins > 0)).size < 3 or not (qvalues(result["pvalue"]) <= STEADY).any():
            return everything
        # A subtype that is hardly ever seen has a small vote, and none has more than the typical one.
        seen = (self.masses[:, known] > 0).mean(axis=0)
        changes, votes = changes[known], seen / np.maximum(margins[known], np.median(margins[known]))
        nearest = np.argsort(np.abs(changes - np.quantile(changes, 0.5, weights=votes, method="inverted_cdf")))
        majority = ~everything
        majority[known[nearest[: max(np.searchsorted(votes[nearest].cumsum(), votes.sum() / 2) + 1, 2)]]] = True
        steady = majority | ~(self.against(majority)["pvalue"] <= STEADY)
        return None if np.mean(qvalues(self.against(steady)["pvalue"])[steady] <= STEADY) > 0.5 else steady
