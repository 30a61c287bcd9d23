"""Find and check what a plot is to draw."""

import pandas as pd
from anndata import AnnData

from scphemd import get
from scphemd._data.mudata import CellData
from scphemd._results import Cohort, Deconvolution, Groups, as_cells, companion, read_fit
from scphemd._results.companion import is_rna_share
from scphemd._specimens.table import stored_table
from scphemd._utils import listed

GROUP = Groups.column.name()


def as_specimens(adata: CellData, key: str) -> AnnData:
    """Return the companion, given either it or the cells."""
    return adata if isinstance(adata, AnnData) and not companion.holds_cells(adata) else get.specimens(adata, key)


def as_fitted(adata: CellData, key: str) -> AnnData:
    """Return the companion; of cells, the one that was fitted, whatever has become of them since."""
    if isinstance(adata, AnnData) and not companion.holds_cells(adata):
        return adata
    return stored_table(read_fit(as_cells(adata, key), Cohort, key))


def measured(specimens: AnnData) -> str:
    """Say what the fractions are shares of, for an axis."""
    return "RNA" if is_rna_share(specimens) else "cells"


def deconvolution_record(specimens: AnnData, attribute: str, needed: list[str]) -> Deconvolution:
    """Return the record of a deconvolution, which must still have the `needed` entries of an attribute."""
    if not isinstance(specimens, AnnData):
        raise TypeError(f"Expected the AnnData that `ph.tl.deconvolve` returns, not a {type(specimens).__name__}.")
    if not companion.is_bulk(specimens):
        raise KeyError("`.uns['deconvolution']` is missing. Pass the AnnData that `ph.tl.deconvolve` returns.")
    if missing := [name for name in needed if name not in getattr(specimens, attribute)]:
        raise KeyError(f"`.{attribute}` lacks {listed(missing)}. Run `ph.tl.deconvolve` again.")
    return Deconvolution.from_dict(specimens.uns[Deconvolution.fixed_key])


def check_table(table: pd.DataFrame, columns: list[str], made_by: str, *, allow_empty: bool = False) -> None:
    """Require a table with rows, and with the columns that the plot uses."""
    if not isinstance(table, pd.DataFrame):
        raise TypeError(f"Expected the DataFrame that `{made_by}` returns, not a {type(table).__name__}.")
    if missing := [name for name in columns if name not in table.columns]:
        raise KeyError(f"The table lacks {listed(missing)}. Pass the DataFrame that `{made_by}` returns.")
    if table.empty and not allow_empty:
        raise ValueError("The table has no rows: nothing was found, or none was selected.")
