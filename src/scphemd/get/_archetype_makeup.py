"""Which archetypes each subpopulation is made of."""

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.grouped import group_means
from .._storage.cells import takes_cells
from .._storage.groups import with_archetypes


@takes_cells
def archetype_makeup(adata: AnnData, key: str = "subpopulation") -> pd.DataFrame:
    """Return the mean weight of each archetype in each subpopulation, over all its cells.

    Parameters
    ----------
    adata
        Cells, as an AnnData or a MuData, on which :func:`~scphemd.tl.subpopulations` has run.
    key
        The `key_added` given to it.

    Returns
    -------
    Subpopulations × archetypes, with rows that sum to 1.

    Examples
    --------
    >>> import scphemd as ph
    >>> adata = ph.datasets.cell_line(300, n_genes=400)
    >>> ph.pp.recipe_premnas(adata, batch_key="clone", n_components=10)
    >>> ph.tl.archetypes(adata, k_max=6)
    >>> ph.tl.subpopulations(adata)
    >>> ph.get.archetype_makeup(adata).sum(axis=1).round(3).unique().tolist()
    [1.0]
    """
    subpopulations, archetypes = with_archetypes(adata, key)
    weights = np.asarray(adata.obsm[f"{archetypes.key}_weights"])
    return pd.DataFrame(
        group_means(weights, subpopulations.codes, len(subpopulations.names)),
        index=pd.Index(subpopulations.names, name=key),
        columns=pd.Index(archetypes.names, name=archetypes.key),
    )
