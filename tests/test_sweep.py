"""The sweep, and the choice of k."""

import itertools
import pickle

import generate
import naive
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning

import gpukm
from gpukm import growth, sampling, sweeping

SIX = generate.blobs(12 * np.array([[0, 0], [1, 0], [2, 0], [0, 1], [1, 1], [2.5, 1]]), 150)


def test_each_sse_is_a_recount_over_all_rows_and_the_curve_never_rises():
    X = np.random.default_rng(0).random((20_000, 2))
    sweep = gpukm.sse_sweep(X, range(1, 13), random_state=0)
    assert (np.diff(sweep.sse) < 0).all()
    assert sweep.best_k is None
    for k, sse in zip(sweep.ks, sweep.sse, strict=True):
        model = sweep.model(k)
        squares = naive.distances(X, model.cluster_centers_)
        assert sse == model.inertia_ == float(naive.exact_sum(squares.min(axis=1)))
        np.testing.assert_array_equal(model.labels_, squares.argmin(axis=1))
        assert (model.n_clusters, model.converged_) == (k, True)


def test_a_k_that_starts_badly_is_run_again_from_the_one_before(monkeypatch):
    choose = sweeping.climb_and_choose

    def spoil(ladder, ks, stream):
        choose(ladder, ks, stream)
        ladder.solutions[7] = ladder.solutions[7]._replace(centres=SIX[:7].copy())

    monkeypatch.setattr(sweeping, "climb_and_choose", spoil)
    sweep = gpukm.sse_sweep(SIX, [6, 7], max_iter=1, random_state=0)
    assert sweep.sse[1] < sweep.sse[0]
    assert sweep.sse[1] == -sweep.model(7).score(SIX)


@pytest.mark.parametrize("seed", range(3))
def test_iris_reaches_the_best_known(seed):
    sweep = gpukm.sse_sweep(load_iris().data, range(2, 6), random_state=seed)
    assert sweep.sse.round(4).tolist() == [152.3480, 78.8514, 57.2285, 46.4462]


@pytest.mark.parametrize("ks", [range(1, 11), range(1, 21), range(1, 61), range(6, 9), range(2, 7), [12, 2, 6, 4, 8]])
def test_six_blobs(ks):
    assert gpukm.sse_sweep(SIX, ks, random_state=0).best_k == 6


def _correlated(rng):
    return np.sqrt(0.7) * rng.standard_normal((3000, 32)) + np.sqrt(0.3) * rng.standard_normal((3000, 1))


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: rng.standard_normal((3000, 2)),
        lambda rng: rng.standard_normal((60, 5)),
        _correlated,
        lambda rng: rng.random((3000, 1)),
        lambda rng: rng.random((3000, 2)),
        lambda rng: rng.random((3000, 3)),
        lambda rng: rng.exponential(size=(3000, 8)),
        lambda rng: rng.dirichlet(np.ones(5), 5000),
        lambda rng: rng.integers(1, 13, (3000, 1)),
    ],
)
def test_structureless_rows_have_no_clear_k(make):
    assert gpukm.sse_sweep(make(np.random.default_rng(0)), range(1, 16), random_state=0).best_k is None


@pytest.mark.parametrize("top", [8, 13])
def test_a_sweep_that_ends_short_of_the_groups_has_no_clear_k(top):
    assert gpukm.sse_sweep(generate.blobs(12 * np.eye(15), 100), range(2, top + 1), random_state=0).best_k is None


@pytest.mark.parametrize(("k", "ks"), [(5, [2, 4, 8]), (6, range(5, 41, 5)), (11, range(10, 61, 10))])
def test_a_sweep_that_steps_over_the_groups_has_no_clear_k(k, ks):
    assert gpukm.sse_sweep(generate.blobs(12 * np.eye(k), 200), ks, random_state=0).best_k is None


@pytest.mark.parametrize("seed", range(4))
def test_a_few_heavy_rows_make_no_clear_k(seed):
    rng = np.random.default_rng(seed)
    X, weights = rng.standard_normal((2000, 2)), rng.lognormal(0, 3, 2000)
    assert gpukm.sse_sweep(X, range(1, 11), sample_weight=weights, random_state=0).best_k is None


