"""How well the automatic subtypes match manual gates and annotated types, and find rare cells."""

import warnings

import anndata as ad
import numpy as np
import pandas as pd
import scanpy as sc
from common import markdown

# isort: split
from cell_verdicts import agreement, blood_components
from manual_gates import activation, lymphocytes, mean_f1, omip021
from scores import DATA, annotated_cohorts, balanced_purity
from sklearn.cluster import KMeans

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


def gates():
    table = {}
    for name, cells in {
        "activation": activation("Live Cells"),
        "lymphocytes": lymphocytes(),
        "OMIP-021": omip021("Cells"),
    }.items():
        ph.pp.arcsinh(cells)
        runs, truth = [ours(cells, seed) for seed in SEEDS], cells.obs["truth"]
        plain = KMeans(30, random_state=0).fit_predict(cells[:, cells.var["analysed"]].X)
        table[name] = {"subtypes": max(run.nunique() for run in runs), "agreement of seeds": agreement(runs)}
        table[name] |= {
            "mean F1": np.mean([mean_f1(run, truth) for run in runs]),
            "that of k-means": mean_f1(plain, truth),
        }
    return pd.DataFrame(table).T.astype({"subtypes": int}).rename_axis("Manual gates")


def rare_cells():
    """Redraw 400,000 real cells with a little noise, and add some B cells. Score the subtype that fits them best."""
    source, table = annotated_cohorts()["gated CyTOF"], {}
    is_rare = source.obs["cell_type"].isin(["igm+", "igm-"]).to_numpy()
    for n_rare in (800, 400, 200):
        scores = []
        for seed in SEEDS:
            rng = np.random.default_rng(seed)
            rows = np.r_[rng.choice(np.flatnonzero(~is_rare), 400_000), rng.choice(np.flatnonzero(is_rare), n_rare)]
            cells = ad.AnnData(source.X[rows] + rng.normal(0, 0.1, (len(rows), source.n_vars)).astype(np.float32))
            cells.obs["specimen"] = pd.Categorical(rng.integers(20, size=len(rows)))
            counts = pd.crosstab(ours(cells, 0), is_rare[rows])
            scores.append((2 * counts[True] / (counts.sum(axis=1) + n_rare)).max())
        table[f"{n_rare / 400_000:.2%}"] = {"mean F1": np.mean(scores), "least": min(scores)}
    return pd.DataFrame(table).T.rename_axis("B cells")


def cell_types():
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
    return pd.DataFrame(table).T.astype({"subtypes": int}).rename_axis("Cells")


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    for part in (gates, rare_cells, cell_types):
        print(markdown(part(), 3), end="\n\n", flush=True)
