"""Run all three steps of Premnas on the simulated screen, with default arguments, and print Markdown tables.

Cells start as raw counts, and wells as a GCTX file. A subpopulation that was found is named after the planted one that
most of its cells belong to. A call is true only if its noise-free susceptibility is -0.9 or lower, however near a miss.
"5% recall" counts the complete kills (-0.99 or lower) of S5. A cocktail is right if it claims just the killable
subpopulations and its conditions truly kill them; "covered" asks only for the claim, of both cocktails.
"""

import argparse
import warnings

import pandas as pd
from common import markdown
from planted_screens import LOW_NOISE, deconvolve_file, learn, planted_names, score

import scphemd as ph

SETTINGS = {
    "low noise": LOW_NOISE,
    "defaults": {},
    **{f"noise={value}": {"noise": value} for value in (0.3, 0.5, 0.8)},
    **{f"platform_effect={value}": {"platform_effect": value} for value in (0.3, 0.5, 1.0)},
}
RULES = {"default": {}, "paper": {"fdr": None}}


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
