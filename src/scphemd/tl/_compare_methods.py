"""PhEMD beside simpler distances, scored on the user's labels."""

import numpy as np
import pandas as pd
from anndata import AnnData

from .. import get
from .._core.blocks import map_blocks, row_blocks
from .._core.grouped import group_sums
from .._core.separation import orders_within, separation_test
from .._storage import cohort, companion
from .._storage.cells import takes_cells
from .._storage.columns import column
from .._storage.messages import check_count, listed
from ._representation import restore_representation

PSEUDOCOUNT = 0.5
CELLS_IF_UNKNOWN = 500  # for bulk, so that 0.1% is added to each share


@takes_cells
def compare_methods(
    adata: AnnData,
    label_key: str,
    *,
    strata: str | None = None,
    n_permutations: int = 999,
    key: str = "phemd",
    rng: int | np.random.Generator = 0,
) -> pd.DataFrame:
    """Score how well PhEMD, pseudobulk and the centred log-ratio separate specimens by a known label.

    For categories the score is ANOSIM's R. For numbers it is Spearman's correlation between the distances and the
    differences of the labels' dense ranks. Either way 0 is chance, and 1 the most.

    Pseudobulk is the Euclidean distance between mean cells, in the space that PhEMD started from and after the same
    batch correction. The centred log-ratio is that between the centred logs of the subtypes' counts plus 0.5; without
    cell counts, of the shares plus 0.001.

    Parameters
    ----------
    adata
        Cells on which :func:`phemd` has run, or a companion. A companion has no cells to average, so its pseudobulk is
        mixed from `varm["mean_expression"]`, if it has that, and is blind to shifts inside subtypes.
    label_key
        A column of `obs` with one value for each specimen. Make it categorical if its numbers are only names.
    strata
        A column, such as the donor, within which labels are permuted. It changes the p-values, not the scores.
    n_permutations
        Random permutations of the specimens' labels, the same for all methods.
    key
        Where the result is stored, if `adata` holds cells.
    rng
        Seed or generator.

    Returns
    -------
    A row for each method, with its `separation` and `pvalue`. The p-value tests a method against chance, not against
    another method.

    Examples
    --------
    >>> import anndata as ad, numpy as np, scphemd as ph
    >>> specimens = ad.AnnData(np.array([[90, 10], [80, 20], [85, 15], [20, 80], [10, 90], [30, 70]]))
    >>> specimens.obs["treated"] = [False, False, False, True, True, True]
    >>> ph.tl.emd(specimens, ground_distance=1 - np.eye(2))
    >>> ph.tl.compare_methods(specimens, "treated")["separation"].round(2).to_dict()
    {'PhEMD': 1.0, 'centred log-ratio': 1.0}
    """
    from scipy.spatial.distance import pdist, squareform

    check_count("n_permutations", n_permutations)
    holds_cells = isinstance(adata, AnnData) and any(companion.is_cells(adata, stored) for stored in adata.uns)
    specimens = get.specimens(adata, key) if holds_cells else adata
    distances = companion.distances(specimens)
    labels, ordered = _labels(_specimen_column(adata, specimens, label_key, "label_key"))
    blocks = np.zeros(len(labels), np.intp)
    if strata is not None:
        blocks = pd.factorize(_specimen_column(adata, specimens, strata, "strata"))[0]
        if pd.Series(labels).groupby(blocks).nunique().max() < 2:
            raise ValueError(
                f"`obs[{label_key!r}]` is confounded with `obs[{strata!r}]`: no stratum holds two labels, so there is "
                "nothing to permute. Leave out `strata`."
            )

    profiles = {}
    if holds_cells:
        profiles["pseudobulk"] = _mean_cells(adata, key)
    elif "mean_expression" in specimens.varm:
        means = np.asarray(specimens.varm["mean_expression"])
        profiles["pseudobulk of subtype means"] = companion.shares(specimens) @ means[:, np.isfinite(means).all(axis=0)]
    profiles["centred log-ratio"] = _centred_log_ratios(specimens)
    matrices = [distances, *(squareform(pdist(values)) for values in profiles.values())]
    orders = orders_within(blocks, n_permutations, np.random.default_rng(rng))
    scores, pvalues = separation_test(matrices, labels, orders, ordered=ordered)
    return pd.DataFrame({"separation": scores, "pvalue": pvalues}, index=pd.Index(["PhEMD", *profiles], name="method"))


def _specimen_column(adata: AnnData, specimens: AnnData, name: str, argument: str) -> pd.Series:
    if isinstance(name, str) and name in adata.obs.columns and name not in specimens.obs.columns:
        raise ValueError(
            f"`obs[{name!r}]` (`{argument}`) differs between cells of one specimen. Name a column of specimen labels."
        )
    values = column(specimens, name, argument)
    if (missing := values.isna().to_numpy()).any():
        raise ValueError(
            f"`obs[{name!r}]` (`{argument}`) is missing for the specimens {listed(specimens.obs_names[missing])}. "
            "Label them or remove them."
        )
    return values


def _labels(values: pd.Series) -> tuple[np.ndarray, bool]:
    """Return a code for each label, and whether the codes have an order."""
    ordered = pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values)
    codes, names = pd.factorize(values, sort=ordered)
    if len(codes) < 3:
        raise ValueError(f"Ranking distances needs at least 3 specimens, not {len(codes)}. Add specimens.")
    if len(names) == 1:
        raise ValueError(f"`obs[{values.name!r}]` is the same for all specimens. Name a label that differs.")
    if len(names) == len(codes) and not ordered:
        raise ValueError(
            f"No two specimens share a label in `obs[{values.name!r}]`. Name a label with replicates, or a numeric one."
        )
    return codes, ordered


def _centred_log_ratios(specimens: AnnData) -> np.ndarray:
    n_cells = companion.cell_counts(specimens)
    logs = np.log(
        companion.shares(specimens) * (CELLS_IF_UNKNOWN if n_cells is None else n_cells[:, None]) + PSEUDOCOUNT
    )
    return logs - logs.mean(axis=1, keepdims=True)


def _mean_cells(adata: AnnData, key: str) -> np.ndarray:
    record = cohort.read_cohort(adata, key, "ground_distance")
    manifold, (kept, _) = record["manifold"], cohort.specimen_labels(adata, record)
    representation, correction = restore_representation(adata, manifold["representation"]), manifold.get("correction")
    if not np.allclose(representation.points(manifold["drawn"]), manifold["points"]):
        raise ValueError(f"`{representation.matrix.source}` changed after `ph.tl.phemd`. Run that again.")

    def add_up(rows: slice) -> np.ndarray:
        points = representation.points(rows)
        if correction is not None:
            points = points + correction[manifold["nearest"][rows]]
        # The first group takes the cells of specimens that were left out.
        return group_sums(points, kept.codes[rows] + 1, len(kept.names) + 1)[1:]

    blocks = row_blocks(adata.n_obs, representation.matrix.block_size)
    return sum(map_blocks(add_up, blocks, "cells")) / record["n_cells"][:, None]
