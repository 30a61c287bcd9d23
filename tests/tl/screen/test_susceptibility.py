from itertools import combinations

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from cohorts import saved_and_read
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import scphemd as ph
from scphemd._core.screen.cover import exact_cover, greedy_cover

TYPES = list("abcdefg")


def wells_of(shares, **columns):
    shares = np.array(shares, dtype=float)
    obs = pd.DataFrame(columns, index=[f"w{number}" for number in range(len(shares))])
    return ad.AnnData(shares, obs=obs, var=pd.DataFrame(index=TYPES[: shares.shape[1]]))


def screen(*conditions, n_types=4, **columns):
    """Three plates, each with four DMSO wells and one well of every (drug, dose, types killed)."""
    rows = [("DMSO", np.nan, "")] * 4 + list(conditions)
    drugs, doses, killed = (list(values) * 3 for values in zip(*rows, strict=True))
    alive = np.array([[name not in names for name in TYPES[:n_types]] for names in killed])
    shares = alive * np.random.default_rng(0).lognormal(0, 0.05, alive.shape)
    kinds = np.where(np.array(drugs) == "DMSO", "ctl_vehicle", "trt_cp")
    plates = np.repeat(["p1", "p2", "p3"], len(rows))
    return wells_of(shares, perturbation=drugs, dose=doses, plate=plates, perturbation_type=kinds, **columns)


def test_formula_worked_by_hand():
    shares = [[0.4, 0.6, 0], [0.6, 0.4, 0], [0.2, 0.8, 0], [0.1, 0.9, 0], [0.3, 0.7, 0], [0, 0.5, 0.5]]
    wells = wells_of(shares, perturbation=["none"] * 3 + ["x"] * 3, plate=[1, 1, 2, 1, 1, 2])
    effects = ph.tl.susceptibility(wells, control="none")
    expected = [(-0.4 / 0.6 - 0.2 / 0.8 - 1) / 3, (0.4 / 1.4 + 0.2 / 1.2 - 0.3 / 1.3) / 3, np.nan]
    np.testing.assert_allclose(effects.X[0], expected, rtol=1e-14)
    assert not effects.layers["killed"].any()
    assert not effects.layers["testable"][0, 2]
    before, after = stats.entropy([np.mean(shares[:3], axis=0), np.mean(shares[3:], axis=0)], base=2, axis=1)
    assert effects.obs["entropy_change"].item() == pytest.approx(after - before)


def test_qvalues_come_from_a_pooled_t_test():
    first = np.array([0.3, 0.25, 0.35, 0.28, 0.002, 0, 0.01])
    effects = ph.tl.susceptibility(wells_of(np.c_[first, 1 - first], perturbation=[0] * 4 + [1] * 3), control=0)
    pvalue = stats.ttest_ind(first[4:], first[:4], alternative="less").pvalue
    np.testing.assert_allclose(effects.layers["qvalue"], [[2 * pvalue, 1 - pvalue]])


def test_consistency_is_the_median_over_higher_doses_and_longer_times():
    wells = screen(("x", 1, "a"), ("x", 2, "ab"), ("x", 4, "b"), ("x", 8, "b"), ("y", 9, "a"))
    wells.obs["time"] = 24.0
    early = screen(("x", 1, "c"), ("x", 16, "c"), time=6.0)
    wells = ad.concat([wells, early], index_unique="-")
    effects = ph.tl.susceptibility(wells)
    obs = effects.obs
    for row, own in enumerate(obs.itertuples()):
        stronger = (obs["perturbation"] == own.perturbation) & (obs["dose"] >= own.dose) & (obs["time"] >= own.time)
        np.testing.assert_allclose(effects.layers["consistency"][row], np.median(effects.X[stronger], axis=0))
    assert ph.tl.cocktail(effects[obs["time"] == 24])["dose"].tolist() == [2, 9]


