"""Keep the number of cells from predicting an outcome."""

import numpy as np
from anndata import AnnData

from scphemd._core.maps.thinning import thinned
from scphemd._core.stats.model import model_of
from scphemd._core.stats.views import Makeup, shares_of
from scphemd._core.stats.yields import BinCounts, fair_depth, whole_counts
from scphemd._core.transport.emd import cross_emd
from scphemd._results import companion
from scphemd.tl._compare.rarefied_views import cell_scatter
from scphemd.tl._compare.study import Study


def depth_for(specimens: AnnData, study: Study) -> int | None:
    """Return the yield to rarefy to, if the yields go with the outcome."""
    if (n_cells := companion.cell_counts(specimens)) is None or companion.missing_subtype(specimens).any():
        return None
    # The score is of the whole prediction, so no covariate or stratum excuses a yield that follows the outcome.
    tested = study.tested(study.keys[0])
    return fair_depth(model_of(tested, np.empty((len(n_cells), 0)), np.zeros(len(n_cells)), None), n_cells)


def rarefied(
    specimens: AnnData, makeup: Makeup, emd: np.ndarray | None, depth: int
) -> tuple[Makeup, np.ndarray | None]:
    """Keep `depth` cells of the specimens and of any new ones after them. Each row seeds its own draw."""
    counts, n_known = whole_counts(shares_of(makeup.counts), makeup.counts.sum(axis=1)), specimens.n_obs
    has_ground = emd is not None and companion.GROUND_DISTANCE.is_in(specimens)
    ground = companion.bins(specimens).ground_distance if has_ground else 1 - np.eye(counts.shape[1])
    fewer = Makeup(thinned(counts, depth, BinCounts(counts[:n_known], ground)).astype(float), makeup.subtypes)
    if makeup.means is not None:
        normals = np.array([np.random.default_rng(row).normal(size=makeup.means.shape[1:]) for row in counts])
        fewer = makeup.with_means_of(fewer, cell_scatter(specimens, makeup, np.full(len(counts), depth)), normals)
    return fewer, cross_emd(fewer.counts, fewer.counts[:n_known], ground) if has_ground else None
