"""The extreme cell states of which every cell is a mix."""

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._core.archetypes.multilevel import cell_weights, fit_archetypes
from scphemd._core.common.progress import steps
from scphemd._data.columns import first_rows, text_array
from scphemd._data.matrix import dense, embedding
from scphemd._results.groups import recipe_record
from scphemd._results.handler import takes_cells
from scphemd._results.record import (
    Record,
    Slot,
    check_free,
    check_not_annotated,
    fingerprint,
    partition_fingerprint,
    plain,
    write_result,
)
from scphemd._utils.messages import check_count, warn

from .gene_profiles import gene_profiles, gene_slots, profile_source

MIN_CELLS = 30
MAX_DIMENSIONS = 500
MAX_FITTED_CELLS = 50_000


@takes_cells
def archetypes(
    adata: AnnData,
    *,
    use_rep: str | None = None,
    layer: str | None = None,
    k_max: int = 30,
    n_archetypes: int | None = None,
    max_iter: int = 100,
    key_added: str = "archetype",
    rng: int | np.random.Generator = 0,
    copy: bool = False,
) -> AnnData | None:
    r"""Find archetypes at every resolution up to `k_max`, and unify them (after Mohammadi et al. 2020).

    Each level minimises :math:`\lVert X - H C X \rVert_F`, with the rows of :math:`H` and :math:`C` on the simplex.
    Unspecific and unreliable archetypes are pruned. Of the rest, those are kept that differ by more than noise from
    every mix of the others.

    Parameters
    ----------
    adata
        Cells. Beyond 50,000, a random sample of that size is fitted, and all are weighed. Cells may be a MuData.
    use_rep
        An embedding in `obsm`, or "X". The default is that of :func:`scphemd.pp.recipe_premnas`, else "X_pca".
    layer
        The expression for the profiles, in place of the recipe's counts or else `X`. Counts are log-normalised first.
    k_max
        The finest level. It is lowered, with a warning, to what the embedding's rank allows.
    n_archetypes
        Take the archetypes of this one level instead of unifying.
    max_iter
        The most iterations for a level.
    key_added
        Takes the place of "archetype" in the names of the slots.
    rng
        Seed or generator, for the sample.
    copy
        Return a changed copy and leave `adata` as it is.

    Returns
    -------
    None, or a copy if `copy` is set. Writes `obsm["archetype_weights"]`; the heaviest archetype, named "A-1", "A-2",
    ... by size, to `obs["archetype"]` and its weight to `obs["archetype_confidence"]`; mean log expression to
    `varm["archetypes"]`, and `varm["archetype_specificity"]`. `uns["archetype"]["levels"]` records convergence.

    Examples
    --------
    >>> import scphemd as ph
    >>> adata = ph.datasets.cell_line(300)
    >>> ph.pp.recipe_premnas(adata, batch_key="clone")
    >>> ph.tl.archetypes(adata, k_max=8, n_archetypes=5)
    >>> adata.varm["archetypes"].shape
    (2000, 5)
    """
    check_count("k_max", k_max, 2)
    check_count("n_archetypes", n_archetypes, 2, optional=True)
    check_count("max_iter", max_iter)
    adata = adata.copy() if copy else adata
    slots: list[Slot] = [("obs", key_added), ("obs", f"{key_added}_confidence"), ("obsm", f"{key_added}_weights")]
    check_free(adata, key_added, "archetypes", slots + gene_slots(key_added))
    check_not_annotated(adata, key_added, "archetypes")
    use_rep = use_rep or _default_embedding(adata)
    points = _read_points(adata, use_rep)
    source = profile_source(adata, layer)

    with steps("archetypes", 2) as begin:
        begin("fitting every level")
        sample = np.sort(np.random.default_rng(rng).permutation(adata.n_obs)[:MAX_FITTED_CELLS])
        fitted = fit_archetypes(points[sample], k_max, n_archetypes, max_iter)
        begin("weights and profiles")
        vertices, weights = _by_size(points, fitted.vertices)
        codes = weights.argmax(axis=1)
        # A rare archetype's own cells would be outweighed by the small weights of all the others.
        own_weights = weights * (codes[:, None] == np.arange(len(vertices)))
        profiles = gene_profiles(source, own_weights, key_added)

    levels = pd.DataFrame([vars(fit) for fit in fitted.fits], columns=["residual", "n_iterations", "converged"])
    levels.insert(0, "k", np.unique(fitted.stacked_levels))
    levels["n_kept"] = np.bincount(fitted.stacked_levels, fitted.kept)[2:].astype(int)
    _warn_if_doubtful(levels, k_max, len(vertices), n_archetypes)
    names = text_array([f"A-{number + 1}" for number in range(len(vertices))])
    params = {"use_rep": use_rep, "layer": layer, "k_max": k_max, "n_archetypes": n_archetypes, "max_iter": max_iter}
    record = {
        "params": plain({**params, "rng": rng}),
        "cells": fingerprint(adata.obs_names),
        "points": fingerprint(points),
        "partition": partition_fingerprint(codes),
        "rows": first_rows(codes),
        "names": names,
        "vertices": vertices,
        "levels": levels.rename(index=str),
        "stacked": {"stacked": fitted.stacked, "levels": fitted.stacked_levels, "kept": fitted.kept},
        "signal": vars(fitted.signal),
    }
    values = [pd.Categorical.from_codes(codes, names), weights.max(axis=1), weights]
    write_result(adata, key_added, "archetypes", record, {**dict(zip(slots, values, strict=True)), **profiles})
    return adata if copy else None


