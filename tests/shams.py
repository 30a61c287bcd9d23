"""Triplicates of real DMSO wells, taken out of the controls and tested as drugs."""

from itertools import product

import numpy as np
import pandas as pd
from scores import DATA

import scphemd as ph

ROUTES = list(product(("signature_10clusters.tsv", "signature_8clusters.tsv.gz"), ("robust", "nusvr")))


def dmso_wells(signature, method, data=DATA):
    folder = data / "mcf7"
    bulk = ph.io.read_lincs(
        folder / "level3.gctx", inst_info=folder / "inst_info.txt", gene_info=folder / "gene_info.txt"
    )
    table = pd.read_csv(folder / signature, sep="\t", index_col=0)
    return ph.tl.deconvolve(bulk[bulk.obs["perturbation"] == "DMSO"], table, method=method, n_permutations=0)


def sham_rates(wells, n_triplicates):
    """Return the share of triplicates with a kill. Each is a screen of its own, where a false call is easiest."""
    rng, calls = np.random.default_rng(0), []
    plates = list(wells.obs.groupby("plate", observed=True).indices.values())
    wells = wells.copy()
    for _ in range(n_triplicates):
        sham = np.isin(
            np.arange(wells.n_obs), [rng.choice(plates[plate]) for plate in rng.permutation(len(plates))[:3]]
        )
        wells.obs["perturbation_type"] = np.where(sham, "trt_cp", "ctl_vehicle")
        calls.append([ph.tl.susceptibility(wells, **rule).layers["killed"].any() for rule in ({}, {"fdr": None})])
    return dict(zip(["default", "the paper's rule"], np.mean(calls, axis=0), strict=True))
