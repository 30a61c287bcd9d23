"""The test on genes, with planted truth."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from cohorts import saved_and_read
from matplotlib.text import Text
from scipy import stats

import scphemd as ph

pytestmark = pytest.mark.filterwarnings("ignore:.* of .* samples")
CULTURE = np.array([0.4, 0.3, 0.2, 0.1])
SURVIVAL = {"DMSO": [1, 1, 1, 1], "lose": [0, 1, 1, 1], "halve": [1, 0.5, 1, 1], "state": [1, 1, 1, 1]}


def planted(n_genes=400, platform=1.0, seed=0, twins=False):
    """Return six controls and three drugs in triplicate, and the reference."""
    rng, drugs = np.random.default_rng(seed), np.repeat(list(SURVIVAL), [6, 3, 3, 3])
    profiles = rng.lognormal(5, 1.3, (n_genes, 1)) * rng.lognormal(0, 0.8, (n_genes, 4))
    profiles[:, 3] = profiles[:, 0 if twins else 3]
    sizes = CULTURE * np.array([SURVIVAL[drug] for drug in drugs]) * rng.lognormal(0, 0.03, (15, 4))
    values = sizes @ profiles.T * rng.lognormal(0, 0.1, (15, n_genes)) * rng.lognormal(0, platform, n_genes)
    values[drugs == "state"] *= rng.lognormal(0, 0.5, n_genes)
    genes = pd.Index([f"g{number}" for number in range(n_genes)])
    obs = pd.DataFrame({"perturbation": drugs}).rename(index=str)
    return ad.AnnData(values, obs, pd.DataFrame(index=genes)), pd.DataFrame(profiles, genes, list("abcd"))


def effects_of(wells, **options):
    return ph.tl.susceptibility(wells, control="DMSO", **options)


def called(effects, layer="depleted"):
    return {(row, name) for (row, name), value in effects.to_df(layer).stack().items() if value}


@pytest.fixture(scope="module")
def wells():
    return ph.tl.deconvolve(*planted())


@pytest.mark.parametrize("seed", range(3))
def test_losses_are_measured_through_a_platform_and_a_response_is_marked_not_called(seed):
    effects = effects_of(ph.tl.deconvolve(*planted(seed=seed)))
    assert called(effects) == {("lose", "a"), ("halve", "b")} and called(effects, "killed") == {("lose", "a")}
    lower, upper = (2 ** effects.to_df(f"log2_fold_{end}").loc["halve", "b"] for end in ("lower", "upper"))
    assert 0.3 < lower < 0.5 / 0.85 < upper < 0.75
    assert effects.obs["poor_fit"].to_dict() == {"halve": False, "lose": False, "state": True}
    assert effects.obs.loc["state", "misfit"] == pytest.approx(0.5, abs=0.1)


def test_the_papers_susceptibility_and_rule_stay(wells):
    treated, control = (wells[wells.obs["perturbation"] == drug].X for drug in ("halve", "DMSO"))
    effects, bare = effects_of(wells), effects_of(wells, fdr=None)
    expected = ((treated - control.mean(axis=0)) / (treated + control.mean(axis=0))).mean(axis=0)
    np.testing.assert_allclose(effects["halve"].X[0], expected)
    np.testing.assert_array_equal(bare.layers["killed"], effects.X <= -0.9)


def test_a_few_genes_switched_off_are_no_loss():
    bulk, reference = planted()
    markers = (reference["c"] / reference.sum(axis=1)).nlargest(3).index
    bulk.X[np.ix_(bulk.obs["perturbation"] == "halve", bulk.var_names.isin(markers))] *= 0.01
    assert ("halve", "c") not in called(effects_of(ph.tl.deconvolve(bulk, reference)))


@pytest.mark.filterwarnings("ignore:.*inseparable")
def test_types_with_one_profile_are_neither_called_nor_resistant():
    effects = effects_of(ph.tl.deconvolve(*planted(twins=True)))
    assert called(effects) == {("halve", "b")}
    assert set(ph.get.resistance(effects)["status"][["a", "d"]]) == {"undetectable"}


@pytest.mark.parametrize("suffix", ["h5ad", pytest.param("zarr", marks=pytest.mark.slow)])
def test_the_genes_follow_selecting_renaming_and_saving(wells, tmp_path, suffix):
    whole = effects_of(wells)
    moved = wells[::-1, ::-1].copy()
    moved.var_names = moved.var_names.str.upper()
    effects = saved_and_read(effects_of(saved_and_read(moved, tmp_path, suffix)), tmp_path, suffix)
    np.testing.assert_allclose(2 ** effects.layers["log2_fold"][:, ::-1], 2 ** whole.layers["log2_fold"], atol=1e-3)
    assert ph.pl.gene_evidence(effects[1:, 2:], "lose", "A").get_title() == "lose: A is killed"
    # Among the others, the loss of "a" changes nothing.
    part = effects_of(wells[wells.obs["perturbation"] != "state", ["b", "c", "d"]])
    assert called(part) == {("halve", "b")}
    np.testing.assert_allclose(part["lose"].layers["log2_fold"], 0, atol=0.25)


def test_joined_wells_need_their_signature(wells):
    parts = [wells[:7], wells[7:]]
    with pytest.raises(ValueError, match="uns_merge='same'"):
        effects_of(ad.concat(parts))
    assert called(effects_of(ad.concat(parts, merge="same", uns_merge="same"))) == called(effects_of(wells))


def test_cell_lines_have_their_own_platform_and_fit():
    (first, reference), (second, _) = planted(), planted()
    second.X *= np.random.default_rng(1).lognormal(0, 0.5, second.n_vars)
    bulk = ad.concat({"B": first, "A": second}, label="cell_line", index_unique="-")
    effects = effects_of(ph.tl.deconvolve(bulk, reference))
    assert called(effects) == {
        (f"{line}, {drug}", name) for line in "AB" for drug, name in (("lose", "a"), ("halve", "b"))
    }
    bulk.X[15:] = bulk.X[15:, ::-1].copy()
    with pytest.raises(ValueError, match="does not fit the controls of 'A': over 400 genes.*correlate"):
        effects_of(ph.tl.deconvolve(bulk, reference))


def test_a_whole_transcriptome_on_disk_keeps_a_thousand_genes(tmp_path):
    bulk, reference = planted(6000, platform=0.6)
    bulk.X = np.random.default_rng(0).poisson(bulk.X / 50).astype(np.float32)
    bulk.write_h5ad(tmp_path / "bulk.h5ad")
    backed = ad.read_h5ad(tmp_path / "bulk.h5ad", backed="r")
    wells = ph.tl.deconvolve(backed, reference)
    backed.file.close()
    assert wells.obsm["gene_logs"].nbytes == 15 * 1000 * 2
    assert called(effects_of(wells)) == {("lose", "a"), ("halve", "b")}


def test_missing_genes_are_skipped_and_a_well_that_lacks_many_is_named():
    bulk, reference = planted()
    bulk.X[7, :10] = bulk.X[:, 10] = bulk.X[0, 200:] = np.nan
    with pytest.warns(UserWarning, match="no composition: '0'"):
        assert called(effects_of(ph.tl.deconvolve(bulk, reference))) == {("lose", "a"), ("halve", "b")}


@pytest.mark.parametrize("n_wells", [2, 3])
@pytest.mark.filterwarnings("ignore:The test leaves out 39 of 400 genes")
def test_missing_markers_do_not_count_as_unchanged(n_wells):
    bulk, reference = planted()
    markers = bulk.var_names.isin((reference["a"] / reference.sum(axis=1)).nlargest(39).index)
    bulk.X[6 : 6 + n_wells, markers] = np.nan
    bulk = ad.concat([bulk, *[bulk[bulk.obs["perturbation"] != "lose"]] * 2], index_unique="-")
    effects = effects_of(ph.tl.deconvolve(bulk, reference))
    assert len(effects.uns["susceptibility"]["genes"]) == (361 if n_wells == 3 else 400)
    assert 2 ** effects.to_df("log2_fold").loc["lose", "a"] < 0.15 and ("lose", "a") in called(effects)


@pytest.mark.parametrize("seed", range(3))
def test_each_plate_is_read_against_the_mix_of_its_own_controls(seed):
    rng, (_, reference) = np.random.default_rng(seed), planted(seed=seed)
    first, left = np.repeat([0.45, 0.1, 0.1], 12), np.tile(np.repeat([1, 0.5, 0], [6, 3, 3]), 3)
    sizes = np.c_[first * left, np.outer(1 - first, [0.5, 0.3, 0.2])] * rng.lognormal(0, 0.03, (36, 4))
    values = sizes @ reference.to_numpy().T * rng.lognormal(0, 0.1, (36, 400)) * rng.lognormal(0, 1, 400)
    obs = pd.DataFrame({"plate": np.repeat(list("pqr"), 12)}).rename(index=str)
    obs["perturbation"] = np.where(left == 1, "DMSO", obs["plate"] + left.astype(str))
    effects = effects_of(ph.tl.deconvolve(ad.AnnData(values, obs, reference[[]]), reference))
    truth = (left / (1 - first * (1 - left)))[[9, 6, 21, 18, 33, 30]]
    fold, lower, upper = (2 ** effects.layers[f"log2_fold{end}"][:, 0] for end in ("", "_lower", "_upper"))
    np.testing.assert_allclose(fold, truth, atol=0.2)
    assert ((lower <= truth) & (truth <= upper)).sum() >= 5
    assert called(effects) == {(name, "a") for name in effects.obs_names}


def test_shares_without_genes_are_depleted_only_if_killed():
    wells = ph.tl.deconvolve(*planted(platform=0))
    del wells.obsm["gene_logs"]
    with pytest.warns(UserWarning, match="without their genes.*only a kill"):
        effects = effects_of(wells)
    assert effects.to_df("qvalue").loc["halve", "b"] < 0.05
    assert called(effects) == called(effects, "killed") == {("lose", "a")}


def test_wells_of_different_genes_must_be_deconvolved_together():
    bulk, reference = planted()
    parts = [ph.tl.deconvolve(part, reference) for part in (bulk[:7], bulk[7:, 5:])]
    with pytest.raises(ValueError, match="deconvolve them together"):
        effects_of(ad.concat(parts, merge="same", uns_merge="same"))


def test_too_few_genes_are_said_to_be():
    with pytest.warns(UserWarning, match="Only 8 genes"):
        effects = effects_of(ph.tl.deconvolve(*planted(8, platform=0)))
    with pytest.raises(ValueError, match="holds no genes"):
        ph.pl.gene_evidence(effects, "lose", "a")


def test_profiles_must_be_deconvolved_first(tmp_path):
    ph.io.write_gctx(ph.datasets.screen(1, n_genes=200), tmp_path / "screen.gctx")
    for profiles in (ph.io.read_lincs(tmp_path / "screen.gctx"), planted(600)[0]):
        with pytest.raises(ValueError, match="Deconvolve them first"):
            effects_of(profiles)


def test_a_series_that_only_changes_expression_draws_no_kill():
    bulk, reference = planted()
    rng, controls, doses = np.random.default_rng(0), bulk[:6], 3.0 ** np.arange(6)
    # The response lowers the genes of "a" by chance, among many others.
    response = rng.normal(0, 1, bulk.n_vars) - 0.3 * (reference["a"] / reference.sum(axis=1)).to_numpy()
    values = controls.X[rng.integers(6, size=6)] * np.exp(np.outer(doses / (doses + 20), response))
    obs = pd.DataFrame({"perturbation": ["DMSO"] * 6 + ["x"] * 6, "dose": np.r_[[0] * 6, doses]}).rename(index=str)
    effects = effects_of(ph.tl.deconvolve(ad.AnnData(np.vstack([controls.X, values]), obs, bulk.var), reference))
    assert not called(effects)
    for line in ph.pl.dose_response(effects, "x").lines:
        if line.get_label()[0] in "abcd" and line.get_ydata()[-1] < 0:
            assert line.get_linestyle() == "None" and line.get_alpha() < 0.5
    (image,) = ph.pl.susceptibility(effects).images
    assert image.get_alpha()[image.get_array() < 0].max() < 0.5


def test_entropy_falls_with_a_loss_and_not_with_a_response(wells):
    obs = effects_of(wells).obs
    truth = stats.entropy(CULTURE[1:], base=2) - stats.entropy(CULTURE, base=2)
    assert obs.loc["lose", "entropy_change"] == pytest.approx(truth, abs=0.2)
    assert obs.loc["lose", "entropy_qvalue"] <= 0.05 < obs.loc["state", "entropy_qvalue"]


def test_the_plot_shows_genes_on_the_curve_of_a_loss(wells):
    effects = effects_of(wells)
    ax = ph.pl.gene_evidence(effects, "halve", "b")
    supply, change = ax.collections[0].get_offsets().T
    (curve,) = (line.get_xydata() for line in ax.lines if line.get_label().startswith("fitted"))
    residuals = change - np.interp(supply, *curve.T)
    assert abs(residuals.mean()) < 0.03 and residuals.std() < 0.6 * change.std()
    assert ph.pl.gene_evidence(effects, "state", "b").get_title() == "state: b is not called; poor fit"
    with pytest.raises(KeyError, match="Did you mean 'halve'"):
        ph.pl.gene_evidence(effects, "half", "b")


@pytest.mark.parametrize("seed", range(3))
def test_a_reference_of_few_cells_does_not_rule_out_a_loss_among_relatives(seed):
    rng, drugs = np.random.default_rng(seed), np.repeat(list(SURVIVAL), [12, 3, 3, 3])
    profiles = rng.lognormal(0, 1.5, 600) * rng.lognormal(0, [[0.8], [0.15], [0.15], [0.8]], (4, 600))
    profiles /= profiles.mean(axis=1, keepdims=True)
    cells = ad.AnnData(rng.poisson(np.repeat(profiles, 40, axis=0)), {"type": np.repeat(list("abcd"), 40)})
    ph.tl.signature(cells, "type")
    values = (CULTURE * [SURVIVAL[drug] for drug in drugs]) @ profiles * rng.lognormal(5, 0.1, (len(drugs), 600))
    bulk = ad.AnnData(values, {"perturbation": drugs})

    effects, as_exact = (effects_of(ph.tl.deconvolve(bulk, each)) for each in (cells, ph.get.signature(cells)))
    assert called(effects) == {("lose", "a"), ("halve", "b")} and called(effects, "killed") == {("lose", "a")}
    # The same means as a table have no known error, so their loss stays diluted.
    lower, diluted = (2 ** each.to_df("log2_fold_lower").loc["halve", "b"] for each in (effects, as_exact))
    assert lower < 0.5 / 0.85 < diluted


def test_a_type_that_no_well_holds_has_no_fold_unless_it_appears():
    rng, reference = np.random.default_rng(0), planted()[1]
    drugs = np.repeat(["DMSO", "inert", "lose", "induce"], [6, 3, 3, 3])
    sizes = np.repeat([[4, 3, 3, 0], [4, 3, 3, 0], [0, 3, 3, 0], [4, 3, 3, 2]], [6, 3, 3, 3], axis=0)
    values = sizes @ reference.T.to_numpy() * rng.lognormal(0, 0.1, (15, len(reference)))
    # The culture has even less of the absent type's markers than the other types' signatures say.
    values[:, reference["d"] > reference.sum(axis=1) / 2] *= 0.5
    effects = effects_of(ph.tl.deconvolve(ad.AnnData(values, {"perturbation": drugs}, reference[[]]), reference))
    fold, lower, upper = (2 ** effects.to_df(f"log2_fold{end}") for end in ("", "_lower", "_upper"))
    assert fold["d"].isna().to_dict() == {"induce": False, "inert": True, "lose": True}
    assert lower.loc["induce", "d"] > 1 and (lower.loc["lose", "d"], upper.loc["lose", "d"]) == (0, np.inf)
    assert fold[["a", "b", "c"]].notna().all(axis=None)
    assert ph.get.resistance(effects).loc["d", "status"] == "undetectable"


def test_the_plan_of_a_screen_is_a_best_case(wells):
    best = ph.tl.separability(planted()[1], noise=0.1, n_mixtures=10)["detectable_loss"]
    assert (best < effects_of(wells).to_df("detectable_loss").min()).all()


def test_the_names_of_genes_do_not_overprint(wells):
    ax = ph.pl.gene_evidence(effects_of(wells), "halve", "b", n_labels=8)
    ax.figure.draw_without_rendering()
    boxes = [Text.get_window_extent(label) for label in ax.texts]
    assert len(boxes) == 8 and all(box.count_overlaps(boxes) == 1 for box in boxes)


@pytest.mark.filterwarnings("ignore:.*inseparable")
def test_no_fold_is_drawn_for_an_untestable_type():
    effects = effects_of(ph.tl.deconvolve(*planted(twins=True)))
    ax = ph.pl.gene_evidence(effects, "lose", "d")
    assert ax.get_title() == "lose: d is not testable"
    assert not any("fitted" in line.get_label() for line in ax.lines)
    assert any("fitted" in line.get_label() for line in ph.pl.gene_evidence(effects, "halve", "b").lines)