def test_rare_subpopulations_are_undetectable_not_killed_or_resistant():
    counts = [[500, 499, 1, 0]] * 3 + [[0, 1000, 0, 0]] * 3
    wells = wells_of(counts, perturbation=["DMSO"] * 3 + ["x"] * 3)
    effects = ph.tl.susceptibility(wells, control="DMSO")
    status = ph.get.resistance(effects)["status"].to_dict()
    assert status == {"b": "resistant", "a": "killed", "c": "undetectable", "d": "undetectable"}
    assert ph.tl.cocktail(effects).attrs["undetectable"] == ["c", "d"]
    assert ph.tl.susceptibility(wells, control="DMSO", fdr=None).layers["killed"].tolist() == [
        [True, False, True, False]
    ]


def test_one_dose_written_three_ways_is_one_condition():
    wells = screen(("x", 0.37, "a"))
    wells.obs.loc[wells.obs["perturbation"] == "x", "dose"] = [0.37, 0.370370, 370]
    wells.obs["dose_unit"] = np.where(wells.obs["dose"] > 1, "nM", "µM")
    assert ph.tl.susceptibility(wells).obs["n_replicates"].to_dict() == {"x, 0.37 µM": 3}
    wells.obs["dose"] = wells.obs["dose"].map({0.37: "0.37uM", 0.370370: "0.37037 μM", 370: " 370 nM"})
    assert list(ph.tl.susceptibility(wells).obs_names) == ["x, 0.37 µM"]
    wells.obs["dose"] = "0,37"
    with pytest.raises(ValueError, match="holds '0,37'"):
        ph.tl.susceptibility(wells)


def test_whatever_is_left_out_or_kept_apart_is_named():
    wells = screen(("x", 1, "a"), ("x", 2, "a"), ("y", np.nan, "b"), ("z", 1, "c"), ("w", 1, ""))
    obs = wells.obs
    obs["dose_unit"] = np.where(obs["dose"] == 2, "ng/ml", "uM")
    obs.loc[(obs["perturbation"] == "z") & (obs["plate"] == "p1"), "plate"] = "bare"
    wells.X[-1] = np.nan
    notes = "no composition: 'w26'.*no matching control: 'bare'.*under 3 replicates: 'w, 1 µM', 'z, 1 µM'"
    notes += ".*'y' have no dose.*'x' have doses in units"
    with pytest.warns(UserWarning, match=notes):
        effects = ph.tl.susceptibility(wells, min_replicates=3)
    assert len(effects.uns["susceptibility"]["left_out"]) + effects.obs["n_replicates"].sum() + 12 == wells.n_obs
    with pytest.raises(ValueError, match="`control` names 'dmso'"):
        ph.tl.susceptibility(wells, control="dmso")
    with pytest.raises(ValueError, match="No condition is left.*under 4"):
        ph.tl.susceptibility(wells, min_replicates=4)
    wells.obs = obs.rename(columns={"plate": "Plate"})
    with pytest.raises(KeyError, match="has 'Plate'"):
        ph.tl.susceptibility(wells)


def test_cell_lines_and_kinds_of_control_are_never_pooled():
    first, second, knockdown = (screen(("x", 1, killed), cell_line=line) for killed, line in ("aA", "bB", "cA"))
    knockdown.obs["perturbation_type"] = knockdown.obs["perturbation_type"].map(
        {"trt_cp": "trt_sh", "ctl_vehicle": "ctl_vector"}
    )
    knockdown.X[:, 3] *= 0.01  # the vector itself all but removes "d"
    effects = ph.tl.susceptibility(ad.concat([first, second, knockdown], index_unique="-"))
    assert effects.to_df("killed").apply(lambda row: "".join(row.index[row]), axis=1).to_dict() == {
        "A, x, trt_cp, dose 1": "a",
        "A, x, trt_sh, dose 1": "c",
        "B, x, trt_cp, dose 1": "b",
    }
    with pytest.raises(ValueError, match="never pooled"):
        ph.tl.cocktail(effects)


