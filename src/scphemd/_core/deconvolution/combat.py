"""ComBat (Johnson et al. 2007) between two batches. It needs only their moments, so neither has to be in memory."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Moments:
    """Per gene, the number of values, their sum and the sum of their squares."""

    count: np.ndarray
    total: np.ndarray
    squares: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "Moments":
        """Summarise samples × genes, without the NaN."""
        return cls((~np.isnan(values)).sum(axis=0), np.nansum(values, axis=0), np.nansum(values**2, axis=0))

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(self.count + other.count, self.total + other.total, self.squares + other.squares)

    @property
    def mean(self) -> np.ndarray:
        """Return each gene's mean."""
        return self.total / self.count.clip(1)

    @property
    def deviations(self) -> np.ndarray:
        """Return each gene's sum of squares about its mean."""
        return (self.squares - self.total * self.mean).clip(0)


def combat(batch: Moments, other: Moments) -> tuple[np.ndarray, np.ndarray]:
    """Return the slope and intercept, per gene, that move `batch` to where ComBat joins it with `other`."""
    both = batch + other
    pooled = (batch.deviations + other.deviations) / both.count.clip(1)
    slope, intercept = np.ones(len(pooled)), np.zeros(len(pooled))
    usable = (pooled > 1e-12) & (batch.count > 1) & (other.count > 1)
    if usable.sum() < 2:
        return slope, intercept
    count, centre, unit = batch.count[usable], both.mean[usable], np.sqrt(pooled[usable])
    raw_shift, deviations = (batch.mean[usable] - centre) / unit, batch.deviations[usable] / unit**2
    variance = deviations / (count - 1)
    # Empirical Bayes, with a normal prior on the shifts and an inverse gamma prior on the variances.
    shape = 2 + variance.mean() ** 2 / max(variance.var(ddof=1), 1e-12)
    rate, spread = variance.mean() * (shape - 1), max(raw_shift.var(), 1e-12)
    for _ in range(100):
        shift = (count * spread * raw_shift + variance * raw_shift.mean()) / (count * spread + variance)
        variance = (rate + (deviations + count * (raw_shift - shift) ** 2) / 2) / (count / 2 + shape - 1)
    slope[usable] = 1 / np.sqrt(variance.clip(1e-12))
    intercept[usable] = centre - slope[usable] * (centre + shift * unit)
    return slope, intercept
