"""Reading a PhEMD result from its cells, and building the companion from it."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._data import columns
from scphemd._data.artefacts import ARTEFACT, only, unmarked
from scphemd._data.columns import Labels, as_categorical, first_rows, labels, ordered_labels, recoded, text_array

from . import companion
from .cohort_results import Cohort, Counted, Embedded, Grounded, Reference, Subtyped
from .companion import LeftOut, States
from .dependencies import read
from .map_results import Distances, Groups, Map
from .store import columns_from, write


def read_step[Step: Embedded](adata: AnnData, step: type[Step], key: str) -> Step:
    """Fetch what the steps up to `step` added, or name the first that has not run."""
    for earlier in (Embedded, Subtyped, Counted, Grounded) if Embedded.is_in(adata, key) else ():
        if issubclass(step, earlier):
            earlier.load(adata, key)
    return read(adata, step, key)


def specimen_labels(adata: AnnData, result: Subtyped, subtypes: Labels | None = None) -> tuple[Labels, Labels]:
    """Return the specimens that are in the result and those left out.

    Each has code -1 for the other's cells, and for cells with none of the `subtypes`, by default the stored ones.
    """
    counted = (subtypes or _fitted_subtypes(adata, result)).codes >= 0
    kept, left_out = ordered_labels(adata, result.specimen_key, result.specimen_rows)
    return only(kept, counted), only(left_out, counted)


def usable_cells(adata: AnnData, names: list[str]) -> np.ndarray:
    """Say which cells count when grouped by these columns: not artefacts, nor those that a fit left without a label."""
    fitted = [name for name in columns_from(adata, [Cohort]) if name in names]
    return unmarked(adata) & adata.obs[fitted].notna().all(axis=1).to_numpy()


def _fitted_subtypes(adata: AnnData, result: Subtyped) -> Labels:
    return ordered_labels(adata, result.labels.name(result.key), result.subtype_rows)[0]


def subtype_column(adata: AnnData, result: Subtyped) -> str:
    """Name the column with the subtypes' present names: the one that they were adopted from, unless ours is edited."""
    own = result.labels.name(result.key)
    unedited = np.array_equal(text_array(adata.obs[own].iloc[result.subtype_rows]), result.subtypes)
    return (
        result.subtype_key if result.subtype_key is not None and unedited and result.subtype_key in adata.obs else own
    )


def subtype_labels(adata: AnnData, result: Subtyped, *, allow_merged: bool = False) -> Labels:
    """Return the subtypes in their stored order, under the names they have now."""
    name = subtype_column(adata, result)
    fitted = _fitted_subtypes(adata, result).codes
    now = labels(adata, name, "key", where=fitted >= 0)
    into, order = pd.factorize(now.codes[result.subtype_rows])
    if not np.array_equal(recoded(fitted, order[into]), now.codes) or (len(order) < len(into) and not allow_merged):
        raise ValueError(
            f"`.uns[{result.key!r}]` is stale: cells changed label in `obs[{name!r}]` after it was computed. "
            f"Undo that, or run `ph.tl.phemd` again."
        )
    return Labels(recoded(fitted, into), now.names[order])


def specimen_table(adata: AnnData, key: str) -> AnnData:
    """Return the whole companion of the result under `key`."""
    result = read_step(adata, Cohort, key)
    kept, left_out = specimen_labels(adata, result)
    # Distances between states do not depend on which subtype a state is in, so they survive a merge.
    subtypes = subtype_labels(adata, result, allow_merged=result.state_distance is not None)
    if len(subtypes.names) < len(result.subtypes):
        sizes = _fitted_subtypes(adata, result).sizes()
        result = _merged(result, subtypes.codes[result.subtype_rows], sizes)
    table = composition_table(result, kept.names, subtypes.names)
    own = (companion.N_CELLS.name(), Groups.column.name())
    add_metadata(table, adata, kept, own=own)
    companion.N_CELLS.write(table, table.obs.pop(companion.N_CELLS.name()))  # after the user's columns
    for name in (result.labels.name(key), subtype_column(adata, result)):
        shown = text_array(adata.obs[name].iloc[first_rows(subtypes.codes)])
        if (colors := columns.label_colors(adata, name, shown)) is not None:
            companion.COLOR.write(table, colors)
            break
    if result.populations is not None:
        names = [f"Pop-{number + 1}" for number in range(result.populations.max() + 1)]
        companion.POPULATION.write(table, Labels(result.populations, text_array(names)).categorical())
    if len(result.features):
        companion.MEAN_EXPRESSION.write(table, result.mean_expression.copy())
        companion.FEATURES.write(table, text_array(result.features))
    LeftOut.slot.write(
        table, LeftOut(specimens=left_out.names, n_cells=left_out.sizes(), min_cells=int(result.min_cells)).as_dict()
    )
    Reference.slot.write(table, deepcopy(_reference(result, subtypes.names).as_dict()))
    if result.emd is not None and result.map is not None and result.groups is not None:
        fitted, groups = deepcopy(result.map), deepcopy(result.groups)
        write(table, Distances(), {Distances.matrix: result.emd.copy()})
        write(table, replace(fitted, specimens=kept.names, coordinates=None), {Map.places: fitted.coordinates})
        write(
            table, replace(groups, labels=None), {Groups.column: as_categorical(pd.Series(text_array(groups.labels)))}
        )
    return table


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
    fitted = columns_from(adata, [Cohort])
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
