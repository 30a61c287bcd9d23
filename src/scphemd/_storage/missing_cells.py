"""The record of a companion that counts its missing cells as a subtype."""

from copy import deepcopy

import numpy as np
from anndata import AnnData

from . import companion
from .results import is_record

WITH_YIELD = "with_yield"


def counts_missing(specimens: AnnData) -> bool:
    """Say whether the specimens come from `tl.with_yield`."""
    return is_record(specimens, WITH_YIELD, WITH_YIELD)


def missing_subtype(specimens: AnnData) -> np.ndarray:
    """Mark the subtype that stands for the missing cells, if there is one."""
    if not counts_missing(specimens):
        return np.zeros(specimens.n_vars, bool)
    return np.asarray(companion.fitted_names(specimens) == specimens.uns[WITH_YIELD]["params"]["name"])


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
