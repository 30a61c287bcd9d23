"""Premnas's results on single cells."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._data.columns import codes_like

from .record import Param, Result, Slot


class Recipe(Result):
    """Filtered cells, and their aligned components."""

    kind, made_by = "premnas", "ph.pp.recipe_premnas"
    aligned = Slot("obsm", "X_{}")
    n_genes, mito, phase = Slot("obs", "{}_n_genes"), Slot("obs", "{}_mito"), Slot("obs", "{}_phase")
    left_over = n_genes, r"\d+(\.0)?"
    batch_key = Param[str | None]()

    qc: pd.DataFrame
    skipped: np.ndarray
    use_rep: str
    reduction: Mapping[str, np.ndarray]  # the `genes`, and the fields of their scaled PCA


class CellGroups(Result):
    """Groups of cells. Their `codes` follow the cells, whatever becomes of the `labels`."""

    labels, codes = Slot("obs", "{}"), Slot("obsm", "{}_code")
    profiles, specificity = Slot("varm", "{}s"), Slot("varm", "{}_specificity")

    names: np.ndarray
    rows: np.ndarray  # a cell of each

    def following(self, adata: AnnData, values: Mapping[Slot, object]) -> dict[Slot, object]:
        """Return each cell's position in `names`."""
        return {self.codes: codes_like(pd.Series(values[self.labels]).factorize()[0], self.rows)}


class Archetypes(CellGroups):
    """The extreme states of which cells are mixes."""

    kind, made_by = "archetypes", "ph.tl.archetypes"
    confidence, weights = Slot("obs", "{}_confidence"), Slot("obsm", "{}_weights")
    left_over = CellGroups.labels, r"A-\d+"
    use_rep, layer = Param[str](), Param[str | None]()
    k_max, n_archetypes, max_iter = Param[int](), Param[int | None](), Param[int]()

    vertices: np.ndarray
    levels: pd.DataFrame
    stacked: Mapping[str, np.ndarray]  # the vertices of all levels
    signal: Mapping[str, Any]
    profile_layer: str | None = None


class Subpopulations(CellGroups):
    """Communities of the cell graph. The record is also what scanpy expects under a `neighbors_key`."""

    kind, made_by = "subpopulations", "ph.tl.subpopulations"
    representative = Slot("obs", "{}_representative", ("subpopulation", "representative"))
    connectivities, distances = Slot("obsp", "{}_connectivities"), Slot("obsp", "{}_distances")
    left_over = CellGroups.labels, r"P-\d+"
    archetype_key, resolution, min_confidence, merge = Param[str](), Param[float](), Param[float](), Param[bool]()

    report: pd.DataFrame
    connectivities_key: str
    distances_key: str


class Assigned(Result):
    """New cells, in the terms of a reference."""

    kind, made_by = "assigned", "ph.tl.assign"
    subpopulation, archetype = Slot("obs", "{}_subpopulation"), Slot("obs", "{}_archetype")
    confidence, weights = Slot("obs", "{}_confidence"), Slot("obsm", "{}_weights")
    residual, fits = Slot("obs", "{}_residual"), Slot("obs", "{}_fits")
    left_over = subpopulation, r"P-\d+"

    archetypes: np.ndarray
    max_residual: float
