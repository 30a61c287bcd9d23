"""The real data sets, and the scores that the benchmarks report on them."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

DATA = Path(os.environ.get("SCPHEMD_DATA", Path(__file__).parents[2] / "shared" / "data"))
COHORTS = ("bcrxl", "wnv", "yeast", "tcell", "kidney", "covid")


def separation(distances: np.ndarray, labels: pd.Series) -> float:
    """ANOSIM's R for categories; for numbers, Spearman's correlation of distances with differences in dense rank."""
    # Here, because the environments of other packages import this file too.
    from scphemd._core.stats.separation import separation as score

    ordered = pd.api.types.is_numeric_dtype(labels) and not pd.api.types.is_bool_dtype(labels)
    return score(distances, pd.factorize(labels, sort=ordered)[0], ordered=ordered)


def markdown(table: pd.DataFrame, digits: int = 2) -> str:
    cells = table.map(lambda value: f"{value:.{digits}f}" if isinstance(value, float) else str(value))
    rows = [[table.index.name or "", *table.columns], ["---"] * (table.shape[1] + 1), *cells.itertuples()]
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in rows)


def protocol_mixing(obs: pd.DataFrame, clusters: pd.Series) -> dict[str, float]:
    """Return the shares of singlets in a cluster of their own line, and in one where each protocol supplies a fifth."""
    singlets = obs.assign(cluster=clusters).dropna(subset="cluster").query("demuxlet_class == 'SNG'")
    lines, protocols = (pd.crosstab(singlets["cluster"], singlets[name]) for name in ("cell_line", "batch"))
    sizes = lines.sum(axis=1)
    return {
        "subpopulations": clusters.nunique(),
        "pure": lines.max(axis=1).sum() / len(singlets),
        "mixed": sizes[protocols.min(axis=1) >= sizes / 5].sum() / len(singlets),
    }


@contextmanager
def peak_memory() -> Iterator[dict[str, float]]:
    """Yield a dict that afterwards holds the peak resident memory in GB, `total` and `added`. Linux only."""

    def read(field: str) -> float:
        return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9

    Path("/proc/self/clear_refs").write_text("5")  # resets this process's high-water mark
    before, peak = read("VmRSS"), {}
    yield peak
    peak.update(total=read("VmHWM"), added=read("VmHWM") - before)
