"""The few specimens that span all the others."""

import numpy as np
from anndata import AnnData

from .._core.icpqr import embed, icpqr, median_bandwidth, profiles, stationary_distribution, widest_gap
from .._storage import companion
from .._storage.geometry import LANDMARKS
from .._storage.messages import check_count, check_positive, warn
from .._storage.results import check_free, fingerprint, plain, write_result


def landmarks(
    specimens: AnnData,
    *,
    mu: float = 0.05,
    n_landmarks: int | None = None,
    bandwidth: float | None = None,
    key_added: str = "landmark",
    copy: bool = False,
) -> AnnData | None:
    r"""Choose the specimens that span the cohort, and so are worth profiling further.

    A specimen's profile is one step of a random walk with affinities :math:`\exp(-d^2 / \sigma^2)`, divided by the
    root of the stationary distribution. Distances between profiles are then diffusion distances, which depend neither
    on the unit of EMD nor on the number of specimens. Incomplete pivoted QR (ICPQR; Bermanis, Salhov and Averbuch)
    adds the profile furthest from the span of those chosen, until none is further than `mu`. In landmark coordinates
    no diffusion distance grows, and none shrinks by more than 2 `mu`.

    Parameters
    ----------
    specimens
        A companion on which :func:`emd` has run.
    mu
        The distortion allowed; a smaller one takes more landmarks. The cohort's mean profile has length 1. The paper's
        0.01 is on another scale.
    n_landmarks
        Choose this many instead, and record the `mu` that they reach.
    bandwidth
        :math:`\sigma`, in the unit of the distances. By default, the median distance between specimens.
    key_added
        Names the slots: `obs[key]`, `obs[key + "_rank"]`, `obsm["X_" + key + "s"]` and `uns[key]`.
    copy
        Return a changed copy and leave `specimens` as it is.

    Returns
    -------
    None, or a copy if `copy` is set. Writes `obs["landmark"]` (True or False), `obs["landmark_rank"]` (1 for the first
    chosen, NaN for the other specimens), `obsm["X_landmarks"]` (a column a landmark, in that order) and
    `uns["landmark"]`, whose `distortions` are the `mu` reached after each landmark.

    Examples
    --------
    >>> import anndata as ad, numpy as np, scphemd as ph
    >>> specimens = ad.AnnData(np.array([[90.0, 10], [89, 11], [11, 89], [10, 90], [12, 88]]))
    >>> ph.tl.emd(specimens, ground_distance=1 - np.eye(2))
    >>> ph.tl.landmarks(specimens)
    >>> specimens.obs["landmark"].tolist()
    [True, False, False, True, False]
    """
    check_positive("mu", mu)
    check_count("n_landmarks", n_landmarks, optional=True)
    check_positive("bandwidth", bandwidth, optional=True)
    distances = companion.distances(specimens)
    if n_landmarks is not None and n_landmarks > len(distances):
        raise ValueError(f"`n_landmarks={n_landmarks}` is more than the {len(distances)} specimens. Ask for fewer.")
    slots = [("obs", key_added), ("obs", f"{key_added}_rank"), ("obsm", f"X_{key_added}s")]
    check_free(specimens, key_added, LANDMARKS, slots)

    bandwidth = bandwidth or median_bandwidth(distances)
    stationary = stationary_distribution(distances, bandwidth)
    points = profiles(distances, bandwidth, stationary)
    chosen = icpqr(points, mu if n_landmarks is None else 0.0, n_landmarks or len(points))
    n_chosen = len(chosen.landmarks)
    if n_landmarks is not None:
        mu = float(chosen.distortions[-1])
        if n_chosen < n_landmarks:
            warn(f"{n_chosen} of the `n_landmarks={n_landmarks}` already span all specimens, so no more were chosen.")
    ranks = np.full(len(points), np.nan)
    ranks[chosen.landmarks] = np.arange(n_chosen) + 1
    record = {
        "params": plain({"mu": mu, "n_landmarks": n_landmarks, "bandwidth": bandwidth}),
        "distances": fingerprint(distances),
        "positions": chosen.landmarks,
        "distortions": chosen.distortions,
        "reach": min(widest_gap(distances), bandwidth),
        "basis": chosen.basis,
        "stationary": stationary,
    }
    values = (~np.isnan(ranks), ranks, embed(points, chosen.basis)[0])
    specimens = specimens.copy() if copy else specimens
    write_result(specimens, key_added, LANDMARKS, record, dict(zip(slots, values, strict=True)))
    return specimens if copy else None
