"""Reading bulk profiles on a linear scale, without guessing at the scale they are on."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scphemd._utils import check_choice, listed

from .columns import text_array
from .matrix import Matrix, dense, expression

type Scale = Literal["linear", "log2"]

MAX_LOG2 = 25


def numeric_table(table: pd.DataFrame, argument: str) -> np.ndarray:
    """Return a DataFrame's values, which must all be numbers."""
    if text := [name for name, dtype in table.dtypes.items() if not pd.api.types.is_numeric_dtype(dtype)]:
        raise ValueError(
            f"`{argument}` has the columns {listed(text)}, which are not numbers. "
            "Make names the index, and drop the rest."
        )
    return table.to_numpy(dtype=np.float32 if (table.dtypes == np.float32).all() else np.float64, na_value=np.nan)


def as_bulk(bulk: AnnData | pd.DataFrame) -> AnnData:
    """Return samples × genes as an AnnData."""
    if isinstance(bulk, pd.DataFrame):
        values, genes = numeric_table(bulk, "bulk"), text_array(bulk.columns)
        # Repeated genes are summed later; in the index they would make anndata warn.
        var = (
            pd.DataFrame(index=genes)
            if bulk.columns.is_unique
            else pd.DataFrame({"gene": genes}).rename(index="#{}".format)
        )
        bulk = AnnData(values, obs=pd.DataFrame(index=text_array(bulk.index)), var=var)
    if bulk.n_obs == 0:
        raise ValueError("`bulk` has no samples. Check the selection that made it.")
    return bulk


def looks_logged(profiles: np.ndarray) -> np.ndarray:
    """Say which rows lack both the size and the long tail of linear expression."""
    highest = np.fmax.reduce(profiles, axis=1)
    logged = (highest > 1) & (highest <= MAX_LOG2)
    for row in np.flatnonzero(logged):
        positive = profiles[row][profiles[row] > 0]
        nearly_empty = (positive == 1).mean() > 0.5  # a failed library of counts
        logged[row] = highest[row] < 50 * positive.mean() and not nearly_empty
    return logged


@dataclass(frozen=True)
class Profiles:
    """The bulk's values, to be read as linear expression of the genes it shares with a reference."""

    matrix: Matrix
    names: np.ndarray
    scale: str | None
    summing: sparse.csr_array  # shared genes × the bulk's genes

    def part(self, rows: slice) -> "Profiles":
        """Return some samples in a form that can be sent to a worker."""
        return replace(self, matrix=self.matrix.part(rows), names=self.names[rows])

    def read(self, rows: slice | np.ndarray) -> np.ndarray:
        """Read some samples. NaN stays NaN."""
        values = dense(self.matrix.read(rows))
        self._check(values, self.names[rows])
        if self.scale == "log2":
            # Only log2(x + 1) has its floor at exactly 0.
            values = np.exp2(values) - (np.fmin.reduce(values, axis=1, keepdims=True) == 0)
        values = values.clip(0)
        starts, genes = self.summing.indptr, self.summing.indices
        picked = values.take(genes, axis=1)
        return picked if len(genes) == len(starts) - 1 else np.add.reduceat(picked, starts[:-1], axis=1)

    def _check(self, values: np.ndarray, names: np.ndarray) -> None:
        def refuse(wrong: np.ndarray, fault: str) -> None:
            if wrong.any():
                raise ValueError(f"The samples {listed(names[wrong], 3)} {fault}")

        lowest, highest = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
        refuse(np.isinf(lowest) | np.isinf(highest), "have infinite values. Replace those with NaN.")
        if (centred := lowest < 0).any():
            low, middle, high = np.nanquantile(values[centred], [0.25, 0.5, 0.75], axis=1)
            centred[centred] = (low < 0) & (high > 0) & (np.abs(middle) < (high - low) / 2) & (high < -3 * low)
            refuse(centred & (highest < -5 * lowest) | centred & (self.scale != "log2"), _Z_SCORES)
        if self.scale == "log2":
            refuse(highest > 2 * MAX_LOG2, "are too large to be log2 values. Pass `scale='linear'`.")
            return
        # Batch correction leaves faint genes a little below 0, in values that are plainly linear.
        refuse(
            (lowest < 0) & ((highest <= MAX_LOG2) | (highest < -100 * lowest)),
            "have negative values, so they are not linear. If they are log2, pass `scale='log2'`.",
        )
        if self.scale is None or values.shape[1] >= 100:
            refuse(looks_logged(values), "look log-transformed. If they are log2, pass `scale='log2'`; else undo it.")


_Z_SCORES = (
    "are centred on 0, like z-scores or fold changes (L1000 Levels 4 and 5), which are not mixtures of cells. "
    "Pass expression values, such as Level 3."
)


def read_profiles(bulk: AnnData, layer: str | None, scale: str | None, summing: sparse.csr_array) -> Profiles:
    """Prepare to read the bulk on the given `scale`, or the one recorded for `X`."""
    check_choice("scale", scale, Scale, optional=True)
    matrix, recorded = expression(bulk, layer), bulk.uns.get("scale") if layer is None else None
    if scale is None and isinstance(recorded, str) and recorded == "z-score":
        raise ValueError(f"The values of `bulk` {_Z_SCORES}")
    if layer is None and "log1p" in bulk.uns:
        if bulk.uns["log1p"].get("base") != 2:
            raise ValueError(
                "`bulk.X` holds natural logs, as `.uns['log1p']` records. Pass the `layer` with linear values, or "
                "undo it with `np.expm1` and delete that record."
            )
        recorded = "log2"
    if scale is None and isinstance(recorded, str) and recorded in ("linear", "log2"):
        scale = recorded
    return Profiles(matrix, text_array(bulk.obs_names), scale, summing)
