"""Checks that predicting specimens and validating predictions share."""

import numpy as np
import pandas as pd

from .._core.feature_distance import feature_distances
from .._core.prediction import Settings
from .._storage.messages import check_choice, check_count, listed
from .._storage.side_features import SideFeatures


def checked_settings(metric: str, n_components: int, n_neighbors: int, t: int) -> Settings:
    """Validate the arguments."""
    check_choice("metric", metric, ("euclidean", "cosine"))
    for argument, value in {"n_components": n_components, "n_neighbors": n_neighbors, "t": t}.items():
        check_count(argument, value)
    return Settings(metric, n_components, n_neighbors, t)


def require_variation(side: SideFeatures, emd: np.ndarray, metric: str) -> None:
    """Refuse features or specimens from which nothing can be learnt."""
    table = pd.concat([side.measured, side.unmeasured])
    if metric == "cosine" and (zero := ~table.to_numpy().any(axis=1)).any():
        raise ValueError(
            f"The features of {listed(table.index[zero])} are all zero, so they have no cosine. "
            "Drop those rows, or pass `metric='euclidean'`."
        )
    values = side.measured.to_numpy()
    if not feature_distances(values[:1], values, metric).any():
        raise ValueError(
            f"By `metric={metric!r}`, all measured specimens have the same side features. Add features that vary"
            + (", or pass `metric='euclidean'`: the cosine ignores magnitude." if metric == "cosine" else ".")
        )
    if not emd[side.described][:, side.described].any():
        raise ValueError("All specimens with side features are identical. Add specimens that differ.")
