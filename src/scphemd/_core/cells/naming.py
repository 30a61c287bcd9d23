"""The few markers that tell each subtype from the others."""

import numpy as np
from scipy.stats import norm, rankdata

from scphemd._core.common.grouped import group_means

from .wild import Block

HIGH, LOW = 0.5, 0.25  # on the way from a marker's lowest subtype to its highest
MIN_SPAN, MIN_OF_WIDEST = 0.2, 0.05  # of the upper quartile of the markers' ranges, and of the widest
MIN_EFFECT, MIN_GAP = 1.0, 2.75  # in standard deviations within the two subtypes
LEVEL = 0.001
N_CANDIDATES, MAX_MARKERS = 20, 3
LOW_WORTH = 0.4  # people name cells by what they have, more than by what they lack
MIN_HAVING = 0.25  # of the other subtypes, before lacking a marker is worth saying
MIN_GAIN = 0.1  # of the first marker's

type Markers = list[tuple[int, bool]]  # each with whether it is high


def telling_markers(
    values: Block, codes: np.ndarray, is_drawn: np.ndarray, populations: np.ndarray, *, with_low: bool
) -> list[Markers]:
    """Choose markers for each subtype, one by one, each to set it apart from the subtypes that are still like it."""
    sizes = np.bincount(codes)[:, None]
    means = group_means(values, codes, len(sizes))
    variances = (group_means(values**2, codes, len(sizes)) - means**2).clip(0)
    squared_errors = np.maximum(variances, np.average(variances, axis=0, weights=sizes[:, 0])) / sizes
    spans = np.ptp(means, axis=0)
    places = (means - means.min(axis=0)) / np.where(spans > 0, spans, 1)
    varies = spans >= max(MIN_SPAN * np.quantile(spans, 0.75), MIN_OF_WIDEST * spans.max())
    signs = ((places >= HIGH).astype(int) - with_low * (places <= LOW)) * varies
    z = norm.isf(LEVEL / means.size)

    leads, candidates, has_gap = [], [], np.zeros(means.shape[1], bool)
    for subtype, own in enumerate(populations):
        lead = signs[subtype] * (means[subtype] - means)
        sure = lead - z * np.sqrt(squared_errors[subtype] + squared_errors)
        spread = np.sqrt((variances[subtype] + variances) / 2)
        apart = (populations != own) & (populations >= 0) & (own >= 0)
        has_gap |= (sure > MIN_GAP * spread)[apart].any(axis=0)
        lead = np.where((sure > 0) & (lead > MIN_EFFECT * spread), lead, 0)
        lead[:, (signs[subtype] < 0) & (np.count_nonzero(lead, axis=0) < MIN_HAVING * (len(means) - 1))] = 0
        candidates.append(np.argsort(-lead.sum(axis=0), kind="stable")[:N_CANDIDATES])
        leads.append(lead[:, candidates[-1]])

    # Slices of pure noise differ in the markers along which they were cut, so a difference alone shows nothing.
    tried, is_real = np.unique(candidates), has_gap
    is_real[tried] |= _varies_with_another(values[:, tried][is_drawn])
    worths = [is_real[own] * np.where(sign[own] > 0, 1, LOW_WORTH) for sign, own in zip(signs, candidates, strict=True)]
    picks = [_cover(lead, worth) for lead, worth in zip(leads, worths, strict=True)]
    terms = [{(j, sign[j]) for j in own[first]} for sign, own, first in zip(signs, candidates, picks, strict=True)]
    chosen = []
    for subtype, first in enumerate(picks):
        # One more marker may tell it from those that would have the same name.
        twins = [own == terms[subtype] for own in terms]
        worths[subtype][first] = 0
        columns = candidates[subtype][first + _cover(leads[subtype][twins], worths[subtype])[:1]]
        chosen.append(sorted(((int(j), bool(signs[subtype, j] > 0)) for j in columns), key=lambda pair: not pair[1]))
    return chosen


def _varies_with_another(values: Block) -> np.ndarray:
    """Mark the columns whose rank correlation with some other is beyond chance."""
    ranks = rankdata(values if isinstance(values, np.ndarray) else values.toarray(), axis=0)
    ranks -= ranks.mean(axis=0)
    ranks /= np.linalg.norm(ranks, axis=0).clip(1e-300)
    correlations = np.abs(ranks.T @ ranks)
    np.fill_diagonal(correlations, 0)
    return correlations.max(axis=0) * np.sqrt(len(ranks)) > norm.isf(LEVEL / correlations.size)


def _cover(leads: np.ndarray, worth: np.ndarray) -> list[int]:
    """Pick columns of other subtypes × markers. The root makes a first lead over a subtype count more than a second."""
    picks: list[int] = []
    covered, least = np.zeros((len(leads), 1)), 0.0
    while len(picks) < MAX_MARKERS:
        gains = worth * (np.sqrt(covered + leads**2) - np.sqrt(covered)).sum(axis=0)
        gains[picks] = 0
        if gains.max() <= least:
            break
        picks.append(int(gains.argmax()))
        covered, least = covered + leads[:, picks[-1:]] ** 2, least or MIN_GAIN * gains.max()
    return picks
