"""Reading the specimen-level AnnData, which users may have built, cut or edited."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._data.columns import text_array
from scphemd._data.matrix import dense, expression, load_annotations
from scphemd._data.scale import is_counts
from scphemd._utils import listed

from .cohort_results import Embedded
from .deconvolution_results import Deconvolution
from .map_results import Distances, WithYield
from .migrations import FORMAT_VERSION, require_known_format
from .record import Record, Slot

GROUND_DISTANCE = Slot("varp", "ground_distance")
STATE_COUNTS, STATE_SHARES = Slot("obsm", "state_counts"), Slot("obsm", "state_shares")
MEAN_EXPRESSION, FEATURES = Slot("varm", "mean_expression"), Slot("uns", "features")
SUBTYPE_MEANS, SUBTYPES_OF_MEANS = Slot("obsm", "subtype_means"), Slot("uns", "subtypes_of_means")
FITTED_NAME, COLOR, N_CELLS = Slot("var", "fitted_name"), Slot("var", "color"), Slot("obs", "n_cells")
POPULATION = Slot("var", "population")
MOSTLY_FROM, LARGEST_SHARE = Slot("var", "mostly_from"), Slot("var", "largest_share")
DEPTH = Slot("obs", "median_counts")
QUALITY = DEPTH, Slot("obs", "median_genes"), Slot("obs", "median_mito")
FIT_NUMBER = Slot("obsm", "fit_number")  # in `obsm`, which `anndata.concat` keeps
_ONE_FIT = "Fit all cells together, or place one set on the other's map with `ph.tl.project`."


class States(Record):
    """Each state's subtype, the ground distance between states, and that between subtypes when they were stored."""

    slot = Slot("uns", "states")

    subtype: np.ndarray
    ground_distance: np.ndarray
    subtype_distance: np.ndarray | None = None


class LeftOut(Record):
    """The specimens under `min_cells`."""

    slot = Slot("uns", "left_out")

    specimens: np.ndarray | tuple[()] = ()
    n_cells: np.ndarray | tuple[()] = ()
    min_cells: int | None = None


@dataclass(frozen=True)
class Bins:
    """What distances are computed on: states if the companion has them, else subtypes."""

    shares: np.ndarray  # specimens × bins
    ground_distance: np.ndarray
    subtypes: np.ndarray  # each bin's position in `var_names`


def new_companion(shares: np.ndarray, obs: pd.DataFrame, names: np.ndarray, ground_distance: np.ndarray) -> AnnData:
    """Return specimens × subtypes, on which distances can be computed."""
    var, varp = pd.DataFrame({FITTED_NAME.name(): names}, index=names), {GROUND_DISTANCE.name(): ground_distance}
    return AnnData(shares, obs=obs, var=var, varp=varp, uns={"format_version": FORMAT_VERSION})


def joins_fits(specimens: AnnData) -> bool:
    """Say whether the specimens were counted in the subtypes or states of several fits."""
    return FIT_NUMBER.is_in(specimens) and pd.Series(np.asarray(FIT_NUMBER.read(specimens))[:, 0]).nunique() > 1


def holds_cells(adata: AnnData) -> bool:
    """Say whether `adata` holds cells with a PhEMD result, under any key, rather than specimens."""
    return bool(Embedded.keys_in(adata))