def test_unusual_controls_are_marked():
    wells = ad.concat([screen(("x", 1, "a")), screen(("x", 1, "a"))], index_unique="-")
    wells.obs["plate"] = np.repeat(list("123456"), 5)
    wells.X[:5, 1] *= 3
    wells.X[10, 2] *= 3
    table = ph.get.controls(ph.tl.susceptibility(wells))
    assert set(table["plate"][table["unusual_plate"]]) == {"1"}
    assert list(table.index[table["unusual_well"]]) == ["w10-0"]


@pytest.fixture(scope="module")
def effects():
    drugs = [("wide", 1, "abde"), ("left", 2, "abc"), ("left", 4, "abc"), ("right", 1, "def"), ("twin", 3, "def")]
    return ph.tl.susceptibility(screen(*drugs, n_types=7))


@pytest.mark.parametrize("suffix", ["h5ad", pytest.param("zarr", marks=pytest.mark.slow)])
def test_greedy_needs_more_drugs_than_the_exact_search(effects, tmp_path, suffix):
    effects = saved_and_read(effects, tmp_path, suffix)
    assert ph.tl.cocktail(effects)["perturbation"].tolist() == ["wide", "right", "left"]
    exact = ph.tl.cocktail(effects, method="exact")
    assert exact[["perturbation", "dose", "adds", "remaining", "alternatives"]].to_numpy().tolist() == [
        ["right", 1, list("def"), list("abcg"), ["twin"]],
        ["left", 2, list("abc"), ["g"], []],
    ]
    assert exact.attrs["resistant"] == ["g"]
    assert len(ph.get.controls(effects)) == 12


@pytest.mark.parametrize("method", ["greedy", "exact"])
def test_limits_on_the_cocktail(effects, method, tmp_path):
    def drugs(**limits):
        return set(ph.tl.cocktail(effects, method=method, **limits)["perturbation"].dropna())

    assert drugs(exclude=["wide", "right"]) == {"left", "twin"}
    assert drugs(max_dose=1) == {"wide", "right"}
    assert drugs(max_size=1) == {"wide"}
    assert drugs(spare="a") == {"right"}
    assert ph.tl.cocktail(effects, method=method, spare="a").attrs["unreached"] == ["b", "c"]
    with pytest.warns(UserWarning, match="rule out every condition"):
        assert drugs(spare=["a", "f"]) == set()
    with pytest.raises(KeyError, match="names 'nope'"):
        drugs(exclude="nope")
    with pytest.warns(UserWarning, match="no condition kills.*Resistant: 'a'"):
        empty = ph.tl.cocktail(ph.tl.susceptibility(screen(("x", 1, ""))), method=method)
    ph.io.write_table(empty, tmp_path / "cocktail.csv")
    written = pd.read_csv(tmp_path / "cocktail.csv", index_col=0)
    assert written.index.tolist() == ["no drug"] and written[["perturbation", "kills"]].isna().all(axis=None)
    assert written["resistant"].item() == written["remaining"].item() == "a; b; c; d"


@given(st.integers(0, 2**31), st.integers(1, 4))
def test_exact_cover_matches_brute_force(seed, max_size):
    rng = np.random.default_rng(seed)
    n_types = rng.integers(1, 7)
    kills, drugs, doses = rng.random((11, n_types)) < 0.3, rng.integers(6, size=11), np.sort(rng.lognormal(0, 2, 11))

    def rank(rows):
        return -kills[list(rows)].any(axis=0).sum(), len(rows), doses[list(rows)].sum()

    options = [rows for size in range(max_size + 1) for rows in combinations(range(11), size)]
    best = min(rank(rows) for rows in options if len(set(drugs[list(rows)])) == len(rows))
    chosen = exact_cover(kills, drugs, doses, max_size)
    assert len(set(drugs[chosen])) == len(chosen)
    assert rank(chosen) == pytest.approx(best)
    assert rank(greedy_cover(kills, drugs, max_size))[:2] >= best[:2]


HEALTHY, WIPED = [[0.3, 0.7], [0.31, 0.69], [0.29, 0.71]], [[0, 1]] * 3


