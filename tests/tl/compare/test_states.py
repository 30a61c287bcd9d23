"""Changes inside subtypes, their plots, and the markers of any labels."""

import anndata as ad
import numpy as np
import pytest
from cohorts import blobs, fitted
from scipy import sparse, stats

import scphemd as ph
from scphemd._core.stats import moderated
from scphemd._core.stats.model import model_of


def with_pairs(cells):
    number = cells.obs["specimen"].str[1:].astype(int)
    cells.obs["donor"], cells.obs["arm"] = (number // 2).astype(str), np.where(number % 2, "drug", "control")
    return cells


def hits(table):
    return set(table.query("qvalue <= 0.01")[["subtype", "feature"]].itertuples(index=False, name=None))


@pytest.fixture(scope="module")
def panel():
    """The drug raises m4 in p1 alone, and donors differ by more than that."""
    cells = with_pairs(blobs(np.full((12, 3), 1 / 3), n_cells=90))
    cells.X[:, 4] += 1.5 * ((cells.obs["arm"] == "drug") & (cells.obs["population"] == "p1"))
    cells.X[:, 4] += cells.obs["donor"].astype(int)
    fitted(cells, subtype_key="population", n_draw=300)
    return cells


@pytest.fixture(scope="module")
def genes():
    """The drug quadruples gene 0 in p0, and its cells were read to a third of the depth."""
    rng, cells = np.random.default_rng(0), with_pairs(blobs(np.full((10, 2), 0.5), n_cells=60))
    is_drug = (cells.obs["arm"] == "drug").to_numpy()
    rates = np.r_[1, rng.lognormal(0, 1, 199)] * np.where(is_drug, 0.5, 1.5)[:, None]
    rates[:, 0] *= np.where(is_drug & (cells.obs["population"] == "p0"), 4, 1)
    counts = rng.poisson(rates)
    logged = sparse.csr_matrix(np.log1p(1e4 * counts / counts.sum(axis=1, keepdims=True)), dtype=np.float32)
    cells = ad.AnnData(logged, cells.obs, obsm={"X_pca": cells.X}, layers={"counts": sparse.csr_matrix(counts)})
    fitted(cells, subtype_key="population", use_rep="X_pca", n_draw=300)
    return cells


def test_the_marker_and_its_subtype_are_named(panel):
    table = ph.tl.differential_state(panel, "arm")
    means = panel.to_df().groupby([panel.obs["arm"], panel.obs["population"]], observed=True).mean()
    effects = table.set_index(["subtype", "feature"])["effect"].sort_index()
    np.testing.assert_allclose(effects, (means.loc["drug"] - means.loc["control"]).to_numpy().ravel())
    assert hits(table) == {("p1", "m4")} and table.loc[0, ["control", "unit"]].tolist() == ["control", "donor"]
    assert not hits(ph.tl.differential_state(panel, "arm", unit=None))


def test_one_wild_value_hides_nothing(panel):
    cells = ad.AnnData(panel.X.copy(), panel.obs[["specimen", "population", "donor", "arm"]].copy(), panel.var.copy())
    cells.X[30, 4] = -999
    with pytest.warns(UserWarning, match="cell"):
        fitted(cells, subtype_key="population", n_draw=300)
    assert hits(ph.tl.differential_state(cells, "arm")) == {("p1", "m4")}


def test_depth_is_no_state_and_cells_may_stay_on_disk(genes, tmp_path):
    table = ph.tl.differential_state(genes, "arm")
    assert hits(table) == {("p0", "0")} and table.loc[0, "lower"] < 2 < table.loc[0, "upper"]
    genes.copy().write_h5ad(tmp_path / "cells.h5ad")
    on_disk = ad.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    for same in (ph.tl.differential_state(genes, "arm", layer="counts"), ph.tl.differential_state(on_disk, "arm")):
        np.testing.assert_allclose(same["pvalue"], table["pvalue"], rtol=1e-3)
    on_disk.file.close()


def test_a_type_that_the_condition_splits_is_pooled():
    cells = with_pairs(blobs(np.full((8, 2), 0.5), gap=20))
    cells.X[:, 4] += 10 * ((cells.obs["arm"] == "drug") & (cells.obs["population"] == "p1"))
    fitted(cells, n_draw=300)
    found = ph.tl.differential_state(cells, "arm").query("qvalue < 1e-4")
    assert found["feature"].tolist() == ["m4"] * 2 and found["subtype"].tolist() == found["pooled_with"].tolist()[::-1]
    np.testing.assert_allclose(found["effect"], 10, atol=0.4)


def test_a_half_is_pooled_with_its_own_type_though_others_lie_nearer():
    cells = with_pairs(blobs(np.full((8, 2), 0.5), gap=10))
    cells.X[:, 4] += 30 * (cells.obs["arm"] == "drug")
    fitted(cells, n_draw=300, n_subtypes=4)
    table, types = ph.tl.differential_state(cells, "arm"), cells.obs.groupby("phemd_subtype")["population"].first()
    assert types[table["subtype"]].tolist() == types[table["pooled_with"]].tolist()
    assert {feature for _, feature in hits(table)} == {"m4"}
    assert "pooled" in ph.pl.differential_state(table).get_xlabel()
    assert "4 subtypes pooled" in ph.pl.effect_embedding(cells, table, feature="m4").get_title()


def test_a_type_that_vanishes_is_no_change_of_state():
    cells = with_pairs(blobs(np.tile([[0.4, 0.4, 0.2], [0.5, 0.5, 0]], (4, 1)), gap=20))
    fitted(cells, n_draw=300, n_subtypes=3)
    table = ph.tl.differential_state(cells, "arm")
    assert not hits(table) and table.dropna(subset="pvalue")["subtype"].nunique() == 2


def test_specimens_without_a_label_are_left_out(panel):
    cells = panel.copy()
    cells.obs["part"] = cells.obs["arm"].where(is_kept := ~cells.obs["donor"].isin(["0", "3"]))
    with pytest.warns(UserWarning, match="Left out 's0+', .*no value"):
        table = ph.tl.differential_state(cells, "part")
    means = cells.to_df()[is_kept].groupby([cells.obs["arm"], cells.obs["population"]], observed=True).mean()
    effects = table.set_index(["subtype", "feature"])["effect"].sort_index()
    np.testing.assert_allclose(effects, (means.loc["drug"] - means.loc["control"]).to_numpy().ravel())
    assert (table["n_units"] == 4).all()


def test_weights_and_correlation_are_generalised_least_squares():
    rng, units = np.random.default_rng(0), np.array([0, 0, 1, 1, 2, 3, 4, 5, 6, 7])
    term, age, variances = np.array([[0, 1] * 5]).T / 1.0, rng.normal(size=(10, 1)), rng.uniform(1, 3, 10)
    model, values = model_of(term, age, np.zeros(10, int), units), rng.normal(size=(10, 3))
    fit = moderated.least_squares(values, model, variances, 0.6)
    precision = np.linalg.inv(
        (0.6 * (units[:, None] == units) + 0.4 * np.eye(10)) * np.outer(variances, variances) ** 0.5
    )
    design = np.hstack([term, age, np.ones((10, 1))])
    covariance = np.linalg.inv(design.T @ precision @ design)
    effects = covariance @ design.T @ precision @ values
    residuals = values - design @ effects
    expected = [effects[0], [covariance[0, 0]] * 3, np.diag(residuals.T @ precision @ residuals) / 7]
    np.testing.assert_allclose([fit.effect, fit.unscaled, fit.variance], expected)


def test_a_small_group_that_scatters_widely_gets_welchs_error():
    rng, is_small = np.random.default_rng(0), np.arange(24) < 6
    values = rng.normal(size=(24, 2000)) * np.where(is_small, 3, 1)[:, None]
    model = model_of(is_small[:, None] / 1.0, np.empty((24, 0)), np.zeros(24, int))
    fit = moderated.least_squares(values, model, np.ones(24))
    welch = stats.ttest_ind(values[is_small], values[~is_small], equal_var=False).statistic
    np.testing.assert_allclose(fit.effect / np.sqrt(fit.unscaled * fit.variance * fit.excess), welch)
    measured = moderated.Measured(values, np.ones(24), np.ones(2000), np.ones(2000, bool))
    plain, tested = moderated.moderated_test(fit, 0.95), moderated.feature_tests(measured, model, 0.95)
    assert np.mean(tested["pvalue"] <= 0.05) < 0.08 < 0.15 < np.mean(plain["pvalue"] <= 0.05)


def test_the_prior_is_recovered_and_keeps_the_level():
    rng = np.random.default_rng(0)
    true = 2 * 8 / rng.chisquare(8, 40_000)
    fit = moderated.Fit(rng.normal(0, np.sqrt(true)), np.ones(len(true)), true * rng.chisquare(4, len(true)) / 4, 4)
    np.testing.assert_allclose(moderated.prior(fit.variance, 4), [2, 8], rtol=0.08)
    pvalues = moderated.moderated_test(fit, 0.95)["pvalue"]
    assert 0.04 < np.mean(pvalues <= 0.05) < 0.053 and stats.kstest(pvalues, "uniform").statistic < 0.03


def test_bad_requests(panel):
    for key, options, message in [
        ("population", {}, "differs between cells"),
        ("phemd_group", {}, "circular"),
        ("arm", {"min_cells": 31}, "Too few"),
        ("arm", {"trend": "log"}, "needs numbers"),
        ("donor", {"strata": "donor"}, "confounded"),
    ]:
        with pytest.raises(ValueError, match=message):
            ph.tl.differential_state(panel, key, **options)


def test_the_panels_draw_what_they_are_given(panel):
    table = ph.tl.differential_state(panel, "arm")
    ax = ph.pl.differential_state(table, n_features=2)
    assert (
        ax.images[0].get_array()[1, 0] == table.loc[0, "effect"] and [0, 1] in ax.collections[0].get_offsets().tolist()
    )
    coloured = ph.pl.effect_embedding(panel, table, feature="m4", fdr=0.01).collections[0].get_array()
    assert coloured.compressed().tolist() == [table.loc[0, "effect"]] * 360

    lines, _, dots = ph.pl.by_condition(panel, "arm", feature="m4", subtypes="p1").collections
    own = panel[panel.obs["population"] == "p1"]
    means = own.to_df()["m4"].groupby([own.obs["donor"], own.obs["arm"]], observed=True).mean().to_numpy()
    np.testing.assert_allclose(np.array(lines.get_segments())[..., 1].ravel(), means)
    np.testing.assert_allclose(np.sort(dots.get_offsets()[:, 1]), np.sort(means))
    np.testing.assert_allclose(ph.pl.by_condition(panel, "arm", unit=None).collections[1].get_offsets()[:, 1], 1 / 3)
    with pytest.raises(ValueError, match="needs the cells"):
        ph.pl.by_condition(ph.get.specimens(panel), "arm", feature="m4")
    with pytest.raises(KeyError, match="as `feature`"):
        ph.pl.effect_embedding(panel, table)


def test_markers_of_any_labels():
    cells = blobs()
    cells.obs.loc["cell0", "population"] = None
    table = ph.get.markers(cells, "population", n_genes=1)
    assert table[["source", "target"]].to_numpy().tolist() == [["p0", "m0"], ["p1", "m1"], ["p2", "m2"]]
    np.testing.assert_allclose(table["mean"], np.diag(cells.to_df().groupby(cells.obs["population"]).mean()))
