"""All of Premnas on the simulated screen, scored against what was planted."""

import tempfile
from pathlib import Path

import pandas as pd

import scphemd as ph

LOW_NOISE = {"noise": 0.05, "plate_effect": 0.02, "platform_effect": 0, "side_response": 0}


def learn(seed, **options):
    cells = ph.datasets.cell_line(**options, rng=seed)
    ph.pp.recipe_premnas(cells, batch_key="clone")
    ph.tl.archetypes(cells)
    ph.tl.subpopulations(cells)
    ph.tl.signature(cells, "subpopulation")
    return cells


def planted_names(cells):
    return pd.crosstab(cells.obs["subpopulation"], cells.obs["true_subpopulation"]).idxmax(axis=1).to_dict()


def deconvolve_file(bulk, cells):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "screen.gctx")
        ph.io.write_gctx(bulk, path)
        return ph.tl.deconvolve(ph.io.read_lincs(path), cells)


def true_folds(effects, bulk, names):
    """Return conditions × subpopulations: the planted share as a multiple of the controls'."""
    truth = pd.DataFrame(bulk.obsm["true_susceptibility"], bulk.obs_names, bulk.uns["true_groups"])
    truth = truth.groupby([bulk.obs["perturbation"], bulk.obs["dose"]], observed=True).mean()
    truth = truth.loc[list(zip(effects.obs["perturbation"], effects.obs["dose"], strict=True))]
    return (
        ((1 + truth) / (1 - truth))[effects.var_names.map(names)]
        .set_axis(effects.obs_names)
        .set_axis(effects.var_names, axis=1)
    )


def score(effects, bulk, names):
    folds = true_folds(effects, bulk, names)
    gone, fold = folds.to_numpy() <= 1 / 19 + 1e-9, folds.to_numpy()
    depleted, killed = effects.layers["depleted"], effects.layers["killed"]
    status = ph.get.resistance(effects)["status"]
    result = {
        "lost, depleted": depleted[gone].mean(),
        "false depleted": (depleted & (fold > 0.999)).sum() / max(depleted.sum(), 1),
        "lost, killed": killed[gone].mean(),
        "killed, but over a third left": (killed & (fold > 1 / 3)).sum() / max(killed.sum(), 1),
        "state-only called": depleted[effects.obs["perturbation"].isin(bulk.uns["true_state_only"])].any(axis=1).mean(),
        "false resistant": any(
            names[name] != bulk.uns["true_resistant"] for name in status.index[status == "resistant"]
        ),
        "covered": True,
    }
    # Drugs with a strong response may keep the resistant subpopulation from being called so.
    left = [names[name] for name in status.index[status.isin(["resistant", "undetectable"])]]
    result["resistant first"] = left == [bulk.uns["true_resistant"], bulk.uns["true_undetectable"]]
    result["resistant"] = (status == "resistant").any()
    for method in ("greedy", "exact"):
        cocktail = ph.tl.cocktail(effects, method=method)
        truly_halved = {
            names[name] for row, own in cocktail["adds"].items() for name in own if folds.loc[row, name] < 0.5
        }
        result["covered"] &= truly_halved == set(bulk.uns["true_kills"]["subpopulation"])
    return result
