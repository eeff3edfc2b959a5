import itertools

import generate
import numpy as np
import pytest
import sklearn.cluster
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.metrics import adjusted_rand_score

import gpukm
from gpukm.methods import agglomerative, means, optics, spanning
from gpukm.methods.agglomerative import LINKAGES

X = generate.mixture(300, 4, dtype=np.float64)


@pytest.fixture(autouse=True)
def _many_rounds(monkeypatch):
    monkeypatch.setattr(spanning, "LISTED", 3)
    monkeypatch.setattr(means, "FEWEST_SEARCHED", 5)
    monkeypatch.setattr(agglomerative, "MERGES_A_CALL", 7)
    monkeypatch.setattr(agglomerative, "SMALL_ROWS", 0)
    monkeypatch.setattr(agglomerative, "ROWS_A_COLUMN", 0)
    monkeypatch.setattr(optics, "CALL_VALUES", 20_000)


def assert_same_tree(ours, theirs, rel=1e-9):
    assert np.array_equal(ours[:, [0, 1, 3]], theirs[:, [0, 1, 3]])
    assert ours[:, 2] == pytest.approx(theirs[:, 2], rel=rel, abs=0)


@pytest.mark.parametrize("method", LINKAGES)
@pytest.mark.parametrize(("n", "d", "dtype"), [(2, 3, "f8"), (130, 1, "f8"), (97, 17, "f4")])
def test_equals_scipy(method, n, d, dtype, backend, small_tiles):
    rows = generate.mixture(n, d, dtype=dtype)
    assert_same_tree(gpukm.linkage(rows, method, backend=backend), hierarchy.linkage(rows, method))


@pytest.mark.parametrize("method", LINKAGES)
@pytest.mark.parametrize(
    "hardship", ["plain", "offset", "two offsets", "huge", "tiny", "unlike columns", "heavy tails"]
)
def test_equals_scipy_on_hard_rows(method, hardship):
    rows = generate.HARDSHIPS[hardship](generate.mixture(900, 3, 30, dtype=np.float64), np.random.default_rng(0))
    assert_same_tree(gpukm.linkage(rows, method), hierarchy.linkage(rows, method), 1e-7)


def between(method, a, b):
    if method in ("ward", "centroid"):
        factor = 2 / (1 / len(a) + 1 / len(b)) if method == "ward" else 1
        return np.sqrt(factor) * np.linalg.norm(a.mean(axis=0) - b.mean(axis=0))
    return {"single": np.min, "complete": np.max, "average": np.mean}[method](cdist(a, b))


@pytest.mark.parametrize("method", LINKAGES)
@pytest.mark.parametrize(
    "rows",
    [
        np.round(X[:36, :2] / 2),
        np.eye(12),
        np.ones((9, 2)),
        np.arange(30.0)[:, None],
        np.indices((5, 6)).reshape(2, -1).T,
    ],
    ids=["copies", "simplex", "one point", "line", "grid"],
)
def test_among_ties_every_merge_is_of_a_nearest_pair(method, rows):
    tree, clusters = gpukm.linkage(rows, method), {at: rows[at : at + 1] for at in range(len(rows))}
    for at, (a, b, height, size) in enumerate(tree):
        least = min(between(method, *pair) for pair in itertools.combinations(clusters.values(), 2))
        assert height == pytest.approx(least, abs=1e-9) == between(method, clusters[a], clusters[b])
        clusters[len(rows) + at] = merged = np.vstack([clusters.pop(a), clusters.pop(b)])
        assert len(merged) == size


@pytest.mark.parametrize("method", ["complete", "average", "ward"])
def test_given_distances_give_scipys_tree(method):
    condensed = pdist(X[:150]) if method == "ward" else pdist(np.round(X[:150]), "cityblock")
    assert_same_tree(gpukm.linkage(condensed, method), hierarchy.linkage(condensed, method))
    lopsided = np.triu(squareform(condensed))
    assert_same_tree(gpukm.linkage(lopsided, method, "precomputed"), hierarchy.linkage(condensed, method))


@pytest.mark.parametrize("metric", ["cosine", "cityblock", "chebyshev", "correlation", "sqeuclidean"])
@pytest.mark.parametrize("method", ["single", "average"])
def test_other_metrics(method, metric):
    expected = hierarchy.linkage(X, method, metric)
    assert_same_tree(gpukm.linkage(X, method, metric), expected, 1e-8)
    assert_same_tree(gpukm.linkage(pdist(X, metric), method), expected)


def test_words_make_a_dendrogram():
    tree = gpukm.linkage(["cat", "horse", "cart", "house", "mouse"], metric="levenshtein")
    assert tree[:, 2].tolist() == [1, 1, 1, 4]
    assert set(hierarchy.dendrogram(tree, no_plot=True)["leaves"][:2]) == {0, 2}


@pytest.mark.parametrize("linkage", ["ward", "single", "complete", "average"])
@pytest.mark.parametrize("cut", [{"n_clusters": 1}, {"n_clusters": 7}, {"n_clusters": None, "distance_threshold": 2}])
def test_the_estimator_equals_scikit_learns(linkage, cut):
    ours, theirs = (
        module.AgglomerativeClustering(**cut, linkage=linkage, compute_distances=True).fit(X)
        for module in (gpukm, sklearn.cluster)
    )
    assert adjusted_rand_score(ours.labels_, theirs.labels_) == 1
    assert (ours.n_clusters_, ours.n_leaves_) == (theirs.n_clusters_, theirs.n_leaves_)
    assert np.array_equal(ours.children_, np.sort(theirs.children_))
    assert ours.distances_ == pytest.approx(theirs.distances_)


@pytest.mark.parametrize("method", ["complete", "average"])
def test_a_matrix_that_cannot_fit_is_refused(method):
    with gpukm.limits(memory="1GB"), pytest.raises(MemoryError, match=r"80,000 distances .* take 51\.200 GB.*Ward"):
        gpukm.linkage(np.zeros((80_000, 2)), method)


@pytest.mark.parametrize("method", ["ward", "single"])
def test_few_rows_go_by_their_matrix(method, monkeypatch):
    monkeypatch.undo()
    assert_same_tree(gpukm.linkage(X, method), hierarchy.linkage(X, method))
    assert gpukm.linkage(np.eye(300), method)[:, 2] == pytest.approx(np.sqrt(2))


def test_given_distances_may_be_negative_by_rounding():
    distances = cdist(X[:50], X[:50]) - 4e-16
    assert_same_tree(gpukm.linkage(distances, "average", "precomputed"), hierarchy.linkage(X[:50], "average"))
