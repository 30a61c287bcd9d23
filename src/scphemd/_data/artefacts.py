"""Events that are marked as something other than a good cell."""

from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData

from .columns import Labels

ARTEFACT = "artefact"  # a column of labels in `obs`, missing for good cells
REASONS = ("bead", "unstable", "debris", "dead", "doublet")  # an event gets the first that applies
CLEANING_MEASURES = "cleaning_measures"  # in `obsm`, which `anndata.concat` keeps


def unmarked(adata: AnnData) -> np.ndarray:
    """Say which cells are to be analysed.

    A column that labels every cell is the user's own and marks nothing, unless the cells were cleaned or it holds only
    reasons that cleaning gives.
    """
    marks = adata.obs.get(ARTEFACT)
    if marks is None or pd.api.types.is_numeric_dtype(marks):
        return np.ones(adata.n_obs, bool)
    codes, names = pd.factorize(marks)
    is_blank = np.array([str(name).strip() in ("", "nan") for name in names] + [True])  # as `astype(str)` may leave it
    good = is_blank[codes]
    is_marks = good.any() or CLEANING_MEASURES in adata.obsm or set(names) <= set(REASONS)
    return good if is_marks else ~good


def only(groups: Labels, cells: np.ndarray) -> Labels:
    """Give all other cells code -1. Groups that lose all their cells keep their names."""
    return replace(groups, codes=np.where(cells, groups.codes, -1))
