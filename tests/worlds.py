"""Companions drawn from known compositions."""

import numpy as np
from anndata import AnnData
from scipy.spatial.distance import pdist, squareform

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


def tripled(rng, variation=0.2, n_cells=2000, n_changed=1):
    """Ten types in ten controls and ten treated specimens, in which the first types triple."""
    masses = rng.dirichlet(np.full(10, 5)) * np.exp(variation * rng.normal(size=(20, 10)))
    masses[10:, :n_changed] *= 3
    specimens = AnnData(rng.multinomial(n_cells, masses / masses.sum(axis=1, keepdims=True)))
    specimens.obs["arm"] = np.repeat(["control", "treated"], 10)
    return specimens


def visits(rng, sizes, effect=0.0):
    """Patients who differ, with `sizes` visits each that hardly do. Every second patient has the `effect`."""
    patients = np.repeat(np.arange(len(sizes)), sizes)
    logs = 0.5 * rng.normal(size=(len(sizes), 6))[patients] + 0.1 * rng.normal(size=(len(patients), 6))
    logs[:, 0] += effect * (patients % 2)
    specimens = AnnData(rng.multinomial(500, np.exp(logs) / np.exp(logs).sum(axis=1, keepdims=True)))
    specimens.obs = specimens.obs.assign(patient=patients, arm=np.array(["a", "b"])[patients % 2])
    return specimens


def repeated(owners, shifts=0.0, seed=0, n_cells=2000, **obs):
    """Twelve types in specimens of `owners` who differ, with `shifts` of the first type's log abundance."""
    rng = np.random.default_rng(seed)
    logs = 0.5 * rng.normal(size=(max(owners) + 1, 12))[owners] + 0.15 * rng.normal(size=(len(owners), 12))
    logs[:, 0] += shifts
    specimens = AnnData(rng.multinomial(n_cells, np.exp(logs) / np.exp(logs).sum(axis=1, keepdims=True)))
    specimens.obs = specimens.obs.assign(**obs)
    return specimens
