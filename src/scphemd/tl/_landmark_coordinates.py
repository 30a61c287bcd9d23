"""New specimens in the landmark coordinates of a reference."""

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.emd import cross_emd
from .._core.icpqr import ROUNDING, embed, profiles
from .._storage import companion
from .._storage.geometry import LANDMARKS, read_current
from .._storage.messages import listed
from .._storage.missing_cells import require_same_scale
from ._stored_emd import require_emd

_REMEDY = "Pass what `ph.tl.project(new, reference)` returns."


def landmark_coordinates(new: AnnData, reference: AnnData, *, key: str = "landmark") -> pd.DataFrame:
    """Extend the landmark coordinates to new specimens, and flag those that the landmarks do not span.

    Each new specimen gets a profile from its distances to all reference specimens, as in :func:`landmarks`. A reference
    specimen comes back to its own coordinates. Among specimens that are not flagged, the 2 `mu` bound holds.

    Parameters
    ----------
    new
        Specimens on the reference's subtypes and states, as :func:`project` returns them.
    reference
        A companion on which :func:`landmarks` has run.
    key
        The `key_added` of that run.

    Returns
    -------
    A row for each new specimen: `distortion`, the distance of its profile from the landmarks' span;
    `nearest_distance`, its EMD to the nearest reference specimen; `anomaly`; and the coordinates `LM1`, `LM2`, ….
    An anomaly has a distortion above `mu`, or lies further from the reference than the bandwidth or than any reference
    specimen from its nearest neighbour. Distortion alone would miss a step away from all specimens at once, which
    leaves the profile nearly as it was.

    Examples
    --------
    >>> import anndata as ad, numpy as np, scphemd as ph
    >>> reference = ad.AnnData(np.array([[9.0, 1, 0], [7, 3, 0], [3, 7, 0], [1, 9, 0]]))
    >>> ph.tl.emd(reference, ground_distance=1 - np.eye(3))
    >>> ph.tl.landmarks(reference)
    >>> new = ad.AnnData(np.array([[8.0, 2, 0], [0, 0, 10]]))
    >>> ph.tl.landmark_coordinates(new, reference)["anomaly"].tolist()
    [False, True]
    """
    record = read_current(reference, key, LANDMARKS)
    require_emd(reference, "placing new specimens", ", then `ph.tl.landmarks`")
    fitted = companion.bins(reference)
    distances = cross_emd(_histograms(new, reference, fitted), fitted.shares, fitted.ground_distance)
    mu, bandwidth = record["params"]["mu"], record["params"]["bandwidth"]
    coordinates, distortion = embed(profiles(distances, bandwidth, record["stationary"]), record["basis"])
    nearest = distances.min(axis=1)
    columns = {
        "distortion": distortion,
        "nearest_distance": nearest,
        "anomaly": (distortion > mu + ROUNDING) | (nearest > record["reach"] + ROUNDING * bandwidth),
        **{f"LM{number}": values for number, values in enumerate(coordinates.T, start=1)},
    }
    return pd.DataFrame(columns, index=new.obs_names.copy())


def _histograms(new: AnnData, reference: AnnData, fitted: companion.Bins) -> np.ndarray:
    """Return the new specimens' shares of the reference's bins."""
    shares = companion.shares(new)
    require_same_scale(new, reference)
    names, wanted = companion.fitted_names(new), companion.fitted_names(reference)
    if set(names) != set(wanted):
        names, wanted = new.var_names, reference.var_names
    if len(unshared := names.symmetric_difference(wanted)):
        raise ValueError(f"The subtypes {listed(unshared)} are in only one of `new` and `reference`. {_REMEDY}")
    order = names.get_indexer(wanted)
    if "states" not in reference.uns:
        return shares[:, order]
    if "states" not in new.uns:
        raise ValueError(f"The reference's distances are between states, which `new` lacks. {_REMEDY}")
    own = companion.bins(new)
    same_subtypes = np.array_equal(own.subtypes, order[fitted.subtypes])
    if not same_subtypes or not np.allclose(own.ground_distance, fitted.ground_distance, atol=0):
        raise ValueError(f"`new` has other states than the reference, as after a fit of its own. {_REMEDY}")
    return own.shares
