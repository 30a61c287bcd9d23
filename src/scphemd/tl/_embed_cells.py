"""Draw cells, embed them with PHATE, and tie every other cell to the nearest of them."""

from collections.abc import Callable

import numpy as np
from anndata import AnnData
from threadpoolctl import threadpool_limits

from .._core.blocks import distribute, row_blocks
from .._core.draw import draw_equally, members, seed_from, top_up
from .._core.harmony import harmonize
from .._core.manifold import fit_manifold
from .._core.nearest import build_index, nearest_in_batch
from .._core.progress import steps
from .._storage import cohort
from .._storage.batches import batch_labels
from .._storage.cells import takes_cells
from .._storage.columns import Labels, first_rows, labels
from .._storage.messages import check_count
from .._storage.results import (
    Record,
    check_free,
    check_not_annotated,
    fingerprint,
    partition_fingerprint,
    plain,
    write_result,
)
from ._draw_cells import N_DRAW, large_enough
from ._representation import choose_representation, pca_loadings

N_LANDMARKS = 1_000
MIN_DRAWN_PER_BATCH = 200


@takes_cells
def embed_cells(
    adata: AnnData,
    specimen_key: str,
    *,
    use_rep: str | None = None,
    layer: str | None = None,
    mask_var: str | np.ndarray | None = None,
    batch_key: str | None = None,
    n_draw: int = N_DRAW,
    min_cells: int = 20,
    knn: int = 5,
    t: int | None = None,
    n_landmarks: int = N_LANDMARKS,
    key_added: str = "phemd",
    rng: int | np.random.Generator = 0,
    copy: bool = False,
) -> AnnData | None:
    """Embed an equal draw of cells with PHATE, and give every other cell the place of its nearest drawn cell.

    The first step of :func:`phemd`, which describes the parameters. :func:`subtypes` comes next.

    Returns
    -------
    None, or a copy if `copy` is set. Writes `obsm["X_phemd_phate"]` and starts `uns["phemd"]`.

    Examples
    --------
    >>> import scphemd as ph
    >>> adata = ph.datasets.branching(20)
    >>> ph.tl.embed_cells(adata, "specimen")
    >>> adata.obsm["X_phemd_phate"].shape
    (400, 3)
    """
    adata = adata.copy() if copy else adata
    slot = cohort.phate_slot(key_added)
    check_free(adata, key_added, cohort.KIND, [slot])
    check_not_annotated(adata, key_added, cohort.KIND)
    with steps("embed_cells", 3) as begin:
        record = fit_embedding(
            adata,
            specimen_key,
            begin,
            use_rep=use_rep,
            layer=layer,
            mask_var=mask_var,
            batch_key=batch_key,
            n_draw=n_draw,
            min_cells=min_cells,
            knn=knn,
            t=t,
            n_landmarks=n_landmarks,
            rng=rng,
        )
    write_result(adata, key_added, cohort.KIND, record, {slot: cell_coordinates(record)})
    return adata if copy else None


def cell_coordinates(record: Record) -> np.ndarray:
    """Return the PHATE coordinates of every cell."""
    return record["manifold"]["coordinates"].astype(np.float32)[record["manifold"]["nearest"]]


def fit_embedding(
    adata: AnnData,
    specimen_key: str,
    begin: Callable[[str], None],
    *,
    use_rep: str | None,
    layer: str | None,
    mask_var: str | np.ndarray | None,
    batch_key: str | None,
    n_draw: int,
    min_cells: int,
    knn: int,
    t: int | None,
    n_landmarks: int,
    rng: int | np.random.Generator,
) -> Record:
    """Start a PhEMD record, without writing to `adata`."""
    check_count("n_draw", n_draw, 20)
    check_count("knn", knn, 2)
    check_count("t", t, optional=True)
    check_count("n_landmarks", n_landmarks, 100)
    generator = np.random.default_rng(rng)

    begin("drawing cells")
    all_specimens = labels(adata, specimen_key, "specimen_key")
    batches = _batches(adata, batch_key, specimen_key, all_specimens)
    specimens = large_enough(all_specimens, specimen_key, min_cells)
    drawn = draw_equally(specimens.codes, n_draw, generator)
    if batch_key is not None:
        drawn = top_up(drawn, batches.codes, MIN_DRAWN_PER_BATCH, generator)
    representation = choose_representation(adata, drawn, use_rep=use_rep, layer=layer, mask_var=mask_var)
    with threadpool_limits(1):
        points = representation.points(drawn)
        groups = members(batches.codes[drawn], len(batches.names))
        indexes = [(cells, build_index(points[cells])) for cells in groups]

    # Before PHATE, so that a bad value anywhere is reported at once.
    begin("finding each cell's nearest drawn cell")
    blocks = row_blocks(adata.n_obs, representation.matrix.block_size)
    found = distribute(
        lambda cells, codes: nearest_in_batch(cells.points(), codes, indexes),
        lambda rows: (representation.part(rows), batches.codes[rows]),
        blocks,
        "cells",
    )
    nearest = np.concatenate(list(found))

    begin("PHATE" if batch_key is None else "Harmony and PHATE")
    aligned = harmonize(points, [batches.codes[drawn]], 2.0, seed_from(generator))
    manifold = fit_manifold(aligned, knn=knn, t=t, n_landmarks=n_landmarks, seed=seed_from(generator))

    params: Record = {
        "specimen_key": specimen_key,
        "use_rep": representation.use_rep,
        "layer": layer,
        "mask_var": mask_var,
    }
    params |= {"batch_key": batch_key, "n_draw": n_draw, "min_cells": min_cells}
    return {
        "params": plain({**params, "knn": knn, "t": manifold.t, "n_landmarks": n_landmarks, "rng": rng}),
        "cells": fingerprint(adata.obs_names),
        "specimen_partition": partition_fingerprint(all_specimens.codes),
        "specimen_rows": first_rows(specimens.codes),
        "specimens": specimens.names,
        "manifold": {
            "representation": representation.record(),
            "loadings": pca_loadings(adata, representation, drawn),
            "drawn": drawn,
            "points": points,
            "correction": None if len(batches.names) == 1 else aligned - points,
            "batches": batches.names,
            "drawn_batches": batches.codes[drawn],
            "coordinates": manifold.coordinates,
            "potential": manifold.potential,
            "n_graph_components": manifold.n_graph_components,
            "nearest": nearest,
        },
    }


def _batches(adata: AnnData, batch_key: str | None, specimen_key: str, specimens: Labels) -> Labels:
    if batch_key is None:
        return Labels(np.zeros(adata.n_obs, np.int8), np.array(["all"], dtype=object))
    codes = labels(adata, batch_key, "batch_key").codes
    if len(specimens.names) > 1 and np.array_equal(specimens.codes[first_rows(codes)][codes], specimens.codes):
        raise ValueError(
            f"`obs[{batch_key!r}]` is confounded with `obs[{specimen_key!r}]`: no batch holds two specimens, so "
            "aligning the batches would remove the differences that PhEMD measures. Leave out `batch_key`, or name a "
            "technical batch that specimens share."
        )
    return batch_labels(adata, batch_key)
