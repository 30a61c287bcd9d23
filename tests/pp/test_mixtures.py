import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.stats import pearsonr

import scphemd as ph
from scphemd._data.matrix import Matrix

GROUPS = ["B", "CD4+/CD25", "mean"]
PROFILES = np.array([[1, 0, 0, 1], [0, 4, 0, 2], [0, 0, 9, 3]])


@pytest.fixture
def cells():
    """All cells of a group are alike, so a mixture's counts give away its composition."""
    codes = np.arange(60) % 3
    adata = ad.AnnData(sparse.csr_matrix(PROFILES[codes], dtype=np.float32))
    adata.obs["type"] = pd.Categorical.from_codes(codes, GROUPS)
    adata.obs["lineage"] = np.array(["b", "t", "t"])[codes]
    adata.obs["depth"] = np.arange(60)
    adata.var["symbol"] = list("abcd")
    return adata


@pytest.fixture
def truth():
    return pd.DataFrame(np.random.default_rng(0).dirichlet([2, 2, 2], 8), list("abcdefgh"), ["B", "T", "NK"])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix, sparse.csc_array])
def test_pseudobulk_sums_over_blocks(cells, form, monkeypatch):
    monkeypatch.setattr(Matrix, "block_size", 7)
    counts = np.random.default_rng(0).integers(0, 200, cells.shape).astype(np.uint8)
    cells.layers["counts"] = form(counts)
    bulk = ph.pp.pseudobulk(cells, "type")
    np.testing.assert_array_equal(bulk.X, [counts[code::3].sum(axis=0) for code in range(3)])
    assert bulk.obs.to_dict("list") == {"type": GROUPS, "lineage": ["b", "t", "t"], "n_cells": [20] * 3}
    assert (list(bulk.obs_names), bulk.uns["scale"]) == (GROUPS, "linear")
    pd.testing.assert_frame_equal(bulk.var, cells.var)


@pytest.mark.parametrize("function", [ph.pp.pseudobulk, ph.pp.mixtures])
def test_counts_come_from_a_backed_file_or_a_layer_and_logs_are_never_summed(cells, function, tmp_path):
    expected = function(cells, "type").X
    cells.write_h5ad(tmp_path / "cells.h5ad")
    backed = ad.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    np.testing.assert_array_equal(function(backed, "type").X, expected)
    backed.file.close()
    cells.layers["raw"], cells.X = cells.X, cells.X.log1p()
    np.testing.assert_array_equal(function(cells, "type", layer="raw").X, expected)
    cells.X.data *= np.random.default_rng(0).uniform(0.5, 1, cells.X.nnz)  # so that no counts can be recovered
    with pytest.raises(ValueError, match="log-transformed"):
        function(cells, "type")


def test_mixtures_hold_their_truth(cells, monkeypatch):
    monkeypatch.setattr(Matrix, "block_size", 7)
    bulk = ph.pp.mixtures(cells, "type", n_mixtures=300, n_cells=37)
    fractions = bulk.obsm["true_fractions"]
    np.testing.assert_allclose(fractions.sum(axis=1), 1)
    np.testing.assert_allclose(bulk.X, 37 * fractions @ PROFILES)
    rna = fractions * PROFILES.sum(axis=1)
    np.testing.assert_allclose(bulk.obsm["true_rna_fractions"], rna / rna.sum(axis=1, keepdims=True))
    np.testing.assert_allclose(fractions.std(axis=0), np.sqrt(1 / 18), atol=0.03)  # that of the flat Dirichlet
    assert not np.array_equal(bulk.X, ph.pp.mixtures(cells, "type", n_mixtures=300, n_cells=37, rng=1).X)


def test_given_fractions_are_matched_by_name(cells):
    bulk = ph.pp.mixtures(
        cells, "type", n_cells=10, fractions=pd.DataFrame({"mean": [68, 0], "B": [32, 5]}, ["x", "y"])
    )
    assert list(bulk.obs_names) == ["x", "y"]
    np.testing.assert_allclose(bulk.obsm["true_fractions"], [[0.3, 0, 0.7], [1, 0, 0]])


