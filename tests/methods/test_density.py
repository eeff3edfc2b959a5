import generate
import numpy as np
import pytest
import sklearn.cluster
from scipy.spatial.distance import cdist

import gpukm
from gpukm.methods import dbscan, optics, trees

X = generate.mixture(400, 3, dtype=np.float64)


@pytest.fixture(params=["trees", "blocks", pytest.param("cuda", marks=pytest.mark.cuda)])
def route(request, monkeypatch, small_tiles):
    """The backend, with many parts, strips and calls."""
    monkeypatch.setattr(dbscan, "MOST_TREE_COLUMNS", 100 * (request.param == "trees"))
    for name, value in {"FEWEST_ROWS": 40, "LEAVES_A_CALL": 3, "STEPS_A_CALL": 50}.items():
        monkeypatch.setattr(trees, name, value)
    if request.param == "cuda":
        request.getfixturevalue("cupy")
    return "cuda" if request.param == "cuda" else "cpu"


def assert_same_clusters(rows, backend, weights=None, metric="euclidean", **options):
    distances = cdist(rows, rows, metric)
    theirs = sklearn.cluster.DBSCAN(metric="precomputed", **options).fit(distances, sample_weight=weights)
    ours = gpukm.DBSCAN(metric=metric, backend=backend, **options).fit(rows, sample_weight=weights)
    assert np.array_equal(ours.core_sample_indices_, theirs.core_sample_indices_)
    assert np.array_equal(ours.labels_, theirs.labels_)
    assert np.array_equal(ours.components_, rows[theirs.core_sample_indices_])
    assert np.array_equal(ours.predict(rows[::-1]), ours.labels_[::-1])
    return ours


@pytest.mark.parametrize("hardship", generate.HARDSHIPS)
def test_dbscan_equals_scikit_learn(hardship, route):
    rng = np.random.default_rng(len(hardship))
    for d, dtype in [(1, "f8"), (2, "f4"), (3, "f8"), (7, "f4"), (19, "f8")][3 * (route == "cuda") :]:
        rows = generate.mixture(150 if route == "cuda" else 700, d, 25, seed=d, dtype=np.float64)
        rows, count = generate.HARDSHIPS[hardship](rows, rng).astype(dtype), int(rng.integers(1, 12))
        reaches = np.sort(cdist(rows, rows), axis=1)[:, max(count, 3)]
        assert_same_clusters(rows, route, eps=1.001 * np.quantile(reaches, rng.random()) or 1e-3, min_samples=count)


@pytest.mark.parametrize("metric", ["cityblock", "chebyshev", "cosine", "hamming"])
def test_dbscan_with_other_metrics_and_weights(metric, route):
    rows, eps = (X[:200], 0.02) if metric == "cosine" else (np.round(X[:200]), 0.34 if metric == "hamming" else 1)
    model = assert_same_clusters(rows, route, np.arange(200) % 4 / 2, metric, eps=eps, min_samples=7)
    assert 0 < len(model.core_sample_indices_) < 200


@pytest.mark.parametrize(("eps", "label"), [(1, 0), (np.nextafter(1, 0), -1), (1e200, 0), (np.inf, 0)])
def test_a_row_at_exactly_eps_is_a_neighbour(eps, label, route):
    grid = np.indices((11, 13)).reshape(2, -1).T + 4096
    assert (gpukm.DBSCAN(eps, min_samples=3, backend=route).fit_predict(grid.astype(np.float32)) == label).all()


@pytest.mark.parametrize("eps", [0.004, 0.012, 0.05])
def test_dbscan_on_many_rows(eps):
    rows = generate.mixture(30_000, 2, 40, dtype=np.float64) / 4
    assert np.array_equal(gpukm.DBSCAN(eps).fit_predict(rows), sklearn.cluster.DBSCAN(eps).fit_predict(rows))


def test_new_rows_take_the_lowest_label_in_reach(route):
    model = gpukm.DBSCAN(1, min_samples=2, backend=route).fit([[0], [0.5], [2.3], [2.8], [9]])
    assert model.predict([[1.45], [1.6], [9], [-1]]).tolist() == [0, 1, -1, 0]


def test_dbscan_of_given_distances_and_words():
    distances, expected = cdist(X, X), gpukm.DBSCAN(0.8).fit_predict(X)
    model = gpukm.DBSCAN(0.8, metric="precomputed").fit(distances)
    assert np.array_equal(model.labels_, expected)
    assert np.array_equal(model.predict(distances[:9]), expected[:9])
    model = gpukm.DBSCAN(1, min_samples=2, metric="levenshtein").fit(["cat", "cart", "zebra", "dog", "dig"])
    assert (model.labels_.tolist(), model.predict(["dug", "ox"]).tolist()) == ([0, 0, -1, 1, 1], [1, -1])


def assert_same_ordering(ours, theirs):
    for name in ("ordering_", "predecessor_", "labels_"):
        assert np.array_equal(getattr(ours, name), getattr(theirs, name)), name
    assert ours.reachability_ == pytest.approx(theirs.reachability_)
    assert ours.core_distances_ == pytest.approx(theirs.core_distances_)
    if ours.cluster_method == "xi":
        assert np.array_equal(ours.cluster_hierarchy_.ravel(), theirs.cluster_hierarchy_.ravel())


@pytest.mark.filterwarnings("ignore:divide by zero:RuntimeWarning:sklearn")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"min_samples": 2, "xi": 0.2, "predecessor_correction": False},
        {"min_samples": 0.04, "min_cluster_size": 20, "xi": 0.01},
        {"max_eps": 1.1},
        {"cluster_method": "dbscan", "eps": 1.1, "max_eps": 2.5},
        {"metric": "cityblock"},
        {"metric": "chebyshev"},
        {"p": 3},
    ],
    ids=str,
)
@pytest.mark.parametrize("rows", [X[:161], np.round(X[:150])], ids=["plain", "ties"])
def test_optics_equals_scikit_learn(rows, options, backend, small_tiles, monkeypatch):
    monkeypatch.setattr(optics, "CALL_VALUES", 20_000)
    monkeypatch.setattr(optics, "LISTED_KEYS", 400)
    distances = (
        cdist(rows, rows, "minkowski", p=3) if "p" in options else cdist(rows, rows, options.get("metric", "euclidean"))
    )
    theirs = sklearn.cluster.OPTICS(**options | {"metric": "precomputed"}).fit(distances)
    assert_same_ordering(gpukm.OPTICS(**options, backend=backend).fit(rows), theirs)


@pytest.mark.parametrize("seed", range(6))
def test_optics_of_given_distances(seed):
    rows = generate.mixture(500, 1 + 4 * seed, seed=seed, dtype=np.float64)
    distances, options = cdist(rows, rows), {"min_samples": 3 + seed, "xi": 0.1 / (1 + seed) ** 2}
    theirs = sklearn.cluster.OPTICS(metric="precomputed", **options).fit(distances)
    assert_same_ordering(gpukm.OPTICS(metric="precomputed", **options).fit(distances), theirs)
    assert_same_ordering(gpukm.OPTICS(**options).fit(rows), theirs)


def test_dbscan_on_a_sphere():
    places = np.random.default_rng(0).uniform([-1.5, -np.pi], [1.5, np.pi], (2000, 2))
    model = gpukm.DBSCAN(0.08, metric="haversine").fit(places)
    assert np.array_equal(model.labels_, sklearn.cluster.DBSCAN(0.08, metric="haversine").fit_predict(places))
    assert np.array_equal(model.predict(places), model.labels_)
    with pytest.raises(ValueError, match="in radians"):
        model.fit(np.degrees(places))
