"""Finding gene names, wherever the user keeps them."""

import re
from collections.abc import Callable, Iterator
from itertools import product

import pandas as pd


def name_columns(var: pd.DataFrame) -> Iterator[tuple[str, pd.Index]]:
    """Yield the index and each column of `var` that may name genes, with how a user would refer to it."""
    yield "var_names", pd.Index(var.index.astype(str))
    for name in var.columns:
        values = var[name]
        is_text = pd.api.types.is_string_dtype(values.dtype) or isinstance(values.dtype, pd.CategoricalDtype)
        # Any other whole numbers, such as counts of cells, would pass for Entrez ids.
        if is_text or (pd.api.types.is_integer_dtype(values.dtype) and re.search(r"(?i)entrez|id$", str(name))):
            yield f"var[{name!r}]", pd.Index(values.astype(object).fillna("").astype(str))


def comparable(names: pd.Index) -> pd.Index:
    """Remove what does not tell genes apart: letter case, stray spaces and Ensembl's version suffix."""
    return names.str.strip().str.upper().str.replace(r"^(ENS[A-Z]*\d+)\.\d+$", r"\1", regex=True)


def best_names(var: pd.DataFrame, score: Callable[[pd.Index], int]) -> pd.Index:
    """Return the comparable names that score highest; the index wins a tie."""
    return max((comparable(names) for _, names in name_columns(var)), key=score)


def closest_names(var: pd.DataFrame, other: pd.DataFrame) -> tuple[tuple[str, pd.Index], tuple[str, pd.Index]]:
    """Return the pair of name columns, one of each table, with the most genes in common; the indexes win a tie."""
    left, right = ([(source, comparable(names)) for source, names in name_columns(table)] for table in (var, other))
    return max(product(left, right), key=lambda pair: len(set(pair[0][1].tolist()).intersection(pair[1][1].tolist())))


def numbered(names: pd.Index) -> pd.MultiIndex:
    """Tell repeated names apart by their order."""
    return pd.MultiIndex.from_arrays([names, pd.Series(names).groupby(names).cumcount()])
