"""Predict the side features of measured specimens."""

import pandas as pd
from anndata import AnnData

from .._core.imputation import diffusion_weights
from .._storage import companion
from .._storage.messages import check_count
from .._storage.side_features import read_features


def predict_features(
    specimens: AnnData, features: pd.DataFrame | pd.Series, *, n_neighbors: int = 3, t: int = 2
) -> pd.DataFrame:
    """Predict the side features of the specimens that lack them, by diffusion from similar specimens.

    A random walk starts at the specimen and takes `t` steps, each to one of the `n_neighbors` nearest specimens with
    features, by EMD. The prediction is the mean of the features where it ends (Chen et al. 2020). Check it with
    :func:`validate_prediction` and `target="features"`.

    Parameters
    ----------
    specimens
        A companion on which :func:`emd` has run.
    features
        Some of these specimens × numeric features. A row that is all NaN counts as absent.
    n_neighbors
        Neighbours at each step. A specimen with features is its own first neighbour.
    t
        Steps. More give smoother predictions.

    Returns
    -------
    The specimens without features × the columns of `features`.

    Examples
    --------
    >>> import anndata as ad, numpy as np, pandas as pd, scphemd as ph
    >>> specimens = ad.AnnData(np.array([[9.0, 1], [8, 2], [7, 3], [2, 8], [1, 9], [9, 2]]))
    >>> ph.tl.emd(specimens, ground_distance=1 - np.eye(2))
    >>> ph.tl.predict_features(specimens, pd.DataFrame({"dose": [1, 2, 3, 8, 9]}, index=[*"01234"]))
       dose
    5   2.0
    """
    check_count("n_neighbors", n_neighbors)
    check_count("t", t)
    to_known = companion.distances(specimens)
    side = read_features(specimens, features, minimum=max(n_neighbors, 2), unmeasured=())
    if side.described.all():
        raise ValueError(
            "Every specimen has side features, so there is nothing to predict. Drop the rows to be predicted, or use "
            "`ph.tl.validate_prediction` with `target='features'`."
        )
    to_known = to_known[:, side.described]
    weights = diffusion_weights(to_known[~side.described], to_known[side.described], n_neighbors, t)
    return pd.DataFrame(
        weights @ side.measured.to_numpy(), index=specimens.obs_names[~side.described], columns=side.measured.columns
    )
