"""How much of real batch effects is removed, and how much else."""

import anndata as ad
import numpy as np
import pandas as pd
from scores import DATA

import scphemd as ph


def volunteers(data=DATA):
    folder = data / "fcs" / "cytof_batches"
    cells = ph.io.read_fcs(folder, metadata=folder / "metadata.csv")
    ph.pp.arcsinh(cells)
    return cells[:, cells.var["analysed"]].copy()


def normalization(cells, reference, rng=0):
    """Return distances beyond the noise floor before and after, from one fit of both."""
    after = ph.pp.normalize_batches(cells, "batch", {"donor": reference}, rng=rng, copy=True).layers["normalized"]
    both = ad.concat(
        {"before": cells, "after": ad.AnnData(after, cells.obs, cells.var)}, label="stage", index_unique="-"
    )
    both.obs["tube"] = both.obs["specimen"].astype(str) + both.obs["stage"].astype(str)
    ph.tl.phemd(both, "tube", rng=rng)
    tubes = ph.get.specimens(both)
    ph.tl.sampling_noise(tubes)
    beyond, scores = tubes.obsp["emd"] - tubes.obsp["noise_floor"], {}
    for stage in ("before", "after"):
        used, other = (
            np.flatnonzero((tubes.obs["stage"] == stage) & ((tubes.obs["donor"] == reference) == is_used))
            for is_used in (True, False)
        )
        scores[f"between batches, {stage}"] = beyond[np.ix_(other, other)][np.triu_indices(len(other), 1)].mean()
        scores[f"between volunteers, {stage}"] = beyond[used, other].mean()
    return pd.Series({**scores, "change of a value": np.sqrt(((after - cells.X) ** 2).mean())}).sort_index()