def fitted_points(adata: AnnData, record: Record) -> np.ndarray:
    """Read the embedding that archetypes were fitted on, which must not have changed."""
    use_rep = record["params"]["use_rep"]
    points = _read_points(adata, use_rep)
    if fingerprint(points) != record["points"]:
        raise ValueError(f"The archetypes are stale: {use_rep!r} has changed. Run `ph.tl.archetypes` again.")
    return points


def _default_embedding(adata: AnnData) -> str:
    if recipe := recipe_record(adata):
        return recipe["use_rep"]
    if "X_pca" in adata.obsm:
        return "X_pca"
    raise ValueError("The cells have no embedding. Run `ph.pp.recipe_premnas` first, or name one as `use_rep`.")


def _read_points(adata: AnnData, use_rep: str) -> np.ndarray:
    matrix = embedding(adata, use_rep)
    if adata.n_obs < MIN_CELLS:
        raise ValueError(f"Archetypes need at least {MIN_CELLS} cells, not {adata.n_obs}. Add cells.")
    if len(matrix.features) > MAX_DIMENSIONS:
        raise ValueError(
            f"`{matrix.source}` has {len(matrix.features):,} features, and the limit is {MAX_DIMENSIONS}. "
            "Reduce it with `ph.pp.recipe_premnas` or `sc.pp.pca`."
        )
    return dense(matrix.read_finite(slice(None)))


def _by_size(points: np.ndarray, vertices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Order the archetypes by their number of cells, without any that is no cell's heaviest."""
    while True:
        weights = cell_weights(points, vertices)
        sizes = np.bincount(weights.argmax(axis=1), minlength=len(vertices))
        order = np.argsort(-sizes, kind="stable")
        if sizes.all():
            return vertices[order], weights[:, order]
        vertices = vertices[order[:-1]]


def _warn_if_doubtful(levels: pd.DataFrame, k_max: int, n_found: int, n_archetypes: int | None) -> None:
    if (finest := levels["k"].max()) < k_max:
        warn(f"`k_max={k_max}` is more than the embedding's rank allows, so the levels stop at {finest}.")
    if levels["converged"].mean() < 0.5 or not levels["converged"][levels["k"] == n_archetypes].all():
        warn(f"{(~levels['converged']).sum()} of {len(levels)} levels did not converge. Raise `max_iter`.")
    if n_found < (n_archetypes or 2):
        warn(f"The cells support only {n_found} archetype(s); they differ by little more than noise.")
