"""How well the automatic subtypes keep annotated cell types apart, beside Leiden, and how well seeds agree."""

import warnings

import anndata as ad
import numpy as np
import pandas as pd
import scanpy as sc
from common import markdown

# isort: split
from cell_verdicts import agreement, blood_components
from scores import DATA, annotated_cohorts, balanced_purity

import scphemd as ph

SEEDS = (0, 1, 2)


def ours(adata, seed):
    ph.tl.embed_cells(adata, "specimen", n_landmarks=100, rng=seed)  # PHATE only orders the names
    ph.tl.subtypes(adata, rng=seed)
    return adata.obs["phemd_subtype"]


def leidens(adata):
    """Cluster the cells that the last run drew, and hand the labels on as it does."""
    manifold = adata.uns["phemd"]["manifold"]
    drawn = ad.AnnData(manifold["points"])
    sc.pp.neighbors(drawn, n_neighbors=15, use_rep="X", transformer="sklearn")
    sc.tl.leiden(drawn, flavor="igraph", n_iterations=2, directed=False)
    return drawn.obs["leiden"].to_numpy()[manifold["nearest"]]


def main():
    warnings.simplefilter("ignore", UserWarning)
    sets = annotated_cohorts() | {name: blood_components(name) for name in ("pbmc3k", "pbmc_sorted")}
    sets["melanoma"] = ad.read_h5ad(DATA / "melanoma.h5ad")
    table = {}
    for name, adata in sets.items():
        if "specimen" not in adata.obs:
            adata.obs["specimen"] = np.arange(adata.n_obs) % 2
        runs = [ours(adata, seed) for seed in SEEDS]
        table[name] = {"subtypes": max(run.nunique() for run in runs), "agreement of seeds": agreement(runs)}
        if (types := adata.obs.get("cell_type")) is not None:
            table[name]["balanced purity"] = np.mean([balanced_purity(types, run) for run in runs])
            table[name]["that of Leiden"] = balanced_purity(types, leidens(adata))
    print(markdown(pd.DataFrame(table).T.astype({"subtypes": int}).rename_axis("Cells"), 3))


if __name__ == "__main__":
    main()
