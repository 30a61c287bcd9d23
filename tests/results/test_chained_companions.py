import numpy as np
import pandas as pd
import pytest
from cohorts import saved_and_read
from planted_families import family, with_states

import scphemd as ph
from scphemd._results import companion
from scphemd._results.deconvolution_results import Deconvolution
from scphemd._results.store import write


def mapped(specimens):
    specimens = ph.tl.emd(specimens.copy(), copy=True)
    ph.tl.specimen_map(specimens)
    return specimens


@pytest.mark.parametrize("place", [ph.tl.project, ph.tl.landmark_coordinates])
def test_missing_cells_need_one_scale(place):
    plain = ph.tl.landmarks(mapped(family(1, 4, n_cells=[20, 50, 90, 400])), copy=True)
    counted = ph.tl.landmarks(ph.tl.with_yield(plain), copy=True)
    for new, reference, message in [
        (ph.tl.with_yield(plain[:3]), counted, "full_yield=400"),
        (ph.tl.with_yield(plain, cost=99), counted, "`cost=99`"),
        (plain, counted, "`new` does not"),
        (counted, plain, "`reference` does not"),
    ]:
        with pytest.raises(ValueError, match=message):
            place(new, reference)
    projected = ph.tl.project(ph.tl.with_yield(plain[:3], full_yield=400), counted)
    placed = place(projected, counted)
    np.testing.assert_allclose(getattr(placed, "obs", placed)["nearest_distance"], 0, atol=1e-9)


def test_projection_leaves_results_behind_but_keeps_novelty():
    reference = mapped(with_states())
    ph.tl.landmarks(reference)
    ph.tl.pseudotime(reference, reference.obs_names[0])
    first = ph.tl.project(reference, reference)
    assert not {"landmark", "landmark_rank", "pseudotime"} & set(first.obs)
    first.obs["novelty"], first.layers["novel"] = 0.03, np.full(first.shape, 0.01)
    second = ph.tl.project(first, reference)
    assert (second.obs["novelty"] == 0.03).all() and (second.layers["novel"] == 0.01).all()


def test_bulk_needs_no_intervals():
    reference, bulk = mapped(family(1, 4)), family(1, 4)
    write(bulk, Deconvolution())
    np.testing.assert_allclose(ph.tl.project(bulk, reference).obs["nearest_distance"], 0, atol=1e-9)


@pytest.mark.parametrize("subtypes", [[0, 1, 2], [2, 0]])
def test_predicted_states_are_used_but_not_counted(tmp_path, subtypes):
    reference = mapped(with_states()[:, subtypes])
    dose = pd.Series([*range(reference.n_obs), 0.5, 2.5], index=[*reference.obs_names, "y", "z"])
    predicted = saved_and_read(ph.tl.predict_specimens(reference, dose), tmp_path, "h5ad")
    assert companion.bins(predicted).shares.shape[1] == 2 * len(subtypes)
    projected = ph.tl.project(predicted, reference)
    np.testing.assert_allclose(companion.bins(projected).shares, companion.bins(predicted).shares)
    counted = ph.tl.with_yield(projected, "nearest_distance")
    assert all(companion.cell_counts(each) is None for each in (predicted, projected, counted))
