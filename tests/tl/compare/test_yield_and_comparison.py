import anndata as ad
import numpy as np
import ot
import pandas as pd
import pytest
from cohorts import blobs, fitted, saved_and_read
from planted_families import family, with_states
from scipy.optimize import linprog
from scipy.spatial.distance import pdist, squareform
from scipy.stats import rankdata, spearmanr
from scores import separation

import scphemd as ph
from scphemd._results import companion


def masses_and_ground(specimens):
    return specimens.obsm["state_counts"] / specimens.obs["n_cells"].max(), specimens.uns["states"]["ground_distance"]


def test_yield_distance_is_the_partial_transport_of_pot():
    specimens = with_states()
    masses, ground = masses_and_ground(specimens)
    expected = pdist(
        masses,
        lambda a, b: (
            ot.partial.partial_wasserstein2(a, b, ground, m=min(a.sum(), b.sum()) * (1 - 1e-12))
            + ground.max() / 2 * abs(a.sum() - b.sum())
        ),
    )
    np.testing.assert_allclose(squareform(ph.tl.with_yield(specimens).obsp["emd"]), expected, atol=1e-8)


@pytest.mark.parametrize("cost", [0.2, 0.8, 10])
def test_any_cost_is_a_linear_penalty(cost):
    specimens = with_states()
    masses, ground = masses_and_ground(specimens)
    sums = np.vstack([np.kron(np.eye(6), np.ones(6)), np.kron(np.ones(6), np.eye(6))])
    expected = pdist(
        masses, lambda a, b: linprog((ground - 2 * cost).ravel(), sums, [*a, *b]).fun + cost * (a + b).sum()
    )
    np.testing.assert_allclose(squareform(ph.tl.with_yield(specimens, cost=cost).obsp["emd"]), expected, atol=1e-8)


def test_full_yields_keep_their_distances():
    specimens = ph.tl.emd(with_states(), copy=True)
    np.testing.assert_allclose(ph.tl.with_yield(specimens, full_yield=20).obsp["emd"], specimens.obsp["emd"])


@pytest.mark.parametrize(
    "specimens", [with_states(), with_states()[:, [2, 0]], family(1, 4, n_cells=[20, 50, 90, 400]), family(1, 4)]
)
def test_missing_cells_are_not_counted_as_seen(specimens):
    specimens = specimens.copy()
    specimens.obs["viability"] = np.linspace(0, 80, specimens.n_obs)
    result, seen = ph.tl.with_yield(specimens, "viability", full_yield=100), companion.cell_counts(specimens)
    np.testing.assert_allclose(result.to_df()["missing"], 1 - specimens.obs["viability"] / 100)
    np.testing.assert_array_equal(companion.cell_counts(result), seen)


@pytest.mark.parametrize("suffix", ["h5ad", pytest.param("zarr", marks=pytest.mark.slow)])
def test_result_is_a_companion_without_old_results(tmp_path, suffix):
    specimens = ph.tl.landmarks(ph.tl.emd(with_states(), copy=True), copy=True)
    result = saved_and_read(ph.tl.with_yield(specimens), tmp_path, suffix)
    assert "landmark" not in result.obs and specimens.n_vars == 3
    np.testing.assert_allclose(ph.tl.emd(result, copy=True).obsp["emd"], result.obsp["emd"])
    ph.tl.landmarks(result)
    ph.pl.landmarks(result)
    with pytest.raises(ValueError, match="already count"):
        ph.tl.with_yield(result)


def test_bad_yields_are_named():
    specimens = family(1, 3)
    specimens.obs = specimens.obs.assign(gap=[1, np.nan, 2], none=0)
    for arguments, message in [
        ({}, "yield_key"),
        ({"yield_key": "gap"}, "'s1'"),
        ({"yield_key": "none"}, "every specimen"),
        ({"cost": 0}, "`cost`"),
        ({"name": "0"}, "`name"),
    ]:
        with pytest.raises(ValueError, match=message):
            ph.tl.with_yield(specimens, **arguments)


