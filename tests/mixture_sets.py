"""Eight sets of real mixtures with known fractions, and the scores of fractions, intervals and unknown content."""

from dataclasses import dataclass, field, replace

import anndata as ad
import numpy as np
import pandas as pd
import scanpy as sc
from known_mixtures import read_bulk, read_reference
from scores import DATA
from sklearn.cluster import KMeans
from sklearn.metrics import roc_auc_score

import scphemd as ph

BLOOD = ("newman", "monaco")
SETS = ("lung_lines", "retina", "rat_tissues", "pancreas", "whole_blood", "immune_array", *BLOOD)
COMPLETE = ("lung_lines", "retina", "rat_tissues", "whole_blood", "monaco")  # the reference has all that they hold


@dataclass(frozen=True)
class Mixtures:
    bulk: pd.DataFrame
    truth: pd.DataFrame
    reference: ad.AnnData | pd.DataFrame
    options: dict = field(default_factory=dict)

    def deconvolve(self, **options):
        return ph.tl.deconvolve(self.bulk, self.reference, **self.options, **options)

    def without_commonest(self):
        """Take the most abundant type out of the reference, and keep the samples that hold 30% or more of it."""
        lost = self.truth.mean().idxmax()
        if isinstance(self.reference, pd.DataFrame):
            reference = self.reference.drop(columns=lost)
        else:
            reference = self.reference[self.reference.obs["cell_type"] != lost].copy()
            ph.tl.signature(reference, "cell_type")
        rich = self.truth[lost] >= 0.3
        return replace(self, bulk=self.bulk[rich], truth=self.truth[rich], reference=reference)


def read_set(name, data=DATA):
    def table(file):
        return pd.read_csv(data / "mixtures" / name / file, sep="\t", index_col=0)

    if name in BLOOD:
        (bulk, truth), (reference, types) = read_bulk(name, data), read_reference("pbmc3k", data)
        reference.obs["cell_type"] = reference.obs["cell_type"].astype(str).map(types)
        reference = reference[reference.obs["cell_type"] != "other"].copy()
    else:
        truth = table("truth.tsv")
        bulk, cells = table("bulk.tsv.gz")[truth.index].T, data / "mixtures" / name / "reference.h5ad"
        reference = ad.read_h5ad(cells) if cells.exists() else table("reference.tsv.gz")
    options = {"share": "rna"} if name == "lung_lines" else {}
    if name == "retina":
        options["rna_content"] = table("rna_content.tsv")["rna_content"]
    if isinstance(reference, ad.AnnData):
        ph.tl.signature(reference, "cell_type")
    known = truth[ph.get.signature(reference).columns if isinstance(reference, ad.AnnData) else reference.columns]
    kept = known.sum(axis=1) >= truth.sum(axis=1) / 2
    return Mixtures(bulk[kept], known[kept].div(known[kept].sum(axis=1), axis=0), reference, options)


def l1000_wells(data=DATA):
    """Return real wells of five pure cell lines, with the lines' RNA-seq as the reference."""
    wells, info, reference = (
        pd.read_csv(data / "l1000" / file, sep="\t", index_col=0)
        for file in ("wells.tsv.gz", "wells_info.tsv", "reference.tsv")
    )
    return Mixtures(wells.T, pd.get_dummies(info["line"], dtype=float).loc[wells.columns], reference)


def score(estimates, truth):
    table = ph.get.accuracy(estimates, truth)
    scores = {"per-type r": table.at["mean", "r"], "RMSE": table.at["pooled", "rmse"]}
    if "lower" in estimates.layers:
        width = np.mean(estimates.layers["upper"] - estimates.layers["lower"])
        scores |= {"coverage": table.at["pooled", "coverage"], "width": width}
    return scores


def gain_from_splitting(mixtures):
    """Return the mean share that a type gains when k-means splits its cells into four, whose shares are added up."""
    cells, whole, gains = mixtures.reference.copy(), mixtures.deconvolve().to_df().mean(), []
    logged = cells.copy()
    sc.pp.normalize_total(logged)
    sc.pp.log1p(logged)
    sc.pp.highly_variable_genes(logged, n_top_genes=1500)
    sc.pp.pca(logged, 20)
    for name in whole.index:
        own, names = (cells.obs["cell_type"] == name).to_numpy(), cells.obs["cell_type"].to_numpy(object, copy=True)
        names[own] = [f"part {label}" for label in KMeans(4, random_state=0).fit_predict(logged.obsm["X_pca"][own])]
        cells.obs["split"] = names
        ph.tl.signature(cells, "split")
        parts = replace(mixtures, reference=cells).deconvolve().to_df().filter(like="part ")
        gains.append(parts.mean().sum() - whole[name])
    return np.mean(gains)


def unknown_content(sets):
    """Return a row for each complete set, and the AUC of `unknown` over all, in which each set weighs the same."""
    rows, samples = {}, []
    for name in COMPLETE:
        whole, lacking = sets[name].deconvolve().obs, sets[name].without_commonest().deconvolve().obs
        rows[name] = {
            "unknown, whole": whole["unknown"].mean(),
            "unknown, lacking": lacking["unknown"].mean(),
            "flagged, whole": whole["poor_fit"].mean(),
            "flagged, lacking": lacking["poor_fit"].mean(),
        }
        samples += [obs.assign(lacking=obs is lacking, weight=1 / len(obs)) for obs in (whole, lacking)]
    both = pd.concat(samples)
    return pd.DataFrame(rows).T, roc_auc_score(both["lacking"], both["unknown"], sample_weight=both["weight"])