def test_platform_effect_is_shared_and_noise_is_not():
    cells = ad.AnnData(np.random.default_rng(0).integers(1, 50, (10, 2000)))
    cells.obs["type"] = list("ab") * 5

    def logs(**options):
        return np.log(ph.pp.mixtures(cells, "type", n_mixtures=20, **options).X)

    platform, noise = logs(platform_effect=0.7) - logs(), logs(noise=0.2) - logs()
    assert np.ptp(platform, axis=0).max() < 1e-9
    assert platform.std() == pytest.approx(0.7, rel=0.05)
    assert [noise.var(axis=axis, ddof=1).mean() for axis in (0, 1)] == pytest.approx([0.04, 0.04], rel=0.05)


@pytest.mark.filterwarnings("ignore:.*[Zz]arr")
@pytest.mark.parametrize("kind", ["h5ad", pytest.param("zarr", marks=pytest.mark.slow)])
def test_truth_survives_saving(cells, tmp_path, kind):
    bulk = ph.pp.mixtures(cells, "type", n_mixtures=4, rng=np.random.default_rng(0))
    getattr(bulk, f"write_{kind}")(tmp_path / f"bulk.{kind}")
    back = getattr(ad, f"read_{kind}")(tmp_path / f"bulk.{kind}")
    assert (list(back.uns["true_groups"]), back.uns["scale"]) == (GROUPS, "linear")
    for slot in ("true_fractions", "true_rna_fractions"):
        np.testing.assert_array_equal(back.obsm[slot], bulk.obsm[slot])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"n_cells": 0}, ValueError, "n_cells"),
        ({"noise": -1}, ValueError, "noise"),
        ({"platform_effect": np.nan}, ValueError, "platform_effect"),
        ({"fractions": np.ones((2, 3))}, TypeError, "DataFrame"),
        ({"fractions": pd.DataFrame({"NK": [1]})}, KeyError, "'NK'"),
        ({"fractions": pd.DataFrame({"B": [1, 0]})}, ValueError, "all zero in the rows '1'"),
    ],
)
def test_mixtures_refuse(cells, options, error, message):
    with pytest.raises(error, match=message):
        ph.pp.mixtures(cells, "type", **options)


def test_accuracy_sums_drops_rescales_and_aligns(truth):
    values = np.random.default_rng(1).dirichlet(np.ones(5), 8)
    specimens = ad.AnnData(pd.DataFrame(values, truth.index, ["CD4", "NK", "DC", "CD8", "B"]))
    table = ph.get.accuracy(specimens, 100 * truth[::-1], types=pd.Series({"CD4": "T", "CD8": "T", "DC": "other"}))
    estimated = np.column_stack([values[:, 4], values[:, 0] + values[:, 3], values[:, 1]]) / (1 - values[:, [2]])
    error, r = estimated - truth.to_numpy(), pearsonr(estimated, truth).statistic
    rmse = np.sqrt((error**2).mean(axis=0))
    assert list(table.index) == ["B", "T", "NK", "mean", "pooled"]
    np.testing.assert_allclose(table["r"], [*r, r.mean(), pearsonr(estimated, truth, axis=None).statistic])
    np.testing.assert_allclose(table["rmse"], [*rmse, rmse.mean(), np.sqrt((error**2).mean())])
    np.testing.assert_allclose(table["bias"], [*error.mean(axis=0), 0, 0], atol=1e-12)


@pytest.mark.parametrize(("name", "r", "rmse"), [("newman", 0.70, 0.083), ("monaco", 0.78, 0.055)])
def test_scores_of_knowing_only_the_cohort_mean(real_data, name, r, rmse):
    truth = pd.read_csv(real_data / "bulk" / f"{name}_truth.tsv", sep="\t", index_col=0)
    table = ph.get.accuracy(ad.AnnData(0 * truth + truth.mean()), truth)
    assert (table["r"].drop("pooled") == 0).all()
    assert (round(table.loc["pooled", "r"], 2), round(table.loc["pooled", "rmse"], 3)) == (r, rmse)


