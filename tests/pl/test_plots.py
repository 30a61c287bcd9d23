from functools import partial
from itertools import combinations

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from anndata import AnnData
from cohorts import blobs, fitted
from matplotlib.colors import to_hex
from matplotlib.legend import Legend
from matplotlib.text import Text
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform

import scphemd as ph

AWKWARD = ["$5 or $x^", "_hidden", "CD4/CD8", "a very long label " * 6]
PLOTS = {
    "map": partial(ph.pl.specimen_map, color="arm"),
    "map of a number": partial(ph.pl.specimen_map, color="dose"),
    "subtypes": ph.pl.subtype_heatmap,
    "composition": partial(ph.pl.composition, sort_by="arm"),
    "group means": partial(ph.pl.composition, groupby="arm"),
    "emd": partial(ph.pl.emd_heatmap, color=["arm", "dose"], dendrogram=False),
    "yield": partial(ph.pl.cell_yield, color="arm"),
}


def make_specimens(n_specimens=12):
    rng = np.random.default_rng(0)
    specimens = AnnData(rng.integers(1, 100, (n_specimens, 4)).astype(float))
    specimens.obs_names = [f"s{index}" for index in range(n_specimens)]
    specimens.var_names = ["T", "B", "NK", "Mono"]
    specimens.obs["arm"] = pd.Categorical(np.resize(["mock", "drug"], n_specimens), categories=["mock", "drug"])
    specimens.obs["dose"] = np.linspace(10, 0, n_specimens)
    specimens.obs["n_cells"] = specimens.X.sum(axis=1).astype(int)
    specimens.obsm["X_phemd"] = rng.normal(size=(n_specimens, 3))
    specimens.obsp["emd"] = squareform(pdist(specimens.obsm["X_phemd"]))
    specimens.varm["mean_expression"] = np.array([[0, 5, 2], [4, 1, 2], [2, 1, 2], [0, 3, 2]], dtype=float)
    specimens.uns["features"] = np.array(["CD19", "CD3", "flat"], dtype=object)
    return specimens


@pytest.fixture
def specimens():
    return make_specimens()


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def hexes(colors):
    return [to_hex(color) for color in colors]


def point_colors(ax):
    return hexes(ax.collections[0].get_facecolors())


def texts(artists):
    return [artist.get_text() for artist in artists]


def legend_texts(ax):
    return sorted(text for legend in ax.findobj(Legend) for text in texts(legend.get_texts()))


def bar_heights(ax):
    return np.array([[path.get_extents().height for path in bars.get_paths()] for bars in ax.collections]).T


def shares_of(specimens):
    return specimens.X / specimens.X.sum(axis=1, keepdims=True)


def assert_within(inner, outer):
    assert (inner.min >= outer.min - 1).all()
    assert (inner.max <= outer.max + 1).all()


@pytest.mark.parametrize("plot", PLOTS.values(), ids=PLOTS)
def test_awkward_labels_fit_the_figure_and_nothing_else_changes(plot, specimens):
    specimens.var_names = AWKWARD
    specimens.obs_names = [*AWKWARD, *specimens.obs_names[4:]]
    specimens.obs["arm"] = [*AWKWARD, None, None] * 2
    specimens.uns["features"] = AWKWARD[:3]
    before, settings = specimens.copy(), mpl.rcParams.copy()
    figure = plot(specimens).figure
    figure.draw_without_rendering()
    assert_within(figure.get_tightbbox().transformed(figure.dpi_scale_trans), figure.bbox)
    assert mpl.rcParams == settings
    assert specimens.uns.keys() == before.uns.keys()
    pd.testing.assert_frame_equal(specimens.obs, before.obs)


@pytest.mark.parametrize("layout", [None, "constrained"])
@pytest.mark.parametrize("plot", PLOTS.values(), ids=PLOTS)
def test_a_panel_keeps_clear_of_its_neighbour(plot, layout, specimens):
    figure, (ax, neighbour) = plt.subplots(1, 2, figsize=(9, 3.5), layout=layout)
    assert plot(specimens, ax=ax) is ax
    figure.draw_without_rendering()
    assert plt.get_fignums() == [figure.number]
    assert_within(ax.get_tightbbox(), figure.bbox)
    assert not ax.get_tightbbox().overlaps(neighbour.get_tightbbox())


