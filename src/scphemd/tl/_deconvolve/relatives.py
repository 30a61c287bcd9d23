"""Types that are hard to tell apart, and reporting several types as one."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._core.deconvolution.signature import families, inseparable_pairs
from scphemd._data.columns import text_array
from scphemd._results import Deconvolution, TypeProfiles
from scphemd._utils import listed


def membership(names: np.ndarray, types: Mapping[str, str] | pd.Series | None) -> pd.DataFrame:
    """Return the reference's types × the reported ones: 1 where the first is part of the second."""
    if not isinstance(types, Mapping | pd.Series | None):
        raise TypeError(f"`types` must be a dict or a Series from types to new names, not a {type(types).__name__}.")
    renamed = {} if types is None else {str(old): str(new) for old, new in types.items() if pd.notna(new)}
    if strange := [name for name in renamed if name not in names]:
        raise KeyError(f"`types` names {listed(strange)}, but the reference has {listed(names)}.")
    codes, reported = pd.factorize(text_array([renamed.get(name, name) for name in names]))
    if len(reported) < 2:
        raise ValueError("`types` gives all types one name, whose share is 1. Keep two or more apart.")
    return pd.DataFrame(np.eye(len(reported))[codes], names, reported)


def summed_signature(signature: TypeProfiles, members: pd.DataFrame) -> TypeProfiles:
    """Return the mean profile, its error and the RNA content of each reported type, as if its members were pooled."""
    names, content = text_array(members.columns), signature.rna_content
    cells = members.to_numpy() * (1 if signature.n_cells is None else signature.n_cells[:, None])
    cells = cells / cells.sum(axis=0)
    rna = cells * (1 if content is None else content[:, None])
    parts = rna / rna.sum(axis=0)
    statistics = {"mean": signature.statistics["mean"] @ parts}
    if signature.n_cells is not None and "variance" in signature.statistics:
        # That of sampling alone: a donor moves all types together, which sets none apart from another.
        statistics["error"] = (signature.statistics["variance"] / signature.n_cells) @ parts**2
    summed = TypeProfiles(signature.var, names, statistics, None, None if content is None else rna.sum(axis=0))
    if signature.follows is None:
        return summed
    # Adding a group to others is the remedy for a technical split.
    follows = np.where(members.sum() == 1, signature.follows[members.to_numpy().argmax(axis=0)], "")
    return replace(summed, follows=text_array(follows) if any(follows) else None)


def sum_stored_truth(specimens: AnnData, members: pd.DataFrame, slots: tuple[str, ...]) -> None:
    """Add up the known fractions of simulated mixtures as their estimates were."""
    if "true_groups" in specimens.uns:
        reported = members.idxmax(axis=1)
        codes, names = pd.factorize(text_array([reported.get(name, name) for name in specimens.uns["true_groups"]]))
        specimens.uns["true_groups"] = text_array(names)
        for slot in set(slots).intersection(specimens.obsm):
            specimens.obsm[slot] = specimens.obsm[slot] @ np.eye(len(names))[codes]


def describe_relatives(design: np.ndarray, names: np.ndarray) -> pd.DataFrame:
    """Return each type's `family` and the type it is `inseparable_from`, on the markers of `design`."""
    twins, groups = inseparable_pairs(design.T), families(design.T)
    var = pd.DataFrame(index=names)
    var["family"] = pd.Categorical([" + ".join(names[groups == group]) for group in groups])
    var["inseparable_from"] = pd.Categorical.from_codes(
        np.where(twins.any(axis=1), twins.argmax(axis=1), -1), var.index
    )
    return var


def unresolved_families(specimens: AnnData) -> list[str]:
    """Name the families, other than identical types, whose members' intervals are wider than their shares."""
    widths = Deconvolution.upper.read(specimens) - Deconvolution.lower.read(specimens)
    doubt = pd.Series(np.nansum(widths - specimens.X, axis=0), specimens.var_names)
    related = specimens.var["family"].duplicated(keep=False) & specimens.var["inseparable_from"].isna()
    totals = doubt[related].groupby(specimens.var["family"], observed=True).sum()
    return list(totals.index[totals > 0])
