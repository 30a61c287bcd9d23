"""Subpopulations of cells, from their archetypes."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scphemd._core.archetypes.multilevel import level_shares
from scphemd._core.archetypes.signal import Signal
from scphemd._core.archetypes.subpopulations import find_subpopulations
from scphemd._core.common.draw import seed_from
from scphemd._core.common.progress import logger, steps
from scphemd._data.columns import first_rows, text_array
from scphemd._results.groups import read_groups
from scphemd._results.handler import takes_cells
from scphemd._results.record import (
    Slot,
    check_free,
    check_not_annotated,
    fingerprint,
    partition_fingerprint,
    plain,
    write_result,
)
from scphemd._utils.messages import check_positive, listed, warn

from .archetypes import fitted_points
from .gene_profiles import gene_profiles, gene_slots, profile_source


@takes_cells
def subpopulations(
    adata: AnnData,
    *,
    resolution: float = 1.0,
    min_confidence: float = 0.6,
    merge: bool = True,
    archetype_key: str = "archetype",
    key_added: str = "subpopulation",
    rng: int | np.random.Generator = 0,
    copy: bool = False,
) -> AnnData | None:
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
    rng
        Seed or generator.
    copy
        Return a changed copy and leave `adata` as it is.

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
    adata = adata.copy() if copy else adata
    flag = "representative" if key_added == "subpopulation" else f"{key_added}_representative"
    graph_keys = {f"{name}_key": f"{key_added}_{name}" for name in ("connectivities", "distances")}
    slots: list[Slot] = [("obs", key_added), ("obs", flag), *(("obsp", name) for name in graph_keys.values())]
    check_free(adata, key_added, "subpopulations", slots + gene_slots(key_added))
    check_not_annotated(adata, key_added, "subpopulations")
    archetypes = read_groups(adata, archetype_key, "archetypes")
    fit = archetypes.record
    points = fitted_points(adata, fit)
    source = profile_source(adata, fit["params"].get("layer"))

    with steps("subpopulations", 2) as begin:
        begin("graph and Leiden")
        found = find_subpopulations(
            points,
            level_shares(points, **fit["stacked"]),
            archetypes.codes,
            Signal(**fit["signal"]),
            resolution=resolution,
            merge=merge,
            seed=seed_from(np.random.default_rng(rng)),
        )
        begin("profiles")
        profiles = gene_profiles(source, np.eye(found.labels.max() + 1)[found.labels], key_added)

    names = text_array([f"P-{number + 1}" for number in range(found.labels.max() + 1)])
    representative = np.asarray(adata.obsm[f"{archetype_key}_weights"]).max(axis=1) >= min_confidence
    report = _report(found.labels, representative, names)
    params = {"resolution": resolution, "min_confidence": min_confidence, "merge": merge, "rng": rng}
    # With these entries the record is also what scanpy expects under a `neighbors_key`.
    for_scanpy = {
        "method": "umap",
        "use_rep": fit["params"]["use_rep"],
        "n_neighbors": found.distances.nnz // len(points),
    }
    record = {
        **graph_keys,
        "params": plain({**params, "archetype_key": archetype_key, **for_scanpy}),
        "cells": fit["cells"],
        "archetypes": fingerprint(fit["vertices"]),
        "partition": partition_fingerprint(found.labels),
        "rows": first_rows(found.labels),
        "names": names,
        "report": report,
    }
    graphs = [sparse.csr_matrix(graph) for graph in (found.connectivities, found.distances)]
    values = [pd.Categorical.from_codes(found.labels, names), representative, *graphs]
    write_result(adata, key_added, "subpopulations", record, {**dict(zip(slots, values, strict=True)), **profiles})
    return adata if copy else None


def _report(labels: np.ndarray, representative: np.ndarray, names: np.ndarray) -> pd.DataFrame:
    kept = np.bincount(labels[representative], minlength=len(names))
    report = pd.DataFrame({"n_cells": np.bincount(labels), "n_representative": kept}, index=names)
    logger.info("Representative cells:\n%s", report)
    if (kept < 3).any():
        warn(f"The subpopulations {listed(names[kept < 3])} have under 3 representative cells. Check their markers.")
    return report