def test_a_kill_on_plates_with_different_baselines_is_called():
    first = np.array([[level - 0.005, level + 0.005, 0] for level in (0.05, 0.1, 0.3)]).ravel()
    wells = wells_of(np.c_[first, 1 - first], perturbation=["DMSO", "DMSO", "x"] * 3, plate=np.repeat([1, 2, 3], 3))
    assert ph.tl.susceptibility(wells, control="DMSO").layers["killed"].tolist() == [[True, False]]


def test_controls_of_few_cells_prove_no_kill():
    wells = wells_of([[1, 19]] * 3 + [[20, 9980]] * 3 + [[np.nan] * 2], perturbation=["DMSO"] * 3 + ["x"] * 4)
    with pytest.warns(UserWarning, match="no composition"):
        assert not ph.tl.susceptibility(wells, control="DMSO").layers["killed"].any()


def test_controls_are_matched_by_time_and_kind():
    drugs = ["DMSO"] * 6 + ["x"] * 3
    wells = wells_of(
        HEALTHY + WIPED + WIPED,
        perturbation=drugs,
        time=["1 h"] * 3 + ["1 passage"] * 6,
        dose=["-"] * 6 + ["1 micromolar"] * 3,
    )
    assert ph.tl.susceptibility(wells, control="DMSO").to_df("control").to_dict()["a"] == {"x, 1 µM, 1 passage": 0}
    wells.obs["time"] = pd.to_timedelta(np.repeat([0, 24, 25], 3), unit="h")
    with pytest.warns(UserWarning, match="25 h' have no control at their time"):
        ph.tl.susceptibility(wells, control="DMSO")
    kinds = np.repeat(["ctl_vehicle", "ctl_vector", "trt_sh"], 3)
    wells = wells_of(
        HEALTHY + WIPED + WIPED, perturbation=np.repeat(["DMSO", "EV", "g"], 3), perturbation_type=kinds, template=1
    )
    assert ph.tl.susceptibility(wells, control=["DMSO", "EV"]).layers["control"][0, 0] == 0


def counted(sizes, rng, n_cells=2000, spread=0.1, **columns):
    """Draw wells of cells from expected sizes, which vary from well to well."""
    sizes = np.asarray(sizes) * rng.lognormal(0, spread, np.shape(sizes))
    return wells_of(rng.multinomial(n_cells, sizes / sizes.sum(axis=1, keepdims=True)), **columns)


@pytest.mark.parametrize("kind", [float, "category"])
def test_control_0_names_the_wells_of_a_float_column(kind):
    wells = wells_of(HEALTHY + WIPED, perturbation=pd.array([0.0] * 3 + [2.5] * 3).astype(kind))
    assert ph.tl.susceptibility(wells, control=0).to_df("killed").loc["2.5"].tolist() == [True, False]


def test_two_replicates_of_counted_cells_show_a_total_loss():
    rng, sizes = np.random.default_rng(0), np.repeat([[5, 3, 2], [5, 0, 2]], 2, axis=0)
    for _ in range(20):
        effects = ph.tl.susceptibility(counted(sizes, rng, perturbation=list("ccxx")), control="c")
        assert effects.layers["killed"].tolist() == [[False, True, False]]


def test_a_halving_is_depleted_and_its_interval_covers_the_truth():
    rng, culture, drugs = np.random.default_rng(0), np.array([4, 3, 2, 1]), np.repeat(np.arange(41), [12] + [3] * 40)
    sizes = np.where((drugs > 20)[:, None], culture * [1, 0.5, 1, 1], culture)
    screens = [ph.tl.susceptibility(counted(sizes, rng, perturbation=drugs), control=0) for _ in range(15)]
    effects = ad.concat(screens, index_unique="-")
    halved = effects.obs["perturbation"].astype(int).to_numpy() > 20
    truth = np.log2(np.where(halved[:, None], np.array([1, 0.5, 1, 1]) / 0.85, 1))
    depleted = effects.layers["depleted"]
    assert depleted[halved, 1].mean() >= 0.95 and depleted[truth >= 0].sum() <= 0.05 * depleted.sum()
    assert not effects.layers["killed"].any()
    covered = (effects.layers["log2_fold_lower"] <= truth) & (truth <= effects.layers["log2_fold_upper"])
    assert 0.86 <= covered.mean() <= 0.95
    assert ph.get.resistance(screens[0])["status"].to_dict() == dict.fromkeys("acd", "resistant") | {"b": "depleted"}


