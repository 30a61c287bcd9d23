"""Finding gene names, wherever the user keeps them."""

from collections.abc import Callable, Iterator

import pandas as pd


def name_columns(var: pd.DataFrame) -> Iterator[tuple[str, pd.Index]]:
    """Yield the index and each text column of `var`, with how a user would refer to it."""
    yield "var_names", pd.Index(var.index.astype(str))
    for name in var.columns:
        values = var[name]
        if pd.api.types.is_string_dtype(values.dtype) or isinstance(values.dtype, pd.CategoricalDtype):
            yield f"var[{name!r}]", pd.Index(values.astype(object).fillna("").astype(str))


def comparable(names: pd.Index) -> pd.Index:
    """Remove what does not tell genes apart: letter case, stray spaces and Ensembl's version suffix."""
    return names.str.strip().str.upper().str.replace(r"^(ENS[A-Z]*\d+)\.\d+$", r"\1", regex=True)


def best_names(var: pd.DataFrame, score: Callable[[pd.Index], int]) -> pd.Index:
    """Return the comparable names that score highest; the index wins a tie."""
    return max((comparable(names) for _, names in name_columns(var)), key=score)
