"""How well side features and specimens predict each other."""

from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._core.maps.diffusion_map import choose_n_neighbors
from scphemd._core.prediction.leave_one_out import composition_errors, feature_errors
from scphemd._core.stats.ranks import orders_within
from scphemd._data.side_features import read_features
from scphemd._results import companion, read_distances, whole_map
from scphemd._utils import check_choice, check_count, warn
from scphemd.tl._compare.yields import similar_yields, varies_within

from .side_features import Metric, checked_settings, require_variation

N_AXES = 10  # as in `specimen_map`


def validate_prediction(
    specimens: AnnData,
    features: pd.DataFrame | pd.Series,
    *,
    target: Literal["composition", "features"] = "composition",
    metric: Metric = "euclidean",
    n_components: int = 5,
    n_neighbors: int = 3,
    t: int = 2,
    n_permutations: int = 199,
    rng: int | np.random.Generator = 0,
) -> pd.DataFrame:
    """Predict each specimen from all the others, and compare the errors with chance and with the nearest neighbour.

    The standardisation, the calibration, the map and the regression are all fitted without the held-out specimen. The
    null repeats the whole validation with the rows of `features` shuffled among specimens of similar yield, since
    those with few cells resemble each other. Chen et al. (2020) pooled such errors in a Mann-Whitney test, which treats
    them as independent; here each run counts once.

    Parameters
    ----------
    specimens
        A companion on which :func:`emd` has run. If it has a map, the refitted maps take the same arguments.
    features
        Some or all of these specimens × numeric features.
    target
        `"composition"` validates :func:`predict_specimens`, with the EMD as the error. `"features"` validates
        :func:`predict_features`, with the feature distance as the error.
    metric
        `"euclidean"`, the root mean square difference of standardised features, or `"cosine"`.
    n_components, n_neighbors, t
        As in the function that is validated.
    n_permutations
        Shuffled runs. The p-value is at least `1 / (n_permutations + 1)`.
    {rng}

    Returns
    -------
    A row for each specimen with features: the prediction's `error`, the nearest neighbour's `baseline_error`, and
    `null_error`, the mean over shuffled runs. Two columns describe the whole validation: `pvalue`, the share of all
    runs whose mean error is as low as the true run's, and `measure`, the name of the error. Features that cannot be
    told from yield get a NaN p-value, with a warning.

    Examples
    --------
    >>> import anndata as ad, numpy as np, pandas as pd, scphemd as ph
    >>> dose = pd.Series(np.arange(10.0), index=[*"abcdefghij"])
    >>> specimens = ad.AnnData(pd.DataFrame({"stem": 9 - dose, "late": dose}))
    >>> ph.tl.emd(specimens, ground_distance=1 - np.eye(2))
    >>> float(ph.tl.validate_prediction(specimens, dose)["pvalue"].iloc[0])
    0.005
    """
    check_choice("target", target, ("composition", "features"))
    check_count("n_permutations", n_permutations)
    settings = checked_settings(metric, n_components, n_neighbors, t)
    emd = read_distances(specimens)
    # With only n_neighbors others, every held-out specimen would get their mean, whatever the distances.
    side = read_features(
        specimens, features, minimum=max(n_neighbors + 2, 4) if target == "features" else 4, unmeasured=()
    )
    require_variation(side, emd, metric)

    values = side.measured.to_numpy()
    strata = similar_yields(specimens)[side.described]
    orders = np.vstack([np.arange(len(values)), orders_within(strata, n_permutations, np.random.default_rng(rng))])
    if target == "composition":
        bins = companion.bins(specimens)
        n_axes, map_neighbors = _map_arguments(specimens, emd)
        errors, baseline = composition_errors(
            emd,
            bins.shares,
            bins.ground_distance,
            side.described,
            values,
            orders,
            settings,
            n_axes=n_axes,
            n_neighbors=map_neighbors,
        )
        measure = "EMD"
    else:
        errors, baseline = feature_errors(emd[side.described][:, side.described], values, orders, settings)
        measure = "1 - cosine" if metric == "cosine" else "RMSE of z-scores"

    means = errors.mean(axis=1)
    columns = {"error": errors[0], "baseline_error": baseline, "null_error": errors[1:].mean(axis=0)}
    pvalue = float(np.mean(means <= means[0] + 1e-9 * means.max()))
    if not varies_within(values, strata):
        pvalue = np.nan
        warn(
            "There is no p-value: the features do not vary among specimens of similar yield, so they cannot be told "
            "from the number of cells. Put them in `.obs` and use `ph.tl.permanova`, which rarefies."
        )
    return pd.DataFrame({**columns, "pvalue": pvalue, "measure": measure}, index=side.measured.index)


def _map_arguments(specimens: AnnData, emd: np.ndarray) -> tuple[int, int | None]:
    """Return the axes and neighbours that the user asked for. A count chosen from the data is chosen anew each fold."""
    if (fitted := whole_map(specimens)) is None:
        return N_AXES, None
    return int(fitted.n_components), None if fitted.n_neighbors == choose_n_neighbors(emd) else int(fitted.n_neighbors)