@pytest.mark.parametrize(("before", "after"), [([97, 3], [20, 3]), ([80, 20], [30, 20]), ([100], [10])])
def test_a_dominant_subpopulation_that_mostly_dies_is_not_resistant(before, after):
    sizes = np.repeat([before, before, before, after], 2, axis=0)
    wells = counted(sizes, np.random.default_rng(0), 200, perturbation=list("ccccccxx"))
    effects = ph.tl.susceptibility(wells, control="c", fdr=1e-9)
    assert ph.get.resistance(effects).loc["a", "status"] == "undetectable"


def test_one_drug_whose_interval_allows_a_large_loss_bars_resistance():
    effects = ph.tl.susceptibility(screen(*[(f"drug {number}", 1, "") for number in range(9)]))
    assert ph.get.resistance(effects).loc["a", ["status", "n_ruled_out", "n_hidden"]].tolist() == ["resistant", 9, 0]
    for name, value in {"log2_fold": -np.inf, "log2_fold_lower": -np.inf, "log2_fold_upper": np.log2(1.8)}.items():
        effects.layers[name][0, 0] = value
    assert ph.get.resistance(effects).loc["a", ["status", "n_ruled_out", "n_hidden"]].tolist() == ["undetectable", 8, 1]
    with pytest.warns(UserWarning, match="empty"):
        assert ph.tl.cocktail(effects).attrs["unreadable"] == ["drug 0"]


def test_the_detectable_loss_is_called_about_half_of_the_time():
    rng = np.random.default_rng(0)

    def run(left):
        wells = counted([[3, 4, 3]] * 12 + [[3 * left, 4, 3]] * 3, rng, perturbation=["c"] * 12 + ["x"] * 3)
        return ph.tl.susceptibility(wells, control="c")

    loss = np.median([ph.get.resistance(run(1)).loc["a", "detectable_loss"] for _ in range(10)])
    assert 0.3 <= np.mean([run(1 - loss).layers["depleted"][0, 0] for _ in range(40)]) <= 0.7


def test_noisy_wells_show_no_resistance():
    wells = counted([[4, 3, 2]] * 4, np.random.default_rng(0), spread=0.8, perturbation=list("ccxx"))
    assert set(ph.get.resistance(ph.tl.susceptibility(wells, control="c"))["status"]) == {"undetectable"}


def dose_plate(survival, rng, doses, **options):
    """Twelve controls, then one well a dose, in which the first type has each `survival`."""
    sizes = np.tile([3.0, 4, 3], (12 + len(doses), 1))
    sizes[12:, 0] *= survival
    return counted(sizes, rng, perturbation=["c"] * 12 + ["x"] * len(doses), dose=np.r_[[0] * 12, doses], **options)


def test_a_trend_over_single_wells_finds_what_they_miss_alone_and_spares_the_low_doses():
    rng, doses, calls = np.random.default_rng(0), 2.0 ** np.arange(8), []
    for _ in range(30):
        wells = dose_plate([1, 1, 1] + [0.6] * 5, rng, doses)
        series = ph.tl.susceptibility(wells, control="c").layers["depleted"][:, 0]
        wells.obs["perturbation"] = ["c"] * 12 + list("stuvwxyz")
        calls.append([series[-1], ph.tl.susceptibility(wells, control="c").layers["depleted"][-1, 0], series[:3].any()])
    with_trend, alone, inactive = np.mean(calls, axis=0)
    assert with_trend >= 0.8 and with_trend >= alone + 0.15 and inactive <= 0.1


