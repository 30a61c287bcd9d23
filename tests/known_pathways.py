"""Pathways of the archetypes and subpopulations of real blood, for known and for random sets of genes."""

import numpy as np
import pandas as pd
from known_mixtures import learned_reference, read_reference
from scores import DATA

import scphemd as ph

# Model-labelled: textbook members of a pathway, and the types of cell that are known to use it.
PATHWAYS = {
    "B-cell receptor": ("CD79A CD79B CD19 CD22 BLK BLNK BANK1 BTK SYK PLCG2", {"B"}),
    "T-cell receptor": ("CD3D CD3E CD3G CD247 LCK LAT ZAP70 ITK CD28 TRAT1", {"CD4T", "CD8T", "NK"}),
    "Cytotoxic granule": ("GZMA GZMB GZMH GZMK GZMM PRF1 GNLY NKG7 CTSW CST7", {"CD8T", "NK"}),
    "Bacterial sensing": ("CD14 TLR2 TLR4 LY96 FPR1 CYBB NCF2 NLRP3 CLEC4E FCN1", {"Mono"}),
}
GENE_SETS = {name: genes.split() for name, (genes, _) in PATHWAYS.items()}


def pathway_controls(data=DATA, rng=0, n_draws=20):
    """Return, by kind of group, the pathways whose best group is right, and the draws of random sets with a call."""
    cells, types = learned_reference(data, rng)[0], read_reference("pbmc3k", data)[1]
    rows, generator = {}, np.random.default_rng(rng)
    for kind in ("archetype", "subpopulation"):
        ph.tl.signature(cells, kind)
        majority = pd.crosstab(cells.obs[kind], cells.obs["cell_type"]).idxmax(axis=1).map(types)
        best = ph.get.pathways(cells, GENE_SETS).query("qvalue < 0.05").drop_duplicates("pathway")
        n_right = sum(majority[row.group] in PATHWAYS[row.pathway][1] for row in best.itertuples())
        expressed = cells.var_names[ph.get.signature(cells).max(axis=1) >= 10]
        random_sets = (
            {f"set {number}": generator.choice(expressed, size, replace=False) for number, size in enumerate(sizes)}
            for sizes in generator.integers(10, 200, (n_draws, 20))
        )
        called = [ph.get.pathways(cells, sets)["qvalue"].min() < 0.05 for sets in random_sets]
        rows[kind] = {"known pathways found": n_right / len(PATHWAYS), "draws with a call": np.mean(called)}
    return pd.DataFrame(rows).T
