"""Inputs of the kinds that have broken other clustering libraries."""

import generate
import naive
import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import gpukm
from gpukm.settings import INITS


def column(values, dtype=np.float64):
    return np.array(values, dtype).reshape(-1, 1)


def sorted_centres(model):
    return np.sort(model.cluster_centers_.ravel()).tolist()


@pytest.mark.usefixtures("each_backend")
def test_distances_do_not_cancel():
    X = np.array([[4096, 4096], [4096.5, 4096]], np.float32)
    assert gpukm.KMeans(2, init=X).fit(X).transform(X.copy()).tolist() == [[0, 0.5], [0.5, 0]]


@pytest.mark.usefixtures("each_backend")
def test_sse_does_not_cancel():
    assert gpukm.KMeans(2).fit(column([2047.75, 2048.25, -2047.75, -2048.25], np.float32)).inertia_ == 0.25


@pytest.mark.usefixtures("each_backend")
def test_float16_sums_do_not_overflow():
    model = gpukm.KMeans(2).fit(column([50] * 2000 + [-50] * 2000, np.float16))
    assert (sorted_centres(model), model.inertia_) == ([-50, 50], 0)


@pytest.mark.usefixtures("each_backend")
def test_uint8_differences_do_not_wrap():
    X = np.array([[0, 0], [240, 16]], np.uint8)
    assert gpukm.KMeans(2, init=X).fit(X).transform(X)[0, 1] == pytest.approx(240.5327, abs=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.usefixtures("each_backend")
def test_a_sentinel_costs_small_centres_no_digits(dtype):
    small = generate.blobs([[0.001], [0.002]], 500, spread=1e-6, dtype=dtype)
    model = gpukm.KMeans(3, random_state=0).fit(np.vstack([small, column([1e30], dtype)]))
    means = [naive.nearest_float(naive.exact_sum(group.tolist()) / 500, dtype) for group in small.reshape(2, 500)]
    assert sorted_centres(model) == [*means, dtype(1e30)]


@pytest.mark.usefixtures("each_backend")
def test_weights_reach_centres_and_sse():
    model = gpukm.KMeans(2).fit(column([0, 4, 100, 104]), sample_weight=[3, 1, 1, 3])
    assert (sorted_centres(model), model.inertia_) == ([1, 103], 24)


@pytest.mark.parametrize("init", INITS)
@pytest.mark.parametrize("refine", [True, False])
@pytest.mark.usefixtures("each_backend")
def test_a_row_of_no_weight_gets_no_centre(init, refine):
    X, weights = column([0] * 50 + [10] * 50 + [1e6]), [1] * 100 + [0]
    for seed in range(20):
        model = gpukm.KMeans(2, init=init, refine=refine, n_init=1, random_state=seed).fit(X, sample_weight=weights)
        assert sorted_centres(model) == [0, 10]


@pytest.mark.usefixtures("each_backend")
def test_padding_never_wins():
    model = gpukm.KMeans(3, init=np.eye(3), metric="cosine").fit(np.eye(3))
    assert model.predict([[-1, -2, -3]]).tolist() == [0]


@pytest.mark.parametrize("init", INITS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.usefixtures("each_backend")
def test_fewer_distinct_rows_than_clusters(init, dtype):
    X = np.repeat(np.array([[0.1, 0.7], [3.3, -1], [9, 1e-3]], dtype), 100, axis=0)
    with pytest.warns(ConvergenceWarning, match="only 3 distinct clusters"):
        model = gpukm.KMeans(5, init=init, max_iter=10_000, random_state=0).fit(X)
    assert model.n_iter_ <= 5
    assert model.inertia_ == 0
    assert np.isfinite(model.cluster_centers_).all()


@pytest.mark.usefixtures("each_backend")
def test_an_empty_cluster_is_refilled():
    model = gpukm.KMeans(3, init=column([2, 7, 500])).fit(column(range(10)))
    assert np.bincount(model.labels_, minlength=3).min() > 0
    assert model.cluster_centers_.max() <= 9


@pytest.mark.filterwarnings("ignore:only .* distinct clusters")
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "uint8", "int32", "int64", "bool"])
@pytest.mark.parametrize("d", [1, 2, 3, 15, 17, 129, 1537, 4099])
def test_ragged_shapes_equal_brute_force(d, dtype):
    X = (np.random.default_rng(d).random((257, d)) * 100).astype(np.float64)
    X = X > 50 if dtype == "bool" else X.astype(dtype)
    for k in (1, 3, 33):
        model = gpukm.KMeans(k, random_state=0).fit(X)
        pairs = naive.distances(X, model.cluster_centers_)
        np.testing.assert_array_equal(model.labels_, pairs.argmin(axis=1))
        assert model.inertia_ == float(naive.exact_sum(pairs.min(axis=1)))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("layout", [*generate.LAYOUTS, "read-only", "mapped"])
