"""Reading the specimen-level AnnData, which users may have built, cut or edited."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._data.columns import text_array
from scphemd._data.matrix import dense, expression, is_counts
from scphemd._utils.messages import listed

from .record import fingerprint, is_record

WITH_YIELD = "with_yield"


@dataclass(frozen=True)
class Bins:
    """What distances are computed on: states if the companion has them, else subtypes."""

    shares: np.ndarray  # specimens × bins
    ground_distance: np.ndarray
    subtypes: np.ndarray  # each bin's position in `var_names`


def holds_cells(adata: AnnData) -> bool:
    """Say whether `adata` holds cells with a PhEMD result, under any key, rather than specimens."""
    return any(is_record(adata, key, "phemd") for key in adata.uns)


def shares(specimens: AnnData, *, allow_failed: bool = False) -> np.ndarray:
    """Return `X` with rows that sum to 1. A sample whose deconvolution failed is all NaN."""
    if not isinstance(specimens, AnnData):
        raise TypeError(f"Expected an AnnData of specimens × subtypes, not a {type(specimens).__name__}.")
    if holds_cells(specimens):
        raise ValueError("This AnnData holds cells, not specimens. Pass `ph.get.specimens(adata)`.")
    if len(repeated := specimens.var_names[specimens.var_names.duplicated()]):
        raise ValueError(f"The subtypes {listed(repeated)} are repeated. Add them up, or give each its own name.")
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


def distance_matrix(values: np.ndarray | pd.DataFrame, names: Sequence[str], source: str) -> np.ndarray:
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
    if "ground_distance" not in specimens.varp:
        raise KeyError(
            "`.varp['ground_distance']` is missing. Pass the distances between subtypes as "
            "`ph.tl.emd(specimens, ground_distance=...)`."
        )
    return distance_matrix(specimens.varp["ground_distance"], specimens.var_names, "`.varp['ground_distance']`")


def fitted_names(specimens: AnnData) -> pd.Index:
    """Return the subtypes' names as the stored results know them, whatever they are called now."""
    return pd.Index(text_array(specimens.var.get("fitted_name", specimens.var_names)))


def state_slot(specimens: AnnData) -> str:
    """Name the entry of `obsm` with the states: counts of cells, or shares that say nothing of their number."""
    return (
        "state_shares" if "state_shares" in specimens.obsm and "state_counts" not in specimens.obsm else "state_counts"
    )


def kept_states(specimens: AnnData) -> np.ndarray:
    """Mark the states whose subtypes are present."""
    return pd.Index(text_array(specimens.uns["states"]["subtype"])).isin(fitted_names(specimens))


def bins(specimens: AnnData) -> Bins:
    """Return the histograms and ground distance of the subtypes that are present."""
    subtype_shares, between_subtypes = shares(specimens), subtype_distance(specimens)
    if "state_counts" not in specimens.obsm and "states" not in specimens.uns:
        return Bins(subtype_shares, between_subtypes, np.arange(specimens.n_vars))

    remedy = (
        "Fetch it again with `ph.get.specimens`, or compare subtypes alone with "
        "`ph.tl.emd(specimens, ground_distance=...)`."
    )
    slot = state_slot(specimens)
    if slot not in specimens.obsm or "states" not in specimens.uns:
        raise ValueError(f"Only one of `.obsm[{slot!r}]` and `.uns['states']` is present. {remedy}")
    states = specimens.uns["states"]
    state_subtypes = text_array(states["subtype"])
    names = fitted_names(specimens)
    subtypes = names.get_indexer(state_subtypes)
    kept = subtypes >= 0
    counts = np.asarray(specimens.obsm[slot], dtype=np.float64)[:, kept]
    state_shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300)
    summed = state_shares @ (subtypes[kept, None] == np.arange(specimens.n_vars))
    if (counts < 0).any() or not np.allclose(summed, subtype_shares, rtol=0, atol=1e-6):
        raise ValueError(f"`.X` no longer agrees with `.obsm[{slot!r}]`, which distances use. {remedy}")
    if "subtype_distance" in states:
        positions = pd.Index(pd.unique(state_subtypes)).get_indexer(names)
        if not np.allclose(states["subtype_distance"][np.ix_(positions, positions)], between_subtypes, atol=0):
            raise ValueError(f"`.varp['ground_distance']` was changed, but distances use the states' own. {remedy}")
    state_names = [f"state {position}" for position in range(len(kept))]
    between_states = distance_matrix(states["ground_distance"], state_names, "`.uns['states']['ground_distance']`")
    return Bins(state_shares, between_states[np.ix_(kept, kept)], subtypes[kept])


