"""Choosing and naming the genes of a LINCS matrix."""

import numpy as np
import pandas as pd

from scphemd._utils.messages import listed, warn
from scphemd.io._gct.read import Source, made_unique
from scphemd.io._tables.metadata import labels
from scphemd.io._tables.spreadsheet import report_dates

from .columns import GENE_IDS, gene_columns
from .join import Info, aligned, keyed_table, origin

_N_LANDMARKS = 978


def choose_genes(source: Source, gene_info: Info | None, landmarks: bool) -> tuple[np.ndarray, pd.DataFrame]:
    """Return the positions of the genes asked for, and their metadata under their symbols."""
    ids, columns = source.gene_ids, np.arange(len(source.gene_ids))
    var = gene_columns(source.var(columns), str(source.path))
    entrez = pd.Series(ids.where(ids.str.fullmatch(r"\d+")), dtype=object).to_numpy()
    if "gene_id" in var:
        entrez = np.where(var["gene_id"].isna(), entrez, var["gene_id"].astype(object))
    if gene_info is not None:
        # Older files have probe ids for rows, and the Entrez ids in their metadata.
        by_entrez = pd.Index(np.where(pd.isna(entrez), ids, entrez), dtype=str)
        table = keyed_table(gene_info, "gene_info", GENE_IDS, by_entrez.append(ids), str(source.path))
        where = origin(gene_info, "gene_info")
        table = gene_columns(table, where)
        keys = ids.where(ids.isin(table.index), by_entrez)
        var = aligned(table, keys)
        _report_overlap(source, table, keys, where, landmarks)
        if "gene_id" in var:
            entrez = np.where(var["gene_id"].isna(), entrez, var["gene_id"].astype(object))
    if not pd.isna(entrez).all():
        var["gene_id"] = labels(entrez).astype(str if not pd.isna(entrez).any() else "category")
    var.index = _names(var, ids)
    if landmarks:
        if "landmark" not in var or not var["landmark"].any():
            raise ValueError(
                f"No gene of {source.path} is marked as a landmark. "
                "For `landmarks=True`, pass `gene_info=` with a column pr_is_lm or feature_space."
            )
        columns = columns[var["landmark"]]
    return columns, aligned(var, var.index[columns])


def _report_overlap(source: Source, table: pd.DataFrame, keys: pd.Index, where: str, landmarks: bool) -> None:
    unknown = keys[~keys.isin(table.index)]
    unused = table.index[~table.index.isin(keys)]
    if landmarks and "landmark" in table:
        if len(absent := unused[table["landmark"][unused]]):
            warn(f"{len(absent):,} landmark genes of {where} are not in {source.path}: {listed(absent, 3)}.")
    # Where the table lists every landmark, a gene that it lacks was not asked for.
    if len(unknown) and not (landmarks and "landmark" in table and table["landmark"].sum() >= _N_LANDMARKS):
        outcome = "are left out" if landmarks else "keep their ids as names"
        warn(
            f"{len(unknown):,} of the {len(keys):,} genes in {source.path} are not in {where}: {listed(unknown, 3)}. "
            f"They {outcome}. Ids only in the table: {listed(unused, 3)}."
        )


def _names(var: pd.DataFrame, ids: pd.Index) -> pd.Index:
    names = ids.to_numpy(object)
    if "gene_symbol" in var:
        report_dates(var["gene_symbol"].cat.categories.tolist(), "the table of genes")
        names = np.where(var["gene_symbol"].isna(), names, var["gene_symbol"].astype(object))
    # Of genes that share a symbol, a measured one keeps it.
    order = np.argsort(~var["landmark"].to_numpy(), kind="stable") if "landmark" in var else np.arange(len(var))
    return made_unique(names[order])[np.argsort(order)]
