"""Scores of results on real data."""

import os
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd

from scphemd._core.stats.ranks import separation as score

DATA = Path(os.environ.get("SCPHEMD_DATA", Path(__file__).parents[2] / "shared" / "data"))
COHORTS = ("bcrxl", "wnv", "yeast", "tcell", "kidney", "covid")


def separation(distances: np.ndarray, labels: pd.Series) -> float:
    """ANOSIM's R for categories; for numbers, Spearman's correlation of distances with differences in dense rank."""
    ordered = pd.api.types.is_numeric_dtype(labels) and not pd.api.types.is_bool_dtype(labels)
    return score(distances, pd.factorize(labels, sort=ordered)[0], ordered=ordered)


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


def balanced_purity(types: pd.Series | np.ndarray, subtypes: pd.Series | np.ndarray) -> float:
    """Over the types with 1% of the cells, average the share that lies in subtypes where the type is the commonest."""
    counts = pd.crosstab(np.asarray(types), np.asarray(subtypes)).to_numpy()
    leads, sizes = counts.argmax(axis=0) == np.arange(len(counts))[:, None], counts.sum(axis=1)
    return float(((counts * leads).sum(axis=1) / sizes)[sizes >= 0.01 * sizes.sum()].mean())


def annotated_cohorts() -> dict[str, ad.AnnData]:
    """Return the cohorts whose cells have a `cell_type`, ready to use."""
    paths = {"covid": "cohorts/covid", "gated CyTOF": "gated_pbmc_cytof", "tnbc": "studies/tnbc"}
    cohorts = {name: ad.read_h5ad(DATA / f"{path}.h5ad") for name, path in paths.items()}
    cohorts["gated CyTOF"].X = np.arcsinh(cohorts["gated CyTOF"].X / 5)
    return cohorts