def shares(specimens: AnnData, *, allow_failed: bool = False) -> np.ndarray:
    """Return `X` with rows that sum to 1. A sample whose deconvolution failed is all NaN."""
    if not isinstance(specimens, AnnData):
        raise TypeError(f"Expected an AnnData of specimens × subtypes, not a {type(specimens).__name__}.")
    load_annotations(specimens)
    require_known_format(specimens.uns, "This companion")
    if holds_cells(specimens):
        raise ValueError("This AnnData holds cells, not specimens. Pass `ph.get.specimens(adata)`.")
    if len(repeated := specimens.var_names[specimens.var_names.duplicated()]):
        raise ValueError(f"The subtypes {listed(repeated)} are repeated. Add them up, or give each its own name.")
    if joins_fits(specimens) and specimens.var_names.str.fullmatch(r"C-\d+").any():
        raise ValueError(f"These specimens come from several fits, in which one name means different cells. {_ONE_FIT}")
    masses = dense(expression(specimens).read(slice(None)))
    failed = np.isnan(masses).all(axis=1) & allow_failed
    if (invalid := ~(np.isfinite(masses) & (masses >= 0)).all(axis=1) & ~failed).any():
        raise ValueError(
            f"`.X` must hold counts or shares, but is negative, NaN or infinite for the specimens "
            f"{listed(specimens.obs_names[invalid])}. Correct or remove them."
        )
    totals = masses.sum(axis=1, keepdims=True)
    if (empty := totals[:, 0] == 0).any():
        raise ValueError(f"The specimens {listed(specimens.obs_names[empty])} are all zero in `.X`. Remove them.")
    return masses / totals


def distance_matrix(values: np.ndarray | pd.DataFrame, names: Sequence[str] | pd.Index, source: str) -> np.ndarray:
    """Validate distances between `names`, aligning a DataFrame by its labels."""
    if isinstance(values, pd.DataFrame):
        table = values.rename(index=str, columns=str)
        if missing := [name for name in names if name not in table.index or name not in table.columns]:
            raise ValueError(f"{source} lacks {listed(missing)}. Give each a row and a column under that name.")
        values = table.loc[list(names), list(names)].to_numpy()
    matrix = dense(values if hasattr(values, "toarray") else np.asarray(values))
    if matrix.shape != (len(names), len(names)):
        raise ValueError(f"{source} has shape {matrix.shape}, but must be {len(names)} × {len(names)}.")

    def refuse(wrong: np.ndarray, fault: str, remedy: str) -> None:
        if wrong.any():
            row, column = np.argwhere(wrong)[0]
            raise ValueError(f"{source} is {fault} from {str(names[row])!r} to {str(names[column])!r}. {remedy}")

    refuse(~np.isfinite(matrix), "NaN or infinite", "Give every pair a finite distance.")
    refuse(matrix < 0, "negative", "Distances must be 0 or more.")
    rounding = 1e-6 * matrix.max(initial=0)
    refuse(np.diag(np.diag(matrix) > rounding), "not zero", "Pass distances, not similarities.")
    refuse(np.abs(matrix - matrix.T) > rounding, "not symmetric", "Average it with its transpose.")
    matrix = (matrix + matrix.T) / 2
    np.fill_diagonal(matrix, 0)
    return matrix


def subtype_distance(specimens: AnnData) -> np.ndarray:
    """Return the ground distance between subtypes."""
    if not GROUND_DISTANCE.is_in(specimens):
        raise KeyError(
            "`.varp['ground_distance']` is missing. Pass the distances between subtypes as "
            "`ph.tl.emd(specimens, ground_distance=...)`. Maps and tests need none with `view='abundance'`."
        )
    return distance_matrix(GROUND_DISTANCE.read(specimens), specimens.var_names, "`.varp['ground_distance']`")


def fitted_names(specimens: AnnData) -> pd.Index:
    """Return the subtypes' names as the stored results know them, whatever they are called now."""
    return pd.Index(text_array(specimens.var.get(FITTED_NAME.name(), specimens.var_names)))


def state_slot(specimens: AnnData) -> Slot:
    """Return where the states are: as counts of cells, or as shares that say nothing of their number."""
    return STATE_SHARES if STATE_SHARES.is_in(specimens) and not STATE_COUNTS.is_in(specimens) else STATE_COUNTS


def states(specimens: AnnData) -> States | None:
    """Return the states, if there are any."""
    return States.from_dict(States.slot.read(specimens)) if States.slot.is_in(specimens) else None


