"""Find the specimens to draw."""

from anndata import AnnData

from .. import get
from .._storage import companion
from .._storage.companion import is_rna_share
from .._storage.messages import listed
from .._storage.results import Record

GROUP = "phemd_group"


def as_specimens(adata: AnnData, key: str) -> AnnData:
    """Return the companion, given either it or the cells."""
    # Cells with a result under any key, so that a wrong `key` is reported as such.
    holds_cells = any(companion.is_cells(adata, stored) for stored in adata.uns)
    return get.specimens(adata, key) if holds_cells else adata


def measured(specimens: AnnData) -> str:
    """Say what the fractions are shares of, for an axis."""
    return "RNA" if is_rna_share(specimens) else "cells"


def deconvolution_record(specimens: AnnData, attribute: str, needed: list[str]) -> Record:
    """Return the record of a deconvolution, which must still have the `needed` entries of an attribute."""
    if not isinstance(specimens, AnnData):
        raise TypeError(f"Expected the AnnData that `ph.tl.deconvolve` returns, not a {type(specimens).__name__}.")
    if "deconvolution" not in specimens.uns:
        raise KeyError("`.uns['deconvolution']` is missing. Pass the AnnData that `ph.tl.deconvolve` returns.")
    if missing := [name for name in needed if name not in getattr(specimens, attribute)]:
        raise KeyError(f"`.{attribute}` lacks {listed(missing)}. Run `ph.tl.deconvolve` again.")
    return dict(specimens.uns["deconvolution"])
