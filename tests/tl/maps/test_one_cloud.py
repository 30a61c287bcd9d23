"""Groups of real donors, and the one noise floor of the map."""

import anndata as ad
import numpy as np
import pytest

import scphemd as ph
from scphemd._core.maps.diffusion_map import diffusion_map
from scphemd._specimens.levelled import seen_distances


def donors(seed, shift=0.0, n_cells=2000):
    """Thirty donors, normal in log-ratios. Every second one has `shift` in three types."""
    rng = np.random.default_rng(seed)
    masses = np.exp(rng.normal(0, 0.5, (30, 12)) + shift * np.outer(np.arange(30) % 2, np.arange(12) < 3))
    specimens = ad.AnnData(rng.multinomial(n_cells, masses / masses.sum(axis=1, keepdims=True)))
    ph.tl.emd(specimens, ground_distance=1 - np.eye(12))
    return specimens


def test_one_cloud_is_cut_but_has_no_clusters():
    records = [ph.tl.specimen_groups(donors(seed), copy=True).uns["phemd_groups"] for seed in range(10)]
    assert sum(own["pvalue"] <= 0.05 or own["support"].max() >= 0.75 for own in records) <= 1
    assert {own["verdict"] for own in records} == {"cuts of a continuum"}
    clustered = ph.tl.specimen_groups(donors(0, shift=3), n_groups=2, copy=True)
    assert clustered.uns["phemd_groups"]["verdict"] == "clusters"
    clustered.obs["ill"] = np.where(np.arange(30) % 2, "yes", "no")  # a true label may match true clusters
    assert ph.tl.permanova(clustered, "ill")["pvalue"].item() == 0.001


def test_cuts_say_so_in_plots_and_are_circular_under_any_names():
    specimens = donors(0)
    ph.tl.specimen_map(specimens)
    ph.tl.specimen_groups(specimens)
    assert "cuts of a continuum" in ph.pl.specimen_map(specimens).get_legend().get_title().get_text()
    specimens.obs["endotype"] = specimens.obs["phemd_group"].astype(str).str.replace("G-", "endotype ")
    with pytest.raises(ValueError, match="'endotype' would be circular"):
        ph.tl.permanova(specimens, "endotype")


@pytest.mark.parametrize("view", ["emd", "abundance"])
@pytest.mark.parametrize("level", [True, False])
def test_the_distances_behind_a_map_can_be_had(view, level):
    specimens = donors(0, n_cells=np.geomspace(25, 200, 30).astype(int))
    ph.tl.specimen_map(specimens, view=view, level=level, n_neighbors=5, n_components=2)
    expected = diffusion_map(ph.get.distances(specimens, view, level=level).to_numpy(), 2, 5).coordinates
    np.testing.assert_allclose(specimens.obsm["X_phemd"], expected, atol=1e-9)
    np.testing.assert_allclose(ph.tl.project(specimens[:3], specimens).obsm["X_phemd"], expected[:3], atol=1e-6)


def test_sampling_noise_reports_the_floor_of_the_map():
    specimens, pairs = donors(0, n_cells=np.geomspace(25, 200, 30).astype(int)), np.triu_indices(30, 1)
    ph.tl.sampling_noise(specimens, n_resamples=4)
    np.testing.assert_allclose(
        specimens.obsp["noise_floor"][pairs] ** 2, seen_distances(specimens).floor_squares()[pairs]
    )
