"""How often each verdict on cells and specimens is given on its negative control, and on its positive one."""

import warnings
from functools import cache

import anndata as ad
import common
import numpy as np
import pandas as pd
from cell_verdicts import verdict_rows
from planted_families import counted, dealt, family, shuffled
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr
from scores import COHORTS, DATA, separation

import scphemd as ph

N_SEEDS = 5
TENFOLD, TWO_YIELDS = np.geomspace(70, 700, 30).astype(int), np.repeat([20, 200], 12)
SMALL = [name for name in COHORTS if name != "kidney"]


@cache
def cohort(name):
    cells = ph.datasets.branching() if name == "tree" else ad.read_h5ad(DATA / "cohorts" / f"{name}.h5ad")
    ph.tl.phemd(cells, "specimen", n_landmarks=100)  # PHATE only orders the subtypes' names
    return ph.get.specimens(cells)


def rate(outcomes):
    return float(np.mean(list(outcomes)))


def structure(specimens, view="emd"):
    ph.tl.specimen_groups(specimens, view=view)
    ph.tl.landmarks(specimens, view=view)
    return {
        "groups": specimens.obs["phemd_group"].nunique(),
        "dimension": ph.tl.intrinsic_dimension(specimens, view=view),
        "landmarks": int(specimens.obs["landmark"].sum()),
    }


def as_shares(specimens):
    """Withhold the numbers of cells."""
    counts = specimens.obsm.get("state_counts", specimens.X)
    ground = (
        specimens.uns["states"]["ground_distance"] if "states" in specimens.uns else specimens.varp["ground_distance"]
    )
    return counted(counts / counts.sum(axis=1, keepdims=True), ground)


def is_divided(specimens):
    return ph.tl.specimen_groups(specimens, copy=True).obs["phemd_group"].nunique() > 1


def share_apart(specimens, groups):
    """Return the share of the pairs from two groups whose interval excludes 0."""
    lower, groups = ph.tl.sampling_noise(specimens, copy=True).obsp["noise_lower"], np.asarray(groups)
    return (lower > 0)[groups[:, None] != groups].mean()


def is_supported(specimens, n_groups):
    return ph.tl.specimen_groups(specimens, n_groups=n_groups, copy=True).uns["phemd_groups"]["support"] >= 0.75


def is_recovered(dimension, seed):
    specimens = ph.tl.emd(family(dimension, 300, n_states=64, n_cells=1000, seed=seed), copy=True)
    return abs(ph.tl.intrinsic_dimension(specimens) - dimension) <= 0.6


def follows(specimens, values, view="emd"):
    """Say whether one of the first three axes follows the values, at the 5% level after Bonferroni's correction."""
    axes = ph.tl.specimen_map(specimens, view=view, copy=True).obsm["X_phemd"][:, :3]
    return spearmanr(axes, values).pvalue[-1, :-1].min() < 0.05 / 3


def is_earlier(specimens, roots):
    specimens.obs["is_root"] = np.asarray(roots)
    times = ph.tl.pseudotime(specimens, True, groupby="is_root", copy=True).obs["pseudotime"]
    found = spearmanr(times, roots, alternative="less")
    return found.pvalue < 0.05


def gains(specimens, features):
    table = pd.DataFrame(np.asarray(features, dtype=float), index=specimens.obs_names)
    return ph.tl.validate_prediction(specimens, table, n_permutations=1)["gain_lower"].iloc[0] > 0


def is_extrapolated(specimens, name):
    rest = ph.tl.specimen_map(specimens[specimens.obs_names != name].copy(), copy=True)
    return ph.tl.predict_specimens(rest, specimens.obs["label"].astype(float)).obs["extrapolated"].item()


def view_rows():
    views = ("abundance", "state", "combined")
    nulls = [structure(dealt(cohort(name), 0, TENFOLD), view) for name in COHORTS for view in views]
    real = [structure(cohort(name).copy(), view) for name in COHORTS for view in views]
    for column, least in {"groups": 1, "dimension": 0, "landmarks": 2}.items():
        null, found = (rate(run[column] > least for run in runs) for runs in (nulls, real))
        yield (
            f"In the other views: {column} above {least}",
            "Shuffled cells, tenfold yields",
            null,
            "The six cohorts",
            found,
        )


