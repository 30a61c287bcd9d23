"""Whether groups of cells differ by what was measured badly rather than by what they are."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

from scphemd._core.common.draw import members
from scphemd._core.common.grouped import cross_count, group_means
from scphemd._core.common.separation import discriminant

MIN_TECHNICAL_SHARE = 0.2  # of the gap; between the cell types of three blood data sets it is at most 0.1
MIN_AUC = 0.9
MIN_MISSING_SHARE = 0.25


def technical_share(points: np.ndarray, measures: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    """Return the share of the gap between two groups that the trend with `measures` inside each group predicts.

    Cell types may differ in depth too, but then a deep cell of one is no more like the other than a shallow cell.
    """
    places = points[np.r_[first, second]] @ discriminant(points[first], points[second])
    table = np.split(np.column_stack([places, measures[np.r_[first, second]]]), [len(first)])
    within = np.vstack([part - part.mean(axis=0) for part in table])
    gaps = table[0].mean(axis=0) - table[1].mean(axis=0)
    share = gaps[1:] @ np.linalg.lstsq(within[:, 1:], within[:, 0])[0] / (gaps[0] or np.inf)
    return float(min(share, 1)) if share >= MIN_TECHNICAL_SHARE else 0.0


def follows_measure(labels: np.ndarray, points: np.ndarray, measure: np.ndarray, *, needs_trend: bool) -> np.ndarray:
    """Say of each group whether `measure` alone tells it from its nearest group, or that group from it."""
    groups = members(labels, labels.max() + 1)
    centres = group_means(points, labels, len(groups))
    follows = np.zeros(len(groups), bool)
    for own, other in enumerate(np.argsort(cdist(centres, centres), axis=1)[:, 1] if len(groups) > 1 else []):
        first, second = groups[own], groups[other]
        ranks = rankdata(measure[np.r_[first, second]])[: len(first)]
        auc = (ranks.mean() - (len(first) + 1) / 2) / len(second)
        if max(auc, 1 - auc) >= MIN_AUC and (not needs_trend or technical_share(points, measure, first, second)):
            follows[[own, other]] = True
    return follows


def follows_batch(labels: np.ndarray, batches: np.ndarray) -> np.ndarray:
    """Say of each group whether it all but lacks batches that hold a quarter of the cells; code -1 is no batch."""
    counts = cross_count(batches, labels, (batches.max() + 1, labels.max() + 1)).T
    shares = counts.sum(axis=0) / counts.sum()
    expected = counts.sum(axis=1, keepdims=True) * shares
    return ((expected >= 5) & (counts < 0.15 * expected)) @ shares >= MIN_MISSING_SHARE
