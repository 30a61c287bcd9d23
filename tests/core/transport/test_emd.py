import numpy as np
import ot
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from scphemd._core.common import blocks
from scphemd._core.transport import emd
from scphemd._core.transport.emd import cross_emd, pairwise_emd
from scphemd._core.transport.network_simplex import prepare_ground


def euclidean(rng, n_bins):
    points = rng.normal(size=(n_bins, rng.integers(1, 30)))
    return cdist(points, points)


def lattice(rng, n_bins):
    points = rng.integers(4, size=(n_bins, 2))
    return cdist(points, points, "cityblock")


def symmetric(values):
    return np.triu(values, 1) + np.triu(values, 1).T


def small_counts(rng, shape):
    counts = rng.integers(3, size=shape)
    counts[counts.sum(axis=1) == 0, 0] = 1
    return counts


METRICS = {
    "euclidean": euclidean,
    "lattice": lattice,
    "line": lambda rng, n: np.abs(np.subtract.outer(np.arange(n), np.arange(n))) / 3,
    "discrete": lambda rng, n: 1 - np.eye(n),
    "zero": lambda rng, n: np.zeros((n, n)),
}
GROUNDS = METRICS | {
    "squared": lambda rng, n: euclidean(rng, n) ** 2,
    "random": lambda rng, n: symmetric(rng.random((n, n))),
    "tied": lambda rng, n: symmetric(rng.integers(4, size=(n, n))).astype(float),
}
HISTOGRAMS = {
    "dense": lambda rng, shape: rng.dirichlet(np.ones(shape[1]), shape[0]),
    "spiky": lambda rng, shape: rng.dirichlet(np.full(shape[1], 0.02), shape[0]),
    "similar": lambda rng, shape: rng.multinomial(500, rng.dirichlet(np.ones(shape[1])), shape[0]),
    "almost equal": lambda rng, shape: 1 + 1e-15 * rng.random(shape),
    "small counts": small_counts,
    "permuted": lambda rng, shape: rng.permuted(np.broadcast_to(np.arange(shape[1]) % 2 == 0, shape), axis=1),
}


@st.composite
def problems(draw, ground):
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    n_bins = draw(st.integers(1, 12) | st.integers(13, 70))
    return HISTOGRAMS[draw(st.sampled_from(list(HISTOGRAMS)))](rng, (4, n_bins)), GROUNDS[ground](rng, n_bins)


def example(n_rows=6, n_bins=12):
    rng = np.random.default_rng(0)
    return small_counts(rng, (n_rows, n_bins)), euclidean(rng, n_bins)


def pot_emd(histograms, ground):
    masses = np.ascontiguousarray(histograms / histograms.sum(axis=1, keepdims=True))
    upper = np.zeros((len(masses), len(masses)))
    for i, j in zip(*np.triu_indices(len(masses), 1), strict=True):
        upper[i, j] = ot.emd2(masses[i], masses[j], ground)
    return upper + upper.T


@pytest.mark.parametrize("kind", GROUNDS)
@given(data=st.data())
def test_agrees_with_pot(kind, data):
    histograms, ground = data.draw(problems(kind))
    assert_allclose(pairwise_emd(histograms, ground), pot_emd(histograms, ground), rtol=0, atol=1e-9)


@pytest.mark.parametrize("kind", ["euclidean", "lattice", "squared", "tied"])
@pytest.mark.parametrize("n_bins", [32, 33, 64, 65, 66, 128, 129, 300])
def test_agrees_with_pot_where_bit_sets_gain_a_word(kind, n_bins):
    rng = np.random.default_rng(n_bins)
    histograms, ground = HISTOGRAMS["dense"](rng, (3, n_bins)), GROUNDS[kind](rng, n_bins)
    assert_allclose(pairwise_emd(histograms, ground), pot_emd(histograms, ground), rtol=0, atol=1e-9)


@given(st.sampled_from(list(METRICS)).flatmap(problems))
def test_a_metric_ground_gives_a_metric(problem):
    distances = pairwise_emd(*problem)
    assert_array_equal(distances, distances.T)
    assert_array_equal(np.diag(distances), 0)
    assert (distances >= 0).all()
    assert (distances[:, None, :] <= distances[:, :, None] + distances[None, :, :] + 1e-11).all()


