"""Every update equals the naive oracle's, bit for bit."""

import generate
import naive
import numpy as np
import pytest
import sklearn.cluster

import gpukm
from gpukm import resources
from gpukm.backends.cpu import hurrying, tracker
from gpukm_kernels.scalar import error

UPDATES = 6


def assert_follows_oracle(X, init, weights=None, metric="euclidean"):
    oracle = naive.lloyd(np.asarray(X), init, weights, metric == "cosine")
    for updates, expected in zip(range(1, UPDATES + 1), oracle, strict=False):
        model = gpukm.KMeans(len(init), init=init, max_iter=updates, tol=0, metric=metric).fit(X, sample_weight=weights)
        np.testing.assert_array_equal(model.cluster_centers_, expected.centres, strict=True)
        np.testing.assert_array_equal(model.labels_, expected.labels)
        assert model.inertia_ == expected.sse
    np.testing.assert_array_equal(model.predict(X), expected.labels)
    assert model.score(X, sample_weight=weights) == -expected.sse


def random_case(hardship, seed):
    rng = np.random.default_rng([seed, *hardship.encode()])
    n, d = int(rng.integers(20, 700)), int(rng.choice([1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 31, 40, 70]))
    k = min(n, int(rng.choice([1, 2, 5, 16, 17, 33, 70, 130])))
    X = generate.HARDSHIPS[hardship](generate.mixture(n, d, seed=seed, dtype=np.float64), rng)
    X = generate.LAYOUTS[rng.choice(list(generate.LAYOUTS))](X.astype(rng.choice(["float32", "float64"])))
    weights = [None, None, rng.integers(0, 4, n), np.exp(5 * rng.standard_normal(n))][rng.integers(4)]
    metric = "cosine" if rng.random() < 0.25 else "euclidean"
    usable = X[X.any(axis=1)] if metric == "cosine" else X
    return X, usable[rng.integers(len(usable), size=k)], weights, metric


@pytest.mark.filterwarnings("ignore:only .* distinct clusters")
@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("hardship", generate.HARDSHIPS)
def test_updates_equal_the_oracle(hardship, seed, request):
    if seed % 3:
        request.getfixturevalue("small_blocks")
    with gpukm.limits(n_threads=1 + seed % 2):
        assert_follows_oracle(*random_case(hardship, seed))


