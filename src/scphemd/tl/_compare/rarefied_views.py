"""The views of specimens, as if all had given as few cells as the smallest."""

from collections.abc import Iterator, Sequence
from math import comb

import numpy as np
from anndata import AnnData

from scphemd._core.stats.contrasts import emd_within
from scphemd._core.stats.views import Makeup, Part
from scphemd._core.stats.yields import BinCounts, rarefied, whole_counts
from scphemd._results import Distances, companion
from scphemd._specimens.views import drawn_cells, read_makeup, view_distances
from scphemd._utils import check_count, warn

from .yields import cells_to_rarefy, lowest_yields, seen_cells, varies_within

_MAX_DRAWS, _MAX_PAIRS = 11, 250_000


def draws_for(n_specimens: int, n_draws: int | None) -> int:
    """Return by default an odd number of draws, fewer in a large cohort. Any number keeps a test's level."""
    if n_draws is not None:
        check_count("n_draws", n_draws)
        return n_draws
    affordable = int(np.clip(_MAX_PAIRS // comb(n_specimens, 2), 1, _MAX_DRAWS))
    return affordable - 1 + affordable % 2


def common_depths(specimens: AnnData, rarefy: bool, blocks: np.ndarray) -> np.ndarray | None:
    """Return how many cells to draw from each specimen, or None to keep them all."""
    if not isinstance(rarefy, bool | np.bool_):
        raise TypeError(f"`rarefy` must be True or False, not {rarefy!r}. To raise the depth, remove small specimens.")
    if not rarefy or (n_cells := companion.cell_counts(specimens)) is None:
        return None
    if not varies_within(n_cells, blocks):
        return None
    if companion.missing_subtype(specimens).any():
        n_cells = seen_cells(specimens, n_cells)[0].totals
    return lowest_yields(np.rint(n_cells).astype(np.int64), blocks)


def drawn_views(
    specimens: AnnData, parts: Sequence[Part], depths: np.ndarray | None, n_draws: int, rng: np.random.Generator
) -> Iterator[dict[Part, np.ndarray]]:
    """Yield the distances in each view: once as they are, or for each draw of cells."""
    makeup = read_makeup(specimens)
    totals = makeup.counts.sum(axis=1)
    if "state" not in parts and np.ptp(makeup.counts / totals[:, None], axis=0).max() < 1e-15:
        raise ValueError("All specimens have the same composition, so there is nothing to test. Check `.X`.")
    if depths is None:
        yield view_distances(specimens, parts)
        return
    if "emd" in parts and Distances.matrix.is_in(specimens):
        cells_to_rarefy(specimens, rarefy=True)  # refuses stored distances that are no EMD
    if companion.GROUND_DISTANCE.is_in(specimens):
        cells, subtypes = seen_cells(specimens, totals)
    else:
        cells, subtypes = BinCounts(whole_counts(makeup.counts / totals[:, None], totals), np.empty(0)), makeup.subtypes
    scatter = cell_scatter(specimens, makeup, depths) if "state" in parts else None
    for _ in range(n_draws):
        shares = cells.histograms(rarefied(cells.counts, depths, rng), slice(None))
        drawn = Makeup(shares * depths[:, None], subtypes)
        if scatter is not None and makeup.means is not None:
            drawn = makeup.with_means_of(drawn, scatter, rng.normal(size=makeup.means.shape))
        views = drawn.distances() if set(parts) - {"emd"} else {}
        yield {part: emd_within(shares, cells.ground) if part == "emd" else views[part] for part in parts}


def cell_scatter(specimens: AnnData, makeup: Makeup, depths: np.ndarray) -> np.ndarray:
    """Return a root of the covariance of each subtype's cells, from the cells that the companion keeps."""
    n_dimensions = 0 if makeup.means is None else makeup.means.shape[2]
    roots = np.zeros((specimens.n_vars, n_dimensions, n_dimensions))
    if (drawn := drawn_cells(specimens)) is None:
        if (makeup.counts.sum(axis=1) > 2 * depths).any():
            warn(
                "The state view cannot be rarefied without `.uns['reference']`, so a small group with few cells may "
                "pass for a difference. Copy that entry from the companion that the cells were fitted in."
            )
        return roots
    for root, own in zip(roots, drawn, strict=True):
        if len(own) > 1:
            variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(own.T)))
            root[:] = (axes * np.sqrt(variances.clip(0))).T
    return roots
