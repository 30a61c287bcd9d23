"""One feature's level in each subtype of each specimen."""

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._core.cells.wild import tamed, usual_range
from scphemd._core.common.blocks import row_blocks
from scphemd._data.channels import analysed_channels
from scphemd._data.columns import Labels, text_array
from scphemd._data.matrix import Matrix, dense, expression
from scphemd._results.normalized import default_layer
from scphemd._utils import listed

from .table import Census

_N_SAMPLED = 2_000


def usual_range_of(matrix: Matrix) -> np.ndarray:
    """Return the range to which wild values are moved, from cells that are spread evenly over the matrix."""
    n_cells = matrix.data.shape[0]
    return usual_range(matrix.read_finite(np.arange(0, n_cells, -(-n_cells // min(_N_SAMPLED, matrix.block_size)))))


def measured_values(adata: AnnData, census: Census, layer: str | None) -> Matrix:
    """Return the values to test or draw: those of `layer`, or else of the layer that a fit takes."""
    return expression(adata, layer or (default_layer(adata) if census.fit is None else census.fit.result.layer))


def markers_of(adata: AnnData, census: Census, matrix: Matrix) -> Matrix:
    """Leave out the instrument's channels, unless they were fitted."""
    if (analysed := analysed_channels(adata, required=census.fit is None)) is None:
        return matrix
    fitted = np.empty(0) if census.fit is None else census.fit.result.manifold.representation.features
    return matrix.select(analysed | pd.Index(matrix.features).isin(fitted))


def feature_levels(adata: AnnData, census: Census, feature: str, layer: str | None, min_cells: int) -> np.ndarray:
    """Return specimens × subtypes: the mean of a feature, or NaN where there are under `min_cells` cells."""
    matrix = measured_values(adata, census, layer)
    if (is_named := matrix.features == feature).sum() != 1:
        raise KeyError(f"`feature={feature!r}` must name one of the features: {listed(matrix.features, 20)}.")
    markers = markers_of(adata, census, matrix)
    usual, matrix = usual_range_of(markers) if feature in markers.features else None, matrix.select(is_named)
    blocks = row_blocks(adata.n_obs, matrix.block_size)
    values = pd.Series(np.concatenate([dense(tamed(matrix.read_finite(rows), usual))[:, 0] for rows in blocks]))
    owners = Labels(census.specimens, text_array(census.table.obs_names)).categorical()
    groups = values.groupby(
        [owners, Labels(census.subtypes, text_array(census.table.var_names)).categorical()], observed=False
    )
    return groups.mean().where(groups.size() >= min_cells).to_numpy().reshape(census.table.shape)
