"""Negative and positive controls of the verdicts on single cells."""

import warnings
from itertools import combinations

import anndata as ad
import numpy as np
import pandas as pd
import scanpy as sc
from scipy import sparse
from scores import DATA
from sklearn.metrics import adjusted_rand_score

import scphemd as ph
from scphemd._core.cells.gaps import populations
from scphemd._core.cells.subtypes import automatic_subtypes

LINES = ("H1975", "H2228", "HCC827")


def poisson_cells(n_cells, seed, n_genes=2000, depth_spread=0.3):
    """One population: the cells differ in depth and by counting noise alone."""
    rng = np.random.default_rng(seed)
    shares = rng.lognormal(0, 1.3, n_genes)
    depths = rng.lognormal(np.log(5000), depth_spread, (n_cells, 1))
    return ad.AnnData(sparse.csr_matrix(rng.poisson(depths * shares / shares.sum()), dtype=np.float32))


def singlets():
    adata = ad.read_h5ad(DATA / "references" / "cell_lines.h5ad")
    return adata[adata.obs["demuxlet_class"] == "SNG"].copy()


def learn_quietly(adata, batch_key=None, seed=0, k_max=30):
    """Run the three steps. Doubts are read from the report, not from the warnings."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        ph.pp.recipe_premnas(adata, batch_key=batch_key, rng=seed)
        ph.tl.archetypes(adata, k_max=k_max, rng=seed)
        ph.tl.subpopulations(adata, rng=seed)
    return adata


def n_subpopulations(adata):
    return adata.obs["subpopulation"].nunique()


def is_doubted(adata):
    return bool((adata.uns["subpopulation"]["report"]["follows"] != "").any())


def agreement(runs):
    """The mean adjusted Rand index between runs."""
    return np.mean([adjusted_rand_score(*pair) for pair in combinations(runs, 2)])


def finds(adata, planted):
    """Say whether one subpopulation holds the planted cells and little else."""
    counts = pd.crosstab(adata.obs["subpopulation"], np.asarray(planted))
    return bool((counts[True] / (counts[False] + counts[True].sum())).max() >= 0.7)


def t_cells_with(rare, seed):
    """The CD4 T cells of pbmc3k, with 2% of another type."""
    adata = ad.read_h5ad(DATA / "references" / "pbmc3k.h5ad")
    common, planted = (np.flatnonzero(adata.obs["cell_type"].str.contains(name)) for name in ("CD4", rare))
    planted = np.random.default_rng(seed).choice(planted, len(common) // 49, replace=False)
    adata.obs["planted"] = np.isin(np.arange(adata.n_obs), planted)
    return adata[np.r_[common, planted]].copy()


def shares_that_fit(cells, lacking, seed, k_max=30, key="cell_line"):
    """Fit 70% of all kinds of cells but one. Return the shares that fit of that kind, and of the other cells."""
    foreign, batch_key = (cells.obs[key] == lacking).to_numpy(), "batch" if "batch" in cells.obs else None
    fitted = ~foreign & (np.random.default_rng(seed).random(cells.n_obs) < 0.7)
    reference, new = learn_quietly(cells[fitted].copy(), batch_key, seed, k_max), cells[~fitted].copy()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*fit no subpopulation")
        ph.tl.assign(new, reference, rng=seed)
    return new.obs["assigned_fits"][foreign[~fitted]].mean(), new.obs["assigned_fits"][~foreign[~fitted]].mean()


def blood_components(name):
    adata = ad.read_h5ad(DATA / "references" / f"{name}.h5ad")
    adata.X = adata.X.astype(np.float32)
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=2000)
    sc.pp.pca(adata)
    return adata


def n_populations(points, seed=0):
    labels = automatic_subtypes(points, seed)
    return populations(points, labels, labels.max() + 1).max() + 1


def shares_extrapolated():
    """Project on all mock specimens of wnv but one. Return the shares flagged of that one, and of the infected."""
    cells = ad.read_h5ad(DATA / "cohorts" / "wnv.h5ad")[::10].copy()
    ph.tl.phemd(cells, "specimen", n_draw=3000, n_landmarks=100)
    specimens, rates = ph.get.specimens(cells), []
    is_mock = (specimens.obs["label"].str.lower() == "mock").to_numpy()
    for name in specimens.obs_names[is_mock]:
        ph.tl.specimen_map(reference := specimens[is_mock & (specimens.obs_names != name)].copy())
        flags = ph.tl.project(specimens, reference).obs["extrapolated"]
        rates.append((flags[name], flags[~is_mock].mean()))
    return np.mean(rates, axis=0)


def verdict_rows():
    """Return rows of (verdict, negative control, its rate, positive control, its rate)."""
    lines, rng = singlets(), np.random.default_rng(0)
    covid = ad.read_h5ad(DATA / "cohorts" / "covid.h5ad").X[::3]
    mixed = [covid, *(blood_components(name).obsm["X_pca"] for name in ("pbmc3k", "pbmc_sorted", "cell_lines"))]
    clouds = [rng.normal(size=(2000, size)) * cells.std(axis=0)[:size] for cells in mixed for size in (2, 5, 50)]
    continua = [*clouds, ph.datasets.branching(100).X[::5], ad.read_h5ad(DATA / "cohorts" / "yeast.h5ad").X[::5]]
    divided = [np.mean([n_populations(cells) > 1 for cells in sets]) for sets in (continua, mixed)]

    uniform = [poisson_cells(300 + 100 * seed, seed, depth_spread=0.06 * seed) for seed in range(10)]
    split = np.mean([n_subpopulations(learn_quietly(cells)) > 1 for cells in uniform])
    planted = [learn_quietly(t_cells_with(rare, 0)) for rare in ("B", "NK", "FCGR3A")]

    single = [lines[lines.obs["cell_line"] == line] for line in LINES]
    doubted = [np.mean([is_doubted(learn_quietly(line.copy(), key)) for line in single]) for key in ("batch", None)]
    foreign, known = np.mean([shares_that_fit(lines, line, 0) for line in LINES], axis=0)
    blood = ad.read_h5ad(DATA / "references" / "pbmc3k.h5ad")
    b_cells, others = shares_that_fit(blood, "B", 0, key="cell_type")
    mock, infected = shares_extrapolated()
    return [
        ("A projection is `extrapolated`", "A mock specimen of wnv, on the other 7", mock, "The infected", infected),
        (
            "Subtypes form more than one population",
            "12 normal clouds, the tree and yeast",
            divided[0],
            "Three sets of blood, and three lines",
            divided[1],
        ),
        (
            "A subpopulation",
            "One Poisson population, 10 runs",
            split,
            "2% of B cells, NK cells or monocytes among T cells",
            np.mean([finds(cells, cells.obs["planted"]) for cells in planted]),
        ),
        ("A subpopulation is technical", "Three lines, each aligned", doubted[0], "The same, unaligned", doubted[1]),
        ("Not `assigned_fits`", "New cells of known lines", 1 - known, "A line that the reference lacks", 1 - foreign),
        ("Not `assigned_fits`", "New blood cells of known types", 1 - others, "B cells, which it lacks", 1 - b_cells),
    ]