@pytest.mark.parametrize("n_categories", [3, 11, 21, 29, 110])
def test_default_colours_are_scanpys(n_categories):
    specimens = make_specimens(120)
    specimens.obs["donor"] = [f"d{index % n_categories}" for index in range(120)]
    ours = point_colors(ph.pl.specimen_map(specimens, "donor"))
    sc.pl.embedding(specimens, "phemd", color="donor", legend_loc=None, show=False)
    assert ours == hexes(np.array(specimens.uns["donor_colors"])[specimens.obs["donor"].cat.codes])


def test_stored_colours_are_used_and_missing_values_are_grey(specimens):
    specimens.obs["arm"] = pd.Categorical(["b", None] * 6, categories=["unused", "b"])
    specimens.uns["arm_colors"] = np.array(["red", "blue"])
    ax = ph.pl.specimen_map(specimens, "arm")
    assert point_colors(ax) == hexes(["blue", "lightgray"] * 6)
    assert legend_texts(ax) == ["NA", "b"]


@pytest.mark.parametrize("dtype", ["float", "Int64", "boolean"])
def test_missing_numbers_are_grey(dtype, specimens):
    specimens.obs["value"] = pd.array([0, 1, None] * 4, dtype=dtype)
    low, high, missing = point_colors(ph.pl.specimen_map(specimens, "value"))[:3]
    assert low != high != missing == to_hex("lightgray")


def test_labels_are_drawn_as_written(specimens):
    specimens.obs["arm"] = AWKWARD[:3] * 4
    assert legend_texts(ph.pl.specimen_map(specimens, "arm")) == ["CD4/CD8", r"\$5 or \$x^", "_hidden"]


def test_map_shows_the_chosen_components_and_the_groups(specimens):
    specimens.obs["phemd_group"] = pd.Categorical(["G-1", "G-2", "G-3"] * 4)
    ax = ph.pl.specimen_map(specimens, components=(3, 1))
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), specimens.obsm["X_phemd"][:, [2, 0]])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("DC3", "DC1")
    assert legend_texts(ax) == ["G-1", "G-2", "G-3"]


def test_map_shows_a_subtypes_share(specimens):
    share = shares_of(specimens)[:, 2]
    expected = mpl.colormaps["viridis"]((share - share.min()) / np.ptp(share))
    assert point_colors(ph.pl.specimen_map(specimens, "NK")) == hexes(expected)


def test_map_of_one_component():
    specimens = make_specimens(2)
    specimens.obsm["X_phemd"] = np.array([[-1.0], [1.0]])
    np.testing.assert_array_equal(ph.pl.specimen_map(specimens).collections[0].get_offsets(), [[-1, 0], [1, 0]])


@pytest.mark.parametrize("components", [(1,), (1, 2), (1, 2, 3)])
def test_map_labels_do_not_overlap(components, specimens):
    specimens.obsm["X_phemd"][:6] = 0
    ax = ph.pl.specimen_map(specimens, components=components)
    ax.figure.draw_without_rendering()
    assert (ax.name == "3d") == (len(components) == 3)
    assert texts(ax.texts) == list(specimens.obs_names)
    assert not any(a.overlaps(b) for a, b in combinations(map(Text.get_window_extent, ax.texts), 2))


@pytest.mark.parametrize("color", [None, "arm"])
def test_3d_axis_labels_are_clear_of_the_edge_and_the_legend(color, specimens):
    ax = ph.pl.specimen_map(specimens, color, components=(1, 2, 3))
    ax.figure.draw_without_rendering()
    assert_within(ax.get_tightbbox(), ax.figure.bbox)
    for axis in (ax.xaxis, ax.yaxis, ax.zaxis):
        label = axis.label.get_window_extent()
        assert_within(label, ax.figure.bbox)
        assert all(label.x1 < legend.get_window_extent().x0 for legend in ax.findobj(Legend))


def test_many_specimens_are_counted_not_named():
    specimens = make_specimens(400)
    assert not ph.pl.specimen_map(specimens).texts
    for name in ("composition", "emd", "yield"):
        ax = PLOTS[name](specimens)
        assert (ax.get_xlabel(), ax.get_xticklabels()) == ("400 specimens", [])


def test_subtype_heatmap_scales_each_marker(specimens):
    ax = ph.pl.subtype_heatmap(specimens, ["flat", "CD19"])
    assert texts(ax.get_xticklabels()) == ["flat", "CD19"]
    np.testing.assert_array_equal(ax.images[0].get_array().T, [[0, 0, 0, 0], [0, 1, 0.5, 0]])
    unscaled = ph.pl.subtype_heatmap(specimens, "CD3", scale=False)
    np.testing.assert_array_equal(unscaled.images[0].get_array().T, [[5, 1, 1, 3]])