def test_a_few_distinct_rows():
    X = np.repeat([[0.0], [1], [5]], 100, axis=0)
    sweep = gpukm.sse_sweep(X, range(1, 7), random_state=0)
    assert (sweep.best_k, sweep.sse[2:].tolist()) == (3, [0, 0, 0, 0])
    with pytest.warns(ConvergenceWarning, match="only 3 distinct"):
        sweep.model(5)
    assert gpukm.sse_sweep(X[:1], [1]).sse.tolist() == [0]


def test_auto_extends_its_sweep_and_then_is_the_fit_with_that_k():
    X = generate.blobs(list(itertools.product(range(0, 100, 10), range(0, 50, 10))), 40)
    model = gpukm.KMeans("auto", random_state=0).fit(X)
    assert (model.n_clusters, model.n_clusters_) == ("auto", 50)
    np.testing.assert_array_equal(model.cluster_centers_, gpukm.KMeans(50, random_state=0).fit(X).cluster_centers_)


def test_auto_stops_with_the_curve_when_no_k_is_clear():
    X = np.random.default_rng(0).random((150, 2))
    with pytest.raises(gpukm.NoClearK, match=r"no clear k from 1 to 150, so choose one.* 1: 2\d") as caught:
        gpukm.KMeans("auto", random_state=0).fit(X)
    assert pickle.loads(pickle.dumps(caught.value)).sse[0] == pytest.approx(len(X) * X.var(axis=0).sum())


def outcome(X, ks=range(1, 8), **options):
    sweep = gpukm.sse_sweep(X, ks, random_state=1, **options)
    return sweep.sse.tolist(), sweep.best_k, [sweep.model(k).cluster_centers_.tobytes() for k in ks]


@pytest.mark.parametrize(
    "options", [{}, {"metric": "cosine", "scale": "standard", "sample_weight": np.arange(20_000) % 3}]
)
def test_no_division_of_the_work_changes_a_bit(options, monkeypatch):
    X = generate.mixture(20_000, 9, groups=4)
    expected = outcome(X, **options)
    with gpukm.limits(n_threads=3, memory="4MB"):
        assert outcome(X, **options) == expected
    monkeypatch.setattr(sweeping, "MOST_TOGETHER", 3)
    with gpukm.limits(n_threads=1):
        assert outcome(X, **options) == expected


@pytest.mark.cuda
def test_the_gpu_gives_the_same_bits(cupy, monkeypatch):
    monkeypatch.setattr(growth, "RESTART_SQUARES", 4)
    monkeypatch.setattr(growth, "FEW", 2)
    monkeypatch.setattr(sampling, "SAMPLE_ROWS", 100)
    X = generate.blobs(3.5 * np.eye(3, 6), 200, dtype=np.float32)
    expected = outcome(X, range(1, 4), backend="cpu", scale="minmax")
    assert expected[1] == 3
    assert outcome(X, range(1, 4), backend="cuda", scale="minmax") == expected


def test_models_keep_names_and_scaling_and_the_plot_shows_the_curve():
    table = pd.DataFrame(SIX * [1, 1000], columns=["a", "b"])
    sweep = gpukm.sse_sweep(table, range(1, 11), scale="standard", random_state=0)
    model = sweep.model(sweep.best_k)
    assert (model.n_clusters, model.feature_names_in_.tolist()) == (6, ["a", "b"])
    np.testing.assert_array_equal(model.predict(table), model.labels_)
    axes = sweep.plot()
    np.testing.assert_array_equal(axes.lines[0].get_xydata(), np.c_[sweep.ks, sweep.sse])
    assert axes.get_title() == "Best k: 6"
    for k, cause in ((None, "no clear k"), (11, "not in this sweep")):
        with pytest.raises(ValueError, match=cause):
            sweep.model(k)


@pytest.mark.parametrize(
    ("ks", "cause"),
    [
        (5, "such as range"),
        ([], "such as range"),
        ([0, 1], "at least 1"),
        ([1.5], "whole"),
        ([901], "more than the"),
        (range(10**12), "limit is"),
    ],
)
def test_bad_ks_are_refused(ks, cause):
    with pytest.raises(ValueError, match=cause):
        gpukm.sse_sweep(SIX, ks)
