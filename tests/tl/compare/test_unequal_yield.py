from contextlib import nullcontext

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from cohorts import blobs, fitted
from scipy.spatial.distance import pdist, squareform
from scipy.stats import kruskal

import scphemd as ph
from scphemd._core.stats.model import TermColumns, model_of
from scphemd._core.stats.permanova import TermTest, gower
from scphemd._core.stats.ranks import stratified_pvalue

FEW = {"n_permutations": 199, "n_draws": 3}


def cohort(shift=0.0, seed=0):
    """Ten specimens of 200 cells and ten of 20. Only `shift` makes their compositions differ."""
    shares = 0.2 + np.multiply.outer(shift * np.ones(20), [1, -1, 0, 0, 0])
    specimens = ad.AnnData(np.random.default_rng(seed).multinomial(np.repeat([200, 20], 10), shares))
    specimens.obs = specimens.obs.assign(group=np.repeat(["hi", "lo"], 10), arm=[0, 1] * 10, viability=0.5)
    ph.tl.emd(specimens, ground_distance=1 - np.eye(5))
    with pytest.warns(UserWarning, match="follows the specimens' numbers") if np.ptp(shift) else nullcontext():
        ph.tl.specimen_map(specimens)
    return specimens


def test_methods_are_compared_at_equal_yield():
    table = ph.tl.compare_methods(cohort(), "group", **FEW)
    assert (table["pvalue"] > 0.05).all() and (table["rarefied_to"] == 20).all()
    assert (ph.tl.compare_methods(cohort(), "group", rarefy=False, **FEW)["pvalue"] < 0.05).all()
    assert (ph.tl.compare_methods(cohort(np.repeat([0, 0.2], 10)), "group", **FEW)["pvalue"] < 0.05).all()


def test_pseudobulk_is_subsampled():
    cells = blobs(np.full((16, 3), 1 / 3), n_cells=200)
    cells.obs["low"] = cells.obs["specimen"].str[1:].astype(int) >= 8
    cells = cells[~cells.obs["low"] | (np.random.default_rng(0).random(cells.n_obs) < 0.15)].copy()
    with pytest.warns(UserWarning, match="follows the specimens' numbers"):  # the large ones have no noise at all
        fitted(cells, subtype_key="population", n_states=None, min_cells=5)
    rarefied, whole = (ph.tl.compare_methods(cells, "low", rarefy=rarefy, **FEW) for rarefy in (True, False))
    assert whole.loc["pseudobulk", "pvalue"] < 0.05 < rarefied.loc["pseudobulk", "pvalue"]


def test_what_follows_yield_gets_no_pvalue():
    specimens = cohort(np.tile([-0.18, 0.18], 10))
    with pytest.warns(UserWarning, match="'group'.*permanova"):
        table = ph.tl.map_associations(specimens, key=["group", "arm"]).groupby("feature")["pvalue"].min()
    assert np.isnan(table["group"]) and table["arm"] < 0.01
    with pytest.warns(UserWarning, match="permanova"):
        table = ph.tl.validate_prediction(specimens, (specimens.obs["group"] == "hi") * 1.0, target="features")
    assert table["pvalue"].isna().all() and "yield" in ph.pl.validation(table).get_title()
    assert ph.tl.validate_prediction(specimens, specimens.obs["arm"], target="features")["pvalue"].iloc[0] < 0.05


def test_one_stratum_is_kruskal_and_wallis():
    values, codes = np.random.default_rng(0).normal(size=15), np.arange(15) % 3
    expected = kruskal(*values.reshape(5, 3).T).pvalue
    assert stratified_pvalue(values, codes, np.zeros(15), groups=True) == pytest.approx(expected)


def test_the_missing_share_is_not_redrawn():
    plain = cohort()
    counted = ph.tl.with_yield(plain, "viability", full_yield=1)[:, [5, 0, 1, 2, 3, 4]].copy()
    ph.tl.emd(counted)
    for test in (
        lambda specimens: ph.tl.permanova(specimens, "group", **FEW)[["pseudo_f", "dispersion_f"]],
        lambda specimens: ph.tl.perturbation_test(specimens, "group", control="hi", **FEW)[["pseudo_f"]],
    ):
        pd.testing.assert_frame_equal(test(counted), test(plain))
    half, whole = (ph.tl.sampling_noise(specimens, n_resamples=8, copy=True) for specimens in (counted, plain))
    for slot in ("noise_floor", "noise_upper"):
        np.testing.assert_allclose(2 * half.obsp[slot], whole.obsp[slot], rtol=1e-6)


def test_a_specimen_with_nothing_left_can_be_tested():
    specimens = cohort()[:11].copy()
    specimens.obs["viability"] = [0.5] * 10 + [0]
    assert ph.tl.permanova(ph.tl.with_yield(specimens, "viability"), "arm", **FEW)["rarefied_to"].item() == 200


def test_dispersion_holds_its_size_with_a_covariate():
    rng, group = np.random.default_rng(0), np.arange(12)[:, None] % 2 / 1.0
    test = TermTest(
        model_of(TermColumns(group, group[:, 0]), np.eye(3)[np.arange(12) // 4], np.zeros(12), None), 99, rng
    )
    pvalues = [test.dispersion(gower(squareform(pdist(rng.normal(size=(12, 4)))))).pvalue for _ in range(1000)]
    assert 0.03 < np.mean(np.array(pvalues) <= 0.05) < 0.07


def test_another_distance_is_not_swapped_for_the_emd():
    specimens = cohort()
    specimens.obsp["emd"] = np.sqrt(specimens.obsp["emd"])
    with pytest.warns(UserWarning, match="follows the specimens' numbers"):  # only the EMD's noise is known
        ph.tl.specimen_map(specimens)
    ph.tl.landmarks(specimens)
    for call in (
        lambda: ph.tl.permanova(specimens, "group"),
        lambda: ph.tl.perturbation_test(specimens, "group", control="hi"),
        lambda: ph.tl.compare_methods(specimens, "group"),
        lambda: ph.tl.sampling_noise(specimens),
        lambda: ph.tl.project(specimens, specimens),
        lambda: ph.tl.landmark_coordinates(specimens, specimens),
    ):
        with pytest.raises(ValueError, match="but their EMD is"):
            call()
    ph.tl.permanova(specimens, "group", rarefy=False)


@pytest.mark.filterwarnings("ignore:The design cannot reach significance")
def test_stated_cell_numbers_outrank_whole_percentages():
    specimens = ad.AnnData(np.array([[60, 40], [50, 50], [30, 70], [20, 80]]))
    specimens.obs = specimens.obs.assign(n_cells=[500, 500, 50, 50], group=list("aabb"))
    ph.tl.emd(specimens, ground_distance=1 - np.eye(2))
    assert ph.tl.permanova(specimens, "group")["rarefied_to"].item() == 50
