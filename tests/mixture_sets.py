"""Real mixtures with known fractions, and the scores of fractions, intervals and unknown content."""

from dataclasses import dataclass, field, replace
from itertools import permutations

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
PANELS = [(scale, n_genes) for scale in ("log", "linear") for n_genes in (5000, 2000)]
# The two studies of blood cells that come without a table of their types' names in the truth.
OTHER_STUDIES = {
    "references/pbmc_3batches": {"T_CD4": "CD4T", "T_CD8": "CD8T", "B": "B", "NK": "NK"}
    | {"Mono_CD14": "Mono", "Mono_CD16": "Mono"},
    "rna/blood_donors": {"CD4 T cells": "CD4T", "CD8 T cells": "CD8T", "B cells": "B", "NK cells": "NK"}
    | {"CD14+ Monocytes": "Mono", "FCGR3A+ Monocytes": "Mono"},
}


@dataclass(frozen=True)
class Mixtures:
    bulk: pd.DataFrame
    truth: pd.DataFrame
    reference: ad.AnnData | pd.DataFrame
    options: dict = field(default_factory=dict)

    def deconvolve(self, **options):
        return ph.tl.deconvolve(self.bulk, self.reference, **self.options | options)

    def most_variable(self, scale, n_genes):
        """Cut the bulk to the genes whose logs, or linear values, vary most."""
        variances = (np.log2(1 + self.bulk) if scale == "log" else self.bulk).var()
        return replace(self, bulk=self.bulk[variances.nlargest(n_genes).index])

    def without_commonest(self, least=0.3):
        """Take the most abundant type out of the reference, and keep the samples that hold at `least` so much of it."""
        lost = self.truth.mean().idxmax()
        if isinstance(self.reference, pd.DataFrame):
            reference = self.reference.drop(columns=lost)
        else:
            reference = self.reference[self.reference.obs["cell_type"] != lost].copy()
            ph.tl.signature(reference, "cell_type")
        rich = self.truth[lost] >= least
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


def blood_studies(data=DATA):
    """Return each of four studies' cells of five lineages, with their authors' types, and each type's lineage."""
    studies = {name: read_reference(name, data) for name in ("pbmc3k", "pbmc_sorted")}
    for path, types in OTHER_STUDIES.items():
        studies[path.partition("/")[2]] = ad.read_h5ad(data / f"{path}.h5ad"), pd.Series(types)
    for name, (cells, types) in studies.items():
        cells = cells[cells.obs["cell_type"].isin(types.index[types != "other"])].copy()
        cells.obs["lineage"] = cells.obs["cell_type"].astype(str).map(types)
        ph.tl.signature(cells, "lineage")
        ph.tl.signature(cells, "cell_type", key_added="fine")
        studies[name] = cells, types[types != "other"]
    return studies


def further_sets(data=DATA):
    """Return mixtures of each study's cells against each other study, and real blood against three more references.

    The second result has the same mixtures against the authors' finer types, summed with `types`.
    """
    studies, bulks = blood_studies(data), {}
    for name, (cells, _) in studies.items():
        bulk = ph.pp.mixtures(cells, "lineage", n_mixtures=20)
        bulks[name] = bulk.to_df(), pd.DataFrame(bulk.obsm["true_fractions"], bulk.obs_names, bulk.uns["true_groups"])
    for name in BLOOD:
        bulk, truth = read_bulk(name, data)
        bulks[name] = bulk, truth.div(truth.sum(axis=1), axis=0)
    pairs = [*permutations(studies, 2), *((name, study) for name in BLOOD for study in studies if study != "pbmc3k")]
    sets = {f"{name} on {study}": Mixtures(*bulks[name], studies[study][0]) for name, study in pairs}
    summed = {
        f"{name} on {study}": Mixtures(*bulks[name], cells, {"key": "fine", "types": types})
        for name in bulks
        for study, (cells, types) in studies.items()
        if study in ("pbmc3k", "pbmc_sorted") and study != name
    }
    return sets, summed


def array_sets(data=DATA):
    """Return the arrays of immune cells against each study's cells. No constant was chosen on these."""
    arrays = read_set("immune_array", data)
    names = {"B_Cells": "B", "Monocytes": "Mono", "NK_Cells": "NK", "CD4_T_Cells": "CD4T", "CD8_T_Cells": "CD8T"}
    truth = arrays.truth.rename(columns=names)
    return {
        f"arrays on {name}": Mixtures(arrays.bulk, truth, cells) for name, (cells, _) in blood_studies(data).items()
    }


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


def score_of_whole(mixtures):
    """Score the known types' shares of the whole sample, when the reference lacks the commonest type."""
    result = mixtures.without_commonest(0).deconvolve()
    truth = mixtures.truth[result.var_names].to_numpy()
    whole, lower, upper = (result.layers[name] for name in ("whole", "whole_lower", "whole_upper"))
    covered = (lower - 1e-6 <= truth) & (truth <= upper + 1e-6)
    return {"RMSE": np.sqrt(np.mean((whole - truth) ** 2)), "coverage": covered.mean(), "width": np.mean(upper - lower)}


def gain_from_splitting(mixtures):
    """Return the mean share that a type gains when k-means splits its cells into four, which `types` adds up."""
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
        summed = replace(mixtures, reference=cells).deconvolve(types={f"part {label}": name for label in range(4)})
        gains.append(summed.to_df()[name].mean() - whole[name])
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
