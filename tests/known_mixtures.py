"""Deconvolution, scored on real and simulated bulk whose fractions are known."""

from itertools import product

import anndata as ad
import numpy as np
import pandas as pd
from scores import DATA

import scphemd as ph


def read_bulk(name, data=DATA):
    truth = pd.read_csv(data / "bulk" / f"{name}_truth.tsv", sep="\t", index_col=0)
    return pd.read_csv(data / "bulk" / f"{name}.tsv.gz", sep="\t", index_col=0)[truth.index].T, truth


def read_reference(name, data=DATA):
    types = pd.read_csv(data / "references" / f"{name}_types.tsv", sep="\t", index_col=0).iloc[:, 0]
    return ad.read_h5ad(data / "references" / f"{name}.h5ad"), types


def headline(estimates, truth, types=None):
    table = ph.get.accuracy(estimates, truth, types=types)
    return {
        "per-type r": table.at["mean", "r"],
        "pooled r": table.at["pooled", "r"],
        "RMSE": table.at["pooled", "rmse"],
    }


def blood(routes, data=DATA):
    """Return the scores of each route, averaged over two references and two cohorts."""
    cohorts, scores = [read_bulk(name, data) for name in ("newman", "monaco")], {}
    for reference in ("pbmc3k", "pbmc_sorted"):
        cells, types = read_reference(reference, data)
        ph.tl.signature(cells, "cell_type")
        for (method, correction), (bulk, truth) in product(routes, cohorts):
            estimates = ph.tl.deconvolve(bulk, cells, method=method, correction=correction, n_permutations=0)
            scores.setdefault(f"{method}, {correction}", []).append(headline(estimates, truth, types))
    scores["each cohort's true mean"] = [
        headline(ad.AnnData(truth * 0 + truth.div(truth.sum(axis=1), axis=0).mean()), truth) for _, truth in cohorts
    ]
    return pd.DataFrame({route: pd.DataFrame(runs).mean() for route, runs in scores.items()}).T


def learned_reference(data=DATA, rng=0):
    """Return pbmc3k with a signature of learned subpopulations, and the majority type of each."""
    cells, types = read_reference("pbmc3k", data)
    ph.pp.recipe_premnas(cells, rng=rng)
    ph.tl.archetypes(cells, rng=rng)
    ph.tl.subpopulations(cells, rng=rng)
    ph.tl.signature(cells, "subpopulation")
    return cells, pd.crosstab(cells.obs["subpopulation"], cells.obs["cell_type"]).idxmax(axis=1).map(types)


def without_labels(data=DATA, rng=0):
    """Score newman with subpopulations learned from pbmc3k, each named by its majority type."""
    (cells, majority), (bulk, truth) = learned_reference(data, rng), read_bulk("newman", data)
    return headline(ph.tl.deconvolve(bulk, cells), truth, majority)


def cell_lines(data=DATA):
    cells = ad.read_h5ad(data / "references" / "cell_lines.h5ad")
    ph.tl.signature(cells, "cell_line", mask_obs=cells.obs["demuxlet_class"] == "SNG", donor_key="batch")
    bulk, truth = read_bulk("cell_lines", data)
    return headline(ph.tl.deconvolve(bulk, cells), truth)


def simulated(cells, groupby, routes, *, like_reference, n_platforms=10):
    """Score mixtures of held-out cells; each platform multiplies each gene by a log-normal factor of SD 0.7."""
    reference, held_out = cells[::2].copy(), cells[1::2].copy()
    ph.tl.signature(reference, groupby)
    shares = reference.obs[groupby].value_counts(normalize=True)
    scores = {}
    for seed in range(n_platforms):
        concentration = len(shares) * shares if like_reference else np.ones(len(shares))
        fractions = pd.DataFrame(np.random.default_rng(seed).dirichlet(concentration, 40), columns=shares.index)
        bulk = ph.pp.mixtures(held_out, groupby, fractions=fractions, platform_effect=0.7, noise=0.1, rng=seed)
        for method, correction in routes:
            estimates = ph.tl.deconvolve(bulk, reference, method=method, correction=correction, n_permutations=0)
            pooled = ph.get.accuracy(estimates).loc["pooled", ["rmse", "coverage"]]
            pooled["width"] = np.mean(estimates.layers["upper"] - estimates.layers["lower"])
            scores.setdefault(f"{method}, {correction}", []).append(pooled)
    return pd.DataFrame({route: pd.DataFrame(runs).mean() for route, runs in scores.items()}).T
