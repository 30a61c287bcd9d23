"""How well specimen distances separate the known labels of six real cohorts, beside simpler methods.

The cohorts have three seeds, and the six further studies one. The variants reuse each seed's PHATE embedding.
"""

import warnings
from collections import defaultdict

import anndata as ad
import numpy as np
import pandas as pd
from common import markdown
from scipy.spatial.distance import pdist, squareform
from scipy.stats import spearmanr
from scores import COHORTS, DATA, separation
from view_scores import STUDIES

import scphemd as ph

SEEDS = (0, 1, 2)


def rerun(adata, seed, ground="expression", **arguments):
    ph.tl.histograms(adata, rng=seed, **arguments)
    ph.tl.ground_distance(adata, ground=ground)
    return ph.tl.emd(ph.get.specimens(adata), copy=True)


def all_distances(adata, seed):
    ph.tl.phemd(adata, "specimen", rng=seed)
    default = ph.get.specimens(adata)
    rooted = ad.AnnData(np.sqrt(default.obsm["state_counts"]))
    ph.tl.emd(rooted, ground_distance=default.uns["states"]["ground_distance"])
    variants = {
        "variant: `rescale=False`": rerun(adata, seed, rescale=False),
        "variant: `n_states=32`": rerun(adata, seed, n_states=32),
        "variant: `n_states=128`": rerun(adata, seed, n_states=128),
        "variant: square roots of the state masses": rooted,
    }
    ph.tl.subtypes(adata, n_subtypes=10, rng=seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The cell graph falls into")
        paper = rerun(adata, seed, "phate", n_states=None)
    logs = np.log(paper.X * paper.obs[["n_cells"]].to_numpy() + 0.5)
    means = adata.to_df().groupby(adata.obs["specimen"].to_numpy()).mean().loc[default.obs_names]
    return default.obs["label"], {
        "**scphemd, default**": default.obsp["emd"],
        "pseudobulk": squareform(pdist(means)),
        "centred log-ratio of 10 subtypes": squareform(pdist(logs - logs.mean(axis=1, keepdims=True))),
        "the paper's recipe, 10 subtypes": paper.obsp["emd"],
        **{name: specimens.obsp["emd"] for name, specimens in variants.items()},
    }


def main():
    table = defaultdict(dict)
    for cohort in COHORTS:
        adata = ad.read_h5ad(DATA / "cohorts" / f"{cohort}.h5ad")
        labels, runs = zip(*(all_distances(adata, seed) for seed in SEEDS), strict=True)
        for method in runs[0]:
            table[method][cohort] = np.mean([separation(run[method], labels[0]) for run in runs])
        agreement = spearmanr([squareform(run["**scphemd, default**"]) for run in runs], axis=1).statistic
        table["agreement of the default between seeds"][cohort] = agreement[np.triu_indices(len(SEEDS), 1)].mean()
    table = pd.DataFrame(table).T.rename_axis("Distance")
    print(markdown(table.assign(mean=table.mean(axis=1)), 3))

    rows = {}
    for study in STUDIES:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            labels, run = all_distances(ad.read_h5ad(DATA / "studies" / f"{study}.h5ad"), 0)
        rows[study] = {method: separation(distances, labels) for method, distances in run.items()}
    table = pd.DataFrame(rows).rename_axis("Distance")
    print("", markdown(table.assign(mean=table.mean(axis=1)), 3), sep="\n")

    adata = ad.read_h5ad(DATA / "cohorts" / "wnv.h5ad")
    rows = {}
    for batch_key in (None, "batch"):
        ph.tl.phemd(adata, "specimen", batch_key=batch_key)
        specimens = ph.get.specimens(adata)
        rows[f"`batch_key={batch_key!r}`"] = {
            f"by {column}": separation(specimens.obsp["emd"], specimens.obs[column]) for column in ("batch", "label")
        }
    print("", markdown(pd.DataFrame(rows).T.rename_axis("wnv"), 3), sep="\n")


if __name__ == "__main__":
    main()
