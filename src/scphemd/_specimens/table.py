"""Building the companion, specimens × subtypes, from a fit or from the user's own labels."""

import logging
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._core.common.grouped import cross_count, group_means
from scphemd._data import columns
from scphemd._data.artefacts import ARTEFACT, unmarked
from scphemd._data.columns import Labels, as_categorical, first_rows, labels, recoded, text_array
from scphemd._results import (
    FORMAT_VERSION,
    Cohort,
    Distances,
    Grounded,
    Groups,
    LocalChanges,
    Map,
    Reference,
    columns_from,
    companion,
    fingerprint,
    usable_cells,
    write,
)
from scphemd._results.cohort import FittedCells, own_labels_advice, read_fit, require_one_fit
from scphemd._results.companion import LeftOut, States
from scphemd._utils import check_count, listed, warn

from .quality import add_medians, add_sources, quality_of_cells

logger = logging.getLogger("scphemd")

MIN_CELLS = 20
MAX_SUBTYPES = 2_000


@dataclass(frozen=True)
class Census:
    """A companion, and each cell's row and column in it, which are both -1 if the cell is not counted."""

    table: AnnData
    specimens: np.ndarray
    subtypes: np.ndarray
    fit: FittedCells[Cohort] | None = None

    def fitted(self) -> FittedCells[Cohort]:
        """Return the fit, for a tool that cannot do with labels alone."""
        if self.fit is None:
            raise ValueError("This needs a fit. Run `ph.tl.phemd` first.")
        return self.fit


def take_census(
    adata: AnnData,
    key: str,
    specimen_key: str | None = None,
    subtype_key: str | None = None,
    min_cells: int | None = None,
) -> Census:
    """Count the present cells: by two columns of labels if either is named, and else in the fit under `key`."""
    if specimen_key is None and subtype_key is None:
        if min_cells is not None:
            raise ValueError("`min_cells` goes with `specimen_key` and `subtype_key`. A fit has its own.")
        if key not in adata.uns and not Cohort.labels.is_in(adata, key):
            raise KeyError(
                f"`.uns[{key!r}]` holds no result of `ph.tl.phemd`. Run that first, or pass the `key_added` you gave "
                "it. To use your own labels with no fit, pass `specimen_key` and `subtype_key`."
            )
        return _of_fit(read_fit(adata, Cohort, key))
    if Cohort.is_in(adata, key):
        specimen_key = specimen_key or adata.uns[key]["params"]["specimen_key"]
        subtype_key = subtype_key or Cohort.labels.name(key)
    if specimen_key is None or subtype_key is None:
        raise ValueError("Without a fit, name the columns of both `specimen_key` and `subtype_key`.")
    return _of_labels(adata, specimen_key, subtype_key, MIN_CELLS if min_cells is None else min_cells)


def specimen_table(adata: AnnData, key: str) -> AnnData:
    """Return the companion of the present cells."""
    return take_census(adata, key).table


def large_enough(
    specimens: Labels, specimen_key: str, min_cells: int, minimum: int = 2, *, wanted: np.ndarray | bool = True
) -> Labels:
    """Give code -1 to the cells of small specimens, and of those that are not `wanted`."""
    check_count("min_cells", min_cells)
    sizes = specimens.sizes()
    kept = (sizes >= min_cells) & wanted
    if kept.sum() < minimum:
        raise ValueError(
            f"This needs at least {'two specimens' if minimum > 1 else 'one specimen'}, but `obs[{specimen_key!r}]` "
            f"names {len(sizes):,}, of which "
            f"{kept.sum()} with `min_cells={min_cells}` cells or more. Check `specimen_key`, or lower `min_cells`."
        )
    if (small := ~kept & wanted).any():
        warn(
            f"Specimens with fewer than `min_cells={min_cells}` cells are left out of the specimen results: "
            f"{listed(specimens.names[small], 20)}. Their cells still get a subtype."
        )
    return specimens.only(kept)


