"""Find the specimens to draw."""

from anndata import AnnData

from .. import get
from .._storage import companion

GROUP = "phemd_group"


def as_specimens(adata: AnnData, key: str) -> AnnData:
    """Return the companion, given either it or the cells."""
    # Cells with a result under any key, so that a wrong `key` is reported as such.
    holds_cells = any(companion.is_cells(adata, stored) for stored in adata.uns)
    return get.specimens(adata, key) if holds_cells else adata
