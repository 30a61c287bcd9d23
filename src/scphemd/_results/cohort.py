"""A PhEMD result as the present cells have it, after they were selected, reordered, marked or relabelled."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._data.artefacts import unmarked
from scphemd._data.columns import Labels, first_rows, labels, ordered_labels, recoded, relabelling, text_array
from scphemd._data.matrix import dense, embedding

from .cohort_results import Cohort, Counted, Embedded, Grounded, Space, Subtyped
from .dependencies import CELLS, MARKS, label_input, require_unchanged
from .record import fingerprint
from .store import columns_from

_ROWS_PER_FIT = 2**32  # a cell's number is its fit's times this, plus its row. It stays exact as a float


@dataclass(frozen=True)
class FittedCells[Step: Embedded]:
    """Cells with a result. Its arrays are in the order of the fit, in which the present cells were the `rows`."""

    adata: AnnData
    result: Step
    rows: np.ndarray

    @property
    def is_whole(self) -> bool:
        """Say whether the cells are still those of the fit, in its order."""
        return np.array_equal(self.rows, np.arange(len(self.result.cell_specimens)))

    @cached_property
    def fitted_specimens(self) -> np.ndarray:
        """Each cell's specimen as it was fitted. Codes beyond `result.specimens` were left out."""
        return self.result.cell_specimens[self.rows].astype(np.int32)

    @cached_property
    def specimens(self) -> Labels:
        """Each cell's specimen as it is labelled now, in the order of the fit."""
        if self.result.specimen_key not in self.adata.obs.columns:
            left_out = [f"left out {code + 1}" for code in range(len(self.result.specimens), self._n_specimens)]
            return Labels(self.fitted_specimens, text_array([*self.result.specimens, *left_out]))
        now = labels(self.adata, self.result.specimen_key, "specimen_key")
        order = np.argsort(self.fitted_specimens[first_rows(now.codes)], kind="stable")
        return Labels(recoded(now.codes, np.argsort(order)), now.names[order])

    @property
    def _n_specimens(self) -> int:
        return int(self.result.cell_specimens.max()) + 1

    @cached_property
    def specimen_codes(self) -> np.ndarray | None:
        """Each fitted specimen's code in `specimens`, or -1 if it is gone. None if specimens were split or merged."""
        into = relabelling(self.fitted_specimens, self.specimens.codes, self._n_specimens)
        return into if into is not None and pd.Index(into[into >= 0]).is_unique else None

    @cached_property
    def fitted_subtypes(self) -> np.ndarray:
        """Each cell's subtype as it was fitted, or -1."""
        return self._subtyped.cell_subtypes[self.rows].astype(np.int32)

    @property
    def _subtyped(self) -> Subtyped:
        if not isinstance(self.result, Subtyped):
            raise TypeError("The result has no subtypes yet.")
        return self.result

    @cached_property
    def subtype_column(self) -> str | None:
        """The column with the subtypes' present names: the one that they were adopted from, unless ours is edited."""
        result, obs = self._subtyped, self.adata.obs
        own, adopted = result.labels.name(result.key), result.subtype_key
        if own not in obs.columns or adopted not in obs.columns:
            return next((name for name in (own, adopted) if name in obs.columns), None)
        codes, names = pd.factorize(obs[own])
        stored = recoded(codes, pd.Index(result.subtypes).get_indexer(pd.Index(text_array(names))))
        return adopted if np.array_equal(stored, self.fitted_subtypes) else own

    @cached_property
    def labelled(self) -> Labels:
        """Each cell's subtype as it is labelled now. A cell that is marked, or that the fit left out, has none."""
        counted = (self.fitted_subtypes >= 0) & unmarked(self.adata)
        if (name := self.subtype_column) is None:
            return Labels(np.where(counted, self.fitted_subtypes, -1), self._subtyped.subtypes)
        return labels(self.adata, name, "key", where=counted & self.adata.obs[name].notna().to_numpy())

    @cached_property
    def renaming(self) -> Labels | None:
        """The present label of each fitted subtype. Subtypes may have been merged; None if any was split."""
        stored, now = self._subtyped.subtypes, self.labelled
        if (into := relabelling(self.fitted_subtypes, now.codes, len(stored))) is None:
            return None
        codes, names = pd.factorize(np.where(into >= 0, np.append(now.names, "")[into], stored))
        return Labels(codes, text_array(names))

    def subtypes(self) -> Labels:
        """Return the cells' present subtypes in the fitted order, with those that no longer have cells."""
        if self.renaming is None:
            raise ValueError(
                f"Cells were moved between the labels of `obs[{self.subtype_column!r}]`, so the fit's states no longer "
                f"describe them. {own_labels_advice(self.result, self.subtype_column)}"
            )
        fitted = np.where(self.labelled.codes >= 0, self.fitted_subtypes, -1)
        return Labels(recoded(fitted, self.renaming.codes), self.renaming.names)

    def require_whole(self) -> None:
        """Refuse a step that extends the fit, unless it would see the cells and specimens that were fitted."""
        if not self.is_whole or self.specimen_codes is None:
            raise ValueError(
                f"This step extends `.uns[{self.result.key!r}]`, but cells were selected, reordered or given to other "
                "specimens since. Run `ph.tl.phemd` on the present cells; `subtype_key` keeps their subtypes."
            )
        require_unchanged(self.adata, self.result, MARKS.name)

    def unmerged_subtypes(self) -> Labels:
        """Return `subtypes` for a step that extends the fit, which needs them as they were fitted, but for names."""
        self.require_whole()
        subtypes = self.subtypes()
        if not np.array_equal(subtypes.codes, self.fitted_subtypes):
            raise ValueError(
                f"Labels of `obs[{self.subtype_column!r}]` were merged or removed since the fit. Run "
                "`ph.tl.revise(adata)`, which adopts them."
            )
        return subtypes

    def space(self) -> np.ndarray | None:
        """Return the cells' coordinates in the space of the fit, unless they were not stored or were deleted."""
        name = Counted.space.name(self.result.key)
        return dense(embedding(self.adata, name).read(slice(None)), np.float32) if name in self.adata.obsm else None


