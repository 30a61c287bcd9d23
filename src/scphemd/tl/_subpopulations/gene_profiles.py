"""Profiles and specificity of groups of cells, in gene space."""

from functools import reduce
from operator import add

import numpy as np
from anndata import AnnData

from scphemd._core.archetypes.expression import ExpressionSums, block_totals, log_normalise, specificity
from scphemd._core.common.blocks import map_blocks, row_blocks
from scphemd._data.matrix import Matrix, expression
from scphemd._data.scale import scale_of, stored_values
from scphemd._results import CellGroups, Recipe, Slot
from scphemd._utils import warn


def profile_source(adata: AnnData, layer: str | None) -> tuple[Matrix, bool] | None:
    """Find the expression to describe groups with, and say whether it still needs log-normalising."""
    if layer is None and "counts" in adata.layers and Recipe.keys_in(adata):
        return expression(adata, "counts"), True  # `X` may have been scaled since the recipe
    if layer is None and (adata.X is None or adata.n_vars == 0):
        return None
    matrix = expression(adata, layer)
    sample = matrix.read_finite(slice(matrix.block_size))
    if (scale := scale_of(sample)) != "signed":
        return matrix, scale != "log"
    if layer is None and "counts" in adata.layers:
        return profile_source(adata, "counts")
    warn(
        f"`{matrix.source}` has negative values, so the profiles are on its scale and no markers are scored. "
        "For markers, pass a `layer` of counts or of log-normalised values."
    )
    return matrix, False


def gene_profiles(source: tuple[Matrix, bool] | None, weights: np.ndarray) -> dict[Slot, np.ndarray]:
    """Return the weighted mean log expression and the specificity, each genes × groups, by slot."""
    if source is None:
        return {}
    matrix, normalise = source
    signed = []

    def total(rows: slice) -> ExpressionSums:
        block = matrix.read_finite(rows)
        signed.append(stored_values(block).min(initial=0) < 0)
        return block_totals(log_normalise(block) if normalise else block, weights[rows])

    totals = reduce(add, map_blocks(total, row_blocks(len(weights), matrix.block_size), "cells"))
    values = {CellGroups.profiles: totals.weighted.T / weights.sum(axis=0)}
    return values if any(signed) else {**values, CellGroups.specificity: specificity(totals, weights)}
