"""Reading archetypes and subpopulations from the cells they were learned on."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._data.columns import ordered_labels
from scphemd._data.mudata import CellData
from scphemd._utils import check_count

from .dependencies import read
from .handler import as_cells
from .record import Slot
from .subpopulation_results import Archetypes, CellGroups, Recipe, Subpopulations


@dataclass(frozen=True)
class NamedGroups[Kind: CellGroups]:
    """Archetypes or subpopulations, in their stored order but under their present names."""

    adata: AnnData
    result: Kind
    names: np.ndarray
    codes: np.ndarray

    @property
    def key(self) -> str:
        """Return the key of the result, which also names its column."""
        return self.result.key

    def per_gene(self, slot: Slot) -> np.ndarray:
        """Return the profiles or their specificity, genes × groups."""
        if not slot.is_in(self.adata, self.key):
            raise KeyError(
                f"`.varm[{slot.name(self.key)!r}]` is missing, because the cells had no log-normalised expression. "
                f"Run `{self.result.made_by}` again with such values in `.X` or `layer`."
            )
        return np.asarray(slot.read(self.adata, self.key))


def named_groups[Kind: CellGroups](data: CellData, kind: type[Kind], key: str) -> NamedGroups[Kind]:
    """Fetch archetypes or subpopulations, unless they are stale."""
    result = read(adata := as_cells(data, key), kind, key)
    current = ordered_labels(adata, key, result.rows)[0]
    return NamedGroups(adata, result, current.names, current.codes)


def read_groups(data: CellData, key: str) -> NamedGroups[CellGroups]:
    """Fetch whichever of the two is under `key`."""
    adata = as_cells(data, key)
    is_archetypes = Archetypes.is_in(adata, key) or (key == "archetype" and key not in adata.uns)
    kind: type[CellGroups] = Archetypes if is_archetypes else Subpopulations
    return named_groups(adata, kind, key)


def with_archetypes(data: CellData, key: str) -> tuple[NamedGroups[Subpopulations], NamedGroups[Archetypes]]:
    """Return subpopulations, and the archetypes that they were found from."""
    subpopulations = named_groups(data, Subpopulations, key)
    return subpopulations, named_groups(subpopulations.adata, Archetypes, subpopulations.result.archetype_key)


def top_genes(groups: NamedGroups, n_genes: int | None, names: pd.Index | None = None) -> list[np.ndarray]:
    """Return the positions of each group's markers, the best first. A lone group has none."""
    check_count("n_genes", n_genes, optional=True)
    names = groups.adata.var_names if names is None else names
    ranked = []
    for scores in groups.per_gene(CellGroups.specificity).T:
        order = np.argsort(-scores, kind="stable")
        ranked.append(order[(scores[order] > 0) & (len(groups.names) > 1) & ~names[order].duplicated()][:n_genes])
    return ranked


def recipes(adata: AnnData) -> list[Recipe]:
    """Return each run of `pp.recipe_premnas`, whose choices later steps use by default."""
    return [Recipe.load(adata, key) for key in Recipe.keys_in(adata)]