@pytest.fixture
def labelled():
    specimens = ph.tl.emd(family(3, 12, n_cells=100), copy=True)
    specimens.obs = specimens.obs.assign(arm=list("abc") * 4, dose=[0, 1, 100, 10] * 3, donor=np.arange(12) // 3)
    return specimens


def test_scores_match_scikit_bio_and_scipy(labelled):
    from skbio import DistanceMatrix
    from skbio.stats.composition import clr
    from skbio.stats.distance import anosim

    by_arm, by_dose = (ph.tl.compare_methods(labelled, label, unit=None) for label in ("arm", "dose"))
    steps = pdist(rankdata(labelled.obs["dose"], "dense")[:, None])
    for method, pairs in {
        "PhEMD": squareform(labelled.obsp["emd"]),
        "centred log-ratio": pdist(clr(labelled.X + 0.5)),
    }.items():
        expected = anosim(DistanceMatrix(pairs), list(labelled.obs["arm"]), seed=0)
        assert by_arm.loc[method, "separation"] == pytest.approx(expected["test statistic"])
        assert by_arm.loc[method, "pvalue"] == pytest.approx(expected["p-value"], abs=0.07)
        assert by_dose.loc[method, "separation"] == pytest.approx(spearmanr(pairs, steps).statistic)


def test_labels_are_permuted_within_strata():
    specimens = ad.AnnData(np.array([[90, 10], [20, 80], [80, 20], [10, 90], [85, 15], [30, 70]]))
    specimens.obs = specimens.obs.assign(treated=[False, True] * 3, donor=list("aabbcc"))
    ph.tl.emd(specimens, ground_distance=1 - np.eye(2))
    for strata, exact in [(None, 2 / 20), ("donor", 2 / 8)]:
        table = ph.tl.compare_methods(specimens, "treated", strata=strata, unit=None)
        assert table.loc["PhEMD", "pvalue"] == pytest.approx(exact, abs=0.04)


def test_pseudobulk_is_the_mean_of_the_cells():
    cells = blobs(np.random.default_rng(0).dirichlet([5, 5, 5], 8), n_cells=30)
    cells.obs["dose"] = cells.obs["specimen"].str[1:].astype(int)
    specimens = fitted(cells, subtype_key="population", n_states=6)
    table = ph.tl.compare_methods(cells, "dose", rarefy=False)
    means = cells.to_df().groupby(cells.obs["specimen"]).mean().loc[specimens.obs_names]
    expected = separation(squareform(pdist(means)), specimens.obs["dose"])
    assert table.loc["pseudobulk", "separation"] == pytest.approx(expected)
    without_cells = ph.tl.compare_methods(specimens, "dose", rarefy=False)
    pd.testing.assert_frame_equal(table.drop("pseudobulk"), without_cells.drop("pseudobulk of subtype means"))
    assert [bar.get_width() for bar in ph.pl.method_comparison(table).patches] == table["separation"].tolist()
    with pytest.raises(ValueError, match="differs between cells"):
        ph.tl.compare_methods(cells, "population")
    cells.X = cells.X + 1
    pd.testing.assert_frame_equal(ph.tl.compare_methods(cells, "dose", rarefy=False), table)


def test_bad_labels_are_named(labelled):
    labelled.obs = labelled.obs.assign(same="x", own=labelled.obs_names, gap=[None, *"ab" * 5, "a"])
    for label, strata, message in [
        ("same", None, "same for all"),
        ("own", None, "No two"),
        ("gap", None, "'s0'"),
        ("arm", "arm", "confounded"),
    ]:
        with pytest.raises(ValueError, match=message):
            ph.tl.compare_methods(labelled, label, strata=strata)
    with pytest.raises(ValueError, match="at least 3"):
        ph.tl.compare_methods(labelled[:2], "dose")
    with pytest.raises(KeyError, match="Choose from"):
        ph.tl.compare_methods(labelled, "unknown")
