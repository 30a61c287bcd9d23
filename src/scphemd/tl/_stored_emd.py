"""Check that stored distances can stand beside ones that are computed anew."""

import numpy as np
from anndata import AnnData

from .._core.emd import pairwise_emd
from .._storage import companion

_N_CHECKED = 8


def require_emd(specimens: AnnData, purpose: str, alternative: str = "") -> None:
    """Refuse a user's own kind of distance in `obsp["emd"]`, judging by the pairs among a few specimens."""
    bins, rows = companion.bins(specimens), np.unique(np.linspace(0, specimens.n_obs - 1, _N_CHECKED).astype(int))
    stored = companion.distances(specimens)[np.ix_(rows, rows)]
    computed = pairwise_emd(bins.shares[rows], bins.ground_distance)
    if (wrong := ~np.isclose(stored, computed, rtol=1e-4, atol=1e-6 * bins.ground_distance.max())).any():
        pair = tuple(np.argwhere(wrong)[0])
        first, second = specimens.obs_names[rows[list(pair)]]
        raise ValueError(
            f"`.obsp['emd']` holds {stored[pair]:.4g} from {first!r} to {second!r}, but their EMD is "
            f"{computed[pair]:.4g}, and {purpose} computes EMDs anew. Run `ph.tl.emd` on these specimens{alternative}."
        )