@pytest.mark.filterwarnings("ignore:only .* distinct clusters")
@pytest.mark.parametrize("dtype", ["float16", "int8", "uint8", "int16", "uint32", "int64", "bool", "longdouble"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_other_dtypes_equal_the_oracle(dtype, metric, small_blocks):
    X = (np.abs(generate.mixture(400, 19)) * (1 if dtype == "bool" else 9)).round(1 if "float" in dtype else 0)
    X = X.astype(dtype)
    assert_follows_oracle(X, X[:35], metric=metric)


@pytest.mark.filterwarnings("ignore:only .* distinct clusters")
@pytest.mark.parametrize("dtype", ["uint8", "float16"])
@pytest.mark.parametrize("layout", ["C", "Fortran", "strided", "reversed"])
@pytest.mark.parametrize("d", [3, 6, 16, 45])
def test_rows_that_keep_no_codes_equal_the_oracle(dtype, layout, d, small_blocks):
    X = generate.LAYOUTS[layout](np.abs(generate.mixture(500, d) * (20 if dtype == "uint8" else 1e-4)).astype(dtype))
    assert_follows_oracle(X, X[:70])


@pytest.mark.cuda
@pytest.mark.filterwarnings("ignore:only .* distinct clusters")
@pytest.mark.parametrize("seed", [12, 13, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(14, 18))])
@pytest.mark.parametrize("hardship", generate.HARDSHIPS)
def test_updates_on_a_gpu_equal_the_oracle(hardship, seed, cupy, request):
    if seed % 2:
        request.getfixturevalue("small_blocks")
    X, init, weights, metric = random_case(hardship, seed)
    steps, oracle = [], naive.lloyd(np.asarray(X), init, weights, metric == "cosine")
    model = gpukm.KMeans(len(init), init=init, max_iter=UPDATES, tol=0, metric=metric, backend="cuda")
    model.fit(X, sample_weight=weights, callback=steps.append)
    for step, expected in zip(steps, oracle, strict=False):
        np.testing.assert_array_equal(step.centers, expected.centres, strict=True)
    np.testing.assert_array_equal(model.labels_, expected.labels)
    assert model.inertia_ == expected.sse


@pytest.mark.usefixtures("each_backend")
@pytest.mark.parametrize("scale", [1e-135, 1e140])
def test_extreme_float64_equals_the_oracle(scale, small_blocks):
    X = generate.mixture(300, 5, dtype=np.float64) * scale
    X[::7, 2] = 5e-324
    assert_follows_oracle(X, X[:20])


def test_long_run_keeps_its_bounds_true(small_blocks):
    X = generate.mixture(3000, 6, groups=3)
    steps = []
    model = gpukm.KMeans(70, init=X[:70], tol=0).fit(X, callback=steps.append)
    assert model.converged_
    assert model.n_iter_ > 20
    for step, expected in zip(steps, naive.lloyd(X, X[:70]), strict=False):
        np.testing.assert_array_equal(step.centers, expected.centres)


def test_the_error_bound_is_what_keeps_labels_exact(monkeypatch):
    X = generate.mixture(20_000, 24)
    centres = X[:40].astype(np.float64)
    centres[20:] = centres[:20] + 1e-2 * generate.mixture(20, 24, seed=1)
    model = gpukm.KMeans(40, init=centres, max_iter=1).fit(X)
    model.cluster_centers_ = centres
    expected = naive.distances(X, centres).argmin(axis=1)
    assert (model.predict(X) == expected).all()
    monkeypatch.setattr(error, "slack", lambda *_: (0.0,) * 5)
    assert (model.predict(X) != expected).any()


@pytest.mark.parametrize("tol", [0, 1e-6])
def test_agrees_with_scikit_learn_from_the_same_centres(tol):
    X = generate.mixture(2000, 5, dtype=np.float64)
    ours, theirs = (module.KMeans(7, init=X[:7], n_init=1, tol=tol).fit(X) for module in (gpukm, sklearn.cluster))
    assert ours.n_iter_ == theirs.n_iter_
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-12)
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-12)


@pytest.mark.parametrize("outlier", [0, 1e9])
@pytest.mark.parametrize("tol", [1e-2, 1e-4])
def test_stops_at_the_first_update_that_meets_both_tests(tol, outlier):
    X = generate.mixture(3000, 3, dtype=np.float64)
    X[0] += outlier
    weights = np.random.default_rng(0).integers(1, 4, len(X))
    variance = np.repeat(X, weights, axis=0).var(axis=0).mean()
    previous, expected = X[:12], 0
    for state in naive.lloyd(X, previous, weights):
        expected += 1
        shifts = ((state.centres - previous) ** 2).sum(axis=1)
        spacing = np.sort(naive.distances(state.centres, state.centres), axis=1)[:, 1]
        if shifts.sum() <= tol * variance and (shifts <= tol * spacing).all():
            break
        previous = state.centres
    model = gpukm.KMeans(12, init=X[:12], tol=tol).fit(X, sample_weight=weights)
    assert (model.n_iter_, model.converged_) == (expected, True)
    assert expected > 2


def test_whole_weights_equal_repeated_rows():
    X = generate.mixture(500, 4)
    weights = np.random.default_rng(0).integers(0, 5, len(X))
    weighted = gpukm.KMeans(9, init=X[:9]).fit(X, sample_weight=weights)
    repeated = gpukm.KMeans(9, init=X[:9]).fit(np.repeat(X, weights, axis=0))
    np.testing.assert_array_equal(weighted.cluster_centers_, repeated.cluster_centers_)
    assert weighted.inertia_ == pytest.approx(repeated.inertia_, rel=1e-15)