def test_coverage_only_where_the_intervals_apply(truth):
    specimens = ad.AnnData(truth, layers={"lower": truth.to_numpy() - 0.1, "upper": truth.to_numpy() + 0.1})
    specimens.layers["upper"][:2, 0] -= 0.15
    np.testing.assert_allclose(ph.get.accuracy(specimens, truth)["coverage"], [0.75, 1, 1, 11 / 12, 11 / 12])
    merged = truth.assign(T=truth["T"] + truth["NK"])[["T", "B"]]
    table = ph.get.accuracy(specimens, merged, types={"NK": "T"})
    np.testing.assert_allclose(table["coverage"], [np.nan, 0.75, 0.75, 0.75])
    for selection in (specimens, specimens[:, :2]):
        assert ph.get.accuracy(selection, truth[["B", "T"]])["coverage"].isna().all()


@pytest.mark.parametrize(("share", "slot"), [("cell", "true_fractions"), ("rna", "true_rna_fractions")])
def test_stored_truth_follows_the_share(cells, share, slot):
    bulk = ph.pp.mixtures(cells, "type", n_mixtures=9)
    specimens = ad.AnnData(pd.DataFrame(bulk.obsm[slot], bulk.obs_names, GROUPS), obsm=dict(bulk.obsm)).copy()
    specimens.uns = {"true_groups": bulk.uns["true_groups"], "deconvolution": {"share": share}}
    specimens.X[0] = np.nan
    with pytest.warns(UserWarning, match="'mixture_0' have no estimates"):
        table = ph.get.accuracy(specimens[::-1, ::-1])
    assert list(table.index) == ["B", "CD4+/CD25", "mean (type)", "mean", "pooled"]
    np.testing.assert_allclose(table["rmse"], 0, atol=1e-12)


def test_a_true_type_with_no_estimate_counts_as_zero(truth):
    with pytest.warns(UserWarning, match="'NK'"):
        table = ph.get.accuracy(ad.AnnData(truth[["B", "T"]]), truth)
    assert list(table.loc["NK", ["r", "bias"]]) == pytest.approx([0, -truth["NK"].mean()])


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda truth: None, KeyError, "Pass `truth`"),
        (lambda truth: truth.T, KeyError, "Transpose"),
        (lambda truth: truth[1:], KeyError, "no row for the samples 'a'"),
        (lambda truth: truth.add_prefix("x"), ValueError, "with `types`"),
        (lambda truth: pd.concat([truth, truth[:1]]), ValueError, "repeats 'a'"),
        (lambda truth: truth.assign(B=np.nan), ValueError, "missing"),
        (lambda truth: truth.assign(donor="x"), ValueError, "'donor'"),
        (lambda truth: truth.to_numpy(), TypeError, "DataFrame"),
    ],
)
def test_accuracy_refuses(truth, change, error, message):
    with pytest.raises(error, match=message):
        ph.get.accuracy(ad.AnnData(truth), change(truth))


def test_pseudobulk_by_specimen_and_subtype(cells):
    cells.obs["specimen"] = np.repeat(["x", "y"], [59, 1])
    bulk = ph.pp.pseudobulk(cells, ["specimen", "type"])
    expected = cells.to_df().groupby([cells.obs["specimen"], cells.obs["type"]], observed=True).sum()
    np.testing.assert_array_equal(bulk.X, expected)
    assert bulk.obs_names.tolist() == ["x_B", "x_CD4+/CD25", "x_mean", "y_mean"]
    assert bulk.obs[["lineage", "n_cells"]].to_numpy().tolist() == [["b", 20], ["t", 20], ["t", 19], ["t", 1]]
