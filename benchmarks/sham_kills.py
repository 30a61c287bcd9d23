"""Calls on real data where there is nothing to find, and where a cluster was taken out. Prints Markdown."""

import warnings

import pandas as pd
from common import markdown
from known_mixtures import read_reference
from real_screens import table
from shams import (
    EIGHT_CLUSTERS,
    FIVE_LINES,
    TEN_CLUSTERS,
    dmso_wells,
    dose_plate,
    fdi6_effects,
    level3,
    removal_statuses,
    sham_rates,
    sham_series_rates,
    shuffled_rate,
)

import scphemd as ph

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    rates = {name: sham_rates(dmso_wells(name), 200) for name in (TEN_CLUSTERS, EIGHT_CLUSTERS, FIVE_LINES)}
    print(markdown(pd.DataFrame(rates).T.rename_axis("Sham triplicates"), 3))
    statuses = removal_statuses("Cluster 6", 0.41, 40)
    print("\nCluster 6 removed from three DMSO wells:", statuses.pop("Cluster 6").value_counts().to_dict())
    print("The other clusters:", statuses.stack().value_counts().to_dict())
    print(f"\nFDI-6 gets a call with {shuffled_rate(100):.0%} of 100 shuffled signatures. With the true one:\n")
    effects = fdi6_effects(table(TEN_CLUSTERS))
    layers = {name: effects.to_df(name).iloc[0] for name in ("control", "treated", "log2_fold", "qvalue")}
    print(markdown(ph.get.resistance(effects)[["status"]].assign(**layers).rename_axis("Cluster")))
    print(f"\nPoor fit: {effects.obs['poor_fit'].item()}; misfit {effects.obs['misfit'].item():.2f}")

    cells = read_reference("pbmc3k")[0]
    blood = cells.to_df().groupby(cells.obs["cell_type"], observed=True).mean().T
    for name, reference in {
        "ten clusters": table(TEN_CLUSTERS),
        "five lines": table(FIVE_LINES),
        "blood": blood,
    }.items():
        effects = ph.tl.susceptibility(ph.tl.deconvolve(level3(), reference), min_fit=-1)
        print(f"Fit of {name} to the controls of MCF-7: {effects.uns['susceptibility']['control_fit'].min():.2f}")

    wells = dose_plate()
    effects = ph.tl.susceptibility(wells, control="none")
    ec50 = effects.to_df("ec50").groupby(effects.obs["perturbation"], observed=True).first().dropna(how="all")
    print(f"\nEC50s of the {wells.n_vars} subtypes of a microscopy screen:\n")
    print(markdown(ec50.T.agg(["count", "min", "median", "max"]).T))
    print("\nSham series of its untreated wells:", sham_series_rates(wells, 200))
