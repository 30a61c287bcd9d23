"""Count new cells in the frozen subtypes and states of a reference."""

from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData
from threadpoolctl import threadpool_limits

from scphemd._core.cells.states import assign_states, novelty_limit
from scphemd._core.common.blocks import distribute, row_blocks
from scphemd._core.common.draw import members
from scphemd._core.common.grouped import cross_count
from scphemd._core.common.nearest import build_index, nearest_in_batch
from scphemd._data.columns import labels, text_array
from scphemd._results import companion
from scphemd._results.cohort import add_metadata
from scphemd._results.cohort_results import Reference
from scphemd._results.companion import States
from scphemd._utils.messages import listed

from .embed_cells import large_enough
from .representation import Representation, restore_representation, warn_if_untransformed

PROJECTED_COLUMNS = ("novelty", "nearest_specimen", "nearest_distance")


def count_new_cells(
    cells: AnnData, reference: AnnData, specimen_key: str | None, use_rep: str | None, subtype_key: str | None
) -> AnnData:
    """Return the new specimens' histograms, with their `novelty`."""
    model = Reference.from_dict(Reference.slot.read(reference))
    state_subtypes = np.asarray(model.state_subtypes)
    n_subtypes = int(state_subtypes.max()) + 1
    positions = pd.Index(text_array(model.subtypes)).get_indexer(companion.fitted_names(reference))
    if sorted(positions) != list(range(n_subtypes)):
        raise ValueError("Subtypes were selected in the reference, so some new cells have no place. Pass it whole.")
    specimen_key = specimen_key or model.specimen_key
    specimens = large_enough(labels(cells, specimen_key, "specimen_key"), specimen_key, int(model.min_cells), 1)
    batches, representation = _known_batches(cells, model), _representation(cells, model, use_rep)
    given = None if subtype_key is None else positions[_codes_among(cells, subtype_key, reference.var_names)]
    points, correction = model.points, model.correction
    with threadpool_limits(1):
        drawn = members(model.drawn_batches, len(model.batches))
        indexes = [(rows, build_index(points[rows])) for rows in drawn]
    limits = np.array([novelty_limit(points[rows]) for rows in drawn])

    def cut(rows: slice) -> tuple:
        return representation.part(rows), batches[rows], None if given is None else given[rows]

    def place(part: Representation, codes: np.ndarray, known: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        new = part.points()
        nearest = nearest_in_batch(new, codes, indexes)
        subtypes = model.drawn_subtypes[nearest] if known is None else known
        aligned = (new if correction is None else new + correction[nearest]) @ model.scaling
        novel = np.linalg.norm(new - points[nearest], axis=1) > limits[codes]
        return assign_states(aligned, subtypes, model.state_centres, state_subtypes), novel

    placed = distribute(place, cut, row_blocks(cells.n_obs, representation.matrix.block_size), "cells")
    states, novel = (np.concatenate(parts) for parts in zip(*placed, strict=True))
    shape = len(specimens.names), len(state_subtypes)
    counts, novel_counts = (cross_count(specimens.codes[rows], states[rows], shape) for rows in (slice(None), novel))
    to_subtypes = (state_subtypes[:, None] == positions) / 1.0
    n_cells = counts.sum(axis=1)

    table = AnnData(
        counts @ to_subtypes / n_cells[:, None], obs=pd.DataFrame(index=specimens.names), var=reference.var[[]]
    )
    table.layers["novel"] = novel_counts @ to_subtypes / n_cells[:, None]
    add_metadata(table, cells, specimens, own=("n_cells", *PROJECTED_COLUMNS))
    table.obs["n_cells"], table.obs["novelty"] = n_cells, table.layers["novel"].sum(axis=1)
    if States.slot.is_in(reference):
        companion.copy_states(reference, table, companion.STATE_COUNTS, counts)
    return table


def _codes_among(cells: AnnData, subtype_key: str, names: pd.Index) -> np.ndarray:
    given = labels(cells, subtype_key, "subtype_key")
    if (unknown := names.get_indexer(pd.Index(given.names)) < 0).any():
        raise ValueError(
            f"`obs[{subtype_key!r}]` has {listed(given.names[unknown])}, but the reference has {listed(names)}. "
            "Rename them, or leave out `subtype_key`."
        )
    return names.get_indexer(pd.Index(given.names))[given.codes]


def _known_batches(cells: AnnData, model: Reference) -> np.ndarray:
    if (batch_key := model.batch_key) is None:
        return np.zeros(cells.n_obs, np.int8)
    known = pd.Index(text_array(model.batches))
    found = labels(cells, batch_key, "batch_key") if batch_key in cells.obs.columns else None
    if found is None or (known.get_indexer(found.names) < 0).any():
        problem = "lack that column" if found is None else f"are from {listed(pd.Index(found.names).difference(known))}"
        raise ValueError(
            f"The reference aligned the batches {listed(known)} of `obs[{batch_key!r}]`, and the new cells {problem}. "
            "A new batch's shift cannot be told from biology here, so run `ph.tl.phemd` on all cells together."
        )
    return known.get_indexer(found.names)[found.codes]


def _representation(cells: AnnData, model: Reference, use_rep: str | None) -> Representation:
    fitted = model.representation
    if use_rep is not None:
        if fitted.use_rep is None:
            raise ValueError("The reference was fitted on expression, not on an embedding. Leave out `use_rep`.")
        features = [name.replace(f"{fitted.use_rep}[", f"{use_rep}[") for name in text_array(fitted.features)]
        return restore_representation(cells, replace(fitted, use_rep=use_rep, features=text_array(features)))
    if fitted.use_rep is not None:
        if model.loadings is None:
            raise ValueError(
                f"The reference was fitted on the embedding {fitted.use_rep!r}. Embed the new cells with that same "
                "model, and name the result as `use_rep`; one computed afresh has other axes."
            )
        fitted = model.loadings
    representation = restore_representation(cells, fitted)
    warn_if_untransformed(representation.matrix.read_finite(slice(500)), representation.matrix.source)
    return representation
