"""Predict specimens that were not measured."""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import asdict

import numpy as np
import pandas as pd
from anndata import AnnData
from threadpoolctl import threadpool_limits

from .._core.diffusion_map import DiffusionMap
from .._core.feature_distance import feature_distances, pair_ranks
from .._core.prediction import fit_predictor
from .._storage import companion
from .._storage.fitted_map import read_map
from .._storage.missing_cells import carry_scale
from .._storage.results import plain, write_result
from .._storage.side_features import read_features
from ._prediction_input import checked_settings, require_variation


def predict_specimens(
    specimens: AnnData,
    features: pd.DataFrame | pd.Series,
    *,
    unmeasured: str | Iterable[str] | None = None,
    metric: str = "euclidean",
    n_components: int = 5,
    n_neighbors: int = 3,
    t: int = 2,
) -> AnnData:
    """Predict the composition of unmeasured specimens, and their place on the map, from side features.

    As in Chen et al. (2020), feature distances stand in for the EMD, Nyström's extension gives the place, and partial
    least squares the composition. Unlike there, each feature distance first becomes the EMD of the same rank among
    the measured pairs, so both are on one scale. Check the features with :func:`validate_prediction`.

    Parameters
    ----------
    specimens
        The measured specimens, with their map.
    features
        Measured and unmeasured specimens × numeric features, such as drug targets. Measured ones may be absent.
    unmeasured
        The rows to predict; any other unknown name is then an error. By default they are all rows that name no
        measured specimen. Required if a measured specimen has no row, since a new name could then be a misspelling.
    metric
        `"euclidean"`, on features standardised over the measured specimens, or `"cosine"`, the paper's.
    n_components
        Components of the partial least squares regression, at most.
    n_neighbors, t
        Neighbours and steps of the diffusion that fills in the distances to measured specimens without features.

    Returns
    -------
    The unmeasured specimens, with `X`, `varp["ground_distance"]` and `obsm["X_phemd"]`. `obs["nearest_specimen"]` has
    the most similar features, at `obs["feature_distance"]`; `obs["extrapolated"]` says that no measured specimen is
    as far from its nearest. If there are states, `obsm["state_shares"]` holds their shares, for distances.

    Examples
    --------
    >>> import anndata as ad, numpy as np, pandas as pd, scphemd as ph
    >>> dose = pd.Series([0.0, 1, 2, 3, 5, 6, 7, 8, 4], index=[*"abcdefgh", "new"])
    >>> specimens = ad.AnnData(pd.DataFrame({"stem": 8 - dose, "late": dose}).drop("new"))
    >>> ph.tl.emd(specimens, ground_distance=1 - np.eye(2))
    >>> ph.tl.specimen_map(specimens)
    >>> ph.tl.predict_specimens(specimens, dose).to_df().round(2)
         stem  late
    new   0.5   0.5
    """
    settings = checked_settings(metric, n_components, n_neighbors, t)
    emd, bins = companion.distances(specimens), companion.bins(specimens)
    fields, map_neighbors = read_map(specimens)
    side = read_features(specimens, features, minimum=3, unmeasured=unmeasured)
    if not len(side.unmeasured):
        raise ValueError(
            "There is no unmeasured specimen to predict. Add a row to `features` for each, or use "
            "`ph.tl.validate_prediction` to predict the measured ones."
        )
    require_variation(side, emd, metric)

    known = side.measured.to_numpy()
    with threadpool_limits(1):
        to_known = feature_distances(side.unmeasured.to_numpy(), known, metric)
        among_known = feature_distances(known, known, metric)
        predictor = fit_predictor(DiffusionMap(**fields), map_neighbors, emd, bins.shares, side.described, settings)
        coordinates, histograms = predictor.predict(pair_ranks(to_known, among_known))

    widest_gap = np.partition(among_known, 1, axis=1)[:, 1].max()
    obs = pd.DataFrame(
        {
            "nearest_specimen": pd.Categorical(side.measured.index[to_known.argmin(axis=1)]),
            "feature_distance": to_known.min(axis=1),
            "extrapolated": to_known.min(axis=1) > widest_gap,
        },
        index=side.unmeasured.index,
    )
    shares = histograms @ (bins.subtypes[:, None] == np.arange(specimens.n_vars))
    predicted = AnnData(shares, obs=obs, var=specimens.var.copy())
    predicted.varp["ground_distance"] = companion.subtype_distance(specimens)
    slots = {("obsm", "X_phemd"): coordinates}
    if "states" in specimens.uns:
        kept = companion.kept_states(specimens)
        slots["obsm", "state_shares"] = histograms @ np.eye(len(kept))[kept]
        predicted.uns["states"] = deepcopy(specimens.uns["states"])
    carry_scale(specimens, predicted)
    write_result(predicted, "prediction", "prediction", {"params": plain(asdict(settings))}, slots)
    return predicted
