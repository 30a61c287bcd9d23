"""Count new cells in the frozen subtypes of a reference, and place new specimens on its map."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData
from threadpoolctl import threadpool_limits

from scphemd._core.cells.states import assign_states, novelty_limit
from scphemd._core.common.blocks import distribute, row_blocks
from scphemd._core.common.draw import members
from scphemd._core.common.grouped import cross_count, group_sums, occurring_sums
from scphemd._core.common.nearest import build_index, nearest_in_batch
from scphemd._core.transport.emd import cross_emd
from scphemd._data.artefacts import only, unmarked
from scphemd._data.columns import labels, recoded, text_array
from scphemd._data.design import poor_fits
from scphemd._data.matrix import dense
from scphemd._data.mudata import CellData
from scphemd._results import FORMAT_VERSION, Cells, as_cells, companion, fingerprint, metadata, read_map, write
from scphemd._results.cohort import add_metadata, specimen_table
from scphemd._results.cohort_results import Reference, Space
from scphemd._results.companion import States, carry_scale, require_same_scale
from scphemd._results.deconvolution_results import Deconvolution
from scphemd._results.map_results import Map, Prediction, Projection, WithYield
from scphemd._results.maps import map_coordinates
from scphemd._utils import listed, warn
from scphemd.tl._maps.emd import require_emd
from scphemd.tl._maps.specimen_map import place_on_map

from .embed_cells import large_enough
from .representation import Representation, restore_representation, warn_if_untransformed

MAX_NOVELTY = 0.2  # of cells
PROJECTED_COLUMNS = ("novelty", "nearest_specimen", "nearest_distance", "extrapolated")


def project(
    new: CellData,
    reference: CellData,
    *,
    specimen_key: str | None = None,
    use_rep: str | None = None,
    subtype_key: str | None = None,
    key: str = "phemd",
) -> AnnData:
    """Place new specimens on the frozen subtypes and axes of a reference.

    A new cell takes the subtype of the reference's nearest drawn cell. Each specimen's distances to the reference's
    specimens then give its place, by Nyström's extension. No specimen's result depends on the other new ones.
    Cells that are marked in `obs["artefact"]`, or belong to a subtype that :func:`revise` dropped, are left out.

    Parameters
    ----------
    new
        Cells, transformed as the reference's were and from batches that it knows. Or specimens with the reference's
        subtypes as `var_names`, such as deconvolved bulk; these need a reference fitted with `n_states=None`. Cells may
        be a MuData.
    reference
        Specimens with a map, perhaps read from a file; or cells on which :func:`phemd` has run. Cells may be a MuData.
    specimen_key
        The column that names the new cells' specimens. By default the one that the reference used.
    use_rep
        The new cells' coordinates in the reference's embedding, if it was fitted on one. A PCA by scanpy is applied
        to the new cells without this.
    subtype_key
        A column in which the new cells already have the reference's subtypes.
    {key_if_cells}

    Returns
    -------
    The new specimens, with `obsm["X_phemd"]` on the reference's map, `obsm["reference_emd"]` (the distances to its
    specimens, named in `uns["projection"]["reference"]`), and in `obs` the `nearest_specimen`, `nearest_distance` and
    `novelty`. For cells, novelty is the share that lie further from the reference than 99% of its own, so about 0.01
    is usual, and `layers["novel"]` splits it by subtype. For bulk it is the deconvolution's `unknown`, and the warning
    names the samples with `poor_fit`. `obs["extrapolated"]` marks a mix that the reference lacks: none of its
    specimens is as far from its nearest.

    Examples
    --------
    >>> import anndata as ad, pandas as pd, scphemd as ph
    >>> reference = ad.AnnData(pd.DataFrame({"stem": [9, 5, 1], "late": [1, 5, 9]}, index=["a", "b", "c"]))
    >>> ph.tl.emd(reference, ground_distance=[[0, 1], [1, 0]])
    >>> ph.tl.specimen_map(reference)
    >>> new = ad.AnnData(pd.DataFrame({"late": [8], "stem": [2]}, index=["d"]))
    >>> ph.tl.project(new, reference).obs["nearest_specimen"].item()
    'c'
    """
    cells = Cells(new, use_rep=use_rep, key=key, like=reference)
    new, use_rep, reference = cells.adata, cells.use_rep, as_cells(reference, key)
    if companion.holds_cells(reference):
        reference = specimen_table(reference, key)
    fitted_map = fingerprint(map_coordinates(reference))
    read_map(reference)
    require_emd(reference, "placing new specimens", ", then `ph.tl.specimen_map`")
    require_same_scale(new, reference)
    if _holds_cells(new, reference, specimen_key):
        projected = count_new_cells(new, reference, specimen_key, use_rep, subtype_key)
    else:
        projected = _on_subtypes_of(new, reference)
    projected.var = reference.var[reference.var.columns.intersection(["fitted_name", "color"])].copy()
    companion.GROUND_DISTANCE.write(projected, companion.subtype_distance(reference))
    projected.uns["format_version"] = FORMAT_VERSION
    carry_scale(reference, projected)

    known = companion.bins(reference)
    distances = cross_emd(companion.bins(projected).shares, known.shares, known.ground_distance)
    coordinates = place_on_map(projected, reference, distances)
    names = text_array(reference.obs_names)
    projected.obs["nearest_specimen"] = pd.Categorical(names[distances.argmin(axis=1)])
    projected.obs["nearest_distance"] = distances.min(axis=1)
    widest_gap = np.partition(companion.checked_distances(reference), 1, axis=1)[:, 1].max()
    projected.obs["extrapolated"] = distances.min(axis=1) > widest_gap
    if (Prediction.is_in(new) or Projection.is_in(new)) and "extrapolated" in new.obs:
        projected.obs["extrapolated"] |= new.obs["extrapolated"].to_numpy(bool)
    params = {"specimen_key": specimen_key, "use_rep": use_rep, "subtype_key": subtype_key}
    result = Projection(params=params, reference=names, map=fitted_map)
    write(projected, result, {Map.places: coordinates, Projection.distances: distances})
    _warn_if_novel(projected)
    return projected


def _warn_if_novel(projected: AnnData) -> None:
    """Judge cells by their novel share, and bulk as its deconvolution did."""
    poor = poor_fits(projected) if companion.is_bulk(projected) else None
    if (novel := projected.obs["novelty"] > MAX_NOVELTY if poor is None else poor).any():
        evidence = f"Over {MAX_NOVELTY:.0%}" if poor is None else "By `obs['poor_fit']`, much"
        warn(
            f"{evidence} of {listed(projected.obs_names[novel])} is unlike anything in the reference, so their "
            "places mean little. They hold new kinds of cells, or come from another batch or preprocessing."
        )


def _holds_cells(new: AnnData, reference: AnnData, specimen_key: str | None) -> bool:
    if companion.is_bulk(new) or companion.GROUND_DISTANCE.is_in(new):
        return False
    if Reference.slot.is_in(reference):
        return specimen_key is not None or not new.var_names.isin(reference.var_names).all()
    if specimen_key is not None:
        raise ValueError("The reference has no model of the cells. Pass the result of `ph.get.specimens`.")
    return False


def _on_subtypes_of(new: AnnData, reference: AnnData) -> AnnData:
    """Copy specimens, with the reference's subtypes in its order."""
    shares = companion.shares(new)
    if len(unknown := new.var_names.difference(reference.var_names, sort=False)):
        raise ValueError(
            f"The new specimens have the types {listed(unknown)}, but the reference has {listed(reference.var_names)}. "
            "Make the signature from the reference's subtypes, or fit the map with these as `subtype_key`."
        )
    if len(lacking := reference.var_names.difference(new.var_names, sort=False)):
        warn(f"The new specimens have no estimate for {listed(lacking)}, which count as absent.")
    if companion.is_rna_share(new) and not companion.is_rna_share(reference):
        warn("The new specimens are shares of RNA, and the map is of cells. Deconvolve with `share='cell'`.")
    spread = (new.var_names.to_numpy()[:, None] == reference.var_names.to_numpy()) / 1.0
    obs = metadata(new).drop(columns=list(PROJECTED_COLUMNS), errors="ignore")
    # Novelty was measured on the cells, which are no longer at hand.
    was_projected = (Projection.is_in(new) or WithYield.is_in(new)) and "novelty" in new.obs.columns
    novelty = new.obs["novelty"] if was_projected else obs.get("unknown", obs.get("unexplained", np.nan))
    table = AnnData(shares @ spread, obs=obs.assign(novelty=novelty), var=reference.var[[]])
    layers = ["novel"] if was_projected else []
    if (n_cells := companion.cell_counts(new)) is not None:
        table.obs["n_cells"] = n_cells.astype(int)
    if Deconvolution.is_in(new):
        table.uns[Deconvolution.fixed_key] = deepcopy(new.uns[Deconvolution.fixed_key])
        layers += [Deconvolution.lower.name(), Deconvolution.upper.name()]
    table.layers.update({name: dense(new.layers[name]) @ spread for name in layers if name in new.layers})
    table.uns.update({name: deepcopy(new.uns[name]) for name in obs.columns.astype(str) + "_colors" if name in new.uns})
    if (known := companion.states(reference)) is not None:
        if (own := companion.states(new)) is None or not np.array_equal(own.ground_distance, known.ground_distance):
            raise ValueError(
                "The reference's distances use states, which the new specimens do not have. Fit it with "
                "`ph.tl.phemd(..., n_states=None)`, or project the new cells themselves."
            )
        slot = companion.state_slot(new)
        companion.copy_states(reference, table, slot, slot.read(new).copy())
    return table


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
    good = unmarked(cells)
    everyone = only(labels(cells, specimen_key, "specimen_key"), good)
    batches, representation = _known_batches(cells, model), _representation(cells, model, use_rep)
    given = None if subtype_key is None else recoded(_codes_among(cells, subtype_key, reference.var_names), positions)
    points, correction = model.points, model.correction
    with threadpool_limits(1):
        drawn = members(model.drawn_batches, len(model.batches))
        indexes = [(rows, build_index(points[rows])) for rows in drawn]
    limits = np.array([novelty_limit(points[rows]) for rows in drawn])

    def cut(rows: slice) -> tuple:
        return representation.part(rows), batches[rows], None if given is None else given[rows], everyone.codes[rows]

    def place(part: Representation, codes: np.ndarray, known: np.ndarray | None, owners: np.ndarray) -> tuple:
        new, wild = part.points_and_wild()
        nearest = nearest_in_batch(new, codes, indexes)
        subtypes = model.drawn_subtypes[nearest] if known is None else known
        aligned = new if correction is None else new + correction[nearest]
        novel = wild | (np.linalg.norm(new - points[nearest], axis=1) > limits[codes])
        states = assign_states(aligned @ model.scaling, subtypes, model.state_centres, state_subtypes)
        return states, novel, *occurring_sums(aligned, np.where(subtypes < 0, 0, (owners + 1) * n_subtypes + subtypes))

    placed = distribute(place, cut, row_blocks(cells.n_obs, representation.matrix.block_size), "cells")
    states, novel, pairs, sums = (np.concatenate(parts) for parts in zip(*placed, strict=True))
    specimens = large_enough(only(everyone, states >= 0), specimen_key, int(model.min_cells), 1)
    kept = pd.Index(everyone.names).get_indexer(specimens.names)
    shape = len(specimens.names), len(state_subtypes)
    counts, novel_counts = (cross_count(specimens.codes[rows], states[rows], shape) for rows in (slice(None), novel))
    to_subtypes = (state_subtypes[:, None] == positions) / 1.0
    n_cells = counts.sum(axis=1)

    table = AnnData(
        counts @ to_subtypes / n_cells[:, None], obs=pd.DataFrame(index=specimens.names), var=reference.var[[]]
    )
    totals = group_sums(sums, pairs, (len(everyone.names) + 1) * n_subtypes).reshape(-1, n_subtypes, sums.shape[1])
    means = totals[kept + 1][:, positions] / (counts @ to_subtypes).clip(1)[..., None]
    companion.write_subtype_means(table, means, companion.fitted_names(reference))
    table.layers["novel"] = novel_counts @ to_subtypes / n_cells[:, None]
    add_metadata(table, cells, specimens, own=("n_cells", *PROJECTED_COLUMNS))
    # A new kind of cell must not vanish unnoticed because a dropped subtype is the nearest.
    lost = only(everyone, novel & (states < 0)).sizes()[kept]
    table.obs["n_cells"], table.obs["novelty"] = n_cells, (novel_counts.sum(axis=1) + lost) / (n_cells + lost)
    if States.slot.is_in(reference):
        companion.copy_states(reference, table, companion.STATE_COUNTS, counts)
    return table


