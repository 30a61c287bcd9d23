"""The pathways that set each group of cells apart."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
from scipy import stats

from scphemd._data.columns import text_array
from scphemd._data.genes import closest_names
from scphemd._data.mudata import CellData
from scphemd._results import read_signature
from scphemd._results.reference import technical_doubts
from scphemd._utils import check_count, listed, warn

MIN_EXPRESSION = 10.0  # per million in some group; fainter genes could not have been found to be markers
MIN_FOLD = 1.25
MARKER_FDR = 0.01
MIN_SET_SIZE = 5


def pathways(
    adata: CellData,
    gene_sets: pd.DataFrame | Mapping[str, Iterable[str]],
    *,
    n_markers: int = 300,
    key: str = "signature",
) -> pd.DataFrame:
    """Test which sets of genes are over-represented among the markers of each subpopulation, archetype or other group.

    A group's markers are the genes with the highest fold change over the mean of the other groups, among those that
    are a quarter higher and pass Wilcoxon's test at a false discovery rate of 1%. decoupler compares them with all
    expressed genes by Fisher's exact test. It needs `pip install "scphemd[pathways]"`.

    Parameters
    ----------
    adata
        Cells, as an AnnData or a MuData, on which :func:`~scphemd.tl.signature` has run. Its `groupby` sets the
        groups, such as "subpopulation" or "archetype".
    gene_sets
        The genes of each pathway; or a table with the columns `source` and `target`, like `decoupler.op.hallmark()`.
        Rows with a negative `weight` are left out. Genes are matched through any column of `var`.
    n_markers
        The most markers to take for a group.
    {signature_key}

    Returns
    -------
    A row for each `group` and each `pathway` with five or more expressed genes, the most significant first: its
    `n_genes`, the `markers` among them, the `log_odds`, the `pvalue`, and the `qvalue` over all rows. If a
    subpopulation follows a technical property, `follows` names it.

    Examples
    --------
    >>> import scphemd as ph
    >>> cells = ph.datasets.cell_line(600, n_genes=900)
    >>> ph.tl.signature(cells, "true_subpopulation")
    >>> planted = {"program": cells.var_names[cells.var["true_marker_of"] == "S2"]}
    >>> ph.get.pathways(cells, planted).loc[0, "group"]
    'S2'
    """
    try:
        import decoupler
    except ImportError as error:
        raise ImportError('`pathways` uses decoupler. Run `pip install "scphemd[pathways]"`.') from error

    check_count("n_markers", n_markers)
    signature, links = read_signature(adata, key), _links(gene_sets)
    if "wilcoxon" not in signature.statistics:
        raise TypeError("`adata` must be cells, since a table does not say which differences are significant.")
    (source, names), (_, targets) = closest_names(signature.var, links.set_index("target")[[]])
    expressed = (signature.statistics["mean"].max(axis=1) >= MIN_EXPRESSION) & (names != "") & ~names.duplicated()
    net = links.assign(target=targets)[targets.isin(names[expressed])].drop_duplicates()
    net = net[net.groupby("source")["target"].transform("size") >= MIN_SET_SIZE]
    if net.empty:
        raise ValueError(
            f"No set has {MIN_SET_SIZE} expressed genes. `gene_sets` has {listed(links['target'], 3)}, and `{source}` "
            f"has {listed(names, 3)}. Put the same kind in a column of `.var`; `ph.get.gene_symbols` translates them."
        )
    means, scores = (signature.statistics[name][expressed] for name in ("mean", "wilcoxon"))
    folds = (means + 1) / ((means.sum(axis=1, keepdims=True) - means) / (means.shape[1] - 1) + 1)
    passes = (stats.false_discovery_control(stats.norm.sf(scores), axis=0) < MARKER_FDR) & (folds >= MIN_FOLD)
    members, tables = net.groupby("source")["target"], []
    for position, group in enumerate(signature.names):
        best = np.argsort(-folds[:, position], kind="stable")
        markers = names[expressed][best[passes[best, position]][:n_markers]]
        tested = decoupler.mt.query_set(list(markers), net, n_bg=len(means), tmin=MIN_SET_SIZE).set_index("source")
        columns = {
            "group": group,
            "n_genes": members.size(),
            "markers": pd.Series({name: ", ".join(markers[markers.isin(genes)]) for name, genes in members}),
            "log_odds": tested["stat"] if len(markers) else np.nan,
            "pvalue": tested["pval"],
        }
        tables.append(pd.DataFrame(columns).rename_axis("pathway").reset_index())
    table = pd.concat(tables)[["group", "pathway", "n_genes", "markers", "log_odds", "pvalue"]]
    table["qvalue"] = stats.false_discovery_control(table["pvalue"].clip(upper=1))
    if signature.follows is not None:
        table["follows"] = table["group"].map(dict(zip(signature.names, signature.follows, strict=True)))
        warn(*technical_doubts(signature.names, signature.follows))
    return table.sort_values("pvalue", kind="stable", ignore_index=True)


def _links(gene_sets: pd.DataFrame | Mapping[str, Iterable[str]]) -> pd.DataFrame:
    if isinstance(gene_sets, Mapping):
        pairs = [(name, gene) for name, genes in gene_sets.items() for gene in genes]
        gene_sets = pd.DataFrame(pairs, columns=["source", "target"])
    if not isinstance(gene_sets, pd.DataFrame) or not {"source", "target"} <= set(gene_sets.columns):
        raise TypeError("`gene_sets` must be a dict of lists of genes, or a DataFrame with `source` and `target`.")
    if "weight" in gene_sets.columns:
        gene_sets = gene_sets[gene_sets["weight"] > 0]
    return pd.DataFrame({name: text_array(gene_sets[name]) for name in ("source", "target")})
