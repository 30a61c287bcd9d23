"""Subpopulations of cells, from their archetypes."""

import numpy as np
import pandas as pd
from scipy import sparse

from scphemd._core.archetypes.multilevel import level_shares
from scphemd._core.archetypes.signal import Signal
from scphemd._core.archetypes.subpopulations import find_subpopulations
from scphemd._core.common.draw import seed_from
from scphemd._core.common.progress import logger, steps
from scphemd._data.columns import Labels, first_rows, text_array
from scphemd._data.mudata import CellData
from scphemd._results.groups import named_groups
from scphemd._results.handler import Cells
from scphemd._results.store import check_free
from scphemd._results.subpopulation_results import Archetypes, Subpopulations
from scphemd._utils.checks import check_positive
from scphemd._utils.docs import shared_docs
from scphemd._utils.messages import listed, warn

from .archetypes import read_points
from .gene_profiles import gene_profiles, profile_source


@shared_docs
def subpopulations[Data: CellData](
    adata: Data,
    *,
    resolution: float = 1.0,
    min_confidence: float = 0.6,
    merge: bool = True,
    archetype_key: str = "archetype",
    key_added: str = "subpopulation",
    rng: int | np.random.Generator = 0,
    copy: bool = False,
) -> Data | None:
    """Cluster the cells with Leiden on the Jensen-Shannon graph of their archetype weights at all levels.

    Parameters
    ----------
    adata
        Cells, as an AnnData or a MuData, on which :func:`archetypes` has run.
    resolution
        Higher values give more subpopulations: Leiden cuts finer and, above 1, less is merged.
    min_confidence
        Cells whose heaviest archetype weighs less are marked as not representative. They keep their label.
    merge
        Whether to dissolve clusters that are mixes of other clusters or differ from one by noise alone. Bulk
        profiles cannot tell such clusters apart. False is plain Leiden, as in the paper.
    archetype_key
        The `key_added` of :func:`archetypes`.
    key_added
        Takes the place of "subpopulation" in the names of the slots, and then also prefixes "representative".
    {rng, copy}

    Returns
    -------
    None, or a copy if `copy` is set. Writes `obs["subpopulation"]`, named "P-1", "P-2", ... by size, and
    `obs["representative"]`; `varm["subpopulations"]` and `varm["subpopulation_specificity"]`; and the graph, for
    `sc.tl.umap(adata, neighbors_key="subpopulation")`. `uns["subpopulation"]["report"]` counts the representative
    cells of each subpopulation, under the name first given.

    Examples
    --------
    >>> import scphemd as ph
    >>> adata = ph.datasets.cell_line(1000, n_genes=900)
    >>> ph.pp.recipe_premnas(adata, batch_key="clone")
    >>> ph.tl.archetypes(adata, k_max=8)
    >>> ph.tl.subpopulations(adata)
    >>> list(adata.uns["subpopulation"]["report"].columns)
    ['n_cells', 'n_representative']
    """
    check_positive("resolution", resolution)
    if not 0 <= min_confidence <= 1:
        raise ValueError(f"`min_confidence` must be from 0 to 1, not {min_confidence!r}.")
    cells = Cells(adata, key=archetype_key, copy=copy)
    check_free(cells.adata, Subpopulations, key_added)
    archetypes = named_groups(cells.adata, Archetypes, archetype_key)
    fit = archetypes.result
    points, source = read_points(cells.adata, fit.use_rep), profile_source(cells.adata, fit.layer)

    with steps("subpopulations", 2) as begin:
        begin("graph and Leiden")
        found = find_subpopulations(
            points,
            level_shares(points, **fit.stacked),
            archetypes.codes,
            Signal(**fit.signal),
            resolution=resolution,
            merge=merge,
            seed=seed_from(np.random.default_rng(rng)),
        )
        begin("profiles")
        profiles = gene_profiles(source, np.eye(found.labels.max() + 1)[found.labels])

    names = text_array([f"P-{number + 1}" for number in range(found.labels.max() + 1)])
    representative = np.asarray(fit.weights.read(cells.adata, archetype_key)).max(axis=1) >= min_confidence
    report = _report(found.labels, representative, names)
    params = {"resolution": resolution, "min_confidence": min_confidence, "merge": merge, "rng": rng}
    for_scanpy = {"method": "umap", "use_rep": fit.use_rep, "n_neighbors": found.distances.nnz // len(points)}
    result = Subpopulations(
        key=key_added,
        params={**params, "archetype_key": archetype_key, **for_scanpy},
        names=names,
        rows=first_rows(found.labels),
        report=report,
        connectivities_key=Subpopulations.connectivities.name(key_added),
        distances_key=Subpopulations.distances.name(key_added),
    )
    values = {result.labels: Labels(found.labels, names).categorical(), result.representative: representative}
    graphs = {result.connectivities: found.connectivities, result.distances: found.distances}
    return cells.store(
        result, {**values, **{slot: sparse.csr_matrix(graph) for slot, graph in graphs.items()}, **profiles}
    )


def _report(labels: np.ndarray, representative: np.ndarray, names: np.ndarray) -> pd.DataFrame:
    kept = np.bincount(labels[representative], minlength=len(names))
    report = pd.DataFrame({"n_cells": np.bincount(labels), "n_representative": kept}, index=names)
    logger.info("Representative cells:\n%s", report)
    if (kept < 3).any():
        warn(f"The subpopulations {listed(names[kept < 3])} have under 3 representative cells. Check their markers.")
    return report
