"""Matching LINCS metadata to the ids of a matrix, and choosing its wells and genes."""

from difflib import get_close_matches

import numpy as np
import pandas as pd

from scphemd._utils import listed, warn
from scphemd.io._gct.read import Names, Source, made_unique, requested
from scphemd.io._tables.join import Info, aligned, keyed, origin, report_slips
from scphemd.io._tables.metadata import frame, labels
from scphemd.io._tables.spelling import report_dates

from .columns import GENE_IDS, PROFILE_IDS, failed, gene_columns, well_columns, with_quantities

_N_LANDMARKS = 978


def choose_genes(
    source: Source, gene_info: Info | None, landmarks: bool, decimal: str | None
) -> tuple[np.ndarray, pd.DataFrame]:
    """Return the positions of the genes asked for, and their metadata under their symbols."""
    ids, columns = source.gene_ids, np.arange(len(source.gene_ids))
    var = gene_columns(frame(source.gene_fields, ids), str(source.path))
    entrez = _known(var, "gene_id", ids.where(ids.str.fullmatch(r"\d+")).to_numpy(object))
    if gene_info is not None:
        # Older files have probe ids for rows, and the Entrez ids in their metadata.
        by_entrez, where = pd.Index(np.where(pd.isna(entrez), ids, entrez), dtype=str), origin(gene_info, "gene_info")
        table = keyed(gene_info, "gene_info", by_entrez.append(ids), GENE_IDS, decimal)
        table, keys = gene_columns(table, where), ids.where(ids.isin(table.index), by_entrez)
        _report_overlap(source, table, keys, where, landmarks)
        entrez = _known(var := aligned(table, keys), "gene_id", entrez)
    if not pd.isna(entrez).all():
        var["gene_id"] = labels(entrez).astype(str if not pd.isna(entrez).any() else "category")
    if "gene_symbol" in var:
        report_dates(var["gene_symbol"].cat.categories.tolist(), "the table of genes")
    # Of genes that share a symbol, a measured one keeps it.
    order = np.argsort(~var["landmark"].to_numpy(), kind="stable") if "landmark" in var else columns
    var.index = made_unique(_known(var, "gene_symbol", ids.to_numpy(object))[order])[np.argsort(order)]
    if landmarks:
        if "landmark" not in var or not var["landmark"].any():
            raise ValueError(f"{source.path} marks no landmarks. Pass `gene_info=` with pr_is_lm or feature_space.")
        columns = columns[var["landmark"]]
    return columns, aligned(var, var.index[columns])


def _report_overlap(source: Source, table: pd.DataFrame, keys: pd.Index, where: str, landmarks: bool) -> None:
    unknown, unused = keys[~keys.isin(table.index)], table.index[~table.index.isin(keys)]
    if landmarks and "landmark" in table and len(absent := unused[table["landmark"][unused]]):
        warn(f"{len(absent):,} landmark genes of {where} are not in {source.path}: {listed(absent, 3)}.")
    # Where the table lists every landmark, a gene that it lacks was not asked for.
    if len(unknown) and not (landmarks and "landmark" in table and table["landmark"].sum() >= _N_LANDMARKS):
        outcome = "are left out" if landmarks else "keep their ids as names"
        share = f"{len(unknown):,} of the {len(keys):,} genes in {source.path} are not in {where}"
        warn(f"{share}: {listed(unknown, 3)}. They {outcome}. Ids only in the table: {listed(unused, 3)}.")


def _known(var: pd.DataFrame, column: str, otherwise: np.ndarray) -> np.ndarray:
    return np.where(var[column].isna(), otherwise, var[column].astype(object)) if column in var else otherwise


def choose_wells(
    source: Source, inst_info: Info | None, cell_line: Names | None, drugs: Names | None, qc: bool, decimal: str | None
) -> tuple[np.ndarray, pd.DataFrame]:
    """Return the positions of the wells asked for, and their metadata."""
    ids, where = source.sample_ids, str(source.path)
    if inst_info is None:
        table = well_columns(frame(source.sample_fields, ids))
    else:
        table = well_columns(keyed(inst_info, "inst_info", ids, PROFILE_IDS, decimal))
        where = origin(inst_info, "inst_info")
    held, chosen = table.index.isin(ids), np.ones(len(table), dtype=bool)
    if cell_line is not None:
        chosen &= _matching(table[["cell_line"]], held, "cell_line", cell_line, str(source.path))
    if drugs is not None:
        scope = f"{source.path}" + ("" if cell_line is None else " for that `cell_line`")
        treated = chosen & _matching(table[["perturbation", "perturbation_id"]], held & chosen, "drugs", drugs, scope)
        control = table["perturbation_type"].str.startswith("ctl_", na=False)
        controls = chosen & (control & table["plate"].isin(table["plate"][treated & held].unique())).to_numpy()
        if not (controls & held).any():
            warn(f"{source.path} has no control wells (ctl_*) on the plates of `drugs`. They may be in another file.")
        chosen = treated | controls

    selecting = cell_line is not None or drugs is not None
    if len(undescribed := ids[~ids.isin(table.index)]):
        outcome = "cannot be selected, and are left out" if selecting else "are kept, with missing metadata"
        share = f"{len(undescribed):,} of the {len(ids):,} profiles in {source.path} are not in {where}"
        warn(f"{share}: {listed(undescribed, 3)}. They {outcome}. Check that the table is whole and of that release.")
    if len(absent := table.index[chosen & ~held]):
        warn(f"{len(absent):,} profiles in {where} are not in {source.path}: {listed(absent, 3)}. Is it only a part?")
    rows = np.flatnonzero(ids.isin(table.index[chosen])) if selecting else np.arange(len(ids))
    if qc and (bad := ids[rows].isin(table.index[failed(table)])).any():
        problem = f"{bad.sum():,} of the {len(rows):,} profiles have `qc_pass` 0: {listed(ids[rows][bad], 3)}"
        if bad.all():
            raise ValueError(f"{problem}. Pass `qc=False` to read them.")
        warn(f"{problem}. They are left out; `qc=False` keeps them.")
        rows = rows[~bad]
    obs = with_quantities(aligned(table, ids[rows]), where)
    report_slips(obs[["cell_line", "perturbation", "perturbation_id", "plate"]], where)
    return rows, obs


def _matching(columns: pd.DataFrame, among: np.ndarray, argument: str, names: Names, scope: str) -> np.ndarray:
    """Mark the rows with one of the names, in any letter case. Each name must occur `among` the rows that count."""
    known = {name.casefold(): name for _, column in columns.items() for name in column[among].dropna().unique()}
    if not known:
        raise ValueError(f"`{argument}` needs metadata that the profiles in {scope} lack. Pass it as `inst_info=`.")
    wanted = {name.casefold(): name for name in requested(argument, names)}
    if absent := [name for name in wanted if name not in known]:
        close = [known[match] for name in absent[:3] for match in get_close_matches(name, known)]
        lacking, choices = listed(wanted[name] for name in absent), listed(close or known.values())
        raise KeyError(f"`{argument}`: there is no {lacking} in {scope}. Choose from names such as {choices}.")
    spellings = [name for key in columns for name in columns[key].cat.categories if name.casefold() in wanted]
    return columns.isin(spellings).any(axis=1).to_numpy()
