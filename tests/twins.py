"""How often new specimens land beside their twins."""

import tempfile
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import scanpy as sc
from scipy.spatial.distance import cdist
from scores import DATA

import scphemd as ph


def twin_ranks(projected, reference):
    """Return where each specimen's twin ranks among the reference's, from 0, by EMD and by distance on the map."""
    twins = reference.obs_names.get_indexer(projected.obs_names)
    tables = {
        "EMD": projected.obsm["reference_emd"],
        "map": cdist(projected.obsm["X_phemd"], reference.obsm["X_phemd"]),
    }
    return pd.DataFrame(
        {name: table.argsort().argsort()[np.arange(len(twins)), twins] for name, table in tables.items()}
    )


def halves(name, data=DATA, rng=0):
    cells = ad.read_h5ad(data / "cohorts" / f"{name}.h5ad")
    first = np.random.default_rng(rng).random(cells.n_obs) < 0.5
    with tempfile.TemporaryDirectory() as folder:
        ph.get.specimens(ph.tl.phemd(cells[first], "specimen", rng=rng, copy=True)).write_h5ad(
            Path(folder) / "map.h5ad"
        )
        reference = ad.read_h5ad(Path(folder) / "map.h5ad")
    return (twin_ranks(ph.tl.project(cells[~first], reference), reference) == 0).mean()


def bulk_twins(data=DATA, rng=0):
    cells, generator = ad.read_h5ad(data / "references" / "pbmc3k.h5ad"), np.random.default_rng(rng)
    first = cells.obs.groupby("cell_type", observed=True).sample(frac=0.5, random_state=rng).index
    seen, held_out = cells[first].copy(), cells[~cells.obs_names.isin(first)]
    ph.tl.signature(seen, "cell_type")
    pools = seen.obs.groupby("cell_type", observed=True).indices
    counts = generator.multinomial(300, generator.dirichlet(np.ones(len(pools)), 30))
    counts = pd.DataFrame(counts, columns=list(pools)).add_prefix("s", axis=0)
    picks = [generator.choice(pools[kind], count) for _, row in counts.iterrows() for kind, count in row.items()]

    logged = seen.copy()
    sc.pp.normalize_total(logged)
    sc.pp.log1p(logged)
    sc.pp.highly_variable_genes(logged, n_top_genes=2000)
    sc.pp.pca(logged)
    rows = np.concatenate(picks)
    obs = pd.DataFrame({"specimen": counts.index.repeat(300), "type": seen.obs["cell_type"].to_numpy()[rows]})
    cohort = ad.AnnData(obs=obs.rename(index=str), obsm={"X_pca": logged.obsm["X_pca"][rows]})
    ph.tl.phemd(cohort, "specimen", use_rep="X_pca", subtype_key="type", n_states=None)
    bulk = ph.pp.mixtures(held_out, "cell_type", fractions=counts, rng=rng)
    reference = ph.get.specimens(cohort)
    return (twin_ranks(ph.tl.project(ph.tl.deconvolve(bulk, seen), reference), reference) < 3).mean()