def test_layout_changes_nothing(layout, metric, tmp_path):
    plain = generate.mixture(20_001, 21)
    if layout == "mapped":
        np.save(tmp_path / "X.npy", plain)
        X = np.load(tmp_path / "X.npy", mmap_mode="r+")
    else:
        X = generate.LAYOUTS.get(layout, np.asarray)(plain.copy())
        X.flags.writeable &= layout != "read-only"
    expected, model = (gpukm.KMeans(12, metric=metric, random_state=0).fit(rows) for rows in (plain, X))
    np.testing.assert_array_equal(model.cluster_centers_, expected.cluster_centers_, strict=True)
    np.testing.assert_array_equal(model.labels_, expected.labels_)
    np.testing.assert_array_equal(model.transform(X), expected.transform(plain), strict=True)
    assert model.inertia_ == expected.inertia_
    np.testing.assert_array_equal(X, plain)


@pytest.mark.slow
def test_rows_past_two_to_the_31_values():
    X = np.zeros((2**24 + 64, 128), np.uint8)
    X[-64:] = 1
    model = gpukm.KMeans(2, random_state=0).fit(X)
    assert model.inertia_ == 0
    assert np.flatnonzero(model.labels_ != model.labels_[0]).tolist() == list(range(2**24, 2**24 + 64))


def test_a_grid_of_blobs_gets_one_centre_each():
    means = 20.0 * np.indices((8, 8)).reshape(2, -1).T
    X = generate.blobs(means, 50)
    for seed in range(20):
        assert len(set(gpukm.KMeans(64, random_state=seed).fit(X).predict(means))) == 64


@pytest.mark.parametrize("sentinel", [False, True])
def test_a_small_far_group_gets_its_centre(sentinel):
    parts = [generate.blobs([[0, 0], [20, 0], [0, 20], [20, 20], [40, 10]], 200_000), generate.blobs([[1000, 0]], 20)]
    X = np.vstack([*parts, np.full((int(sentinel), 2), 1e30)])
    for seed in range(5):
        labels = gpukm.KMeans(6 + sentinel, random_state=seed).fit(X).labels_
        assert np.flatnonzero(labels == labels[1_000_000]).tolist() == list(range(1_000_000, 1_000_020))


@pytest.mark.parametrize("size", [300, 5000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_sentinel_does_not_end_the_fit_early(size, dtype):
    X = generate.blobs(np.random.default_rng(1).uniform(0, 20, (15, 2)), size, dtype=dtype)
    for seed in range(5):
        clean = gpukm.KMeans(15, random_state=seed).fit(X)
        spoiled = gpukm.KMeans(16, random_state=seed).fit(np.vstack([X, np.full((1, 2), 1e30, dtype)]))
        assert spoiled.inertia_ == pytest.approx(clean.inertia_, rel=0.005)


@pytest.mark.filterwarnings("ignore:only .* distinct clusters")
@pytest.mark.parametrize("init", INITS)
def test_a_cluster_of_nothing_but_zero_rows_is_not_split(init):
    X = np.float32([[0, 2], [2, 0], [0, 0], [0, 0]])
    for seed in range(20):
        assert gpukm.KMeans(3, init=init, metric="cosine", random_state=seed).fit(X).inertia_ == pytest.approx(2)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_weighted_copies_of_too_few_rows_end_soon(metric):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X, weights = np.repeat(10 * rng.standard_normal((3, 4)), 100, axis=0), np.exp(8 * rng.standard_normal(300))
        with pytest.warns(ConvergenceWarning, match="only 3 distinct clusters.*too few distinct rows"):
            model = gpukm.KMeans(5, metric=metric, random_state=0).fit(X, sample_weight=weights)
        assert model.n_iter_ <= 10


def test_the_largest_float32_as_a_mark_for_no_data():
    X = generate.mixture(300, 2)
    X[np.random.default_rng(0).random(X.shape) < 0.1] = -np.finfo(np.float32).max
    for seed in range(5):
        model = gpukm.KMeans(3, random_state=seed).fit(X)
        np.testing.assert_array_equal(model.labels_, naive.distances(X, model.cluster_centers_).argmin(axis=1))


def test_true_is_one_whatever_its_byte(backend):
    flags = np.random.default_rng(0).random((200, 20)) > 0.5
    as_pillow_has_them = (flags * np.uint8(255)).view(bool)
    ours, plain = (gpukm.KMeans(3, init=flags[:3], backend=backend).fit(X) for X in (as_pillow_has_them, 1.0 * flags))
    assert np.array_equal(ours.cluster_centers_, plain.cluster_centers_)
    assert not gpukm.nearest(as_pillow_has_them, flags, backend=backend)[0].any()
