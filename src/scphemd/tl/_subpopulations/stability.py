"""Which archetypes and subpopulations come back when the cells are resampled."""

import numpy as np
import pandas as pd

from scphemd._core.archetypes.multilevel import cell_weights, fit_archetypes, level_shares
from scphemd._core.archetypes.subpopulations import best_overlaps, find_subpopulations
from scphemd._core.common.draw import seed_from
from scphemd._core.common.progress import steps
from scphemd._data.mudata import CellData
from scphemd._results.groups import NamedGroups, named_groups, read_groups
from scphemd._results.handler import as_cells
from scphemd._results.subpopulation_results import Archetypes, Subpopulations
from scphemd._utils.checks import check_count
from scphemd._utils.docs import shared_docs

from .archetypes import MAX_FITTED_CELLS, read_points

STABLE_OVERLAP = 0.75


@shared_docs
def stability(
    adata: CellData, key: str = "subpopulation", *, n_resamples: int = 10, rng: int | np.random.Generator = 0
) -> pd.DataFrame:
    """Refit on random halves of the cells, and score how well each archetype and subpopulation is found again.

    The score is the Jaccard index between a group's cells in the half and the best-matching group of the refit. The
    embedding is not recomputed, so an artefact of it, such as a batch left unaligned, is stable too.

    Parameters
    ----------
    adata
        Cells, as an AnnData or a MuData, on which :func:`archetypes`, and perhaps :func:`subpopulations`, has run.
    key
        The `key_added` of the subpopulations, to score them and their archetypes; or that of the archetypes alone.
    n_resamples
        The number of halves.
    {rng}

    Returns
    -------
    A row for each group, with its `kind`, `n_cells`, the `mean` and `lowest` score, and `stable`: whether the mean
    is at least 0.75.

    Examples
    --------
    >>> import scphemd as ph
    >>> adata = ph.datasets.cell_line(600)
    >>> ph.pp.recipe_premnas(adata, batch_key="clone")
    >>> ph.tl.archetypes(adata, k_max=8)
    >>> bool(ph.tl.stability(adata, "archetype", n_resamples=2).loc["A-1", "stable"])
    True
    """
    check_count("n_resamples", n_resamples)
    asked = read_groups(adata := as_cells(adata, key), key)
    split = asked.result if isinstance(asked.result, Subpopulations) else None
    archetypes = named_groups(adata, Archetypes, key if split is None else split.archetype_key)
    groups: dict[str, NamedGroups] = {Archetypes.kind: archetypes, asked.result.kind: asked}
    first, points = archetypes.result, read_points(adata, archetypes.result.use_rep)
    generator = np.random.default_rng(rng)

    scores: dict[str, list[np.ndarray]] = {kind: [] for kind in groups}
    with steps("stability", n_resamples) as begin:
        for _ in range(n_resamples):
            begin("refitting")
            half = generator.permutation(adata.n_obs)[: min(adata.n_obs // 2, MAX_FITTED_CELLS)]
            fit = fit_archetypes(points[half], int(first.k_max), first.n_archetypes, int(first.max_iter))
            labels = {"archetypes": cell_weights(points[half], fit.vertices).argmax(axis=1)}
            if split is not None:
                labels["subpopulations"] = find_subpopulations(
                    points[half],
                    level_shares(points[half], fit.stacked, fit.stacked_levels, fit.kept),
                    labels["archetypes"],
                    fit.signal,
                    resolution=split.resolution,
                    merge=split.merge,
                    seed=seed_from(generator),
                ).labels
            for kind, original in groups.items():
                scores[kind].append(best_overlaps(original.codes[half], labels[kind], len(original.names)))

    tables = []
    for kind, original in groups.items():
        runs = pd.DataFrame(scores[kind], columns=original.names)
        columns = {"kind": kind[:-1], "n_cells": np.bincount(original.codes), "mean": runs.mean(), "lowest": runs.min()}
        tables.append(pd.DataFrame(columns).assign(stable=runs.mean() >= STABLE_OVERLAP))
    return pd.concat(tables)
