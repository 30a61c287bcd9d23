"""Reading archetypes and subpopulations from the cells they were learned on."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._data.columns import ordered_labels
from scphemd._data.matrix import dense, embedding
from scphemd._utils.messages import check_count, listed

from .record import Record, fingerprint, is_record, read_record, require_same_cells

MADE_BY = {"archetypes": "ph.tl.archetypes", "subpopulations": "ph.tl.subpopulations"}


@dataclass(frozen=True)
class Groups:
    """Archetypes or subpopulations, in their stored order but under their present names."""

    adata: AnnData
    key: str
    record: Record
    names: np.ndarray
    codes: np.ndarray

    @property
    def profiles(self) -> np.ndarray:
        """Return the mean log expression, genes × groups."""
        return self._per_gene(f"{self.key}s")

    @property
    def specificity(self) -> np.ndarray:
        """Return how far each gene's expression exceeds chance, genes × groups."""
        return self._per_gene(f"{self.key}_specificity")

    def _per_gene(self, name: str) -> np.ndarray:
        if name not in self.adata.varm:
            raise KeyError(
                f"`.varm[{name!r}]` is missing, because the cells had no log-normalised expression. "
                f"Run `{MADE_BY[self.record['scphemd']]}` again with such values in `.X` or `layer`."
            )
        return np.asarray(self.adata.varm[name])


def read_groups(adata: AnnData, key: str, kind: str | None = None) -> Groups:
    """Fetch archetypes or subpopulations, which must still match the cells and each other."""
    if kind is None:
        named_so = key == "archetype" and key not in adata.uns
        kind = "archetypes" if named_so or is_record(adata, key, "archetypes") else "subpopulations"
    record = read_record(adata, key, kind, MADE_BY[kind])
    require_same_cells(adata, record, key, MADE_BY[kind])
    current = ordered_labels(adata, key, record["partition"], record["rows"], MADE_BY[kind])[0]
    use_rep = record["params"]["use_rep"]
    if kind == "archetypes" and use_rep in adata.obsm:
        if fingerprint(dense(embedding(adata, use_rep).read(slice(None)))) != record["points"]:
            raise ValueError(f"The archetypes are stale: {use_rep!r} has changed. Run `{MADE_BY[kind]}` again.")
    if kind == "subpopulations":
        archetypes = read_groups(adata, record["params"]["archetype_key"], "archetypes")
        if fingerprint(archetypes.record["vertices"]) != record["archetypes"]:
            raise ValueError(f"`.uns[{key!r}]` is stale: the archetypes changed. Run `{MADE_BY[kind]}` again.")
    return Groups(adata, key, record, current.names, current.codes)


def with_archetypes(adata: AnnData, key: str) -> tuple[Groups, Groups]:
    """Return subpopulations, and the archetypes that they were found from."""
    subpopulations = read_groups(adata, key, "subpopulations")
    return subpopulations, read_groups(adata, subpopulations.record["params"]["archetype_key"], "archetypes")


def top_genes(groups: Groups, n_genes: int | None, names: pd.Index | None = None) -> list[np.ndarray]:
    """Return the positions of each group's markers, the best first."""
    check_count("n_genes", n_genes, optional=True)
    names = groups.adata.var_names if names is None else names
    ranked = []
    for scores in groups.specificity.T:
        order = np.argsort(-scores, kind="stable")
        ranked.append(order[(scores[order] > 0) & ~names[order].duplicated()][:n_genes])
    return ranked


def recipe_record(adata: AnnData, use_rep: str | None = None) -> Record | None:
    """Return the record of the recipe that wrote `use_rep`, or of the only one; None if there is none."""
    records = {
        key: read_record(adata, key, "premnas", "ph.pp.recipe_premnas")
        for key in adata.uns
        if is_record(adata, key, "premnas")
    }
    if use_rep is not None:
        return next((record for record in records.values() if record["use_rep"] == use_rep), None)
    if len(records) > 1:
        choices = listed(record["use_rep"] for record in records.values())
        raise ValueError(f"`ph.pp.recipe_premnas` has run under several keys. Pass one of {choices} as `use_rep`.")
    return next(iter(records.values()), None)
