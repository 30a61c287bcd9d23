"""Small cohorts with planted structure."""

import anndata as ad
import numpy as np
import pandas as pd

import scphemd as ph

MIXES = [(0.7, 0.2, 0.1), (0.6, 0.3, 0.1), (0.2, 0.2, 0.6), (0.1, 0.3, 0.6)]


def blobs(mixes=MIXES, n_cells=60, gap=6.0, n_features=5, seed=0):
    """Specimens that mix Gaussian populations in exactly the given shares."""
    rng = np.random.default_rng(seed)
    counts = np.rint(np.array(mixes) * n_cells).astype(int)
    population = np.concatenate([np.repeat(np.arange(counts.shape[1]), row) for row in counts])
    values = rng.normal(size=(len(population), n_features)) + gap * np.eye(n_features)[population]
    obs = pd.DataFrame(
        {
            "specimen": np.repeat([f"s{number}" for number in range(len(counts))], counts.sum(axis=1)),
            "population": [f"p{number}" for number in population],
        },
        index=[f"cell{number}" for number in range(len(population))],
    )
    return ad.AnnData(values, obs=obs, var=pd.DataFrame(index=[f"m{number}" for number in range(n_features)]))


def fitted(adata, **arguments):
    """Run PhEMD in place and return the specimens."""
    ph.tl.phemd(adata, "specimen", **{"n_subtypes": None if "subtype_key" in arguments else 3, **arguments})
    return ph.get.specimens(adata, arguments.get("key_added", "phemd"))


def slots(adata):
    """What a failed call must leave as it was."""
    return [list(getattr(adata, name)) for name in ("obs", "var", "obsm", "varm", "obsp", "uns", "layers")], adata.shape


def saved_and_read(adata, folder, suffix):
    path = folder / f"saved.{suffix}"
    getattr(adata, f"write_{suffix}")(path)
    return getattr(ad, f"read_{suffix}")(path)