def copy_states(source: AnnData, target: AnnData, slot: Slot, masses: np.ndarray) -> None:
    """Give other specimens their `masses` in the states of `source`."""
    slot.write(target, masses)
    States.slot.write(target, deepcopy(States.slot.read(source)))


def subtype_means(specimens: AnnData) -> np.ndarray | None:
    """Return specimens × subtypes × dimensions: the mean cell after batch correction, or 0 where there is no cell."""
    if not SUBTYPE_MEANS.is_in(specimens) or not SUBTYPES_OF_MEANS.is_in(specimens) or joins_fits(specimens):
        return None
    positions = pd.Index(text_array(SUBTYPES_OF_MEANS.read(specimens))).get_indexer(fitted_names(specimens))
    return None if (positions < 0).any() else np.asarray(SUBTYPE_MEANS.read(specimens), dtype=np.float64)[:, positions]


def write_subtype_means(specimens: AnnData, means: np.ndarray, fitted: np.ndarray | pd.Index) -> None:
    """Store the mean cells, with the `fitted` names of their subtypes."""
    SUBTYPE_MEANS.write(specimens, means.astype(np.float32))
    SUBTYPES_OF_MEANS.write(specimens, text_array(fitted))


def kept_states(specimens: AnnData) -> np.ndarray:
    """Mark the states whose subtypes are present."""
    return pd.Index(text_array(States.from_dict(States.slot.read(specimens)).subtype)).isin(fitted_names(specimens))


def bins(specimens: AnnData) -> Bins:
    """Return the histograms and ground distance of the subtypes that are present."""
    subtype_shares, between_subtypes = shares(specimens), subtype_distance(specimens)
    slot, stored = state_slot(specimens), states(specimens)
    if not STATE_COUNTS.is_in(specimens) and stored is None:
        return Bins(subtype_shares, between_subtypes, np.arange(specimens.n_vars))

    remedy = (
        "Fetch it again with `ph.get.specimens`, or compare subtypes alone with "
        "`ph.tl.emd(specimens, ground_distance=...)`."
    )
    if not slot.is_in(specimens) or stored is None:
        raise ValueError(f"Only one of `.obsm[{slot.name()!r}]` and `.uns['states']` is present. {remedy}")
    if joins_fits(specimens):
        raise ValueError(f"These specimens were counted in the states of several fits. {_ONE_FIT}")
    state_subtypes = pd.Index(text_array(stored.subtype))
    names = fitted_names(specimens)
    subtypes = names.get_indexer(state_subtypes)
    kept = subtypes >= 0
    counts = np.asarray(slot.read(specimens), dtype=np.float64)[:, kept]
    state_shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300)
    summed = state_shares @ (subtypes[kept, None] == np.arange(specimens.n_vars))
    if (counts < 0).any() or not np.allclose(summed, subtype_shares, rtol=0, atol=1e-6):
        raise ValueError(f"`.X` no longer agrees with `.obsm[{slot.name()!r}]`, which distances use. {remedy}")
    if stored.subtype_distance is not None:
        positions = state_subtypes.unique().get_indexer(names)
        if not np.allclose(stored.subtype_distance[np.ix_(positions, positions)], between_subtypes, atol=0):
            raise ValueError(f"`.varp['ground_distance']` was changed, but distances use the states' own. {remedy}")
    state_names = [f"state {position}" for position in range(len(kept))]
    between_states = distance_matrix(stored.ground_distance, state_names, "`.uns['states']['ground_distance']`")
    return Bins(state_shares, between_states[np.ix_(kept, kept)], subtypes[kept])


def require_two(specimens: AnnData) -> None:
    """Refuse a companion with nothing to compare."""
    if len(shares(specimens)) < 2:
        raise ValueError(f"Distances need at least two specimens, not {specimens.n_obs}.")


