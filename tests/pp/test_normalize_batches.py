import anndata as ad
import mudata
import numpy as np
import pandas as pd
import pytest
import scored_batches
from cohorts import blobs, fitted, saved_and_read, slots
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.colors import to_rgb
from scipy import sparse

import scphemd as ph
from scphemd._core.batches.quantiles import quantile_maps

CONTROL = {"donor": "control"}


def study(n_cells=1500, case=(0.1, 0.3, 0.6)):
    """Two batches with a control each, and cases that differ between the batches."""
    cells = blobs([(0.4, 0.3, 0.3), (0.6, 0.3, 0.1), (0.4, 0.3, 0.3), case], n_cells, gap=8)
    cells.obs["batch"] = np.repeat(["a", "b"], 2 * n_cells)
    cells.obs["donor"] = np.repeat(["control", "case"] * 2, n_cells)
    return cells, (cells.obs["batch"] == "b").to_numpy()


def normalized(cells, control=CONTROL, **arguments):
    return ph.pp.normalize_batches(cells, "batch", control, copy=True, **arguments).layers["normalized"]


def test_a_shift_that_dwarfs_the_populations_goes_and_the_cases_stay_apart():
    cells, second = study()
    truth = cells.X.copy()
    cells.X[second] = 1.2 * cells.X[second] + 20
    assert np.abs(normalized(cells) - (1.1 * truth + 10)).mean() < 0.1


def test_clusters_undo_shifts_in_opposite_directions():
    cells, second = study()
    truth, shift = cells.X[:, 4].copy(), cells.obs["population"].map({"p0": 1, "p1": -1, "p2": 0}).to_numpy(float)
    cells.X[:, 4] += second * shift
    errors = [np.abs(normalized(cells, n_clusters=n)[:, 4] - truth - shift / 2).mean() for n in (10, 1)]
    assert errors[0] < 0.15 and errors[1] > 0.3


def test_without_a_batch_effect_little_changes_and_with_one_batch_nothing():
    cells, second = study(300)
    assert np.abs(normalized(cells) - cells.X).mean() < 0.05
    np.testing.assert_array_equal(normalized(cells[second].copy()), cells.X[second])


def test_zeros_stay_and_a_stimulated_sample_keeps_its_height():
    cells, second = study()
    rng = np.random.default_rng(0)
    raw = rng.poisson(0.2, cells.n_obs) * rng.uniform(1, 3, cells.n_obs)
    raw[stimulated := (cells.obs["donor"] == "case").to_numpy()] += 200
    cells.X[:, 4] = np.arcsinh(raw * np.where(second, 2, 1) / 5)
    with pytest.warns(UserWarning, match="outside the reference sample's range of 'm4'"):
        values = normalized(cells)[:, 4]
    assert not values[raw == 0].any() and values.min() == 0
    first, other = (values[stimulated & batch].mean() for batch in (~second, second))
    assert abs(other - first) < np.log(2) / 2
    assert (first + other) / 2 == pytest.approx(cells.X[stimulated, 4].mean(), abs=0.1)


@given(st.integers(0, 2**31), st.integers(30, 300))
def test_maps_keep_order_and_sign(seed, n_cells):
    rng = np.random.default_rng(seed)
    samples = [(rng.normal(rng.normal(0, 2, 3), rng.uniform(0.1, 2), (n_cells, 3))).clip(0).round(1) for _ in range(3)]
    for moved in (own(np.linspace(0, 12, 200)[:, None].repeat(3, axis=1)) for own in quantile_maps(samples)):
        assert np.diff(moved, axis=0).min() > -1e-9 and moved.min() > -1e-9


def test_several_samples_count_equally_whatever_their_sizes():
    cells, second = study(case=(0.6, 0.3, 0.1))
    cells = cells[~second | (cells.obs["donor"] == "case") | (np.arange(cells.n_obs) % 5 == 0)].copy()
    assert np.abs(normalized(cells, {"donor": ["control", "case"]}) - cells.X).mean() < 0.05


def test_marked_cells_do_not_count():
    cells, second = study(300)
    marked = second & (np.arange(cells.n_obs) % 2 == 0)
    cells.X[marked] += 5
    cells.obs["artefact"] = pd.Categorical(np.where(marked, "bead", None))
    np.testing.assert_allclose(normalized(cells)[~marked], normalized(cells[~marked].copy()))


