import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex

import scphemd as ph

TYPES = ["B", "CD4+/CD25", "$NK^"]


def deconvolved(n_samples=6, n_markers=9):
    rng = np.random.default_rng(0)
    true = rng.dirichlet([2, 2, 2], n_samples)
    values = 0.8 * true + 0.2 * rng.dirichlet([2, 2, 2], n_samples)
    specimens = ad.AnnData(pd.DataFrame(values, [f"s{number}" for number in range(n_samples)], TYPES))
    specimens.layers["lower"], specimens.layers["upper"] = 0.9 * values, 1.1 * values
    specimens.obs["arm"] = np.resize(["drug", "mock"], n_samples)
    specimens.obs["fit_r"] = np.r_[0.3, 1 - rng.beta(2, 30, n_samples - 1)]
    specimens.obs["unexplained"] = rng.beta(2, 30, n_samples)
    specimens.obs["poor_fit"] = (specimens.obs["fit_r"] < 0.6) | (specimens.obs["unexplained"] > 0.3)
    specimens.obsm["true_fractions"] = true
    specimens.varm["signature"] = rng.lognormal(0, 1, (3, n_markers))
    specimens.uns["true_groups"] = TYPES
    markers = [f"g{number}" for number in range(n_markers)]
    specimens.uns["deconvolution"] = {"markers": markers, "share": "cell", "min_fit_r": 0.6, "max_unexplained": 0.3}
    return specimens


def fail(specimens, rows):
    specimens = specimens.copy()
    specimens.X[rows] = np.nan
    specimens.obs.loc[specimens.obs_names[rows], ["fit_r", "unexplained", "poor_fit"]] = [np.nan, np.nan, True]
    return specimens


def texts(labels):
    return [label.get_text() for label in labels]


def bar_heights(ax):
    return np.array([[np.ptp(path.vertices[:, 1]) for path in bars.get_paths()] for bars in ax.collections]).T


def test_signature_groups_markers_by_their_peak():
    specimens = deconvolved(n_markers=4)
    specimens.varm["signature"] = np.array([[0, 8, 1, 5], [0, 4, 3, 0], [7, 0, 1, 0]])
    ax = ph.pl.signature(specimens)
    assert texts(ax.get_xticklabels()) == ["g3", "g1", "g2", "g0"]
    np.testing.assert_allclose(ax.images[0].get_array(), [[1, 1, 0, 0], [0, 0.5, 1, 0], [0, 0, 0, 1]])


def test_signature_counts_markers_that_are_too_many_to_name():
    ax = ph.pl.signature(deconvolved(n_markers=3000))
    assert (ax.get_xlabel(), ax.get_xticklabels(), ax.images[0].get_array().shape) == ("3,000 markers", [], (3, 3000))


def test_accuracy_draws_each_estimate_with_its_interval_and_colour():
    specimens = deconvolved()
    specimens.var["color"] = colors = ["#110000", "#002200", "#000033"]
    ax = ph.pl.accuracy(specimens[:, ::-1])
    points, intervals = ax.collections
    np.testing.assert_allclose(points.get_offsets().T, [specimens.obsm["true_fractions"].ravel(), specimens.X.ravel()])
    np.testing.assert_allclose(np.array(intervals.get_segments())[..., 1], specimens.X.reshape(-1, 1) * [0.9, 1.1])
    assert [to_hex(color) for color in points.get_facecolors()] == colors * 6
    assert f"r = {ph.get.accuracy(specimens).loc['pooled', 'r']:.2f}" in ax.get_title()


def test_accuracy_adds_up_types():
    specimens = deconvolved()
    truth = pd.DataFrame({"B": specimens.X[:, 0], "rest": 1 - specimens.X[:, 0]}, specimens.obs_names)
    ax = ph.pl.accuracy(specimens, truth, types=dict.fromkeys(TYPES[1:], "rest"))
    np.testing.assert_allclose(*ax.collections[0].get_offsets().T)
    assert texts(ax.get_legend().get_texts()) == ["B (1.00)", "rest (1.00)"]


@pytest.mark.parametrize(("n_samples", "named"), [(6, ["s0", "s2", "s3", "s4", "s5"]), (100, ["s0"])])
def test_fit_quality(n_samples, named):
    specimens = fail(deconvolved(n_samples), [1])
    ax = ph.pl.fit_quality(specimens)
    for points, (_, rows) in zip(ax.collections, specimens.obs.dropna().groupby("poor_fit"), strict=True):
        np.testing.assert_allclose(points.get_offsets(), rows[["fit_r", "unexplained"]])
    assert (ax.lines[0].get_xdata()[0], ax.lines[1].get_ydata()[0]) == (0.6, 0.3)
    assert texts(ax.get_legend().get_texts()) == [f"good ({n_samples - 2})", "poor (1)", "failed (1)"]
    assert texts(ax.texts) == named


def test_composition_leaves_failed_samples_empty():
    specimens = fail(deconvolved(), [1])
    ax = ph.pl.composition(specimens)
    np.testing.assert_allclose(bar_heights(ax), np.nan_to_num(specimens.X))
    assert ax.get_ylabel() == "Share of cells"
    specimens.uns["deconvolution"]["share"] = "rna"
    ax = ph.pl.composition(specimens, "arm")
    np.testing.assert_allclose(bar_heights(ax), [specimens.X[::2].mean(axis=0), specimens.X[3::2].mean(axis=0)])
    assert (ax.get_ylabel(), texts(ax.get_xticklabels())) == ("Mean share of RNA", ["drug\n(n=3)", "mock\n(n=2)"])


def test_composition_of_a_screen_merges_neighbours():
    specimens = fail(deconvolved(40_000), slice(400))
    ax = ph.pl.composition(specimens)
    heights = bar_heights(ax)
    assert (ax.get_xlabel(), len(heights)) == ("40,000 specimens", 1000)
    np.testing.assert_allclose(heights.mean(axis=0), np.nan_to_num(specimens.X).mean(axis=0))
    np.testing.assert_allclose(heights.sum(axis=1), [1] * 990 + [0] * 10)
    assert heights.max(axis=0).min() > 0.7


@pytest.mark.parametrize("plot", [ph.pl.signature, ph.pl.accuracy, ph.pl.fit_quality, ph.pl.composition])
def test_plots_draw_a_saved_result_on_given_axes(plot, tmp_path):
    deconvolved().write_h5ad(tmp_path / "specimens.h5ad")
    figure, ax = plt.subplots()
    assert plot(ad.read_h5ad(tmp_path / "specimens.h5ad"), ax=ax) is ax
    figure.canvas.draw()
    assert ax.has_data() and plt.get_fignums() == [figure.number]


def test_plots_of_a_run_in_which_every_fit_failed():
    specimens = fail(deconvolved(), slice(None))
    assert not bar_heights(ph.pl.composition(specimens)).any()
    assert texts(ph.pl.fit_quality(specimens).get_legend().get_texts())[-1] == "failed (6)"
    with pytest.raises(ValueError, match="No sample has estimates"):
        ph.pl.accuracy(specimens)


@pytest.mark.parametrize("plot", [ph.pl.signature, ph.pl.fit_quality])
def test_plots_ask_for_a_deconvolution(plot):
    with pytest.raises(KeyError, match="ph.tl.deconvolve"):
        plot(ad.AnnData(np.ones((2, 2))))
    assert not plt.get_fignums()
