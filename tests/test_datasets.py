import tracemalloc

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from scphemd.datasets import branching


@pytest.fixture(scope="module")
def tree():
    return branching(n_features=30)


def true_compositions(adata):
    truth = adata.uns["truth"]
    return pd.DataFrame(truth["compositions"], index=list(truth["specimens"]), columns=list(truth["subtypes"]))


def test_expression_is_ready_to_use(tree):
    assert tree.shape == (40_000, 30)
    assert tree.X.dtype == np.float32
    assert 0 <= tree.X.min() < tree.X.max() < 15
    assert (tree.obs["specimen"].value_counts() == 2000).all()


def test_compositions_are_the_papers(tree):
    shares = true_compositions(tree)
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    early, late = (shares.loc["A":"I", pair].sum(axis=1) for pair in (["C-1", "C-2"], ["C-8", "C-9"]))
    assert early["A"] == pytest.approx(0.55)
    assert late["I"] == pytest.approx(0.55)
    assert (np.diff(early) < 0).all()
    assert (np.diff(late) > 0).all()
    assert list(shares.loc["J":].idxmax(axis=1)) == ["C-11"] * 4 + ["C-12"] * 4 + ["C-10", "C-13", "C-14"]
    assert (np.diff(shares.loc["J":"M", "C-11"]) > 0).all()
    assert (np.diff(shares.loc["N":"Q", "C-12"]) > 0).all()


def test_cells_follow_the_true_compositions(tree):
    observed = pd.crosstab(tree.obs["specimen"], tree.obs["true_subtype"], normalize="index")
    np.testing.assert_allclose(observed, true_compositions(tree), atol=0.04)


def test_main_axis_leads_away_from_the_root(tree):
    subtype = tree.obs["true_subtype"]
    centroids = tree.to_df().groupby(subtype, observed=True).mean().to_numpy()
    assert (np.diff(cdist(centroids[:1], centroids[:9])) > 0).all()
    assert (np.diff(tree.obs["true_pseudotime"].groupby(subtype, observed=True).mean().iloc[:9]) > 0).all()


@pytest.mark.parametrize("n_specimens", [1, 5, 60])
def test_any_number_of_specimens(n_specimens):
    adata = branching(7, n_specimens=n_specimens, n_features=1)
    specimens = adata.obs[["specimen", "family", "position"]].drop_duplicates()
    assert len(specimens) == specimens["specimen"].nunique() == n_specimens
    assert list(specimens["specimen"][:20]) == list("ABCDEFGHIJKLMNOPQXYZ")[:n_specimens]
    assert specimens["position"].between(0, 1).all()
    assert np.isfinite(adata.X).all()


def test_seed_decides_the_result():
    np.testing.assert_array_equal(branching(5, rng=1).X, branching(5, rng=np.random.default_rng(1)).X)
    assert not np.array_equal(branching(5, rng=1).X, branching(5, rng=2).X)


def test_memory_stays_near_the_size_of_the_result():
    tracemalloc.start()
    adata = branching(300, n_specimens=50, n_features=200)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.5 * adata.X.nbytes


@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
def test_truth_survives_saving(kind, tmp_path):
    adata = branching(5, n_features=3)
    path = tmp_path / f"tree.{kind}"
    getattr(adata, f"write_{kind}")(path)
    loaded = getattr(ad, f"read_{kind}")(path)
    pd.testing.assert_frame_equal(true_compositions(loaded), true_compositions(adata))
    pd.testing.assert_frame_equal(loaded.obs, adata.obs)


@pytest.mark.parametrize("arguments", [{"n_cells": 0}, {"n_specimens": -1}, {"n_features": 2.5}])
def test_bad_sizes_are_named(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        branching(**arguments)
