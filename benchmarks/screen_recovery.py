"""Run all three steps of Premnas on the simulated screen, with default arguments, and print Markdown tables.

Cells start as raw counts, and wells as a GCTX file. A subpopulation that was found is named after the planted one that
most of its cells belong to. A call is true only if its noise-free susceptibility is -0.9 or lower, however near a miss.
"5% recall" counts the complete kills (-0.99 or lower) of S5. A cocktail is right if it claims just the killable
subpopulations and its conditions truly kill them; "covered" asks only for the claim, of both cocktails.
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import pandas as pd
from scores import markdown

import scphemd as ph

LOW_NOISE = {"noise": 0.05, "plate_effect": 0.02, "platform_effect": 0}
SETTINGS = {
    "low noise": LOW_NOISE,
    "defaults": {},
    **{f"noise={value}": {"noise": value} for value in (0.3, 0.5, 0.8)},
    **{f"platform_effect={value}": {"platform_effect": value} for value in (0.3, 0.5, 1.0)},
}
RULES = {"default": {}, "paper": {"fdr": None}}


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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--cells", type=int, default=3000)
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "The cocktail is empty|.* samples fit poorly")
    rows = []
    for seed in range(arguments.seeds):
        cells = learn(seed, n_cells=arguments.cells)
        names = planted_names(cells)
        for label in arguments.settings:
            bulk = ph.datasets.screen(**SETTINGS[label], rng=seed)
            wells = deconvolve_file(bulk, cells)
            quality = {"subpopulations": len(names), "poor fit": wells.obs["poor_fit"].mean()}
            for rule, options in RULES.items():
                scores = score(ph.tl.susceptibility(wells, **options), bulk.uns, names)
                rows.append({"screen": label, "rule": rule, "seed": seed, **quality, **scores})
    table = pd.DataFrame(rows)

    for label, part in table.query("screen in ['low noise', 'defaults'] and rule == 'default'").groupby("screen"):
        print(f"\nEach seed: {label}\n")
        print(markdown(part.drop(columns=["screen", "rule"]).set_index("seed")))
    for rule, part in table.groupby("rule"):
        groups = part.groupby("screen", sort=False)
        right = groups[["resistant", "undetectable", "covered", "greedy", "exact"]].sum()
        print(f"\nThe {rule} rule: means, and how many of {table['seed'].nunique()} seeds are right\n")
        print(markdown(groups[["recall", "FDR", "5% recall", "poor fit"]].mean().join(right)))


if __name__ == "__main__":
    main()
