"""The genes that mark archetypes and subpopulations, and which archetypes a subpopulation is made of."""

import numpy as np
import pandas as pd

from scphemd._core.common.grouped import group_means
from scphemd._data.mudata import CellData
from scphemd._results import Archetypes, CellGroups, as_cells, read_groups, top_genes, with_archetypes
from scphemd._utils import listed


def markers(
    adata: CellData, key: str = "subpopulation", *, n_genes: int | None = 50, gene_symbols: str | None = None
) -> pd.DataFrame:
    """Return the most specific genes of each subpopulation or archetype, as a tidy table.

    The table is a `net` as decoupler takes it: `dc.mt.ulm(data, net=table)`. Specificity (Mohammadi et al. 2020)
    ranks genes. It is no p-value, because the groups were found in the same data.

    Parameters
    ----------
    {with_groups, groups_key}
    n_genes
        The most genes for each group, or None for all. Genes with no specificity are left out, and of several genes
        with one name only the best is kept.
    gene_symbols
        The column of `var` whose names to show, in place of `var_names`.

    Returns
    -------
    A row for each group and marker, the best first, with these columns.

    `source`, `target`
        The group and the gene.
    `weight`
        The specificity: -log10 of a bound on the chance of so much expression in the group.
    `rank`
        The place within the group, from 1.
    `mean`, `difference`
        The group's mean log expression, and how far it exceeds the average of the other groups, each counted once.

    Examples
    --------
    >>> import scphemd as ph
    {learned_line}
    >>> list(ph.get.markers(adata, n_genes=10))
    ['source', 'target', 'weight', 'rank', 'mean', 'difference']
    """
    groups = read_groups(adata := as_cells(adata, key), key)
    if gene_symbols is not None and gene_symbols not in adata.var.columns:
        raise KeyError(f"`gene_symbols={gene_symbols!r}` is not in `.var`. Choose from: {listed(adata.var.columns)}.")
    names = adata.var_names
    if gene_symbols is not None:
        names = pd.Index(np.where(adata.var[gene_symbols].isna(), names, adata.var[gene_symbols].astype(str)))
    ranked = top_genes(groups, n_genes, names)
    genes = np.concatenate(ranked)
    codes = np.repeat(np.arange(len(ranked)), [len(top) for top in ranked])
    profiles = groups.per_gene(CellGroups.profiles)
    means = profiles[genes, codes]
    # A lone group has nothing to differ from.
    others = (profiles[genes].sum(axis=1) - means) / (len(ranked) - 1 or np.nan)
    return pd.DataFrame(
        {
            "source": groups.names[codes],
            "target": names[genes],
            "weight": groups.per_gene(CellGroups.specificity)[genes, codes],
            "rank": np.concatenate([np.arange(len(top)) + 1 for top in ranked]),
            "mean": means,
            "difference": means - others,
        }
    )


def archetype_makeup(adata: CellData, key: str = "subpopulation") -> pd.DataFrame:
    """Return the mean weight of each archetype in each subpopulation, over all its cells.

    Parameters
    ----------
    {with_subpopulations, run_key}

    Returns
    -------
    Subpopulations × archetypes, with rows that sum to 1.

    Examples
    --------
    >>> import scphemd as ph
    {learned_line}
    >>> ph.get.archetype_makeup(adata).sum(axis=1).round(3).unique().tolist()
    [1.0]
    """
    subpopulations, archetypes = with_archetypes(adata, key)
    weights = np.asarray(Archetypes.weights.read(archetypes.adata, archetypes.key))
    return pd.DataFrame(
        group_means(weights, subpopulations.codes, len(subpopulations.names)),
        index=pd.Index(subpopulations.names, name=key),
        columns=pd.Index(archetypes.names, name=archetypes.key),
    )