def record_distance_input(specimens: AnnData) -> None:
    """Note what the distances were computed from, in slots that follow a selection of specimens."""
    source = bins(specimens)
    specimens.obsm["emd_histograms"] = source.shares
    specimens.uns["emd"] = {"ground_distance": source.ground_distance}


def _require_current(specimens: AnnData, slot: str) -> None:
    if "emd" not in specimens.uns or "emd_histograms" not in specimens.obsm:
        return
    source, histograms = bins(specimens), specimens.obsm["emd_histograms"]
    if source.shares.shape != histograms.shape:
        change = "subtypes were selected or states removed"
    elif not np.allclose(source.ground_distance, specimens.uns["emd"]["ground_distance"], atol=0):
        change = "the ground distance was changed"
    elif not np.allclose(source.shares, histograms, rtol=0, atol=1e-6):
        change = "the histograms were changed"
    else:
        return
    raise ValueError(f"`{slot}` is stale: {change} after it was computed. Run `ph.tl.emd(specimens)` again.")


def require_two(specimens: AnnData) -> None:
    """Refuse a companion with nothing to compare."""
    if len(shares(specimens)) < 2:
        raise ValueError(f"Distances need at least two specimens, not {specimens.n_obs}.")


def distances(specimens: AnnData) -> np.ndarray:
    """Return the distances between specimens."""
    require_two(specimens)
    if "emd" not in specimens.obsp:
        raise KeyError("`.obsp['emd']` is missing. Run `ph.tl.emd(specimens)` first.")
    _require_current(specimens, ".obsp['emd']")
    matrix = distance_matrix(specimens.obsp["emd"], specimens.obs_names, "`.obsp['emd']`")
    # `anndata.concat(pairwise=True)` puts zeros between the objects that it joins.
    compositions = shares(specimens)
    difference = compositions - compositions[(matrix == 0).argmax(axis=1)]
    if "ground_distance" in specimens.varp:
        difference = difference @ subtype_distance(specimens) / (matrix.max() or 1.0)  # some moves may be free
    if np.abs(difference).max() > 1e-6:
        raise ValueError(
            "`.obsp['emd']` is 0 between specimens that differ, as after `anndata.concat`. "
            "Run `ph.tl.emd(specimens)` again."
        )
    return matrix


def map_coordinates(specimens: AnnData) -> np.ndarray:
    """Return the specimens' places on the map."""
    if "X_phemd" not in specimens.obsm:
        raise KeyError("`.obsm['X_phemd']` is missing. Run `ph.tl.specimen_map(specimens)` first.")
    _require_current(specimens, ".obsm['X_phemd']")
    record = specimens.uns.get("phemd_map", {})
    whole = "emd" in specimens.obsp and np.array_equal(text_array(record.get("specimens", ())), specimens.obs_names)
    if whole and record["distances"] != fingerprint(distances(specimens)):
        raise ValueError("`.obsm['X_phemd']` is stale: the distances changed. Run `ph.tl.specimen_map` again.")
    return np.asarray(specimens.obsm["X_phemd"])