def test_lower_doses_never_stand_in_for_a_dose_that_does_nothing():
    wells = dose_plate([0, 0, 0, 0, 1], np.random.default_rng(0), [1, 2, 3, 4, 5], spread=0.02)
    effects = ph.tl.susceptibility(wells, control="c")
    assert effects.layers["depleted"][:, 0].tolist() == [True] * 4 + [False]
    assert np.isnan(effects.layers["trend_qvalue"][0, 0]) and effects.layers["trend_qvalue"][3, 0] < 1e-6


def test_ec50_agrees_with_scipy_and_its_interval_covers_the_truth():
    def curve(dose, height, ec50, slope):
        return height / (1 + (ec50 / dose) ** slope)

    rng, doses, covered = np.random.default_rng(0), np.geomspace(0.05, 100, 10), []
    for _ in range(30):
        first = 0.6 - np.r_[[0] * 40, curve(doses, 0.4, 2, 1.5)] + rng.normal(0, 0.015, 50)
        wells = wells_of(np.c_[first, 1 - first], perturbation=["c"] * 40 + ["x"] * 10, dose=np.r_[[0] * 40, doses])
        layers = ph.tl.susceptibility(wells, control="c").layers
        height, ec50, _ = optimize.curve_fit(curve, doses, first[:40].mean() - first[40:], [0.4, 2, 1.5])[0]
        np.testing.assert_allclose(layers["ec50"], ec50, rtol=0.1)
        assert layers["plateau"][0, 0] == pytest.approx(first[:40].mean() - height, abs=0.015)
        covered.append(layers["ec50_lower"][0, 0] <= 2 <= layers["ec50_upper"][0, 0])
    assert np.mean(covered) >= 0.8


@pytest.mark.parametrize("survival", [[1] * 6, [0.1] * 6, [1, 1, 1, 0.97, 0.85, 0.5]])
def test_there_is_no_ec50_without_both_ends_of_a_curve(survival):
    wells = dose_plate(survival, np.random.default_rng(0), 3.0 ** np.arange(6), spread=0.03)
    assert np.isnan(ph.tl.susceptibility(wells, control="c").layers["ec50"]).all()


@pytest.mark.parametrize("method", ["greedy", "exact"])
def test_a_cocktail_falls_back_on_the_strongest_depletion_and_its_file_says_what_is_left(tmp_path, method):
    wells = screen(("killer", 1, "a"), ("mild", 1, ""), ("strong", 1, ""))
    for drug, column, survival in (("mild", 0, 0.5), ("mild", 1, 0.6), ("strong", 1, 0.25)):
        wells.X[(wells.obs["perturbation"] == drug).to_numpy(), column] *= survival
    wells.X[:, 3] = 0
    effects = ph.tl.susceptibility(wells)
    table = ph.tl.cocktail(effects, method=method)
    assert table[["perturbation", "kills", "depletes"]].to_numpy().tolist() == [
        ["killer", ["a"], []],
        ["strong", [], ["b"]],
    ]
    ph.io.write_table(table, tmp_path / "cocktail.csv")
    assert pd.read_csv(tmp_path / "cocktail.csv")[["resistant", "undetectable"]].iloc[-1].tolist() == ["c", "d"]
    assert ph.tl.cocktail(effects, method=method, max_size=1)["unreached"].item() == ["b"]
    assert ph.tl.cocktail(effects, method=method, spare="b")["perturbation"].tolist() == ["killer"]


def test_a_cocktail_raises_the_dose_of_a_drug_rather_than_use_it_twice():
    wells = screen(("x", 1, "a"), ("x", 10, "a"))
    wells.X[(wells.obs["dose"] == 10).to_numpy(), 1] *= 0.3
    table = ph.tl.cocktail(ph.tl.susceptibility(wells))
    assert table[["dose", "kills", "depletes", "adds"]].to_numpy().tolist() == [[10, ["a"], ["b"], ["a", "b"]]]
