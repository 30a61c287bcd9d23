"""Matching LINCS metadata to the ids of a matrix, and choosing its wells and genes."""

from collections.abc import Sequence
from difflib import get_close_matches

import numpy as np
import pandas as pd

from scphemd._utils import listed, warn
from scphemd.io._files import PathLike, existing
from scphemd.io._gct.read import Names, Source, made_unique, requested
from scphemd.io._tables import metadata as _metadata
from scphemd.io._tables.metadata import labels
from scphemd.io._tables.text import plain, read_table
from scphemd.io._tables.workbook import report_dates

from .columns import GENE_IDS, PROFILE_IDS, gene_columns, well_columns, with_quantities

_N_LANDMARKS = 978
type Info = PathLike | pd.DataFrame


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


def choose_wells(
    source: Source, inst_info: Info | None, cell_line: Names | None, drugs: Names | None
) -> tuple[np.ndarray, pd.DataFrame]:
    """Return the positions of the wells asked for, and their metadata."""
    ids, where = source.sample_ids, str(source.path)
    if inst_info is None:
        table = well_columns(source.obs(np.arange(len(ids))))
    else:
        table = well_columns(keyed_table(inst_info, "inst_info", PROFILE_IDS, ids, where))
        where = origin(inst_info, "inst_info")
    held = table.index.isin(ids)
    chosen = np.ones(len(table), dtype=bool)
    if cell_line is not None:
        chosen &= _matching(table[["cell_line"]], held, "cell_line", cell_line, str(source.path))
    if drugs is not None:
        scope = f"{source.path}" + ("" if cell_line is None else " for that `cell_line`")
        treated = chosen & _matching(table[["perturbation", "perturbation_id"]], held & chosen, "drugs", drugs, scope)
        kinds = table["perturbation_type"]
        control = kinds.isin([kind for kind in kinds.cat.categories if kind.casefold().startswith("ctl_")])
        controls = chosen & (control & table["plate"].isin(table["plate"][treated & held].unique())).to_numpy()
        if not (controls & held).any():
            warn(f"{source.path} has no control wells (ctl_*) on the plates of `drugs`. They may be in another file.")
        chosen = treated | controls

    selecting = cell_line is not None or drugs is not None
    if len(undescribed := ids[~ids.isin(table.index)]):
        outcome = "cannot be selected, and are left out" if selecting else "are kept, with missing metadata"
        warn(
            f"{len(undescribed):,} of the {len(ids):,} profiles in {source.path} are not in {where}: "
            f"{listed(undescribed, 3)}. They {outcome}. The table has ids such as {listed(table.index[:3])}; "
            "check that it is complete and of the same release."
        )
    if len(absent := table.index[chosen & ~held]):
        warn(
            f"{len(absent):,} profiles in {where} are not in {source.path}: {listed(absent, 3)}. "
            "That is expected if the matrix is one part of a release."
        )
    rows = np.flatnonzero(ids.isin(table.index[chosen])) if selecting else np.arange(len(ids))
    return rows, with_quantities(aligned(table, ids[rows]), where)


def _matching(columns: pd.DataFrame, among: np.ndarray, argument: str, names: Names, scope: str) -> np.ndarray:
    """Mark the rows with one of the names, in any letter case. Each name must occur `among` the rows that count."""
    known = {name.casefold(): name for _, column in columns.items() for name in column[among].dropna().unique()}
    if not known:
        raise ValueError(f"`{argument}` needs metadata that the profiles in {scope} lack. Pass it as `inst_info=`.")
    wanted = {name.casefold(): name for name in requested(argument, names)}
    if absent := [name for name in wanted if name not in known]:
        close = [known[match] for name in absent[:3] for match in get_close_matches(name, known)]
        raise KeyError(
            f"`{argument}`: there is no {listed(wanted[name] for name in absent)} in {scope}. "
            f"Choose from names such as {listed(close or known.values())}."
        )
    marks = [
        column.isin([name for name in column.cat.categories if name.casefold() in wanted])
        for _, column in columns.items()
    ]
    return np.any(marks, axis=0)


def origin(info: Info, argument: str) -> str:
    """Name a table in a message."""
    return f"`{argument}`" if isinstance(info, pd.DataFrame) else f"`{argument}` ({info})"


def keyed_table(info: Info, argument: str, keys: Sequence[str], ids: pd.Index, matrix: str) -> pd.DataFrame:
    """Return the whole table, indexed by the first of its id columns that has some of `ids`."""
    table = info if isinstance(info, pd.DataFrame) else read_table(existing(info, argument), keys)
    # A Level 5 table lists the Level 3 wells behind each signature in distil_id; that is not what its rows are.
    names = [plain(name) for name in table.columns]
    present = [key for key in keys if key in names and not (key == "distil_id" and "sig_id" in names)]
    candidates = [table.iloc[:, names.index(key)] for key in present]
    # Row numbers must not be taken for Entrez ids.
    if table.index.dtype.kind not in "iu" or plain(table.index.name) in keys:
        candidates.append(table.index.to_series())
    if not candidates:
        raise ValueError(f"`{argument}` needs the ids in a column or an index named one of {listed(keys)}.")
    for candidate in candidates:
        index = _metadata.ids(candidate)
        if not index.isin(ids).any():
            index = _metadata.ids(_metadata.without_point(index.to_series()))
        if index.isin(ids).any():
            break
    else:
        raise ValueError(
            f"{origin(info, argument)} shares no id with {matrix}. The matrix has {listed(ids, 3)}; the table has "
            f"{listed(_metadata.ids(candidates[0]), 3)}. Use the table of the same LINCS release and level."
        )
    table = _metadata.frame(table.items(), index, np.arange(len(index)))
    if index.has_duplicates:
        table = table[~table.reset_index(allow_duplicates=True).duplicated().to_numpy()]
        conflicts = table.index[table.index.duplicated()].intersection(ids)
        if len(conflicts):
            raise ValueError(f"{origin(info, argument)} has rows that disagree for {listed(conflicts)}. Keep one each.")
        table = table[~table.index.duplicated()]
    return table


def aligned(table: pd.DataFrame, ids: pd.Index) -> pd.DataFrame:
    """Return a row for each id, of missing values where the table has none, in types that can be stored."""
    result = table.reindex(ids)
    for name, column in result.items():
        if isinstance(column.dtype, pd.CategoricalDtype):
            result[name] = column.cat.remove_unused_categories()
        elif table[name].dtype == bool and column.hasnans:
            result[name] = column.eq(True) if name == "landmark" else column.astype("boolean")
    return result