def linkage(specimens: AnnData) -> np.ndarray:
    """Return the dendrogram of the specimens, as SciPy's linkage matrix."""
    if "phemd_groups" not in specimens.uns:
        raise KeyError("`.uns['phemd_groups']` is missing. Run `ph.tl.specimen_groups(specimens)` first.")
    record = specimens.uns["phemd_groups"]
    if record["distances"] != fingerprint(distances(specimens)):
        raise ValueError(
            "The dendrogram in `.uns['phemd_groups']` is stale: specimens were selected or reordered after it was "
            "computed. Run `ph.tl.specimen_groups(specimens)` again."
        )
    return np.asarray(record["linkage"])


def metadata(specimens: AnnData) -> pd.DataFrame:
    """Return `obs` for a new companion, without the columns of results whose records stay behind."""
    records = [specimens.uns[key] for key in specimens.uns if key != "deconvolution" and is_record(specimens, key)]
    computed = [slot.removeprefix("obs:") for record in records for slot in record["slots"] if slot.startswith("obs:")]
    return specimens.obs.drop(columns=["phemd_group", *computed], errors="ignore").copy()


def is_rna_share(specimens: AnnData) -> bool:
    """Say whether `X` holds shares of RNA rather than of cells."""
    return specimens.uns.get("deconvolution", {}).get("share") == "rna"


def cell_counts(specimens: AnnData) -> np.ndarray | None:
    """Return the number of cells behind each specimen, or None for bulk and for shares of unknown origin."""
    if "deconvolution" in specimens.uns:
        return None
    if "state_counts" in specimens.obsm and "states" in specimens.uns:
        return np.asarray(specimens.obsm["state_counts"], dtype=np.float64)[:, kept_states(specimens)].sum(axis=1)
    masses = dense(expression(specimens).read(slice(None)))
    totals = masses.sum(axis=1)
    if "n_cells" not in specimens.obs.columns:
        return totals if is_counts(np.nan_to_num(masses)) and np.nanmax(totals) > 1 else None
    n_cells = pd.to_numeric(specimens.obs["n_cells"], errors="coerce").to_numpy(dtype=float)
    if (invalid := ~(n_cells >= 1)).any():
        raise ValueError(
            f"`obs['n_cells']` is no count for {listed(specimens.obs_names[invalid])}. Correct or drop it."
        )
    return np.maximum(np.rint(n_cells * totals), 1) if np.nanmax(totals) <= 1 + 1e-6 else n_cells


def counts_missing(specimens: AnnData) -> bool:
    """Say whether the specimens come from `tl.with_yield`."""
    return is_record(specimens, WITH_YIELD, WITH_YIELD)


def missing_subtype(specimens: AnnData) -> np.ndarray:
    """Mark the subtype that stands for the missing cells, if there is one."""
    if not counts_missing(specimens):
        return np.zeros(specimens.n_vars, bool)
    return np.asarray(fitted_names(specimens) == specimens.uns[WITH_YIELD]["params"]["name"])


def carry_scale(source: AnnData, target: AnnData) -> None:
    """Pass the record on to specimens whose missing share is on the same scale."""
    if counts_missing(source):
        target.uns[WITH_YIELD] = deepcopy(source.uns[WITH_YIELD])


def require_same_scale(new: AnnData, reference: AnnData) -> None:
    """Refuse to compare specimens whose missing shares mean different things."""
    if not counts_missing(reference):
        if counts_missing(new):
            raise ValueError(
                "`new` counts its missing cells, but `reference` does not. Pass the specimens as they were before "
                "`ph.tl.with_yield`."
            )
        return
    wanted = {name: float(reference.uns[WITH_YIELD]["params"][name]) for name in ("full_yield", "cost")}
    call = f"`ph.tl.with_yield(new, ..., full_yield={wanted['full_yield']!r}, cost={wanted['cost']!r})`"
    if not counts_missing(new):
        raise ValueError(
            "`reference` counts its missing cells, but `new` does not. Project it on the companion that the reference "
            f"was made from, then use {call}."
        )
    for name, value in wanted.items():
        if not np.isclose(own := new.uns[WITH_YIELD]["params"][name], value, rtol=1e-6, atol=0):
            raise ValueError(f"`new` was made with `{name}={own:g}`, but `reference` with {value:g}. Use {call}.")
