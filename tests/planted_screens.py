"""All of Premnas on the simulated screen, scored against what was planted."""

import tempfile
from pathlib import Path

import pandas as pd

import scphemd as ph

LOW_NOISE = {"noise": 0.05, "plate_effect": 0.02, "platform_effect": 0}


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


def called_kills(effects, names):
    rows, columns = effects.layers["killed"].nonzero()
    conditions = effects.obs.iloc[rows]
    return list(zip(conditions["perturbation"], conditions["dose"], effects.var_names[columns].map(names), strict=True))


def as_set(kills):
    return set(kills[["perturbation", "dose", "subpopulation"]].itertuples(index=False, name=None))


def score(effects, truth, names):
    planted, called = as_set(truth["true_kills"]), called_kills(effects, names)
    complete = as_set(truth["true_kills"].query("subpopulation == 'S5' and susceptibility <= -0.99"))
    killable = {name for *_, name in planted}
    status = ph.get.resistance(effects)["status"]
    result = {
        "planted": len(planted),
        "called": len(called),
        "recall": len(planted.intersection(called)) / len(planted),
        "FDR": sum(call not in planted for call in called) / max(len(called), 1),
        "5% recall": len(complete.intersection(called)) / len(complete),
        "covered": True,
    }
    for kind in ("resistant", "undetectable"):
        result[kind] = {names[name] for name in status.index[status == kind]} == {truth[f"true_{kind}"]}
    for method in ("greedy", "exact"):
        cocktail = ph.tl.cocktail(effects, method=method)
        chosen = set(zip(cocktail["perturbation"], cocktail["dose"], strict=True))
        claimed = {names[name] for name in cocktail.attrs["covered"]}
        result["covered"] &= claimed == killable
        result[method] = claimed == killable == {name for drug, dose, name in planted if (drug, dose) in chosen}
    return result
