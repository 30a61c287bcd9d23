import anndata as ad
import numpy as np
import pandas as pd
import pytest
from planted_screens import LOW_NOISE, deconvolve_file, learn, planted_names, score

import scphemd as ph
from scphemd.datasets._cell_line import subpopulation_profiles

pytestmark = pytest.mark.filterwarnings("ignore:. of 576 samples fit poorly")
NO_NOISE = dict.fromkeys(["composition_noise", "noise", "plate_effect", "platform_effect"], 0)


@pytest.fixture(scope="module")
def learned():
    return [learn(seed) for seed in range(5)]


def recovery(learned, **options):
    """A row of scores for each seed."""
    screens = [ph.datasets.screen(**options, rng=seed) for seed in range(len(learned))]
    return pd.DataFrame(
        score(ph.tl.susceptibility(deconvolve_file(bulk, cells)), bulk.uns, planted_names(cells))
        for bulk, cells in zip(screens, learned, strict=True)
    )


def test_the_planted_screen_is_recovered(learned):
    scores = recovery(learned)
    assert scores["recall"].mean() >= 0.9 and scores["FDR"].mean() <= 0.1
    assert scores[["resistant", "undetectable", "covered"]].all(axis=None)


def test_cocktails_use_true_effects(learned):
    true_effects = []
    for seed, cells in enumerate(learned):
        bulk, names = ph.datasets.screen(rng=seed), planted_names(cells)
        truth = pd.DataFrame(bulk.obsm["true_susceptibility"], bulk.obs_names, bulk.uns["true_groups"])
        truth = truth.groupby([bulk.obs["perturbation"], bulk.obs["dose"]], observed=True).mean()
        effects = ph.tl.susceptibility(deconvolve_file(bulk, cells))
        for method in ("greedy", "exact"):
            for row in ph.tl.cocktail(effects, method=method).itertuples():
                true_effects += list(truth.loc[(row.perturbation, row.dose), [names[name] for name in row.adds]])
    # The lowest dose that passes is often on the edge, so its true effect may fall just short of -0.9.
    assert np.mean(np.array(true_effects) <= -0.75) >= 0.9


def test_planted_kills_are_found_at_low_noise(learned):
    scores = recovery(learned, **LOW_NOISE)
    assert scores["recall"].mean() >= 0.9 and scores["FDR"].mean() <= 0.1


def test_complete_kills_of_a_small_subpopulation_are_found_with_the_planted_signature():
    found = []
    for seed in range(5):
        signature = subpopulation_profiles(2000, np.random.default_rng(seed))
        bulk = ph.datasets.screen(**LOW_NOISE, rng=seed)
        effects = ph.tl.susceptibility(ph.tl.deconvolve(bulk, signature))
        found.append(score(effects, bulk.uns, {name: name for name in signature})["5% recall"])
    assert np.mean(found) >= 0.9


def test_wells_are_mixes_of_the_cells_as_they_are():
    cells = ph.datasets.cell_line(4000, n_genes=300, rng=3)
    bulk = ph.datasets.screen(4, n_genes=300, **NO_NOISE, rng=3)
    weights = pd.DataFrame(cells.obsm["true_weights"]).groupby(cells.obs["true_subpopulation"].to_numpy()).mean()
    expected = bulk.obsm["true_fractions"] @ weights.to_numpy() @ cells.varm["true_profiles"].T
    assert bulk.var_names.equals(cells.var_names)
    np.testing.assert_allclose(2**bulk.X, expected, rtol=0.05)


def test_planted_kills_follow_the_formula():
    bulk = ph.datasets.screen(**NO_NOISE)
    shares = pd.DataFrame(bulk.obsm["true_fractions"], bulk.obs_names, bulk.uns["true_groups"])
    control = shares[bulk.obs["perturbation"] == "DMSO"].mean()
    change = (shares - control) / (shares + control)
    np.testing.assert_allclose(bulk.obsm["true_susceptibility"], change, atol=1e-9)
    conditions = [bulk.obs["perturbation"], bulk.obs["dose"]]
    means = change.groupby(conditions, observed=True).mean().stack()
    planted = bulk.uns["true_kills"].set_index(["perturbation", "dose", "subpopulation"]).index
    assert set(planted) == set(means.index[means <= -0.9])
    assert set(planted.get_level_values("subpopulation")) == {"S1", "S2", "S4", "S5"}
    assert control["S5"] == pytest.approx(0.05)
    assert (bulk.obs["plate"].groupby(conditions, observed=True).agg(["size", "nunique"]) == 3).all(axis=None)


def test_gctx_gives_the_screen_back(tmp_path):
    bulk = ph.datasets.screen(15)
    ph.io.write_gctx(bulk, tmp_path / "screen.gctx")
    back = ph.io.read_lincs(tmp_path / "screen.gctx", landmarks=True)
    np.testing.assert_array_equal(back.X, bulk.X)
    pd.testing.assert_frame_equal(back.obs, bulk.obs)
    pd.testing.assert_frame_equal(back.var, bulk.var)
    assert back.uns["scale"] == bulk.uns["scale"]


@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
def test_truth_survives_storage(tmp_path, kind):
    bulk, path = ph.datasets.screen(2, n_genes=200), tmp_path / f"screen.{kind}"
    getattr(bulk.copy(), f"write_{kind}")(path)
    back = getattr(ad, f"read_{kind}")(path)
    pd.testing.assert_frame_equal(back.uns.pop("true_kills"), bulk.uns.pop("true_kills"))
    np.testing.assert_equal(dict(back.uns), dict(bulk.uns))
    np.testing.assert_equal(dict(back.obsm), dict(bulk.obsm))


@pytest.mark.parametrize(("name", "value"), [("n_drugs", 0), ("n_genes", 10), ("noise", -1), ("plate_effect", np.nan)])
def test_bad_arguments_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        ph.datasets.screen(**{name: value})
