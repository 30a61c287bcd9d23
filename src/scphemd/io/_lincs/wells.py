"""Choosing the wells of a LINCS matrix."""

from difflib import get_close_matches

import numpy as np
import pandas as pd

from scphemd._utils.messages import listed, warn
from scphemd.io._gct.read import Names, Source, requested

from .columns import PROFILE_IDS, well_columns, with_quantities
from .join import Info, aligned, keyed_table, origin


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
