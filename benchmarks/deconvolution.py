"""Accuracy of every method and correction, on real bulk with known fractions and on simulated platform effects."""

import warnings
from itertools import product

import pandas as pd
from common import markdown
from known_mixtures import blood, cell_lines, read_reference, simulated, without_labels
from known_pathways import pathway_controls
from mixture_sets import (
    BLOOD,
    COMPLETE,
    PANELS,
    SETS,
    further_sets,
    gain_from_splitting,
    l1000_wells,
    read_set,
    score,
    score_of_whole,
    unknown_content,
)

import scphemd as ph

ROUTES = list(product(("robust", "nusvr", "nnls"), (None, "s_mode", "b_mode")))


def cut_tables(sets):
    """Return the share of each set that is flagged, and the AUC of `unknown`, on all genes and on the most variable."""
    panels = {"all": sets}
    for scale, n_genes in PANELS:
        panels[f"{n_genes:,}, {scale}"] = {name: each.most_variable(scale, n_genes) for name, each in sets.items()}
    flagged = {
        panel: {name: each.deconvolve().obs["poor_fit"].mean() for name, each in cut.items()}
        | {"AUC": unknown_content(cut)[1]}
        for panel, cut in panels.items()
    }
    return pd.DataFrame(flagged)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sets = {name: read_set(name) for name in SETS}
    scores = pd.DataFrame({name: score(mixtures.deconvolve(), mixtures.truth) for name, mixtures in sets.items()}).T
    flags, auc = unknown_content(sets)
    for table in (scores, flags):
        print(markdown(pd.concat([table, table.mean().to_frame("mean").T]), 3), end="\n\n")
    for correction in ("s_mode", "b_mode"):
        corrected = pd.DataFrame([score(each.deconvolve(correction=correction), each.truth) for each in sets.values()])
        print(markdown(corrected.agg(["mean", "min"]).rename_axis(correction), 3), end="\n\n")
    print(f"AUC of unknown content: {auc:.3f}", end="\n\n")
    print(f"Flagged wells of pure lines on L1000: {l1000_wells().deconvolve().obs['poor_fit'].mean():.3f}", end="\n\n")
    print(markdown(pd.DataFrame({name: score_of_whole(sets[name]) for name in COMPLETE}).T, 3), end="\n\n")
    print(markdown(cut_tables(sets).rename_axis("Share flagged; AUC")), end="\n\n")
    for title, group in zip(("Further sets", "Summed types"), further_sets(), strict=True):
        table = pd.DataFrame([score(each.deconvolve(), each.truth) for each in group.values()])
        print(markdown(table.agg(["mean", "min"]).rename_axis(title), 3), end="\n\n")
    gain = sum(gain_from_splitting(sets[name]) for name in BLOOD) / len(BLOOD)
    print(f"Share that a type of blood gains when split in four: {gain:.3f}", end="\n\n")
    print(markdown(blood(ROUTES).rename_axis("Method, correction"), 3), end="\n\n")
    learned = pd.DataFrame([without_labels(rng=seed) for seed in range(3)])
    others = {"no labels, newman": learned.mean(), "the same, worst seed": learned.min(), "cell lines": cell_lines()}
    others["the same, worst seed"]["RMSE"] = learned["RMSE"].max()
    print(markdown(pd.DataFrame(others).T, 3), end="\n\n")
    print(markdown(pathway_controls(), 3), end="\n\n")
    line = ph.datasets.cell_line(4000)
    tables = {
        "line, like": simulated(line, "true_subpopulation", ROUTES, like_reference=True),
        "line, unlike": simulated(line, "true_subpopulation", ROUTES, like_reference=False),
        "pbmc3k, like": simulated(read_reference("pbmc3k")[0], "cell_type", ROUTES, like_reference=True),
    }
    print(markdown(pd.concat([table.add_prefix(f"{name}: ") for name, table in tables.items()], axis=1), 3))
