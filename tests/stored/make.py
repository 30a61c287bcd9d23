"""Write one small file of each kind of result, from simulated data, into a new folder for the present format.

Files of a released format are never written again: later versions must open them as they are.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import scphemd as ph
from scphemd._results.migrations import FORMAT_VERSION


def cytometry():
    """Return a study that is cleaned, normalised, fitted and revised, and a later batch on its map."""
    cells = ph.datasets.branching(90, n_features=6)
    cells.obs["run"] = pd.Categorical(np.arange(cells.n_obs) % 3).rename_categories(["a", "b", "c"])
    cells.obs["tube"] = np.where(cells.obs["specimen"].cat.codes < 10, "reference", "study")
    cells.X[cells.obs["run"] != "a", :5] += 0.5
    cells.X[:, 5] = np.random.default_rng(0).lognormal(np.where(np.arange(cells.n_obs) % 20, 1, 6), 0.4)
    cells.var["analysed"] = np.arange(6) < 5
    ph.pp.clean(cells, channels={"viability": cells.var_names[5]})
    study, later = cells[cells.obs["run"] != "c"].copy(), cells[cells.obs["run"] == "c"].copy()
    for part in (study, later):
        ph.pp.normalize_batches(part, "run", {"tube": "reference"})
    ph.tl.phemd(study, "specimen", n_subtypes=4, n_states=12)
    ph.tl.revise(study, rename={"C-1": "near", "C-2": "near"}, drop="C-4", drop_specimens="A")
    views = ph.get.specimens(study)
    ph.tl.specimen_map(views, view="combined")
    ph.tl.specimen_groups(views, view="combined")
    ph.tl.entropy(views)
    return {"study": study, "later": later, "later_projected": ph.tl.project(later, study), "views": views}


def results():
    cohort = ph.datasets.branching(20)
    cohort.obs["run"] = pd.Categorical(np.arange(cohort.n_obs) % 2).rename_categories(["a", "b"])
    cohort = cohort[:, :10].copy()
    ph.pp.harmony(cohort, "run")
    ph.tl.phemd(cohort, "specimen", batch_key="run", n_subtypes=4, n_states=12)
    specimens = ph.get.specimens(cohort)
    ph.tl.sampling_noise(specimens)
    ph.tl.pseudotime(specimens, "A")
    ph.tl.intrinsic_dimension(specimens)
    ph.tl.landmarks(specimens)
    features = pd.DataFrame(specimens.obsm["X_phemd"][:, :2], specimens.obs_names)
    features.loc["unmeasured"] = features.mean()

    line = ph.datasets.cell_line(240, n_genes=300)
    new = line[:20].copy()
    ph.pp.recipe_premnas(line, batch_key="clone", n_components=10)
    ph.tl.archetypes(line, k_max=6)
    ph.tl.subpopulations(line)
    ph.tl.signature(line, "subpopulation")
    ph.tl.assign(new, line)
    wells = ph.tl.deconvolve(ph.datasets.screen(4, n_genes=300), line)
    return {
        "cohort": cohort,
        "specimens": specimens,
        "projected": ph.tl.project(cohort[:60], specimens),
        "predicted": ph.tl.predict_specimens(specimens, features),
        "with_yield": ph.tl.with_yield(specimens, full_yield=25),
        "cell_line": line,
        "assigned": new,
        "wells": wells,
        "effects": ph.tl.susceptibility(wells),
        **cytometry(),
    }


def save(folder):
    for name, adata in results().items():
        adata.write_h5ad(folder / f"{name}.h5ad", compression="gzip")


if __name__ == "__main__":
    (new := Path(__file__).parent / f"format_{FORMAT_VERSION}").mkdir()
    save(new)