@pytest.mark.parametrize("n_bins", [2, 9, 100, 500])
def test_on_a_line_it_is_the_area_between_cumulative_histograms(n_bins):
    rng = np.random.default_rng(0)
    positions = np.sort(rng.random(n_bins))
    counts = small_counts(rng, (4, n_bins))
    areas = counts.cumsum(axis=1)[:, :-1] / counts.sum(axis=1, keepdims=True) * np.diff(positions)
    distances = pairwise_emd(counts, np.abs(np.subtract.outer(positions, positions)))
    assert_allclose(distances, cdist(areas, areas, "cityblock"), rtol=0, atol=1e-10)


@pytest.mark.parametrize("kind", GROUNDS)
def test_identical_and_proportional_rows_are_exactly_zero_apart(kind):
    rng = np.random.default_rng(0)
    counts = rng.integers(9, size=20)
    assert_array_equal(pairwise_emd(np.array([counts, counts, 3 * counts]), GROUNDS[kind](rng, 20)), 0)


@pytest.mark.parametrize("saving", [8.0, 1e-8])
def test_shared_mass_moves_when_a_detour_is_cheaper(saving):
    ground = np.array([[0, 1, 2 + saving], [1, 0, 1], [2 + saving, 1, 0]])
    assert pairwise_emd(np.array([[1, 1, 0], [0, 1, 1]]), ground)[0, 1] == pytest.approx(1, abs=1e-12)


def test_rounding_does_not_hide_a_metric():
    points = np.random.default_rng(0).normal(size=(50, 1)) * [1, 2, 3]
    assert prepare_ground(cdist(points, points)).is_metric


@pytest.mark.parametrize("scale", [1e-300, 1e-15, 1e15, 1e290])
@pytest.mark.parametrize("power", [1, 2])
def test_scales_with_the_ground_distance(scale, power):
    counts, ground = example()
    assert_allclose(pairwise_emd(counts, ground**power * scale) / scale, pot_emd(counts, ground**power), rtol=1e-12)


def test_a_distant_population_does_not_blur_the_others():
    counts, ground = example(n_bins=100)
    counts[:, 0] = 0
    ground[0, 1:] = ground[1:, 0] = ground[0, 1:] + 1e6
    assert_allclose(pairwise_emd(counts, ground), pot_emd(counts[:, 1:], ground[1:, 1:].copy()), rtol=1e-9)


def test_a_ground_distance_that_swamps_the_others_gives_a_warning():
    counts, ground = example()
    ground[0, 1] = ground[1, 0] = 1e15
    with pytest.warns(RuntimeWarning, match="largest ground distance, 1e.15"):
        pairwise_emd(counts, ground)


def test_one_bin_one_row_and_no_rows():
    assert_array_equal(pairwise_emd(np.array([[1], [5]]), np.zeros((1, 1))), np.zeros((2, 2)))
    counts, ground = example()
    assert_array_equal(pairwise_emd(counts[:1], ground), [[0]])
    assert pairwise_emd(counts[:0], ground).shape == (0, 0)
    assert cross_emd(counts[:0], counts, ground).shape == (0, len(counts))


def test_layout_and_type_of_the_input_do_not_matter():
    counts, ground = example()
    ground = np.asfortranarray(ground, dtype=np.float32)
    expected = pairwise_emd(counts, np.ascontiguousarray(ground, dtype=np.float64))
    strided = np.repeat(counts, 2, axis=1).astype(np.float32)[:, ::2]
    strided.flags.writeable = ground.flags.writeable = False
    distances = pairwise_emd(strided, ground)
    assert distances.dtype == np.float64
    assert_array_equal(distances, expected)


def test_cross_emd_is_a_block_of_the_pairwise_matrix():
    counts, ground = example(n_rows=300)
    assert_array_equal(cross_emd(counts[:140], counts[140:], ground), pairwise_emd(counts, ground)[:140, 140:])


def test_result_does_not_depend_on_threads_or_tiles(monkeypatch):
    counts, ground = example(n_rows=30, n_bins=70)
    expected = pairwise_emd(counts, ground)
    monkeypatch.setattr(emd, "_tile_side", lambda n_bins: 7)
    for n_threads in (1, 2):
        monkeypatch.setattr(blocks, "n_threads", n_threads)
        assert_array_equal(pairwise_emd(counts, ground), expected)


def test_running_out_of_pivots_is_an_error(monkeypatch):
    monkeypatch.setattr(emd, "MAX_PIVOTS_PER_BIN", 0)
    with pytest.raises(RuntimeError, match="did not reach its optimum"):
        pairwise_emd(*example(n_bins=40))


def test_mismatched_bins_are_an_error():
    counts, ground = example()
    with pytest.raises(ValueError, match="12 and 11 bins"):
        cross_emd(counts, counts[:, 1:], ground)
