"""Distances between specimens."""

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._core.transport.emd import pairwise_emd
from scphemd._results import companion
from scphemd._results.record import drop_results
from scphemd._utils.memory import require_room_for_pairs

# What is computed from the distances, and so goes when they change.
_DERIVED = (
    ("obsm", "X_phemd"),
    ("uns", "phemd_map"),
    ("obs", "phemd_group"),
    ("uns", "phemd_groups"),
    ("uns", "phemd_group_colors"),
)
_DERIVED_KINDS = ("sampling_noise", "pseudotime", "landmarks", "intrinsic_dimension")
_N_CHECKED = 8


def emd(
    specimens: AnnData, *, ground_distance: pd.DataFrame | np.ndarray | None = None, copy: bool = False
) -> AnnData | None:
    r"""Compute the exact earth mover's distance between all pairs of specimens.

    For histograms :math:`p` and :math:`q` and ground distances :math:`d`, it is the least
    :math:`\sum_{ij} f_{ij} d_{ij}` over flows :math:`f \ge 0` with row sums :math:`p` and column sums :math:`q`.
    The histograms are over states where the companion has them, and over subtypes otherwise.

    Parameters
    ----------
    specimens
        Specimens × subtypes, as counts or shares. After selecting subtypes, the shares are among those selected.
    ground_distance
        Distances between subtypes, to replace `varp["ground_distance"]` and the states. A DataFrame is aligned by
        name. It must be symmetric, but need not obey the triangle inequality.
    copy
        Return a changed copy and leave `specimens` as it is.

    Returns
    -------
    None, or a copy if `copy` is set. Writes `obsp["emd"]`. If the distances change, the map, the groups and
    whatever else was computed from them are removed.

    Examples
    --------
    >>> import anndata as ad, pandas as pd, scphemd as ph
    >>> counts = pd.DataFrame([[10, 0, 0], [5, 0, 5]], index=["a", "b"], columns=["stem", "early", "late"])
    >>> specimens = ad.AnnData(counts)
    >>> ph.tl.emd(specimens, ground_distance=[[0, 1, 2], [1, 0, 1], [2, 1, 0]])
    >>> specimens.obsp["emd"]
    array([[0., 1.],
           [1., 0.]])
    """
    companion.require_two(specimens)
    require_room_for_pairs(specimens.n_obs)
    if ground_distance is None:
        bins = companion.bins(specimens)
        distances = pairwise_emd(bins.shares, bins.ground_distance)
    else:
        ground = companion.distance_matrix(ground_distance, specimens.var_names, "`ground_distance`")
        distances = pairwise_emd(companion.shares(specimens), ground)

    specimens = specimens.copy() if copy else specimens
    previous = specimens.obsp.get("emd")
    changed = not isinstance(previous, np.ndarray) or not np.allclose(previous, distances, rtol=1e-9, atol=0)
    # Projected and predicted specimens have their places on another map, which their own distances do not change.
    on_own_map = "phemd_map" in specimens.uns or ground_distance is not None
    outdated = [slot for slot in _DERIVED if on_own_map or slot != ("obsm", "X_phemd")] if changed else []
    if changed:
        specimens.obsp["emd"] = distances
        drop_results(specimens, _DERIVED_KINDS)
    if ground_distance is not None:
        specimens.varp["ground_distance"] = ground
        outdated += [("obsm", "state_counts"), ("obsm", "state_shares"), ("uns", "states")]
    for attribute, name in outdated:
        if name in getattr(specimens, attribute):
            del getattr(specimens, attribute)[name]
    companion.record_distance_input(specimens)
    return specimens if copy else None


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
