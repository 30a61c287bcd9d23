"""Keep differences in the number of cells from passing for biology, and measure their part in each distance."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.spatial.distance import squareform

from scphemd._core.stats import sampling_noise as core
from scphemd._core.stats.views import common_depth
from scphemd._core.stats.yields import STRAGGLER_RATIO, BinCounts, whole_counts, yield_strata
from scphemd._results import Noise, check_free, companion, read_distances, write
from scphemd._results.companion import States, missing_subtype
from scphemd._utils import check_count, check_level, check_positive, listed, warn
from scphemd.tl._maps.emd import require_emd


def seen_cells(specimens: AnnData, n_cells: np.ndarray) -> tuple[BinCounts, np.ndarray]:
    """Return the cells that can be drawn again, and the subtype of each bin of their histograms."""
    bins = companion.bins(specimens)
    is_missing = missing_subtype(specimens)[bins.subtypes]
    if not is_missing.any():
        return BinCounts(whole_counts(bins.shares, n_cells), bins.ground_distance), bins.subtypes
    order, masses = np.argsort(is_missing, kind="stable"), bins.shares[:, ~is_missing]
    # With nothing left, a specimen's cells weigh nothing. Stand-ins keep it from lowering the others' depth.
    gone = ~masses.any(axis=1)
    masses[gone] = masses.mean(axis=0) if masses.any() else 1
    counts = whole_counts(masses / masses.sum(axis=1, keepdims=True), np.where(gone, n_cells.max(), n_cells))
    missing = bins.shares[:, is_missing][:, 0]
    return BinCounts(counts, bins.ground_distance[np.ix_(order, order)], missing), bins.subtypes[order]


def cells_to_rarefy(specimens: AnnData, rarefy: bool, strata: np.ndarray | None = None) -> BinCounts | None:
    """Return the cells, or None if the stored distances are to be used, as when no stratum's yields differ."""
    if not isinstance(rarefy, bool | np.bool_):
        raise TypeError(f"`rarefy` must be True or False, not {rarefy!r}. To raise the depth, remove small specimens.")
    n_cells = companion.cell_counts(specimens) if rarefy else None
    if n_cells is None or not varies_within(n_cells, np.zeros(len(n_cells)) if strata is None else strata):
        return None
    if not companion.GROUND_DISTANCE.is_in(specimens):
        raise KeyError(
            "The specimens differ in yield, and rarefying them needs `.varp['ground_distance']`. Run "
            "`ph.tl.emd(specimens, ground_distance=...)`, or pass `rarefy=False` to test the stored distances."
        )
    require_emd(specimens, "rarefying", ", or pass `rarefy=False` to test the stored distances")
    return seen_cells(specimens, n_cells)[0]


def lowest_yields(n_cells: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Return the lowest yield in each specimen's stratum."""
    return pd.Series(n_cells).groupby(strata).transform("min").to_numpy()


def worth_rarefying(specimens: AnnData, rarefy: bool) -> np.ndarray:
    """Mark all specimens but the few that are so small that matching them would cost the others most of their cells."""
    n_cells = companion.cell_counts(specimens) if rarefy is True else None
    if n_cells is None or companion.missing_subtype(specimens).any():
        return np.ones(specimens.n_obs, bool)
    if (small := STRAGGLER_RATIO * n_cells < common_depth(n_cells[:, None])).any():
        warn(
            f"Left out {listed(specimens.obs_names[small])}: with under a fifth of the cells that nine in ten "
            "have, they would lower the depth of all. `rarefy=False` keeps them."
        )
    return ~small


def similar_yields(specimens: AnnData) -> np.ndarray:
    """Return strata within which the number of cells makes little difference. Bulk is one stratum."""
    if (n_cells := companion.cell_counts(specimens)) is None:
        return np.zeros(specimens.n_obs, np.intp)
    shares = companion.bins(specimens).shares if States.slot.is_in(specimens) else companion.shares(specimens)
    return yield_strata(shares, n_cells)


def varies_within(values: np.ndarray, strata: np.ndarray) -> bool:
    """Say whether any stratum holds two different values, or rows of values."""
    _, first, codes = np.unique(strata, return_index=True, return_inverse=True)
    return bool((values != values[first[codes]]).any())


def sampling_noise(
    specimens: AnnData,
    *,
    confidence: float = 0.95,
    max_noise: float = 0.5,
    n_resamples: int = 64,
    key_added: str = "noise",
    rng: int | np.random.Generator = 0,
    copy: bool = False,
) -> AnnData | None:
    r"""Estimate how far apart specimens would lie through the sampling of cells alone.

    A pair's noise floor is the root mean square EMD between two samples of one composition, at the pair's yields. It is
    the floor by which the map is levelled. Resampling specimen :math:`i` gives :math:`r_i`, the mean EMD between two
    repeats of it, and an interval for each distance at infinite yield, which is usually lower than the one observed.

    Parameters
    ----------
    specimens
        A companion with distances and cell counts. Bulk is refused.
    confidence
        The level of the intervals.
    max_noise
        A specimen is uncertain if :math:`r_i` exceeds this share of the median distance between specimens.
    n_resamples
        How often each specimen is resampled. Each draw of one half is compared with all of the other.
    key_added
        The prefix of all slots.
    {rng, copy}

    Returns
    -------
    None, or a copy if `copy` is set. Writes `obsp["noise_floor"]`, `obsp["noise_lower"]`, `obsp["noise_upper"]`,
    `obs["noise"]` (:math:`r_i`), `obs["noise_uncertain"]` and `uns["noise"]`.

    Examples
    --------
    >>> import anndata as ad, numpy as np, scphemd as ph
    >>> specimens = ad.AnnData(np.array([[600, 400], [400, 600], [5, 5]]))
    >>> ph.tl.emd(specimens, ground_distance=[[0, 1], [1, 0]])
    >>> ph.tl.sampling_noise(specimens)
    >>> specimens.obs["noise_uncertain"].tolist()
    [False, False, True]
    """
    check_count("n_resamples", n_resamples, 4)
    check_level("confidence", confidence)
    check_positive("max_noise", max_noise)
    companion.require_two(specimens)
    if companion.is_bulk(specimens):
        raise ValueError(
            "These specimens are bulk, so there are no cells to resample. "
            "The uncertainty of their fractions is in `layers['lower']` and `layers['upper']`."
        )
    if (n_cells := companion.cell_counts(specimens)) is None:
        raise ValueError("Sampling noise needs numbers of cells. Put counts in `.X`, or totals in `obs['n_cells']`.")
    distances = read_distances(specimens)
    require_emd(specimens, "resampling")
    check_free(specimens, Noise, key_added)

    cells, generator = seen_cells(specimens, n_cells)[0], np.random.default_rng(rng)
    noise = core.sampling_noise(cells, distances, n_resamples, confidence, generator)
    limit = max_noise * float(np.median(squareform(distances)))
    params = {"confidence": confidence, "max_noise": max_noise, "n_resamples": n_resamples, "rng": rng}
    values = {Noise.repeat: noise.repeat, Noise.uncertain: noise.repeat > limit, Noise.floor: noise.floor}
    values |= {Noise.lower: noise.lower, Noise.upper: noise.upper}
    specimens = specimens.copy() if copy else specimens
    write(specimens, Noise(key=key_added, params=params, limit=limit), values)
    return specimens if copy else None
