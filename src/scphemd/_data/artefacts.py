"""Events that are marked as something other than a good cell."""

from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData

from .columns import Labels

ARTEFACT = "artefact"  # a column of categories in `obs`, missing for good cells


def unmarked(adata: AnnData) -> np.ndarray:
    """Say which cells are to be analysed. A column that labels every cell is not a column of marks."""
    marks = adata.obs.get(ARTEFACT)
    is_marks = marks is not None and isinstance(marks.dtype, pd.CategoricalDtype) and marks.hasnans
    return adata.obs[ARTEFACT].isna().to_numpy() if is_marks else np.ones(adata.n_obs, bool)


def only(groups: Labels, cells: np.ndarray) -> Labels:
    """Give all other cells code -1. Groups that lose all their cells keep their names."""
    return replace(groups, codes=np.where(cells, groups.codes, -1))