def _codes_among(cells: AnnData, subtype_key: str, names: pd.Index) -> np.ndarray:
    given = labels(cells, subtype_key, "subtype_key", where=unmarked(cells))
    if (unknown := names.get_indexer(pd.Index(given.names)) < 0).any():
        raise ValueError(
            f"`obs[{subtype_key!r}]` has {listed(given.names[unknown])}, but the reference has {listed(names)}. "
            "Rename them, or leave out `subtype_key`."
        )
    return recoded(given.codes, names.get_indexer(pd.Index(given.names)))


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
    _require_same_transform(representation.space(cells), fitted)
    warn_if_untransformed(representation.matrix.read_finite(slice(500)), representation.matrix.source)
    return representation


def _require_same_transform(own: Space, fitted: Space) -> None:
    if own.centres is not None and fitted.centres is not None and not np.allclose(own.centres, fitted.centres):
        raise ValueError(
            "The new cells were scaled by their own means, which removes how they differ from the reference. Scale "
            "them with the `var['mean']` and `var['std']` of the reference's cells, and copy those columns."
        )
    if own.cofactors is None or fitted.cofactors is None:
        return
    if (differ := ~np.isclose(own.cofactors, fitted.cofactors, equal_nan=True)).any():
        new, old = (f"{values[differ][0]:g}".replace("nan", "none") for values in (own.cofactors, fitted.cofactors))
        raise ValueError(
            f"The new cells have another arcsinh cofactor than the reference in {listed(fitted.features[differ])} "
            f"({new} against {old} in the first). Transform their raw values with the reference's cofactors."
        )
