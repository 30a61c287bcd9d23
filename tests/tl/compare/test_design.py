"""The design that all tests share, the views of PERMANOVA, and abundance against a reference."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from cohorts import blobs, fitted
from worlds import World, tripled, visits

import scphemd as ph
from scphemd._core.stats.permanova import PermutationResult, any_pvalue


def mapped(specimens):
    ph.tl.emd(specimens, ground_distance=1 - np.eye(specimens.n_vars))
    ph.tl.specimen_map(specimens)
    return specimens


def pvalues(specimens, **design):
    axes = ph.tl.map_associations(specimens, key="arm", n_components=1, **design)
    tables = [
        ph.tl.permanova(specimens, "arm", **design).loc[["arm"]],
        ph.tl.perturbation_test(specimens, "arm", control="a", **design),
        ph.tl.differential_abundance(specimens, "arm", **design).query("subtype == '0'"),
        axes.query("feature == 'arm'"),
    ]
    return np.array([table["pvalue"].item() for table in tables])


def test_every_test_counts_patients_and_not_their_visits():
    rng = np.random.default_rng(0)
    cohorts = [mapped(visits(rng, [6] * 10)) for _ in range(12)]
    assert np.mean([pvalues(each, unit=None) <= 0.05 for each in cohorts]) > 0.3
    assert np.mean([pvalues(each) <= 0.05 for each in cohorts]) < 0.1
    planted = mapped(visits(rng, [2, 5] * 3 + [5, 2] * 3, effect=2))
    assert (pvalues(planted) < 0.01).all()
    np.testing.assert_array_equal(pvalues(planted), pvalues(planted, unit="patient"))


def test_repeats_are_no_evidence():
    once = mapped(visits(np.random.default_rng(0), [1] * 8, effect=1))
    thrice = ad.concat([once] * 3, index_unique="-")
    ph.tl.emd(thrice, ground_distance=1 - np.eye(6))
    assert ph.tl.permanova(thrice, "arm")["pvalue"].item() == ph.tl.permanova(once, "arm")["pvalue"].item()
    # More cells lower the part of the variance that is put down to sampling, and so shift the weights a little.
    changes = (ph.tl.differential_abundance(own, "arm")["pvalue"] for own in (thrice, once))
    np.testing.assert_allclose(*changes, rtol=0.05)
    assert ph.tl.permanova(thrice, "arm")[["unit", "n_units"]].to_numpy().tolist() == [["patient", 8]]
    with pytest.raises(ValueError, match="2 values of 'patient'"):
        ph.tl.permanova(thrice[thrice.obs["patient"] < 2], "arm", unit="patient")


def test_a_unit_with_both_conditions_is_a_pair():
    specimens = mapped(visits(np.random.default_rng(0), [2] * 7))
    specimens.obs["arm"] = ["a", "b"] * 7
    np.testing.assert_allclose(pvalues(specimens), pvalues(specimens, strata="patient", unit=None))


def test_a_covariate_takes_what_is_its_own():
    rng, age = np.random.default_rng(0), np.linspace(-1, 1, 40)
    arm = np.where(age + 0.4 * rng.normal(size=40) > 0, "b", "a")
    masses = np.exp(np.outer(age, [1, 0, 0, 0, 0]) + 0.1 * rng.normal(size=(40, 5)))
    specimens = ad.AnnData(rng.multinomial(2000, masses / masses.sum(axis=1, keepdims=True)))
    specimens.obs = specimens.obs.assign(arm=arm, age=age)
    assert pvalues(mapped(specimens)).max() < 0.01 < pvalues(specimens, covariates="age").min()
    table = ph.tl.differential_abundance(specimens, "arm", covariates="age").sort_values("subtype")
    expected = np.linalg.lstsq(np.column_stack([arm == "b", age, np.ones(40)]), specimens.X / 2000)[0][0]
    np.testing.assert_allclose(table["effect"], expected)


@pytest.mark.parametrize(
    ("trend", "values", "name"),
    [
        ("auto", [-2, -1, 0, 1, 3], "per tenfold dose"),
        ("rank", [0, 1, 2, 3, 4], "per rank of dose"),
        ("linear", [0, 0.1, 1, 10, 1000], "per unit of dose"),
    ],
)
def test_doses_get_a_trend_on_their_scale(trend, values, name):
    specimens = mapped(visits(np.random.default_rng(0), [1] * 10))
    specimens.obs["dose"], specimens.obs["scaled"] = [0, 0.1, 1, 10, 1000] * 2, values * 2
    specimens.obs["drug"] = np.where(specimens.obs["dose"] > 0, "x", "none")
    for test, column in ((ph.tl.permanova, "pseudo_f"), (ph.tl.differential_abundance, "effect")):
        found, expected = test(specimens, "dose", trend=trend), test(specimens, "scaled", trend="linear")
        np.testing.assert_allclose(found[column], expected[column])
    assert set(found["contrast"]) == {name}
    screened = ph.tl.perturbation_test(specimens, "drug", control="none", dose_key="dose", trend=trend)
    np.testing.assert_allclose(screened["pseudo_f"], ph.tl.permanova(specimens, "scaled", trend="linear")["pseudo_f"])


def test_what_came_from_the_distances_is_not_tested_against_them():
    specimens = mapped(visits(np.random.default_rng(0), [1] * 12))
    ph.tl.specimen_groups(specimens, n_groups=2)
    ph.tl.pseudotime(specimens, "0", key_added="order")
    ph.tl.entropy(specimens)
    for key in ("phemd_group", "order", "entropy"):
        for test in (ph.tl.permanova, ph.tl.differential_abundance, ph.tl.map_associations):
            with pytest.raises(ValueError, match="circular"):
                test(specimens, key=key)
    with pytest.raises(ValueError, match="circular"):
        ph.tl.perturbation_test(specimens, "phemd_group", control="G-1")


def test_a_small_control_is_left_out_by_name():
    world, drug = World(12), np.repeat(["none", "x"], 8)
    specimens = world.measure(world.compositions(0.15 * (drug == "x")), [25] + [3000] * 15, drug=drug)
    with pytest.warns(UserWarning, match="Left out '0'"):
        row = ph.tl.perturbation_test(specimens, "drug", control="none", n_draws=3).loc["x"]
    assert row["qvalue"] < 0.01 and row[["n_controls", "rarefied_to"]].tolist() == [7, 3000]


def test_a_plain_table_needs_no_ground_distance():
    specimens = tripled(np.random.default_rng(0), n_cells=np.arange(500, 700, 10))
    row = ph.tl.permanova(specimens, "arm", n_draws=3).loc["arm"]
    assert row["view"] == "abundance" and row["pvalue"] < 0.01
    assert ph.tl.perturbation_test(specimens, "arm", control="control", n_draws=3)["pvalue"].item() < 0.01
    assert not specimens.obsp and not specimens.varp


def test_each_view_sees_its_own_change():
    cells = blobs(np.random.default_rng(0).dirichlet([40] * 3, 12), n_cells=100)
    cells.obs["treated"] = cells.obs["specimen"].str[1:].astype(int) % 2 == 1
    cells.X[cells.obs["treated"], 4] += 0.7
    specimens = fitted(cells, subtype_key="population", n_states=None, n_draw=300)
    table = ph.tl.permanova(specimens, "treated", view="all", n_draws=3)
    found = table.set_index("view")["pvalue"]
    assert found.index.tolist() == ["emd", "abundance", "state", "combined", "all"]
    assert found[["emd", "abundance"]].min() > 0.05 > found["all"] >= found["state"]
    ax = ph.pl.permanova(table)
    assert [bar.get_width() for bar in ax.patches] == table["r2"].fillna(0).tolist()
    assert ax.get_yticklabels()[2].get_text() == "treated: state"


def test_the_test_of_all_views_is_exact():
    statistics = np.random.default_rng(0).normal(size=(3, 100)) ** 2
    found = [any_pvalue([PermutationResult(0, np.roll(own, shift), 1) for own in statistics]) for shift in range(100)]
    assert all(np.mean(np.array(found) <= level) <= level for level in np.unique(found)) and min(found) <= 0.03


@pytest.mark.parametrize("n_changed", [1, 3])
def test_one_rise_is_not_nine_falls(n_changed):
    rng = np.random.default_rng(0)
    tables = [ph.tl.differential_abundance(tripled(rng, n_changed=n_changed), "arm") for _ in range(20)]
    table = pd.concat(tables).assign(changed=lambda rows: rows["subtype"].astype(int) < n_changed)
    changed, others = table.query("changed"), table.query("not changed")
    assert (changed["qvalue"] <= 0.05).mean() >= 0.9 and (others["qvalue"] <= 0.05).sum() <= 0.5 * 20
    assert changed["log2_change"].mean() == pytest.approx(np.log2(3), abs=0.05)
    assert (others["share_pvalue"] <= 0.05).mean() > 0.3 and set(table["control"]) == {"control"}


def test_a_reference_can_be_named_or_dropped():
    specimens = tripled(np.random.default_rng(0), n_cells=10**6)
    table = ph.tl.differential_abundance(specimens, "arm", reference="0").set_index("subtype").sort_index()
    ratios = np.log2(specimens.X[:, 1:] / specimens.X[:, :1])
    np.testing.assert_allclose(table["log2_change"].iloc[1:], ratios[10:].mean(0) - ratios[:10].mean(0), atol=0.002)
    assert np.isnan(table.loc["0", "pvalue"]) and table.loc["0", "reason"] == "is the reference"
    plain = ph.tl.differential_abundance(specimens, "arm", reference=None)
    assert plain["pvalue"].equals(plain["share_pvalue"])
    with pytest.raises(KeyError, match="'T'"):
        ph.tl.differential_abundance(specimens, "arm", reference="T")


def test_the_true_labels_of_gong_are_found(real_data):
    specimens = ad.read_h5ad(real_data / "compositions" / "gong.h5ad")
    with pytest.warns(UserWarning, match="under a fifth"):
        row = ph.tl.permanova(specimens, "label", n_draws=1).loc["label"]
    assert row[["n_units", "pvalue"]].tolist() == [95, 0.001]  # of 96 donors, one had only such specimens
    assert ph.tl.differential_abundance(specimens, "label", covariates=["sex", "age_group"])["qvalue"].min() < 1e-6
