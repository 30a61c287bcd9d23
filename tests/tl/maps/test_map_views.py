"""Maps of the other views, and what the map's plot shows besides colour."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from cohorts import blobs, fitted, saved_and_read
from matplotlib.colors import LogNorm, Normalize, SymLogNorm
from planted_families import alike

import scphemd as ph
from scphemd._core.maps.diffusion_map import diffusion_map
from scphemd.get._distances import distances
from scphemd.pl._maps.aesthetics import by_column_or_dose


@pytest.fixture
def paired():
    """A plain table, in which donors differ by much and the treatment raises one type."""
    rng = np.random.default_rng(0)
    obs = pd.DataFrame({"donor": np.repeat([*"abcdef"], 2), "treated": [False, True] * 6}).rename(index=str)
    logs = rng.normal(size=(6, 8)).repeat(2, axis=0) + np.outer(obs["treated"], np.eye(8)[0])
    return ad.AnnData(rng.poisson(2000 * np.exp(logs)).astype(float), obs=obs)


@pytest.fixture(scope="module")
def reference():
    return fitted(blobs())


@pytest.mark.parametrize("view", ["abundance", "state", "combined"])
def test_a_view_is_mapped_and_extended(reference, view):
    mapped = ph.tl.specimen_map(reference, view=view, n_neighbors=2, copy=True)
    expected = diffusion_map(distances(reference, view).to_numpy(), 10, 2).coordinates
    np.testing.assert_allclose(mapped.obsm["X_phemd"], expected)
    np.testing.assert_allclose(ph.tl.project(blobs(), mapped).obsm["X_phemd"], expected, atol=1e-5)


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_removing_the_donor_shows_the_treatment(paired, tmp_path, suffix):
    def correlation(**arguments):
        ph.tl.specimen_map(paired, view="abundance", **arguments)
        return abs(np.corrcoef(paired.obsm["X_phemd"][:, 0], paired.obs["treated"])[0, 1])

    assert correlation() < 0.5 and correlation(remove="donor") > 0.95
    read = saved_and_read(paired, tmp_path, suffix)
    read.obs["donor"] = read.obs["donor"].cat.rename_categories(str.upper)
    assert ph.pl.specimen_map(read).has_data() and ph.pl.specimen_map(read[:4]).has_data()


@pytest.mark.parametrize("edit", ["counts", "relabel", "delete"])
def test_a_view_goes_stale(paired, edit):
    ph.tl.specimen_map(paired, view="abundance", remove=["donor"])
    if edit == "counts":
        paired.X[0] = paired.X[0, ::-1].copy()
    elif edit == "relabel":
        paired.obs["donor"] = np.roll(paired.obs["donor"], 1)
    else:
        del paired.obs["donor"]
    with pytest.raises(ValueError, match="stale"):
        ph.pl.specimen_map(paired)


@pytest.mark.parametrize("view", ["abundance", "combined"])
def test_a_view_whose_axis_follows_yield_says_so(view):
    with pytest.warns(UserWarning, match="follows the specimens' numbers of cells"):
        ph.tl.specimen_map(alike(np.repeat([50, 500], 15)), view=view)


def test_nothing_is_projected_once_donors_are_removed(paired):
    ph.tl.emd(paired, ground_distance=1 - np.eye(8))
    ph.tl.specimen_map(paired, remove="donor")
    with pytest.raises(ValueError, match="'donor' removed"):
        ph.tl.project(paired[:2], paired)


@pytest.mark.parametrize("components", [(1,), (1, 2), (1, 2, 3)])
def test_shapes_and_lines(paired, components):
    ph.tl.specimen_map(paired, view="abundance")
    ax = ph.pl.specimen_map(paired, "donor", shape="treated", connect="donor", components=components)
    assert [len(points.get_offsets()) for points in ax.collections] == [6, 6]
    np.testing.assert_array_equal([line.get_xdata() for line in ax.lines], paired.obsm["X_phemd"][:, 0].reshape(6, 2))
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["treated: False", "treated: True"]


def test_too_many_shapes_are_refused():
    specimens = ad.AnnData(np.ones((13, 2)), obs={"well": range(13)}, obsm={"X_phemd": np.eye(13)})
    with pytest.raises(ValueError, match="13 values"):
        ph.pl.specimen_map(specimens, shape="well")


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([0.01, 0.1, 1, 10, np.nan], LogNorm),
        ([0, 0.1, 1, 10, 100], SymLogNorm),
        ([0.001, 0.25, 0.5, 0.75, 1], Normalize),
        ([-1, 0.1, 1, 10, 100], Normalize),
    ],
)
def test_only_doses_get_a_log_scale(values, kind):
    coloring = by_column_or_dose(ad.AnnData(np.ones((5, 2)), obs={"dose": values}), "dose")
    assert type(coloring.scale.norm) is kind
    assert len(np.unique(coloring.colors, axis=0)) == 5
