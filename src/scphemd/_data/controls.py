"""Reading which cells or specimens are the sample that every batch holds."""

from collections.abc import Mapping

import pandas as pd
from anndata import AnnData

from .columns import Labels, column, recoded, text_array
from .design import as_list

type Control = Mapping[str, object]


def control_labels(adata: AnnData, control: Control) -> Labels:
    """Give each row the code of its reference sample, or -1. A sample that no row has keeps its name."""
    if not isinstance(control, Mapping) or len(control) != 1:
        raise ValueError(
            f"`control` must name one column and its value, such as `{{'donor': 'volunteer1'}}`, not {control!r}."
        )
    ((name, wanted),) = control.items()
    names = pd.Index(text_array(as_list(wanted))).unique()
    if names.empty:
        raise ValueError(f"`control` names no value of `obs[{name!r}]`. Name at least one.")
    codes, present = pd.factorize(column(adata, name, "control"))
    return Labels(recoded(codes, names.get_indexer(pd.Index(text_array(present)))), text_array(names))
