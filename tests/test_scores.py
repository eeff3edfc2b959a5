"""Scores against scikit-learn's on float64."""

import time
import tracemalloc

import generate
import numpy as np
import pytest
import sklearn.metrics
from scipy.spatial.distance import cdist

import gpukm
from gpukm import pool

pytestmark = pytest.mark.usefixtures("small_tiles")


def labelled(k, n=160, d=5):
    X = generate.mixture(n, d, dtype=np.float64)
    labels = np.random.default_rng(k).integers(k, size=n) * 3 - 1
    labels[X[:, 0] > 1] = 1000
    labels[0] = 2000
    return X, labels


@pytest.mark.parametrize("k", [1, 4, 70])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "cityblock"])
def test_silhouette(metric, k, each_backend):
    X, labels = labelled(k)
    expected = sklearn.metrics.silhouette_samples(
        cdist(X, X, metric) * (1 - np.eye(len(X))), labels, metric="precomputed"
    )
    np.testing.assert_allclose(gpukm.silhouette_samples(X, labels, metric=metric), expected, atol=1e-12)
    assert gpukm.silhouette_score(X, labels.astype(str), metric=metric) == pytest.approx(expected.mean(), abs=1e-12)
    single = gpukm.silhouette_samples(X.astype(np.float32), labels, metric=metric)
    np.testing.assert_allclose(single, expected.astype(np.float32), atol=1e-5, strict=True)


@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
def test_a_sampled_silhouette_is_scikit_learns_for_the_same_seed(metric):
    X, labels = labelled(4)
    given, options = (
        cdist(X, X) if metric == "precomputed" else X,
        {"metric": metric, "sample_size": 100, "random_state": 3},
    )
    expected = sklearn.metrics.silhouette_score(given, labels, **options)
    assert gpukm.silhouette_score(given, labels, **options) == pytest.approx(expected, abs=1e-12)


def test_silhouette_of_strings():
    assert gpukm.silhouette_score(["aa", "aa", "bbbb", "bbbb"], [0, 0, 1, 1], metric="levenshtein") == 1


def test_silhouette_of_many_pairs_keeps_to_a_memory_limit(monkeypatch):
    monkeypatch.undo()
    X, labels = np.repeat(np.arange(12_000.0), 2)[:, None], np.repeat(np.arange(12_000), 2)
    gpukm.silhouette_score(X[:5000], labels[:5000])  # Enough strips to compile or load every kernel.
    pool.each(time.sleep, [0.1] * 40, 40)  # Idle threads, as an earlier job may leave.
    tracemalloc.start()
    with gpukm.limits(memory="16MB"):
        assert gpukm.silhouette_score(X, labels) == 1
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16e6


@pytest.mark.parametrize("k", [1, 4, 70])
@pytest.mark.parametrize("name", ["calinski_harabasz_score", "davies_bouldin_score"])
def test_scores_from_centres(name, k, each_backend):
    X, labels = labelled(k)
    # scikit-learn's own distances cancel, most of all for a cluster of one row.
    expected = pytest.approx(getattr(sklearn.metrics, name)(X, labels), rel=1e-7)
    assert getattr(gpukm, name)(X, labels) == expected
    assert getattr(gpukm, name)(X + 1e6, labels) == expected
    assert getattr(gpukm, name)(np.ones((4, 2)), [0, 0, 1, 1]) == getattr(sklearn.metrics, name)(
        np.ones((4, 2)), [0, 0, 1, 1]
    )


def test_each_clusters_figures(each_backend):
    X = np.array([[0, 0], [6, 0], [0, 0], [2, 8], [2, 10], [100, 9]], np.float32)
    found = gpukm.describe_clusters(X, ["b", "b", "b", "a", "a", "c"])
    assert [field.tolist() for field in found] == [
        ["a", "b", "c"],
        [2, 3, 1],
        [[2, 9], [2, 0], [100, 9]],
        [1, 8, 0],
        [1, 8 / 3, 0],
        [1, 4, 0],
    ]
    assert found.distances()[0].tolist() == [0, 9, 98]
    assert found.separations().tolist() == [9, 9, 98]


@pytest.mark.parametrize("name", ["silhouette_score", "calinski_harabasz_score", "davies_bouldin_score"])
@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ([0, 0, 0, 0], "Number of labels is 1"),
        ([0, 1, 2, 3], "Number of labels is 4"),
        ([0, 1], "each of the 4 rows"),
        ([0, 1, np.nan, 1], "missing value at row 2"),
        ([0, 1, None, 1], "none missing"),
    ],
)
def test_bad_labels_are_refused(labels, cause, name):
    with pytest.raises(ValueError, match=cause):
        getattr(gpukm, name)(np.eye(4), labels)