@pytest.mark.parametrize("tol", [0, 1e-4, 1e-2])
@pytest.mark.parametrize("hardship", ["plain", "duplicates", "sentinels", "near ties"])
@pytest.mark.parametrize("d", [2, 5, 11])
@pytest.mark.parametrize("threads", [1, 5])
@pytest.mark.filterwarnings("ignore:only")
def test_updates_that_share_a_call_equal_those_that_are_watched(hardship, tol, d, threads, request, monkeypatch):
    if threads > 1:
        request.getfixturevalue("small_blocks")
        monkeypatch.setattr(hurrying, "CENTRE_TASK_VALUES", 1)
        monkeypatch.setattr(resources, "thread_count", lambda: threads)
    crews, run = [], hurrying.run
    monkeypatch.setattr(hurrying, "run", lambda index, *rest: crews.append(index.plan.threads) or run(index, *rest))
    X = generate.HARDSHIPS[hardship](generate.mixture(700, d), np.random.default_rng(0)).astype(np.float32)
    for k, max_iter in [(3, 300), (40, 300), (40, 4)]:
        hurried, watched = (
            gpukm.KMeans(k, init=X[:k], tol=tol, max_iter=max_iter).fit(
                X, sample_weight=X[:, 0] > -2, callback=callback
            )
            for callback in (None, lambda step: None)
        )
        assert np.array_equal(hurried.cluster_centers_, watched.cluster_centers_)
        assert np.array_equal(hurried.labels_, watched.labels_)
        assert (hurried.n_iter_, hurried.converged_) == (watched.n_iter_, watched.converged_)
    assert set(crews) == {threads}


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.float64])
def test_rows_that_a_crew_converts_give_the_result_of_plain_ones(dtype, order, small_blocks, monkeypatch):
    X = np.random.default_rng(0).integers(4, size=(900, 37)).astype(dtype, order=order)
    plain = gpukm.KMeans(20, init=X[:20]).fit(
        X.astype("f" if dtype in (np.float16, np.float32) else "d", order="C"), callback=lambda _: None
    )
    staged, run = [], hurrying.run
    monkeypatch.setattr(
        hurrying, "run", lambda index, *rest: staged.append(not index.all_rows.size) or run(index, *rest)
    )
    model = gpukm.KMeans(20, init=X[:20]).fit(X)
    assert set(staged) == {order == "F" or X.itemsize < 4}
    assert np.array_equal(model.cluster_centers_, plain.cluster_centers_)
    assert np.array_equal(model.labels_, plain.labels_)


@pytest.mark.parametrize("order", "CF")
def test_refills_that_read_only_remote_rows_take_the_farthest(order, small_blocks, monkeypatch):
    X = np.asarray(generate.mixture(3000, 30), order=order)
    init = np.concatenate([X[:10], np.repeat(X[:1], 3, axis=0)])
    picked, remote = [], tracker.CpuTracker.remote
    monkeypatch.setattr(tracker.CpuTracker, "remote", lambda *args: picked.append(remote(*args)) or picked[-1])
    model = gpukm.KMeans(13, init=init, max_iter=1).fit(X)
    farthest = np.argsort(-naive.distances(X, init).min(axis=1))[:3]
    assert np.array_equal(model.cluster_centers_[10:], X[farthest])
    assert sum(rows is not None for rows in picked) > len(picked) // 2


@pytest.mark.parametrize("d", [2, 70])
def test_a_few_rows_get_the_labels_that_many_do(d):
    X = np.round(generate.mixture(400, d) / 2)
    model = gpukm.KMeans(20, random_state=0).fit(X)
    model.cluster_centers_ = np.round(model.cluster_centers_)  # For ties.
    assert np.array_equal(np.concatenate([model.predict(X[at : at + 5]) for at in range(0, 400, 5)]), model.predict(X))
