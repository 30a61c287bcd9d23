"""The real data sets, and the scores that the benchmarks report on them."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist, squareform
from scipy.stats import rankdata, spearmanr

DATA = Path(os.environ.get("SCPHEMD_DATA", Path(__file__).parents[2] / "shared" / "data"))
COHORTS = ("bcrxl", "wnv", "yeast", "tcell", "kidney", "covid")


def separation(distances: np.ndarray, labels: pd.Series) -> float:
    """ANOSIM's R for categories; for numbers, Spearman's correlation of distances with differences in dense rank."""
    pairs = squareform(distances, checks=False)
    if pd.api.types.is_numeric_dtype(labels):
        return spearmanr(pairs, pdist(rankdata(labels, "dense")[:, None])).statistic
    between = pdist(pd.factorize(labels)[0][:, None]) > 0
    ranks = rankdata(pairs)
    return (ranks[between].mean() - ranks[~between].mean()) / (len(pairs) / 2)


def markdown(table: pd.DataFrame, digits: int = 2) -> str:
    cells = table.map(lambda value: f"{value:.{digits}f}" if isinstance(value, float) else str(value))
    rows = [[table.index.name or "", *table.columns], ["---"] * (table.shape[1] + 1), *cells.itertuples()]
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in rows)
