"""Size and power of the tests of specimens, and accuracy of the noise estimates, on known compositions.

Name sections to run only those: permanova, screen, noise, speed.
"""

import sys
import time

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.spatial.distance import pdist, squareform
from scores import markdown

import scphemd as ph
from scphemd._core.transport.emd import pairwise_emd


class World:
    """States in five dimensions. An effect tilts their masses along the first."""

    def __init__(self, n_states=64, seed=0):
        self.rng = np.random.default_rng(seed)
        self.places = self.rng.normal(size=(n_states, 5))
        self.ground = squareform(pdist(self.places))
        self.base = self.rng.dirichlet(np.full(n_states, 3))

    def compositions(self, effects, variation=0.1, offsets=0):
        """Return true shares, with biological `variation` between specimens."""
        noise = variation * self.rng.normal(size=(len(effects), len(self.base)))
        masses = self.base * np.exp(np.outer(effects, self.places[:, 0]) + noise + offsets)
        return masses / masses.sum(axis=1, keepdims=True)

    def offsets(self, codes, size):
        """Return a random shift for each donor or plate."""
        return size * self.rng.normal(size=(codes.max() + 1, len(self.base)))[codes]

    def measure(self, compositions, n_cells, **obs):
        """Draw cells, and return a companion with distances."""
        specimens = AnnData(self.rng.multinomial(n_cells, compositions))
        specimens.obs = specimens.obs.assign(**obs)
        ph.tl.emd(specimens, ground_distance=self.ground)
        return specimens

    def screen(self, n_drugs, n_hits, effect, controls_a_plate=4):
        """Triplicates on three plates. The first drugs are hits; every fifth leaves a tenth of the cells."""
        drugs = np.tile(np.r_[np.arange(n_drugs), np.full(controls_a_plate, -1)], 3)
        plates = np.repeat(np.arange(3), n_drugs + controls_a_plate)
        truth = self.compositions(effect * ((drugs >= 0) & (drugs < n_hits)), offsets=self.offsets(plates, 0.3))
        n_cells = self.rng.integers(800, 1200, len(drugs)) // np.where((drugs >= 0) & (drugs % 5 == 4), 10, 1)
        return self.measure(truth, n_cells, drug=drugs, plate=plates)


def permanova(n_null=500, n_planted=100):
    world, rows = World(32), {}
    designs = [(sizes, cells, None) for cells in [(200, 20), (2000, 200)] for sizes in [(10, 10), (15, 5)]]
    designs += [((8, 8), (200, 200), "donor"), ((8, 8), (200, 20), "donor"), ((10, 10), (200, 200), "covariate")]
    for sizes, cells, extra in designs:
        group, donor = np.repeat([0, 1], sizes), np.r_[np.arange(sizes[0]), np.arange(sizes[1])]
        options = {"donor": {"strata": "donor"}, "covariate": {"covariates": "age"}}.get(extra, {})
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


def noise_scores(world, n_cells, effect, n_specimens=20, n_repeats=40):
    """Compare the floor with fresh draws and a bootstrap of pooled cells, and the interval with the truth."""
    n_cells, pairs = np.resize(n_cells, n_specimens), np.triu_indices(n_specimens, 1)
    truth = world.compositions(np.linspace(-effect, effect, n_specimens), variation=effect / 2)
    specimens = world.measure(truth, n_cells)
    ph.tl.sampling_noise(specimens)
    floor, lower, upper = (specimens.obsp[f"noise_{name}"][pairs] for name in ("floor", "lower", "upper"))

    def redrawn(sources):
        return np.array(
            [pairwise_emd(world.rng.multinomial(n_cells, sources), world.ground)[pairs] for _ in range(n_repeats)]
        )

    def floor_of(sources):
        return np.mean([redrawn(source).mean(axis=0) for source in sources[:: n_specimens // 4]])

    true, bootstrap = pairwise_emd(truth, world.ground)[pairs], redrawn(specimens.X / n_cells[:, None])
    pooled = specimens.X[:-1] + specimens.X[1:]
    return {
        "floor / fresh draws": floor.mean() / floor_of(truth),
        "floor / pooled bootstrap": floor.mean() / floor_of(pooled / pooled.sum(axis=1, keepdims=True)),
        "coverage": ((lower <= true) & (true <= upper)).mean(),
        "width / bootstrap": np.mean(upper - lower) / (2 * 1.96 * bootstrap.std(axis=0).mean()),
        "coverage, bootstrap": (np.abs(true - specimens.obsp["emd"][pairs]) <= 1.96 * bootstrap.std(axis=0)).mean(),
        "uncertain": specimens.obs["noise_uncertain"].mean(),
    }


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
