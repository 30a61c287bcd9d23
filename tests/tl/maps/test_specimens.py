import anndata as ad
import numpy as np
import ot
import pandas as pd
import pytest
from cohorts import blobs, fitted, slots
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr
from sklearn.metrics import adjusted_rand_score

import scphemd as ph

LINE = np.array([[0.0, 1, 2], [1, 0, 1], [2, 1, 0]])


def by_hand(counts, ground=LINE):
    specimens = ad.AnnData(np.array(counts), varp={"ground_distance": ground})
    ph.tl.emd(specimens)
    return specimens


@pytest.fixture(scope="module")
def original():
    return fitted(blobs())


@pytest.fixture
def specimens(original):
    return original.copy()


def test_counts_and_a_labelled_ground_distance():
    counts = pd.DataFrame([[4, 0, 0], [0, 10, 30]], index=["a", "b"], columns=["x", "y", "z"])
    specimens = ad.AnnData(counts)
    ground = pd.DataFrame(LINE, list("xyz"), list("xyz")).loc[list("yzx"), list("zxy")]
    ph.tl.emd(specimens, ground_distance=ground)
    assert specimens.obsp["emd"][0, 1] == pytest.approx(1.75)


def test_tiny_costs_and_broken_triangle():
    assert by_hand([[1, 0, 0], [0, 0, 1]], LINE * 1e-15).obsp["emd"][0, 1] == pytest.approx(2e-15, rel=1e-9, abs=0)
    detour = np.where(LINE == 2, 10, LINE)
    assert by_hand([[1, 1, 0], [0, 1, 1]], detour).obsp["emd"][0, 1] == pytest.approx(1)


@pytest.mark.parametrize(
    ("position", "value", "message"),
    [((0, 1), np.inf, "infinite"), ((0, 1), np.nan, "NaN"), ((0, 1), -1, "negative"), ((0, 1), 3, "not symmetric")]
    + [((1, 1), 1, "not zero")],
)
def test_bad_ground_distance(specimens, position, value, message):
    ground, before = LINE.copy(), slots(specimens)
    ground[position] = value
    with pytest.raises(ValueError, match=f"{message}.*'C-2'"):
        ph.tl.emd(specimens, ground_distance=ground)
    assert slots(specimens) == before


@pytest.mark.parametrize(("row", "message"), [([0, 0, 0], "all zero"), ([1, -1, 1], "negative"), ([np.nan] * 3, "NaN")])
def test_bad_histogram(row, message):
    with pytest.raises(ValueError, match=f"{message}.*'1'|'1'.*{message}"):
        by_hand([[1, 1, 1], row])


def test_selected_specimens_stay_valid(specimens):
    part = specimens[[3, 0, 2]].copy()
    np.testing.assert_allclose(ph.tl.emd(part, copy=True).obsp["emd"], part.obsp["emd"])
    assert ph.pl.emd_heatmap(part).images[0].get_array().shape == (3, 3)
    ph.tl.specimen_map(part)
    assert part.obsm["X_phemd"].shape == (3, 2)


def test_selected_subtypes_use_only_their_states(specimens):
    part = specimens[:, ["C-3", "C-1"]].copy()
    with pytest.raises(ValueError, match="stale: subtypes were selected"):
        ph.tl.specimen_map(part)
    part.var_names = ["renamed", "too"]
    ph.tl.emd(part)
    kept = specimens.uns["states"]["subtype"] != "C-2"
    first, second = (row / row.sum() for row in specimens.obsm["state_counts"][:2, kept])
    ground = np.ascontiguousarray(specimens.uns["states"]["ground_distance"][kept][:, kept])
    assert part.obsp["emd"][0, 1] == pytest.approx(ot.emd2(first, second, ground))
    assert "X_phemd" not in part.obsm
    assert "phemd_group" not in part.obs


