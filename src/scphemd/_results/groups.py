"""Reading archetypes and subpopulations from the cells they were learned on."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._data.columns import Labels, codes_like, recoded, relabelling, text_array
from scphemd._data.mudata import CellData
from scphemd._utils import check_count

from .deconvolution_results import Signature
from .dependencies import CELLS, read, require_unchanged
from .handler import as_cells
from .record import Slot, fingerprint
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


def present_groups(adata: AnnData, result: CellGroups | Signature, column: str) -> Labels:
    """Return the cells' groups as they were stored, under their present names if those still tell them apart."""
    labelled, names = pd.factorize(adata.obs[column]) if column in adata.obs.columns else (np.full(adata.n_obs, -1), [])
    if result.codes.is_in(adata, result.key):
        codes = np.nan_to_num(np.asarray(result.codes.read(adata, result.key))[:, 0], nan=-1).astype(np.int32)
    elif result.inputs.get(CELLS.name) == fingerprint(adata.obs_names):  # formats 1 and 2 have no codes
        codes = codes_like(labelled, result.rows)[:, 0].astype(np.int32)
    else:
        codes = recoded(labelled, pd.Index(result.names).get_indexer(pd.Index(text_array(names))))
    if (into := relabelling(codes, labelled, len(result.names))) is not None:
        renamed = np.where(into >= 0, np.append(text_array(names), "")[into], result.names)
        if pd.Index(renamed).is_unique:
            return Labels(codes, renamed)
    return Labels(codes, result.names)


def named_groups[Kind: CellGroups](
    data: CellData, kind: type[Kind], key: str, *, to_extend: bool = True
) -> NamedGroups[Kind]:
    """Fetch archetypes or subpopulations. If they are `to_extend`, the cells and their values must be unchanged."""
    adata = as_cells(data, key)
    result = read(adata, kind, key) if to_extend else kind.load(adata, key)
    current = present_groups(adata, result, key)
    return NamedGroups(adata, result, current.names, current.codes)


def read_groups(data: CellData, key: str) -> NamedGroups[CellGroups]:
    """Fetch whichever of the two is under `key`, as it was stored."""
    adata = as_cells(data, key)
    is_archetypes = Archetypes.is_in(adata, key) or (key == "archetype" and key not in adata.uns)
    kind: type[CellGroups] = Archetypes if is_archetypes else Subpopulations
    return named_groups(adata, kind, key, to_extend=False)


def with_archetypes(
    data: CellData, key: str, *, to_extend: bool = True
) -> tuple[NamedGroups[Subpopulations], NamedGroups[Archetypes]]:
    """Return subpopulations, and the archetypes that they were found from, which must not have been replaced."""
    found = named_groups(data, Subpopulations, key, to_extend=to_extend)
    require_unchanged(found.adata, found.result, "archetypes")
    return found, named_groups(found.adata, Archetypes, found.result.archetype_key, to_extend=to_extend)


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
