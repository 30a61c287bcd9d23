"""One feature's level in each subtype of each specimen."""

import numpy as np
import pandas as pd

from scphemd._core.cells.wild import tamed
from scphemd._core.common.blocks import row_blocks
from scphemd._data.matrix import Matrix, dense, expression
from scphemd._data.mudata import CellData
from scphemd._results import Cells, Cohort, cohort
from scphemd._utils import listed


def usual_range_of(matrix: Matrix, result: Cohort) -> np.ndarray | None:
    """Return the range to which the fit moved wild values, if these are the values that it was fitted on."""
    space = result.manifold.representation
    is_fitted = space.use_rep in (None, "X") and space.layer == matrix.layer
    return space.usual_range if is_fitted and pd.Index(matrix.features).isin(space.features).all() else None


def feature_levels(adata: CellData, feature: str, key: str, layer: str | None, min_cells: int) -> pd.DataFrame:
    """Return specimens × subtypes: the mean of a feature, or NaN where there are under `min_cells` cells."""
    cells = Cells(adata, key=key, layer=layer, announce=False)
    result = Cohort.load(cells.adata, key)
    matrix = expression(cells.adata, cells.layer or result.layer)
    if (is_named := matrix.features == feature).sum() != 1:
        raise KeyError(f"`feature={feature!r}` must name one of the features: {listed(matrix.features, 20)}.")
    matrix, blocks = matrix.select(is_named), row_blocks(cells.adata.n_obs, matrix.block_size)
    usual = usual_range_of(matrix, result)
    values = pd.Series(np.concatenate([dense(tamed(matrix.read_finite(rows), usual))[:, 0] for rows in blocks]))
    owners = cohort.specimen_labels(cells.adata, result)[0].categorical()
    subtypes = cohort.subtype_labels(cells.adata, result, allow_merged=True).categorical()
    groups = values.groupby([owners, subtypes], observed=False)
    means = groups.mean().where(groups.size() >= min_cells).to_numpy()
    return pd.DataFrame(means.reshape(len(owners.categories), -1), owners.categories, subtypes.categories)
