"""Run all three steps of Premnas on the simulated screen, with default arguments, and print Markdown tables.

Cells start as raw counts, and wells as a GCTX file. A subpopulation that was found is named after the planted one that
most of its cells belong to. A loss is a planted susceptibility of -0.9 or lower. A `depleted` call is false unless the
share fell. "covered" asks that both cocktails truly halve, at least, every subpopulation that can be killed.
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
    "noise=0.4": {"noise": 0.4},
}
RULES = {"default": {}, "paper": {"fdr": None}}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--cells", type=int, default=3000)
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "The cocktail is empty|.* of .* samples")
    rows = []
    for seed in range(arguments.seeds):
        cells = learn(seed, n_cells=arguments.cells)
        names = planted_names(cells)
        for label in arguments.settings:
            bulk = ph.datasets.screen(**SETTINGS[label], rng=seed)
            wells = deconvolve_file(bulk, cells)
            for rule, options in RULES.items():
                scores = score(ph.tl.susceptibility(wells, **options), bulk, names)
                rows.append({"screen": f"{label}, {rule} rule", **scores})
    print(markdown(pd.DataFrame(rows).groupby("screen", sort=False).mean()))


if __name__ == "__main__":
    main()