def test_subtype_heatmap_picks_markers_from_wide_data(specimens):
    means = np.random.default_rng(0).random((4, 2000))
    means[range(4), [1500, 7, 900, 33]] = 5
    specimens.varm["mean_expression"] = means
    specimens.uns["features"] = [f"g{index}" for index in range(2000)]
    assert texts(ph.pl.subtype_heatmap(specimens).get_xticklabels())[::4] == ["g1500", "g7", "g900", "g33"]


def test_composition_is_sorted_and_coloured_by_subtype(specimens):
    specimens.var["color"] = colors = ["#110000", "#002200", "#000033", "#444444"]
    ax = ph.pl.composition(specimens, sort_by="arm")
    order = [*range(0, 12, 2), *range(1, 12, 2)]
    assert texts(ax.get_xticklabels()) == list(specimens.obs_names[order])
    np.testing.assert_allclose(bar_heights(ax), shares_of(specimens)[order])
    assert [to_hex(bars.get_facecolor()[0]) for bars in ax.collections] == colors
    assert hexes(ax.child_axes[0].images[0].get_array()[0]) == hexes(["C0"] * 6 + ["C1"] * 6)
    assert legend_texts(ax) == sorted([*specimens.var_names, "drug", "mock"])


def test_composition_of_groups_weighs_specimens_equally(specimens):
    specimens.obs.loc["s0", "arm"] = None
    ax = ph.pl.composition(specimens, "arm")
    shares = shares_of(specimens)
    assert texts(ax.get_xticklabels()) == ["mock\n(n=5)", "drug\n(n=6)", "NA\n(n=1)"]
    np.testing.assert_allclose(bar_heights(ax), [shares[2::2].mean(axis=0), shares[1::2].mean(axis=0), shares[0]])


def test_emd_heatmap_follows_the_stored_tree(specimens):
    ph.tl.specimen_map(specimens)
    ph.tl.specimen_groups(specimens)
    expected = hierarchy.dendrogram(specimens.uns["phemd_groups"]["linkage"], no_plot=True)
    order = expected["leaves"]
    ax = ph.pl.emd_heatmap(specimens, "arm")
    strip, tree, _ = ax.child_axes
    np.testing.assert_allclose(ax.images[0].get_array(), specimens.obsp["emd"][np.ix_(order, order)])
    assert texts(ax.get_yticklabels()) == list(specimens.obs_names[order])
    assert hexes(strip.images[0].get_array()[0]) == hexes(f"C{index % 2}" for index in order)
    links = np.dstack([(np.array(expected["icoord"]) - 5) / 10, expected["dcoord"]])
    np.testing.assert_allclose(
        sorted(link.tolist() for link in tree.collections[0].get_segments()), sorted(links.tolist())
    )


def test_emd_heatmap_needs_a_tree_only_for_the_dendrogram(specimens):
    with pytest.raises(KeyError, match="specimen_groups"):
        ph.pl.emd_heatmap(specimens)
    ax = ph.pl.emd_heatmap(specimens, "dose", dendrogram=False)
    np.testing.assert_allclose(ax.images[0].get_array(), specimens.obsp["emd"][::-1, ::-1])


@pytest.mark.parametrize("log", [False, True])
def test_cell_yield_shows_what_was_left_out(log, specimens):
    specimens.uns["left_out"] = {"specimens": np.array(["tiny", "small"]), "n_cells": [1, 15], "min_cells": 20}
    ax = ph.pl.cell_yield(specimens, log=log)
    counts = specimens.obs["n_cells"].sort_values(ascending=False, kind="stable")
    assert texts(ax.get_xticklabels()) == [*counts.index, "small", "tiny"]
    assert [path.get_extents().y1 for path in ax.collections[0].get_paths()] == list(counts)
    threshold, left_out = ax.lines
    assert list(threshold.get_ydata()) == [20, 20]
    np.testing.assert_array_equal(left_out.get_xydata(), [[12, 15], [13, 1]])
    assert ax.get_ylim()[0] < 1 < counts.max() < ax.get_ylim()[1]