def read_fit[Step: Embedded](adata: AnnData, step: type[Step], key: str) -> FittedCells[Step]:
    """Fetch what the steps up to `step` added, or name the first that has not run. No values of cells are read."""
    if Embedded.labels.is_in(adata, key):
        require_one_fit(adata, Embedded.labels.name(key))
    if key not in adata.uns and Embedded.labels.is_in(adata, key):
        raise KeyError(
            f"`.uns[{key!r}]` is missing, as after `anndata.concat`, though the cells have subtypes. Run `ph.tl.phemd` "
            f"again, or pass `specimen_key` and `subtype_key={Embedded.labels.name(key)!r}` to use the labels alone."
        )
    for earlier in (Embedded, Subtyped, Counted, Grounded) if Embedded.is_in(adata, key) else ():
        if issubclass(step, earlier):
            earlier.load(adata, key)
    result = step.load(adata, key)
    if Embedded.numbers.is_in(adata, key) and len(result.cell_specimens):
        rows = np.asarray(Embedded.numbers.read(adata, key))[:, 0] - _first_number(result)
        is_known = bool(((rows >= 0) & (rows < len(result.cell_specimens))).all())
    else:
        rows, is_known = np.arange(adata.n_obs), result.inputs.get(CELLS.name) == fingerprint(adata.obs_names)
    if not is_known:
        raise ValueError(
            f"Not all of these cells can be found in the fit `.uns[{key!r}]`: they were joined with others, or were "
            f"selected from a fit that does not number its cells. {own_labels_advice(result)}"
        )
    result = result if len(result.cell_specimens) else _with_labels_of_cells(adata, result)
    return FittedCells(adata, _with_present_features(adata, result), rows.astype(np.intp))


def require_one_fit(adata: AnnData, column: str) -> None:
    """Refuse automatic subtypes from several fits, in each of which "C-1" is another kind of cell."""
    if not column.endswith("_subtype") or not Embedded.numbers.is_in(adata, key := column.removesuffix("_subtype")):
        return
    numbers = np.asarray(Embedded.numbers.read(adata, key))[:, 0]
    if np.nanmin(numbers) // _ROWS_PER_FIT == np.nanmax(numbers) // _ROWS_PER_FIT:
        return
    if pd.Index(text_array(adata.obs[column].dropna().unique())).str.fullmatch(r"C-\d+").any():
        raise ValueError(
            f"These cells were joined from several fits, so a label of `obs[{column!r}]` is no one kind of cell. Run "
            "`ph.tl.phemd` on all of them. If the labels do agree, copy them to another column, and pass that as "
            "`subtype_key`."
        )