def test_edits_that_the_states_would_hide_are_refused(specimens):
    edited = specimens.copy()
    edited.X = edited.X**2
    with pytest.raises(ValueError, match="no longer agrees"):
        ph.tl.emd(edited)
    specimens.varp["ground_distance"] = LINE
    with pytest.raises(ValueError, match="was changed"):
        ph.tl.emd(specimens)
    ph.tl.emd(specimens, ground_distance=LINE)
    np.testing.assert_allclose(specimens.obsp["emd"], by_hand(specimens.X).obsp["emd"])


@pytest.mark.parametrize("merge", [None, "same"])
def test_concatenated_distances_are_refused(specimens, merge):
    joined = ad.concat([specimens[:2], specimens[2:]], pairwise=True, merge=merge, uns_merge=merge)
    with pytest.raises(ValueError, match="concat"):
        ph.tl.specimen_groups(joined)


def test_new_distances_drop_maps_that_were_joined(specimens):
    joined = ad.concat([specimens[:2], specimens[2:]])
    ph.tl.emd(joined, ground_distance=LINE)
    assert "X_phemd" not in joined.obsm


def test_edited_inputs_give_no_new_map(specimens):
    swapped = by_hand([[1, 0, 0], [0, 1, 0], [0, 0, 1]])
    swapped.X = swapped.X[[1, 0, 2]]
    with pytest.raises(ValueError, match="histograms were changed"):
        ph.tl.specimen_map(swapped)
    specimens.obsp["emd"] **= 2
    assert ph.pl.specimen_map(specimens).collections  # a stored map can always be drawn
    specimens.uns["states"]["ground_distance"] **= 2
    with pytest.raises(ValueError, match="ground distance was changed"):
        ph.tl.specimen_map(specimens)


def test_map_keeps_the_order_of_tight_replicates():
    rng = np.random.default_rng(0)
    dose = np.repeat(np.linspace(0.1, 0.9, 5), 6)
    specimens = by_hand([rng.multinomial(10**6, [share, 0, 1 - share]) for share in dose])
    ph.tl.specimen_map(specimens)
    assert abs(spearmanr(specimens.obsm["X_phemd"][:, 0], dose).statistic) > 0.97


def test_all_specimens_identical():
    specimens = by_hand([[1, 2, 3]] * 5)
    ph.tl.specimen_map(specimens)
    ph.tl.specimen_groups(specimens)
    assert not specimens.obsm["X_phemd"].any()
    assert set(specimens.obs["phemd_group"]) == {"G-1"}


@pytest.mark.parametrize("method", ["hierarchical", "pam"])
@pytest.mark.parametrize("n_groups", [2, 3, 6])
def test_planted_groups_are_found(method, n_groups):
    rng = np.random.default_rng(0)
    truth = rng.permutation(np.repeat(np.arange(n_groups), 8))
    counts = rng.poisson(100 + 600 * np.eye(6)[truth])
    specimens = by_hand(counts, cdist(np.eye(6), np.eye(6)))
    ph.tl.specimen_groups(specimens, method=method)
    assert adjusted_rand_score(truth, specimens.obs["phemd_group"]) == 1
    ph.tl.specimen_groups(specimens, method=method, n_groups=7)
    assert specimens.obs["phemd_group"].nunique() == 7


def test_new_distances_remove_whatever_came_from_the_old():
    specimens = ad.AnnData(np.random.default_rng(0).integers(5, 50, (12, 3)))
    ph.tl.emd(specimens, ground_distance=1 - np.eye(3))
    bare = slots(specimens)
    ph.tl.specimen_map(specimens)
    ph.tl.sampling_noise(specimens)
    ph.tl.pseudotime(specimens, "0")
    ph.tl.intrinsic_dimension(specimens)
    ph.tl.landmarks(specimens)
    ph.tl.emd(specimens, ground_distance=[[0, 1, 2], [1, 0, 1], [2, 1, 0]])
    assert slots(specimens) == bare


def test_entropy_is_in_bits_and_missing_for_a_failed_sample():
    specimens = ad.AnnData(np.array([[2, 1, 1], [7, 0, 0], [np.nan] * 3]))
    np.testing.assert_allclose(ph.tl.entropy(specimens, key_added="bits", copy=True).obs["bits"], [1.5, 0, np.nan])
    assert "bits" not in specimens.obs