def checked_distances(specimens: AnnData) -> np.ndarray:
    """Return the stored distances between specimens, which must be valid."""
    matrix = distance_matrix(Distances.matrix.read(specimens), specimens.obs_names, "`.obsp['emd']`")
    # `anndata.concat(pairwise=True)` puts zeros between the objects that it joins.
    compositions = shares(specimens)
    difference = compositions - compositions[(matrix == 0).argmax(axis=1)]
    if GROUND_DISTANCE.is_in(specimens):
        difference = difference @ subtype_distance(specimens) / (matrix.max() or 1.0)  # some moves may be free
    if np.abs(difference).max() > 1e-6:
        raise ValueError(
            "`.obsp['emd']` is 0 between specimens that differ, as after `anndata.concat`. "
            "Run `ph.tl.emd(specimens)` again."
        )
    return matrix


def is_bulk(specimens: AnnData) -> bool:
    """Say whether the shares were estimated from bulk profiles, not counted."""
    return Deconvolution.fixed_key in specimens.uns


def is_rna_share(specimens: AnnData) -> bool:
    """Say whether `X` holds shares of RNA rather than of cells."""
    return is_bulk(specimens) and Deconvolution.from_dict(specimens.uns[Deconvolution.fixed_key]).share == "rna"


def cell_counts(specimens: AnnData) -> np.ndarray | None:
    """Return the number of cells behind each specimen, or None for bulk and for shares of unknown origin."""
    if is_bulk(specimens):
        return None
    if STATE_COUNTS.is_in(specimens) and States.slot.is_in(specimens):
        return np.asarray(STATE_COUNTS.read(specimens), dtype=np.float64)[:, kept_states(specimens)].sum(axis=1)
    masses = dense(expression(specimens).read(slice(None)))
    totals = masses.sum(axis=1)
    if not N_CELLS.is_in(specimens):
        return totals if is_counts(np.nan_to_num(masses)) and np.nanmax(totals) > 1 else None
    n_cells = pd.to_numeric(N_CELLS.read(specimens), errors="coerce").to_numpy(dtype=float)
    if (invalid := ~(n_cells >= 1)).any():
        raise ValueError(
            f"`obs['n_cells']` is no count for {listed(specimens.obs_names[invalid])}. Correct or drop it."
        )
    return np.maximum(np.rint(n_cells * totals), 1) if np.nanmax(totals) <= 1 + 1e-6 else n_cells


def missing_subtype(specimens: AnnData) -> np.ndarray:
    """Mark the subtype that stands for the missing cells, if there is one."""
    if not WithYield.is_in(specimens):
        return np.zeros(specimens.n_vars, bool)
    return np.asarray(fitted_names(specimens) == WithYield.load(specimens).name)


def carry_scale(source: AnnData, target: AnnData) -> None:
    """Pass the record on to specimens whose missing share is on the same scale."""
    if WithYield.is_in(source):
        target.uns[WithYield.fixed_key] = deepcopy(source.uns[WithYield.fixed_key])


def require_same_scale(new: AnnData, reference: AnnData) -> None:
    """Refuse to compare specimens whose missing shares mean different things."""
    if not WithYield.is_in(reference):
        if WithYield.is_in(new):
            raise ValueError(
                "`new` counts its missing cells, but `reference` does not. Pass the specimens as they were before "
                "`ph.tl.with_yield`."
            )
        return
    wanted = {name: float(WithYield.load(reference).params[name]) for name in ("full_yield", "cost")}
    call = f"`ph.tl.with_yield(new, ..., full_yield={wanted['full_yield']!r}, cost={wanted['cost']!r})`"
    if not WithYield.is_in(new):
        raise ValueError(
            "`reference` counts its missing cells, but `new` does not. Project it on the companion that the reference "
            f"was made from, then use {call}."
        )
    for name, value in wanted.items():
        if not np.isclose(own := WithYield.load(new).params[name], value, rtol=1e-6, atol=0):
            raise ValueError(f"`new` was made with `{name}={own:g}`, but `reference` with {value:g}. Use {call}.")