def own_labels_advice(result: Embedded, subtype_key: str | None = None) -> str:
    """Give the calls that work on the present labels."""
    subtype_key = subtype_key or result.labels.name(result.key)
    return (
        f"Pass `specimen_key={result.specimen_key!r}, subtype_key={subtype_key!r}` to `ph.tl.phemd`, which keeps "
        "the labels; or to `ph.get.specimens` or `ph.tl.differential_state`, which use the labels alone."
    )


def cell_numbers(result: Embedded) -> np.ndarray:
    """Return cells × 1 numbers, by which each cell finds its place in the fit wherever it is moved."""
    return (_first_number(result) + np.arange(len(result.cell_specimens), dtype=np.float64))[:, None]


def _first_number(result: Embedded) -> int:
    return int(fingerprint(result.manifold.points.ravel())[:5], 16) * _ROWS_PER_FIT


def _with_labels_of_cells[Step: Embedded](adata: AnnData, result: Step) -> Step:
    """Complete a result of formats 1 and 2, which kept one cell of each label and a digest of the rest."""
    columns = {"specimens": result.specimen_key, "subtypes": result.labels.name(result.key)}
    for name, column in list(columns.items())[: 1 + isinstance(result, Subtyped)]:
        if result.inputs.get(name) != label_input(name, column).digest(adata, result):
            raise ValueError(
                f"`obs[{column!r}]` was removed, or cells changed label, since the fit. {own_labels_advice(result)}"
            )
    record = adata.uns[result.key]
    kept, left_out = ordered_labels(adata, result.specimen_key, record["specimen_rows"])
    fields = {"cell_specimens": np.where(kept.codes >= 0, kept.codes, len(kept.names) + left_out.codes)}
    if isinstance(result, Subtyped):
        fields["cell_subtypes"] = ordered_labels(adata, columns["subtypes"], record["subtype_rows"])[0].codes
    return replace(result, **fields)  # type: ignore[arg-type]


def _with_present_features[Step: Embedded](adata: AnnData, result: Step) -> Step:
    """Give the result the names that its features have now."""
    if not Embedded.feature_numbers.is_in(adata, result.key) or result.var_names is None:
        return result
    numbers = np.asarray(Embedded.feature_numbers.read(adata, result.key))[:, 0]
    known = (numbers >= 0) & (numbers < len(result.var_names))
    present = result.var_names.copy()
    present[numbers[known].astype(int)] = text_array(adata.var_names)[known]
    if np.array_equal(present, result.var_names):
        return result
    renamed = dict(zip(result.var_names, present, strict=True))

    def names(features: np.ndarray) -> np.ndarray:
        return text_array([renamed.get(name, name) for name in features])

    def space(own: Space) -> Space:
        counts = own.counts and replace(own.counts, genes=names(own.counts.genes))
        return own if own.use_rep else replace(own, features=names(own.features), counts=counts)

    manifold, inputs = result.manifold, dict(result.inputs)
    loadings = manifold.loadings and space(manifold.loadings)
    manifold = replace(manifold, representation=space(manifold.representation), loadings=loadings)
    if inputs.get("values") is not None:
        inputs["values"] = {**inputs["values"], "features": names(inputs["values"]["features"])}
    result = replace(result, manifold=manifold, inputs=inputs, var_names=present)
    return replace(result, features=names(result.features)) if isinstance(result, Counted) else result


def usable_cells(adata: AnnData, names: list[str]) -> np.ndarray:
    """Say which cells count when grouped by these columns: not artefacts, nor those that a fit left without a label."""
    fitted = [name for name in columns_from(adata, [Cohort]) if name in names]
    fitted += [name for name in names if f"X_{name.removesuffix('_subtype')}_phate" in adata.obsm]  # after a concat
    return unmarked(adata) & adata.obs[fitted].notna().all(axis=1).to_numpy()