def test_bad_input_is_refused_and_nothing_written():
    cells, second = study(150)
    before = slots(cells)
    for control, message in [("control", "one column"), ({"specimen": "s0"}, "batches 'b' lack the reference sample")]:
        with pytest.raises(ValueError, match=message):
            ph.pp.normalize_batches(cells, "batch", control)
    cells.X[-1, 0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        ph.pp.normalize_batches(cells, "batch", CONTROL)
    cells.X *= 1000
    with pytest.raises(ValueError, match="look untransformed"):
        ph.pp.normalize_batches(cells, "batch", CONTROL)
    assert slots(cells) == before


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")  # of mudata
def test_every_container_gives_the_same_layer_and_phemd_takes_it(tmp_path):
    cells, second = study(150)
    cells.X[second] += 2
    cells.var["analysed"] = [True] * 4 + [False]
    wanted = normalized(cells)
    np.testing.assert_array_equal(wanted[:, 4], cells.X[:, 4])
    cells.write_h5ad(tmp_path / "cells.h5ad")
    backed = ad.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    both = mudata.MuData({"prot": ad.AnnData(sparse.csr_matrix(cells.X), cells.obs, cells.var)})
    ph.pp.normalize_batches(backed, "batch", CONTROL)
    ph.pp.normalize_batches(both, "batch", CONTROL, layer="prot")
    for _ in range(2):
        ph.pp.normalize_batches(cells, "batch", CONTROL)
    for result in (backed, both["prot"], saved_and_read(cells, tmp_path, "h5ad")):
        np.testing.assert_allclose(result.layers["normalized"], wanted)
    backed.file.close()
    distances = fitted(cells, layer="normalized").obsp["emd"]
    assert distances[0, 2] < distances[1, 3] / 4


def test_the_plot_draws_each_specimens_median_in_order_of_batch():
    cells, second = study(150)
    cells.obs["batch"] = np.where(second, 1, 2)
    cells.uns["batch_colors"], cells.layers["moved"] = ["red", "blue"], cells.X + 1
    cells.obs["artefact"] = pd.Categorical(np.where(cells.obs["population"] == "p1", "dead", None))
    (panel,) = ph.pl.marker_distributions(cells, "specimen", "batch", var_names="m0", after="moved").child_axes
    good = cells[cells.obs["artefact"].isna()]
    medians = good.to_df()["m0"].groupby(good.obs["specimen"]).median().iloc[[2, 3, 0, 1]]
    for lines, shift in zip(panel.collections, (0, 1), strict=True):
        np.testing.assert_allclose([line[0, 1] for line in lines.get_segments()], medians + shift, atol=1e-5)
    np.testing.assert_allclose(panel.images[0].get_array()[0, [0, 3], :3], [to_rgb("red"), to_rgb("blue")])
    with pytest.raises(KeyError, match="'CD3'"):
        ph.pl.marker_distributions(cells, "specimen", var_names=["CD3"])


@pytest.mark.slow
def test_one_volunteer_halves_the_others_distance_between_batches(real_data):
    cells = scored_batches.volunteers(real_data)
    scores = pd.DataFrame([scored_batches.normalization(cells, "volunteer1", seed) for seed in range(3)]).mean()
    assert scores["between batches, after"] <= scores["between batches, before"] / 2
    assert scores["between volunteers, after"] > 0.9 * scores["between volunteers, before"]


def test_a_chance_difference_in_shares_moves_no_cell_into_the_gap():
    rng = np.random.default_rng(0)
    samples = [
        np.r_[rng.normal(0.5, 0.2, 2500 - n), rng.normal(high, 0.3, n)][:, None] for n, high in [(590, 3.8), (660, 5)]
    ]
    moved = [own(sample)[:, 0] for own, sample in zip(quantile_maps(samples), samples, strict=True)]
    for values, sample in zip(moved, samples, strict=True):
        assert np.abs(values - sample[:, 0]).max() < 0.75  # the bright cells need 0.6, and the gap is 2 wide
        assert np.median(values[sample[:, 0] > 2]) == pytest.approx(4.4, abs=0.1)


def test_a_marker_that_failed_in_one_batch_is_refused():
    cells, second = study(300)
    cells.X[second, 1] = np.random.default_rng(0).exponential(0.1, second.sum())
    with pytest.raises(ValueError, match="no signal of 'm1' in the batches 'b'"):
        normalized(cells)
    cells.var["analysed"] = cells.var_names != "m1"
    np.testing.assert_array_equal(normalized(cells)[:, 1], cells.X[:, 1])


def test_phemd_takes_the_layer_unasked_unless_it_is_stale():
    cells, second = study(150)
    cells.X[second] += 1
    ph.pp.normalize_batches(cells, "batch", CONTROL)
    unasked, asked = fitted(cells.copy()), fitted(cells.copy(), layer="normalized")
    np.testing.assert_array_equal(unasked.obsp["emd"], asked.obsp["emd"])
    assert not np.allclose(fitted(cells.copy(), use_rep="X").obsp["emd"], asked.obsp["emd"], atol=0.1)
    marked = cells.copy()
    marked.obs["artefact"] = pd.Categorical(np.where(np.arange(cells.n_obs) < 20, "dead", None))
    with pytest.raises(ValueError, match=r"other cells were marked.*normalize_batches"):
        fitted(marked, layer="normalized")
    fitted(cells[20:].copy(), layer="normalized")
    cells.X = cells.layers["normalized"].copy()
    with pytest.raises(ValueError, match=r"values in `.X` were changed.*normalize_batches"):
        fitted(cells, layer="normalized")
    fitted(cells)