def specimen_rows():
    seeds, rng = range(N_SEEDS), np.random.default_rng(0)
    nulls = pd.DataFrame([structure(shuffled(cohort(name), seed)) for name in COHORTS for seed in seeds])
    real = pd.DataFrame([structure(cohort(name).copy()) for name in (*COHORTS, "tree")])
    mixed, intact = "Shuffled cells", "The six cohorts and the tree"
    yield "More than one group", mixed, rate(nulls["groups"] > 1), intact, rate(real["groups"] > 1)
    yield (
        "The same, without numbers of cells",
        "Shuffled cells, at equal and tenfold yields",
        rate(
            is_divided(as_shares(shuffled(cohort(name), seed, yields)))
            for name in COHORTS
            for seed in seeds
            for yields in (np.full(30, 300), TENFOLD)
        ),
        intact,
        rate(is_divided(as_shares(cohort(name))) for name in (*COHORTS, "tree")),
    )
    yield (
        "A group's support is 0.75 or more",
        "Three groups forced on shuffled cells",
        rate(is_supported(shuffled(cohort(name), seed), 3) for name in SMALL for seed in range(4)),
        "wnv, of two labels in two batches",
        rate(is_supported(cohort("wnv"), 4)),
    )
    yield (
        "A dimension above 0",
        mixed,
        rate(nulls["dimension"] > 0),
        "Within 0.6 of 1, 2 or 3, planted in 300 × 1,000 cells",
        rate(is_recovered(dimension, seed) for dimension in (1, 2, 3) for seed in range(3)),
    )
    yield "More than two landmarks", mixed, rate(nulls["landmarks"] > 2), intact, rate(real["landmarks"] > 2)
    yield from view_rows()
    for view in ("emd", "abundance", "state", "combined"):
        yield (
            f"One of three axes follows a column: {view}",
            "Shuffled cells' yields: tenfold, or 20 and 200",
            rate(
                follows(dealt(cohort(name), seed, yields), yields, view)
                for name in COHORTS
                for seed in seeds
                for yields in (TENFOLD, TWO_YIELDS)
            ),
            "The labels of the six cohorts",
            rate(
                follows(cohort(name), pd.factorize(cohort(name).obs["label"], sort=True)[0], view) for name in COHORTS
            ),
        )
    yield (
        "A distance's 95% interval excludes 0",
        "Shuffled cells, 20 a specimen",
        rate(share_apart(shuffled(cohort(name), seed, [20] * 12), range(12)) for name in COHORTS for seed in range(3)),
        "Pairs of two labels in bcrxl and wnv",
        rate(share_apart(cohort(name), cohort(name).obs["label"]) for name in ("bcrxl", "wnv")),
    )
    yeast = cohort("yeast").copy()
    dose = yeast.obs["label"].astype(float)
    yield (
        "The root group is earlier",
        "Yeast, random halves",
        rate(is_earlier(yeast, rng.permutation(dose < dose.median())) for _ in range(4 * N_SEEDS)),
        "Yeast, the 3 to 10 lowest doses",
        rate(is_earlier(yeast, dose.rank() <= count) for count in range(3, 11)),
    )
    yield (
        "A prediction gains, by its interval",
        "Yeast, shuffled doses",
        rate(gains(yeast, rng.permutation(np.log(dose))) for _ in range(4 * N_SEEDS)),
        "Yeast: the dose, its log and its rank",
        rate(gains(yeast, values) for values in (dose, np.log(dose), dose.rank())),
    )
    flags = [is_extrapolated(yeast, name) for name in dose.sort_values().index]
    yield "`extrapolated`", "Yeast, an inner dose", rate(flags[1:-1]), "An outer dose", rate([flags[0], flags[-1]])


def levelling(name):
    """Compare the map with that of the same shares, whose numbers of cells are withheld."""
    specimens, row = cohort(name), {}
    for kind, each in {"plain": as_shares(specimens), "levelled": specimens}.items():
        places = ph.tl.specimen_map(each, copy=True).obsm["X_phemd"]
        row[f"separation on the map, {kind}"] = separation(cdist(places, places), specimens.obs["label"])
    return structure(specimens.copy()) | row


def main():
    warnings.simplefilter("ignore", UserWarning)
    columns = ["Verdict", "Negative control", "Rate", "Positive control", "Rate "]
    print(
        common.markdown(pd.DataFrame([*specimen_rows(), *verdict_rows()], columns=columns).set_index("Verdict")),
        end="\n\n",
    )
    print(common.markdown(pd.DataFrame([levelling(name) for name in COHORTS], index=pd.Index(COHORTS, name="Cohort"))))


if __name__ == "__main__":
    main()
