"""Negative and positive controls, on real cells, of the checks on batches, yields and replicates."""

import warnings
from itertools import combinations, product

import anndata as ad
import numpy as np
import pandas as pd
from common import markdown
from planted_families import shuffled
from scored_batches import volunteers
from scores import COHORTS, DATA
from verdicts import TENFOLD, TWO_YIELDS, cohort
from view_scores import real_specimens

import scphemd as ph

FEW = {"n_draw": 3000, "n_landmarks": 100}


def warns(text, function, *arguments, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        function(*arguments, **options)
    return any(text in str(each.message) for each in caught)


def read(name):
    return ad.read_h5ad(DATA / "cohorts" / f"{name}.h5ad")


def stay_apart(cells, batches, shift=0):
    """Say whether the batches are reported as apart, after `shift` standard deviations are added to one of them."""
    cells = cells.copy()
    cells.obs["run"] = batches = pd.factorize(np.asarray(batches))[0]
    cells.X[batches == 0] += shift * cells.X.std(axis=0)
    return warns("stay largely apart", ph.tl.embed_cells, cells, "specimen", batch_key="run", **FEW)


def harmony_rows():
    wnv, covid, tubes = read("wnv"), read("covid"), volunteers()
    coin = {name: (cells := read(name), cells.obs["specimen"].cat.codes % 2) for name in COHORTS}
    types = covid.obs["cell_type"]
    pairs = [covid[types.isin(pair)] for pair in combinations(types.value_counts().index[:4], 2)]
    yield (
        "Batches stay apart after Harmony",
        "Real batches, and specimens dealt to two",
        [stay_apart(cells, cells.obs["batch"]) for cells in (wnv, tubes)] + [stay_apart(*two) for two in coin.values()],
        "Each batch is another cell type of covid",
        apart := [stay_apart(cells, cells.obs["cell_type"]) for cells in pairs],
    )
    yield (
        "Batches that are far apart are joined",
        "The same cell types",
        np.logical_not(apart),
        "Half the specimens shifted by 3 SD in all features",
        [not stay_apart(*two, shift=3) for two in coin.values()],
    )


def is_refused(cells, donor):
    try:
        ph.pp.normalize_batches(cells, "batch", {"donor": donor}, copy=True)
    except ValueError as error:
        if "next to no signal" not in str(error):
            raise
        return True
    return False


def marker_row():
    tubes, rng, found = volunteers(), np.random.default_rng(0), []
    last = (tubes.obs["batch"] == tubes.obs["batch"].iloc[-1]).to_numpy()
    for marker in range(tubes.n_vars):
        broken = tubes.copy()
        broken.X[last, marker] = np.arcsinh(rng.poisson(0.3, last.sum()) / 5)
        found.append(is_refused(broken, "volunteer1"))
    intact = [
        is_refused(tubes[tubes.obs["batch"] != left_out].copy(), donor)
        for donor, left_out in product(tubes.obs["donor"].unique(), [None, *tubes.obs["batch"].unique()])
    ]
    return "A marker failed", "Two or three CyTOF batches", intact, "Each marker in turn is background in one", found


def follows_yield(specimens):
    return warns("follows the specimens' numbers of cells", ph.tl.specimen_map, specimens, copy=True)


def yield_row():
    found = []
    for name in ("bcrxl", "wnv", "yeast", "tcell"):
        cells = read(name)
        cells = cells[np.random.default_rng(0).permutation(cells.n_obs)]
        rank = pd.factorize(cells.obs["label"], sort=True)[0]
        kept = cells.obs.groupby("specimen", observed=True).cumcount() < 30 * 10 ** (rank / rank.max())
        found.append(warns("follows the specimens' numbers of cells", ph.tl.phemd, cells[kept].copy(), "specimen"))
    nulls = [shuffled(cohort(name), *draw) for name in COHORTS for draw in product(range(3), (TENFOLD, TWO_YIELDS))]
    return (
        "Warning that an axis follows yield",
        "Shuffled cells, tenfold yields",
        [follows_yield(null) for null in nulls],
        "Four cohorts, cut to 30 to 300 cells by their label",
        found,
    )


def is_predicted(specimens, values):
    features = pd.DataFrame(values.astype(float), index=specimens.obs_names)
    return ph.tl.validate_prediction(specimens, features, n_permutations=199)["pvalue"].iloc[0] <= 0.05


def replicate_rows():
    halves, rng = read("yeast"), np.random.default_rng(0)
    halves.obs["half"] = halves.obs["specimen"].astype(str) + rng.choice(["a", "b"], halves.n_obs)
    ph.tl.phemd(halves, "half", **FEW)
    wells = real_specimens("dose_plate")
    drugs = [ph.tl.emd(wells[wells.obs["drug"] == drug].copy(), copy=True) for drug in ("Wortmannin", "LY294002")]
    for name, key, series in (
        ("Yeast's 21 doses, each cut in two", "label", [ph.get.specimens(halves)]),
        ("Two drugs at nine doses, in four wells", "dose", drugs),
    ):
        ranks = [(each, pd.factorize(each.obs[key], sort=True)[0]) for each in series]
        yield (
            "`validate_prediction` has p ≤ 0.05, among replicates",
            f"{name}; doses shuffled whole",
            [is_predicted(each, rng.permutation(own.max() + 1)[own]) for each, own in ranks * 20],
            "The rank of the dose",
            [is_predicted(each, own) for each, own in ranks],
        )


def covariate_row():
    cells = read("wnv")
    ph.tl.phemd(cells, "specimen", batch_key="batch", **FEW)
    obs = ph.get.specimens(cells).obs
    groups = {key: list(rows.index) for key, rows in obs.groupby(["label", "batch"], observed=True)}

    def hits(first, second):
        """Compare three specimens of batch A and one of B with the reverse, in each of the 16 ways."""
        for a, b in product(range(4), repeat=2):
            one = [*np.delete(groups[first, "A"], a), groups[first, "B"][b]]
            other = [groups[second, "A"][a], *np.delete(groups[second, "B"], b)]
            cells.obs["arm"] = (
                cells.obs["specimen"].astype(str).map(dict.fromkeys(one, "x") | dict.fromkeys(other, "y"))
            )
            yield (ph.tl.differential_state(cells, "arm")["qvalue"] <= 0.05).any()

    return (
        "`differential_state` has a hit, across batches",
        "wnv, one label in two arms that lean to a batch each",
        [*hits("Mock", "Mock"), *hits("Virus", "Virus")],
        "Mock against infected, with that lean",
        list(hits("Mock", "Virus")),
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    rows = [*harmony_rows(), marker_row(), yield_row(), *replicate_rows(), covariate_row()]
    table = pd.DataFrame(rows, columns=["Verdict", "Negative control", "Rate", "Positive control", "Rate "])
    table[["Rate", "Rate "]] = table[["Rate", "Rate "]].map(lambda calls: f"{sum(calls)} of {len(calls)}")
    print(markdown(table.set_index("Verdict")))