def own_subtypes(adata: AnnData, subtype_key: str, where: np.ndarray) -> Labels:
    """Read the user's subtypes of some cells."""
    given = labels(adata, subtype_key, "subtype_key", where=where)
    require_one_fit(adata, str(subtype_key))
    if len(given.names) > min(MAX_SUBTYPES, adata.n_obs // 2):
        raise ValueError(
            f"`obs[{subtype_key!r}]` has {len(given.names):,} different values, too many for subtypes (the limit is "
            f"{MAX_SUBTYPES:,}, and half the cells). Pass clusters or annotations as `subtype_key`."
        )
    return given


def _of_labels(adata: AnnData, specimen_key: str, subtype_key: str, min_cells: int) -> Census:
    columns.column(adata, subtype_key, "subtype_key")
    counted = usable_cells(adata, [subtype_key])
    everyone, subtypes = (
        labels(adata, specimen_key, "specimen_key", where=counted),
        own_subtypes(adata, subtype_key, counted),
    )
    kept = large_enough(everyone, specimen_key, min_cells, 1)
    subtypes = replace(subtypes, codes=np.where(kept.codes >= 0, subtypes.codes, -1))
    subtypes = subtypes.only(subtypes.sizes() > 0)
    counts = cross_count(kept.codes, subtypes.codes, (len(kept.names), len(subtypes.names)))
    obs, var = (
        pd.DataFrame({companion.N_CELLS.name(): counts.sum(axis=1)}, kept.names),
        pd.DataFrame(index=subtypes.names),
    )
    table = AnnData(counts / counts.sum(axis=1, keepdims=True), obs, var, {"format_version": FORMAT_VERSION})
    if (colors := columns.label_colors(adata, subtype_key, subtypes.names)) is not None:
        companion.COLOR.write(table, colors)
    _describe(table, adata, kept, everyone, min_cells, quality_of_cells(adata))
    return Census(table, kept.codes, subtypes.codes)


def _of_fit(fit: FittedCells[Cohort]) -> Census:
    """Return the stored companion where it still describes the specimens that are there, and else count anew."""
    result, subtypes, n_kept = fit.result, fit.subtypes(), len(fit.result.specimens)
    was_counted = (result.cell_subtypes >= 0) & (result.cell_specimens < n_kept)
    is_present = np.isin(result.cell_specimens, np.unique(fit.fitted_specimens))
    is_counted = (subtypes.codes >= 0) & (fit.fitted_specimens < n_kept)
    is_same = np.array_equal(np.bincount(fit.rows[is_counted], minlength=len(was_counted)), was_counted & is_present)
    # Distances between states do not depend on which subtype a state is in, so they survive a merge.
    is_merged = len(subtypes.names) < len(result.subtypes)
    if (
        is_same
        and is_counted.any()
        and fit.specimen_codes is not None
        and not (is_merged and result.state_distance is None)
    ):
        table = stored_table(fit)
        owners = recoded(fit.specimens.codes, table.obs_names.get_indexer(pd.Index(fit.specimens.names)))
    else:
        table, owners = _recounted(fit, subtypes)
    kinds = recoded(subtypes.codes, table.var_names.get_indexer(pd.Index(subtypes.names)))
    is_counted = (owners >= 0) & (kinds >= 0)
    return Census(table, np.where(is_counted, owners, -1), np.where(is_counted, kinds, -1), fit)


def stored_table(fit: FittedCells[Cohort]) -> AnnData:
    """Return the companion as it was fitted, for the specimens that still have cells, and under their present names."""
    result, renaming, n_kept = fit.result, fit.renaming, len(fit.result.specimens)
    if renaming is None or (len(renaming.names) < len(result.subtypes) and result.state_distance is None):
        renaming = Labels(np.arange(len(result.subtypes)), result.subtypes)
    names = np.r_[result.specimens, [f"left out {n}" for n in range(int(result.cell_specimens.max()) + 1 - n_kept)]]
    if (into := fit.specimen_codes) is not None:
        names[into >= 0] = fit.specimens.names[into[into >= 0]]
    everyone = Labels(np.where(fit.fitted_subtypes >= 0, fit.fitted_specimens, -1), names)
    is_shown = (everyone.sizes() > 0) & (np.arange(len(names)) < n_kept)
    if not is_shown.any():
        raise ValueError(f"None of these cells was counted in `.uns[{result.key!r}]`. Select others.")
    table = _with_subtypes(fit, result, renaming, result.specimens)
    if result.emd is not None and result.map is not None and result.groups is not None:
        fitted, groups, labelled = (
            deepcopy(result.map),
            deepcopy(result.groups),
            pd.Series(text_array(result.groups.labels)),
        )
        write(table, Distances(), {Distances.matrix: result.emd.copy()})
        write(table, replace(fitted, specimens=names[:n_kept], coordinates=None), {Map.places: fitted.coordinates})
        write(table, replace(groups, specimens=names[:n_kept], labels=None), {Groups.column: as_categorical(labelled)})
    table = table if is_shown[:n_kept].all() else table[is_shown[:n_kept]].copy()
    table.obs_names = pd.Index(names[is_shown])
    _describe(table, fit.adata, everyone.only(is_shown), everyone, int(result.min_cells), _quality(fit))
    return table


def _recounted(fit: FittedCells[Cohort], subtypes: Labels) -> tuple[AnnData, np.ndarray]:
    """Count the present cells in the fitted states. Return the companion, and each cell's row in it."""
    result, n_kept, renaming = fit.result, len(fit.result.specimens), fit.renaming
    if (
        result.cell_states is None
        or renaming is None
        or (result.ground == "user" and len(renaming.names) < len(result.subtypes))
    ):
        raise ValueError(
            f"The cells or their labels changed since `.uns[{result.key!r}]` was fitted, and it cannot count them "
            f"again. {own_labels_advice(result, fit.subtype_column)}"
        )
    # Specimens that were dropped by name stay out. Those that were too small may have been merged.
    sizes = np.bincount(result.cell_specimens, result.cell_subtypes >= 0)
    is_dropped = (sizes >= result.min_cells) & (np.arange(len(sizes)) >= n_kept)
    everyone = replace(fit.specimens, codes=np.where(subtypes.codes >= 0, fit.specimens.codes, -1))
    wanted = np.bincount(fit.specimens.codes, ~is_dropped[fit.fitted_specimens], len(everyone.names)) > 0
    if (into := fit.specimen_codes) is not None:  # which have been named in a warning already
        wanted[into[n_kept:][into[n_kept:] >= 0]] = False
    kept = large_enough(everyone, result.specimen_key, int(result.min_cells), 1, wanted=wanted)
    shape, is_counted = (len(kept.names), len(result.subtypes)), kept.codes >= 0
    counts, means = cross_count(kept.codes, fit.fitted_subtypes, shape), None
    if (space := fit.space()) is not None:
        pairs = (kept.codes * shape[1] + fit.fitted_subtypes)[is_counted]
        means = group_means(space[is_counted], pairs, counts.size).reshape(*shape, -1)
    states = cross_count(kept.codes, result.cell_states[fit.rows], (shape[0], len(result.states.subtype)))
    n_cells = counts.sum(axis=1)
    counted = replace(
        result,
        histograms=counts / n_cells[:, None],
        n_cells=n_cells,
        subtype_means=means,
        states=replace(result.states, counts=states),
    )
    table = _with_subtypes(fit, counted, renaming, kept.names)
    table = table[:, np.asarray(table.X).any(axis=0)].copy()
    _describe(table, fit.adata, kept, everyone, int(result.min_cells), _quality(fit))
    if result.map is not None and result.map.coordinates is not None and into is not None:
        places = pd.Index(np.append(fit.specimens.names, "")[into[:n_kept]]).get_indexer_for(kept.names)
        Map.places.write(table, result.map.coordinates[places])
    logger.warning(
        "The cells changed since the fit, so they were counted again. The mean expression and any map are still "
        "those of the fitted cells; `ph.tl.emd` and `ph.tl.specimen_map` make a new map."
    )
    return table, kept.codes


def _with_subtypes(fit: FittedCells[Cohort], result: Cohort, renaming: Labels, specimens: np.ndarray) -> AnnData:
    """Return the companion of a result's counts, with all that the fit knows of the subtypes under their new names."""
    origin = fit_number(result)
    if len(renaming.names) < len(result.subtypes):
        result = _merged(result, renaming.codes, Labels(result.cell_subtypes, result.subtypes).sizes())
    table = composition_table(result, specimens, renaming.names)
    companion.FIT_NUMBER.write(table, np.full((table.n_obs, 1), origin))
    first = pd.Series(recoded(fit.fitted_subtypes, renaming.codes)).drop_duplicates()
    first = first[first >= 0]
    for name in dict.fromkeys([result.labels.name(result.key), fit.subtype_column]):
        if name in fit.adata.obs.columns and f"{name}_colors" in fit.adata.uns:
            shown = text_array(fit.adata.obs[name].iloc[first.index])
            if (own := columns.label_colors(fit.adata, str(name), shown)) is not None:
                colors = np.full(table.n_vars, "#808080", dtype=object)
                colors[first.to_numpy()] = own
                companion.COLOR.write(table, colors)
                break
    if result.populations is not None:
        names = [f"Pop-{number + 1}" for number in range(result.populations.max() + 1)]
        companion.POPULATION.write(table, Labels(result.populations, text_array(names)).categorical())
    if len(result.features):
        companion.MEAN_EXPRESSION.write(table, result.mean_expression.copy())
        companion.FEATURES.write(table, text_array(result.features))
    Reference.slot.write(table, deepcopy(_reference(result, renaming.names).as_dict()))
    return table


def fit_number(result: Cohort) -> float:
    """Return a number that tells the states of one fit from those of another."""
    return float(int(fingerprint(result.states.centres["expression"].ravel())[:12], 16))


def _quality(fit: FittedCells[Cohort]) -> np.ndarray | None:
    return None if fit.result.cell_quality is None else fit.result.cell_quality[fit.rows]


def _describe(
    table: AnnData, adata: AnnData, kept: Labels, everyone: Labels, min_cells: int, quality: np.ndarray | None
) -> None:
    """Add the specimens' metadata, before the companion's own columns, and say who was left out."""
    own = {str(name): table.obs.pop(name) for name in list(table.obs.columns)}
    add_metadata(table, adata, kept, own=(companion.N_CELLS.name(), Groups.column.name()))
    table.obs = table.obs.assign(**own)
    add_medians(table, quality, kept.codes)
    add_sources(table)
    left_out = everyone.only(~pd.Index(everyone.names).isin(kept.names))
    LeftOut.slot.write(
        table, LeftOut(specimens=left_out.names, n_cells=left_out.sizes(), min_cells=min_cells).as_dict()
    )


def _merged(result: Cohort, into: np.ndarray, sizes: np.ndarray) -> Cohort:
    """Return the result with each subtype, of `sizes` cells, put `into` a larger one."""
    members = np.eye(into.max() + 1)[into]
    weights = (members * sizes[:, None] / (sizes @ members)).T
    centres = weights @ result.states.subtype_centres[result.ground]
    if result.subtype_means is not None:
        sums = np.einsum("skd,sk,km->smd", result.subtype_means, result.histograms, members, optimize=True)
        result = replace(result, subtype_means=sums / np.maximum(result.histograms @ members, 1e-300)[..., None])
    if result.populations is not None:
        spanned = pd.Series(result.populations).groupby(into)
        result = replace(result, populations=np.where(spanned.nunique() == 1, spanned.first(), -1))
    return replace(
        result,
        histograms=result.histograms @ members,
        mean_expression=(weights @ result.mean_expression).astype(np.float32),
        ground_distance=np.linalg.norm(centres[:, None] - centres, axis=2),
        drawn_subtypes=recoded(result.drawn_subtypes, into),
        states=replace(result.states, subtype=into[result.states.subtype]),
    )


def composition_table(result: Grounded, specimen_names: np.ndarray, subtype_names: np.ndarray) -> AnnData:
    """Return the least companion on which distances can be computed."""
    obs, ground = pd.DataFrame(index=specimen_names), result.ground_distance
    table = companion.new_companion(result.histograms.copy(), obs, subtype_names, ground.copy())
    companion.N_CELLS.write(table, result.n_cells.copy())
    if result.subtype_means is not None:
        companion.write_subtype_means(table, result.subtype_means, subtype_names)
    if result.state_distance is not None:
        subtypes = subtype_names[result.states.subtype]
        states = States(subtype=subtypes, ground_distance=result.state_distance.copy(), subtype_distance=ground.copy())
        companion.STATE_COUNTS.write(table, result.states.counts.copy())
        States.slot.write(table, states.as_dict())
    return table


def add_metadata(table: AnnData, adata: AnnData, kept: Labels, *, own: tuple[str, ...]) -> None:
    """Copy the columns that are constant within each specimen, renaming any that the table will have of its `own`."""
    varying, rows = columns.varying_columns(adata, kept.codes), first_rows(kept.codes)
    examples = {"specimen": kept.names[list(varying.values())]}
    fitted = columns_from(adata, [Cohort, LocalChanges])
    nearly = [
        str(name) not in fitted and columns.is_nearly_constant(values, kept.codes)
        for name, values in adata.obs.items()
        if str(name) in varying
    ]
    record = pd.DataFrame(examples, index=pd.Index(list(varying), dtype=str), dtype=str)
    table.uns[columns.VARYING_COLUMNS] = record.assign(nearly_constant=np.array(nearly, bool))
    skipped = {*varying, *fitted}
    if not unmarked(adata).all():  # a MuData has the marks under their modality's prefix too
        skipped |= {name for name in adata.obs.columns if str(name).rpartition(":")[2] == ARTEFACT}
    for name in (name for name in adata.obs.columns if str(name) not in skipped):
        values = adata.obs[name]
        new_name = f"{name}_of_cells" if name in own else name
        # All the cells' categories stay, so that a label has the same colour on cells and on specimens.
        table.obs[new_name] = (as_categorical(values) if pd.api.types.is_string_dtype(values.dtype) else values.array)[
            rows
        ]
        if f"{name}_colors" in adata.uns:
            table.uns[f"{new_name}_colors"] = deepcopy(adata.uns[f"{name}_colors"])


def _reference(result: Cohort, subtypes: np.ndarray) -> Reference:
    states = result.states
    fields = {
        "state_centres": states.centres["expression"],
        "state_subtypes": states.subtype,
        "scaling": states.scaling,
    }
    return Reference.from_dict({**vars(result.manifold), **vars(result), **fields, "subtypes": subtypes})
