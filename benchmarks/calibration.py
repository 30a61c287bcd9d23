"""Size and power of the tests of specimens, and accuracy of the noise estimates, on known compositions.

Name sections to run only those: permanova, screen, noise, speed.
"""

import sys
import time

import numpy as np
import pandas as pd
from common import markdown
from worlds import World, noise_scores

import scphemd as ph


def permanova(n_null=100, n_planted=50):
    world, rows = World(32), {}
    designs = [(sizes, cells, None) for cells in [(200, 20), (2000, 200)] for sizes in [(10, 10), (15, 5)]]
    designs += [((8, 8), (200, 200), "donor"), ((8, 8), (200, 20), "donor"), ((10, 10), (200, 200), "covariate")]
    for sizes, cells, extra in designs:
        group, donor = np.repeat([0, 1], sizes), np.r_[np.arange(sizes[0]), np.arange(sizes[1])]
        options = {"donor": {"strata": "donor"}, "covariate": {"covariates": "age"}}.get(extra, {})
        options["unit"] = None  # or the column of donors would pair every design
        planted = 0.3 if min(cells) == 20 else 0.1

        def rejected(effect, n_runs, group=group, donor=donor, cells=cells, extra=extra, options=options):
            calls = []
            for run in range(n_runs):
                age = (group + world.rng.normal(size=len(group))) * (extra == "covariate")
                truth = world.compositions(effect * group + 0.2 * age, offsets=world.offsets(donor, extra == "donor"))
                specimens = world.measure(truth, np.take(cells, group), group=group, donor=donor, age=age)
                default = ph.tl.permanova(specimens, "group", rng=run, **options).loc["group"]
                plain = ph.tl.permanova(specimens, "group", rng=run, rarefy=False, **options).loc["group"]
                calls.append([default["pvalue"], default["dispersion_pvalue"], plain["pvalue"]])
            return (np.array(calls) <= 0.05).mean(axis=0)

        name = f"{sizes[0]} + {sizes[1]}, {cells[0]} against {cells[1]} cells" + f", {extra}" * bool(extra)
        rows[name] = [*rejected(0, n_null), planted, *(rejected(times * planted, n_planted)[0] for times in (1, 2, 3))]
    return pd.DataFrame(rows, ["size", "size, dispersion", "size, not rarefied", "effect", "power", "at 2×", "at 3×"]).T


def screen(n_runs=10):
    world, rows = World(32), {}
    for name, n_hits, options in [
        ("10 hits", 10, {}),
        ("10 hits, not pooled", 10, {"pool": False}),
        ("10 hits, not rarefied", 10, {"rarefy": False}),
        ("1 hit", 1, {}),
        ("no hit", 0, {}),
    ]:
        scores = []
        for _ in range(n_runs):
            specimens = world.screen(100, n_hits, 0.3)
            table = ph.tl.perturbation_test(specimens, "drug", control=-1, plate_key="plate", **options)
            hit, called = table.index.astype(int) < n_hits, table["qvalue"] <= 0.05
            false = (called & ~hit).sum() / max(called.sum(), 1)
            scores.append([called[hit].mean(), false, (table["pvalue"][~hit] <= 0.05).mean()])
        rows[name] = np.mean(scores, axis=0)
    return pd.DataFrame(rows, ["power at q ≤ 0.05", "false discovery rate", "size"]).T


def noise():
    world = World()
    yields = [[20], [200], [2000], [20, 2000]]
    rows = {f"{cells} cells, effect {size}": noise_scores(world, cells, size) for size in (0, 1) for cells in yields}
    return pd.DataFrame(rows).T


def speed():
    specimens, rows = World().screen(90, 10, 0.3, controls_a_plate=10), {}
    for function, arguments, options in [
        (ph.tl.sampling_noise, [], {}),
        (ph.tl.permanova, ["drug"], {"strata": "plate"}),
        (ph.tl.permanova, ["half"], {}),
        (ph.tl.perturbation_test, ["drug"], {"control": -1, "plate_key": "plate"}),
    ]:
        specimens.obs["half"], specimens.obs["drug"] = np.arange(300) % 2, specimens.obs["drug"].astype("category")
        start = time.process_time()
        function(specimens, *arguments, **options)
        rows[" ".join([function.__name__, *arguments])] = time.process_time() - start
    return pd.Series(rows).to_frame("CPU seconds, 300 specimens × 64 states")


if __name__ == "__main__":
    for section in (permanova, screen, noise, speed):
        if section.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print(markdown(section(), 3), end="\n\n", flush=True)