@pytest.mark.parametrize(
    ("plot", "arguments", "error", "message"),
    [
        (ph.pl.specimen_map, {"color": "nope"}, KeyError, "color.*arm.*subtype.*NK"),
        (ph.pl.specimen_map, {"components": (0, 1)}, ValueError, "from 1 to 3"),
        (ph.pl.specimen_map, {"components": (1, 4)}, ValueError, "from 1 to 3"),
        (ph.pl.subtype_heatmap, {"var_names": ["CD9"]}, KeyError, "CD9.*CD19"),
        (ph.pl.subtype_heatmap, {"var_names": []}, ValueError, "empty"),
        (ph.pl.composition, {"groupby": "nope"}, KeyError, "groupby"),
        (ph.pl.composition, {"sort_by": "nope"}, KeyError, "sort_by"),
        (ph.pl.composition, {"groupby": "arm", "sort_by": "arm"}, ValueError, "not both"),
        (ph.pl.emd_heatmap, {"color": ["arm", "nope"]}, KeyError, "nope"),
    ],
)
def test_bad_arguments_are_named_and_leave_no_figure(plot, arguments, error, message, specimens):
    with pytest.raises(error, match=message):
        plot(specimens, **arguments)
    assert not plt.get_fignums()


def test_three_components_need_3d_axes(specimens):
    with pytest.raises(ValueError, match='projection="3d"'):
        ph.pl.specimen_map(specimens, components=(1, 2, 3), ax=plt.subplot())


@pytest.mark.parametrize("plot", [ph.pl.subtype_heatmap, ph.pl.cell_yield])
def test_missing_results_name_the_step_to_run(plot):
    with pytest.raises(KeyError, match=r"tl\.phemd"):
        plot(AnnData(np.ones((3, 2))))


def test_cells_stand_for_their_specimens():
    cells = ph.datasets.branching(25, n_specimens=4, n_features=5)
    ph.tl.phemd(cells, "specimen", subtype_key="true_subtype", key_added="run")
    specimens = ph.get.specimens(cells, "run")
    np.testing.assert_allclose(bar_heights(ph.pl.composition(cells, key="run")), specimens.X, atol=1e-12)
    for plot in (ph.pl.specimen_map, ph.pl.subtype_heatmap, ph.pl.emd_heatmap, ph.pl.cell_yield):
        assert plot(cells, key="run").has_data()
    with pytest.raises(KeyError, match="key_added"):
        ph.pl.composition(cells)


def test_subtype_heatmap_draws_real_levels_and_shared_populations(specimens):
    specimens.var["population"] = pd.Categorical(["Pop-1", "Pop-1", None, "Pop-2"])
    ax = ph.pl.subtype_heatmap(specimens, ["CD3", "flat"])
    dots = ax.child_axes[0].collections[-1].get_offsets()
    np.testing.assert_array_equal(dots[:, 1].reshape(4, 2), specimens.varm["mean_expression"][:, 1:])
    assert [(text.get_text(), text.xy[1]) for text in ax.texts] == [("Pop-1", 0.5), ("Pop-2", 3)]
    assert not ph.pl.subtype_heatmap(specimens[:, 1:]).texts


def test_subtype_heatmap_takes_symbols_from_the_cells():
    adata = blobs()
    adata.var["symbol"] = ["CD3E", None, "LYZ", "A", "B"]
    specimens = fitted(adata, subtype_key="population")
    ax = ph.pl.subtype_heatmap(adata, ["LYZ", "m1"], gene_symbols="symbol")
    assert texts(ax.get_xticklabels()) == ["LYZ", "m1"]
    assert ax.images[0].get_array().argmax(axis=0).tolist() == [2, 1]
    with pytest.raises(ValueError, match="cells' `var`"):
        ph.pl.subtype_heatmap(specimens, gene_symbols="symbol")


@pytest.mark.parametrize(("width", "expected"), [("mass", ["40%", "10%"]), ("share", ["25%", "75%"])])
def test_the_labels_of_ribbons_are_their_widths(width, expected):
    moves = pd.DataFrame({"source": "T", "target": ["B", "NK"], "mass": [0.4, 0.1], "share": [0.25, 0.75]})
    ax = ph.pl.transport(moves, width=width)
    assert [text.split()[1] for text in texts(ax.texts)[1:]] == expected
    assert ax.patches[1].get_height() / ax.patches[2].get_height() == pytest.approx(moves[width][0] / moves[width][1])


def test_lines_pass_through_the_mean_of_replicates(specimens):
    specimens.obs["donor"] = np.repeat(["a", "b", "c"], 4)
    places = specimens.obsm["X_phemd"][:4, :2]
    line = ph.pl.specimen_map(specimens, "arm", connect="donor").lines[0]
    np.testing.assert_allclose(line.get_xydata(), [places[::2].mean(axis=0), places[1::2].mean(axis=0)])
    np.testing.assert_allclose(ph.pl.specimen_map(specimens, "donor", connect="donor").lines[0].get_xydata(), places)
