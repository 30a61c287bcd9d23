"""Flow and mass cytometry files."""

from collections.abc import Iterable, Mapping
from typing import Literal

import pandas as pd
from anndata import AnnData

from scphemd._utils import check_count, listed, warn
from scphemd.io._files import PathLike

from .channel_alignment import align
from .channel_values import judged
from .fcs import describe, events
from .panel import read_panel
from .specimen_files import cell_matrix, cell_table, describe_files, list_files
from .spillover import compensations


def read_fcs(
    paths: PathLike | Iterable[PathLike],
    *,
    metadata: PathLike | pd.DataFrame | None = None,
    panel: PathLike | pd.DataFrame | None = None,
    compensate: bool | pd.DataFrame | None = None,
    rename: Mapping[str, str] | None = None,
    dataset: int | None = None,
    decimal: Literal[".", ","] | None = None,
) -> AnnData:
    """Read FCS files, one a specimen, into one AnnData of cells × channels.

    Parameters
    ----------
    paths
        A file, a list of files, or a folder, whose `.fcs` and `.lmd` files are read.
    metadata
        A table with a row for each file, named in a column `file` with or without its extension. A column `specimen`
        names the specimens, which otherwise take their files' names.
    panel
        A table with a row for each `channel`, and any of the columns `marker`, `role` and `cofactor`; CATALYST's names
        for them are read too. Only its markers are analysed. Those with the role `"lineage"` make the subtypes, and
        those with `"state"` are tested within them. See :doc:`/cytometry` for the other roles.
    compensate
        None applies each file's own spillover matrix, and refuses if only some files have one or if they may be
        compensated already. True applies the matrices in those cases too, and False keeps the stored values. A
        DataFrame of fluorochromes × detectors, both named by channel, is applied to every file.
    rename
        New marker names, by channel or by marker. Applied before the files are aligned.
    dataset
        Which data set of each file to read, from 0. None reads the first, and warns if there are more.
    decimal
        The decimal mark of `metadata` and `panel`, where their numbers leave it open.

    Returns
    -------
    Cells, with linear float32 intensities of the channels that all files share. `obs` has `specimen`, `file` and the
    metadata. `var` has `channel`, `kind`, `analysed` (true for markers) and `compensated`, and from a panel
    `role` and `cofactor`.

    Examples
    --------
    >>> import flowio, pathlib, tempfile, scphemd as ph
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     with open(pathlib.Path(folder, "A1.fcs"), "wb") as file:
    ...         _ = flowio.create_fcs(file, [1, 20, 2, 30], ["Time", "Nd142Di"], ["Time", "142Nd_CD19"])
    ...     cells = ph.io.read_fcs(folder)
    >>> cells.var["analysed"].to_dict()
    {'Time': False, 'CD19': True}
    """
    check_count("dataset", dataset, 0, optional=True)
    files = {name: describe(path, dataset or 0) for name, path in list_files(paths, (".fcs", ".lmd"), metadata).items()}
    unread = [reason for data in files.values() for reason in data.unread]
    if dataset is None and (several := [name for name, data in files.items() if data.has_next]):
        unread.append(f"Read only the first of several data sets in {listed(several)}. Choose one with `dataset`.")
    rows = describe_files(list(files), metadata, decimal)
    counts = {name: data.n_events for name, data in files.items()}
    if not (files := {name: data for name, data in files.items() if data.n_events}):
        raise ValueError(f"There are no cells in {listed(counts)}. Export them again.")
    if empty := [name for name in counts if name not in files]:
        unread.append(f"Left out {listed(empty)}, with no cells.")
    if unread:
        warn(" ".join(unread))
    columns = {name: tuple(parameter.column for parameter in data.parameters) for name, data in files.items()}
    var, positions = align(columns, rename, None if panel is None else read_panel(panel, decimal))
    corrections = compensations(list(files.values()), compensate)

    values = cell_matrix(sum(counts.values()), len(var))
    start, compensated = 0, set()
    for data, kept, correction in zip(files.values(), positions, corrections, strict=True):
        if correction:
            compensated |= {i for i, column in enumerate(kept) if column in correction.columns}
        for block in events(data):
            if correction:
                block[:, correction.columns] = block[:, correction.columns] @ correction.inverse
            values[start : start + len(block)] = block[:, kept]
            start += len(block)
    var["compensated"] = [i in compensated for i in range(len(var))]
    var = judged(var, values, [counts[name] for name in files], by_values=panel is None)
    return AnnData(values, obs=cell_table(rows, counts), var=var)
