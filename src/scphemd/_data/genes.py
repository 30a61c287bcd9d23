"""Finding and matching gene names, wherever the user keeps them."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from scipy import sparse

from scphemd._utils import listed, warn

from .columns import text_array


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


def best_names(var: pd.DataFrame, score: Callable[[pd.Index], int | np.integer]) -> pd.Index:
    """Return the comparable names that score highest; the index wins a tie."""
    return max((comparable(names) for _, names in name_columns(var)), key=score)


def closest_names(var: pd.DataFrame, other: pd.DataFrame) -> tuple[tuple[str, pd.Index], tuple[str, pd.Index]]:
    """Return the pair of name columns, one of each table, with the most genes in common; the indexes win a tie."""
    left, right = (
        [(source, comparable(names)) for source, names in _without_numbering(table)] for table in (var, other)
    )
    return max(product(left, right), key=lambda pair: len(set(pair[0][1].tolist()).intersection(pair[1][1].tolist())))


def _without_numbering(var: pd.DataFrame) -> list[tuple[str, pd.Index]]:
    """Leave out columns that only number the rows, unless there is nothing else: any two such would match."""
    columns = list(name_columns(var))
    numberings = [pd.RangeIndex(start, start + len(var)).astype(str) for start in (0, 1)]
    return [pair for pair in columns if not any(map(pair[1].equals, numberings))] or columns


def numbered(names: pd.Index) -> pd.MultiIndex:
    """Tell repeated names apart by their order."""
    return pd.MultiIndex.from_arrays([names, pd.Series(names).groupby(names).cumcount()])


@dataclass(frozen=True)
class SharedGenes:
    """The genes that a reference and other data have in common, and for each side the matrix that sums to them."""

    names: np.ndarray
    reference: sparse.csr_array
    other: sparse.csr_array
    report: dict[str, object]


def measured_genes(var: pd.DataFrame) -> np.ndarray | None:
    """Return the mask of L1000's landmarks, from which its other genes are only inferred; None for other platforms."""
    if "landmark" not in var.columns or not pd.api.types.is_bool_dtype(var["landmark"].dtype):
        return None
    measured = var["landmark"].to_numpy(dtype=bool, na_value=False)
    return measured if measured.any() else None


def share_genes(
    reference: pd.DataFrame, other: pd.DataFrame, argument: str, minimum: int, usable: np.ndarray | None = None
) -> SharedGenes:
    """Match two tables of genes by their closest name columns, and say what it took. `usable` masks the other's."""
    (own_source, own), (other_source, others) = closest_names(reference, other)
    n_others = len(others) if usable is None else int(usable.sum())
    others = others if usable is None else others.where(usable, "")
    shared = own.intersection(others, sort=False).difference(["", "NAN"], sort=False)
    if len(shared) < max(minimum, 0.05 * min(len(own), n_others)):
        raise ValueError(
            f"`{argument}` and the reference share {len(shared):,} genes, too few. "
            f"`{argument}` has {listed(others[others != ''], 3)}, and the reference has {listed(own, 3)}. "
            "Put names of one kind in a column of either's `.var`."
        )

    def summing(names: pd.Index) -> sparse.csr_array:
        rows = shared.get_indexer(names)
        kept = np.flatnonzero(rows >= 0)
        return sparse.csr_array((np.ones(len(kept)), (rows[kept], kept)), shape=(len(shared), len(names)))

    sides = summing(own), summing(others)
    written = [
        dict(name_columns(var))[source][side.indices[side.indptr[:-1]]]
        for var, source, side in zip((reference, other), (own_source, other_source), sides, strict=True)
    ]
    summed, respelled = (
        written[0][sides[0].sum(axis=1) + sides[1].sum(axis=1) > 2],
        written[1][written[0] != written[1]],
    )
    notes = [f"repeated genes were summed ({listed(summed, 3)})"] * bool(len(summed))
    notes += [f"genes were matched despite letter case or version ({listed(respelled, 3)}); check the species"] * bool(
        len(respelled)
    )
    if notes:
        warn(f"Between `{argument}` and the reference, {' and '.join(notes)}.")
    report = {"n_shared": len(shared), "n_summed": len(summed), "n_respelled": len(respelled)}
    return SharedGenes(text_array(written[0]), *sides, {**report, "reference": own_source, argument: other_source})
