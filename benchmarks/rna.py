"""scRNA-seq from raw counts: depth that is no biology, known types, true changes, and pathways."""

import warnings
from itertools import combinations

import numpy as np
import pandas as pd
import scanpy as sc
from common import markdown
from rna_controls import GENE_SETS, interferon, logged, pathways_of, read, swapped_pathways, with_shallow_lane
from scipy import stats
from scores import balanced_purity

import scphemd as ph


def lane_effect(cells):
    """Return what a test of the lanes finds, and whether the fit warned of depth."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ph.tl.phemd(cells, "specimen")
        specimens = ph.get.specimens(cells)
        r2 = ph.tl.permanova(specimens, "lane")["r2"].iloc[0]
        n_called = (ph.tl.differential_abundance(specimens, "lane")["qvalue"] <= 0.05).sum()
    return f"{r2:.2f}, {n_called}" + ", warned" * any("depth follows the map" in str(own.message) for own in caught)


def depth():
    rows = {}
    for path in ("rna/blood_donors", "references/pbmc3k", "references/pbmc_sorted"):
        cells = with_shallow_lane(read(path))
        theirs = logged(cells)
        sc.pp.highly_variable_genes(theirs, n_top_genes=min(2000, cells.n_vars))
        sc.pp.pca(theirs)
        states = ph.tl.differential_state(cells, "lane", specimen_key="specimen", subtype_key="cell_type")
        rows[path] = {
            "own components: R², subtypes called": lane_effect(cells),
            "scanpy's PCA": lane_effect(theirs),
            "genes called": str((states["qvalue"] <= 0.05).sum()),
        }
    return pd.DataFrame(rows).T


def purity():
    rows = {}
    for path in ("rna/leukaemia", "rna/blood_donors"):
        cells = read(path)
        fits = (ph.tl.phemd(cells, "specimen", rng=seed, copy=True).obs["phemd_subtype"] for seed in range(3))
        rows[path] = [balanced_purity(cells.obs["cell_type"], subtypes) for subtypes in fits]
    return pd.DataFrame(rows).rename(lambda seed: f"purity, seed {seed}").T


def true_changes():
    rows = {}
    for path in ("studies/interferon", "rna/tal1"):
        ph.tl.phemd(cells := read(path), "specimen")
        specimens = ph.get.specimens(cells)
        rows[path] = {
            "R²": ph.tl.permanova(specimens, "label")["r2"].iloc[0],
            "subtypes called": str((ph.tl.differential_abundance(specimens, "label")["qvalue"] <= 0.05).sum()),
            "genes called": str((ph.tl.differential_state(cells, "label")["qvalue"] <= 0.05).sum()),
        }
    return pd.DataFrame(rows).T


def report_calls(name, tables):
    """Print how many tables call a set, and how many would if genes were taken as independent."""
    naive = (2 * stats.norm.sf(own["score"].abs() * np.sqrt(own["inflation"])) for own in tables)
    n_naive = sum(stats.false_discovery_control(own).min() <= 0.05 for own in naive)
    print(f"{name}: {sum(own['qvalue'].min() <= 0.05 for own in tables)} of {len(tables)}; if independent, {n_naive}")


def with_random_sets(genes, rng):
    return GENE_SETS | {f"random {n}": rng.choice(genes, rng.integers(20, 200), replace=False) for n in range(44)}


def pathways():
    cells, rng = interferon(), np.random.default_rng(0)
    gene_sets = with_random_sets(cells.var_names, rng)
    print(pathways_of(cells, "label", gene_sets).head(4).to_string())
    report_calls("Swaps within donors", list(swapped_pathways(cells, gene_sets=gene_sets)))
    cells, tables = read("rna/blood_donors"), []
    gene_sets = with_random_sets(cells.var_names, rng)
    gene_sets["Ribosome"] = cells.var_names[cells.var_names.str.fullmatch(r"RP[LS]\d+A?")]
    for others in combinations(range(1, 8), 3):
        cells.obs["half"] = cells.obs["specimen"].cat.codes.isin([0, *others])
        states = ph.tl.differential_state(cells, "half", specimen_key="specimen", subtype_key="cell_type")
        tables.append(ph.get.pathways(states, gene_sets))
    report_calls("Splits of untreated donors", tables)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for table in (depth, purity, true_changes):
        print(markdown(table()), end="\n\n", flush=True)
    pathways()
