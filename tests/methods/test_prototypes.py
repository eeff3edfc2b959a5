import tracemalloc

import generate
import kmedoids
import numpy as np
import pytest
import scipy.sparse
import skfuzzy
import sklearn.cluster
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning

import gpukm
from gpukm.backends.cpu import CpuBackend
from gpukm.methods import kmedoids as our_medoids

X = generate.mixture(600, 5, dtype=np.float64)


def naive_medians(rows, centres, updates):
    for update in range(updates + 1):
        distances = cdist(rows, centres, "cityblock")
        labels, reaches = distances.argmin(axis=1), distances.min(axis=1)
        if update == updates:
            return centres, labels, reaches.sum()
        farthest = (row for row in np.argsort(-reaches, kind="stable") if reaches[row])
        for j in range(len(centres)):
            if (labels == j).any():
                centres[j] = np.median(rows[labels == j].astype(np.float64), axis=0)
            elif (row := next(farthest, None)) is not None:
                centres[j] = rows[row]
    return None


@pytest.mark.filterwarnings("ignore:only")
@pytest.mark.parametrize("hardship", ["plain", "offset", "sentinels", "duplicates", "ties", "mostly zeros"])
@pytest.mark.parametrize(("n", "d", "k", "dtype"), [(257, 1, 3, "f8"), (300, 17, 33, "f4")])
def test_medians_equal_the_naive_ones(hardship, n, d, k, dtype, backend, small_tiles):
    rows = generate.HARDSHIPS[hardship](generate.mixture(n, d, dtype=np.float64), np.random.default_rng(1)).astype(
        dtype
    )
    model = gpukm.KMedians(k, init=rows[:k], max_iter=4, backend=backend).fit(rows)
    centres, labels, loss = naive_medians(rows, rows[:k].copy(), model.n_iter_)
    assert np.array_equal(model.cluster_centers_, centres)
    assert np.array_equal(model.labels_, labels)
    assert np.array_equal(model.predict(rows), labels)
    assert (model.inertia_, model.backend_) == (pytest.approx(loss, rel=1e-12), backend)


def test_medians_are_not_drawn_to_outliers():
    rows = np.vstack([generate.blobs([[0, 0], [10, 0]], 500), [[0, 400]] * 5])
    model = gpukm.KMedians(2, random_state=0).fit(rows)
    assert model.converged_
    assert np.abs(np.sort(model.cluster_centers_, axis=0) - [[0, 0], [10, 0]]).max() < 0.2


def best_swap(distances, medoids):
    """The lowest loss that changing one medoid gives."""
    rests = (distances[:, np.delete(medoids, j)].min(axis=1, initial=np.inf) for j in range(len(medoids)))
    return min(np.minimum(distances, rest[:, None]).sum(axis=0).min() for rest in rests)


@pytest.mark.parametrize(
    ("metric", "k", "hardship"),
    [("euclidean", 1, "plain"), ("euclidean", 9, "two offsets"), ("cosine", 4, "plain"), ("cityblock", 6, "ties")],
)
@pytest.mark.parametrize("held_rows", [0, 210])
def test_no_swap_improves_the_medoids(metric, k, hardship, held_rows, backend, small_tiles, monkeypatch):
    if held_rows and backend != "cpu":
        pytest.skip("only the CPU keeps the distances")
    monkeypatch.setattr(our_medoids, "HELD_ROWS", held_rows)
    monkeypatch.setattr(our_medoids, "CANDIDATES", 100)
    monkeypatch.setattr(our_medoids, "SEGMENT_ROWS", 20)
    rows = generate.HARDSHIPS[hardship](X[:210], np.random.default_rng(0))
    model, distances = (
        gpukm.KMedoids(k, metric=metric, random_state=0, backend=backend).fit(rows),
        cdist(rows, rows, metric),
    )
    assert model.inertia_ == pytest.approx(distances[:, model.medoid_indices_].min(axis=1).sum())
    assert best_swap(distances, model.medoid_indices_) >= model.inertia_ * (1 - 1e-9)
    assert np.array_equal(model.labels_, distances[:, model.medoid_indices_].argmin(axis=1))
    assert np.array_equal(model.predict(rows), model.labels_)


@pytest.mark.parametrize(("n", "d", "k"), [(1500, 2, 30), (1200, 33, 7), (257, 5, 100)])
def test_medoids_reach_the_loss_of_the_kmedoids_package(n, d, k):
    rows = generate.mixture(n, d)
    distances = cdist(rows, rows)
    theirs = np.mean([kmedoids.fasterpam(distances, k, random_state=seed, n_cpu=1).loss for seed in range(3)])
    for given, metric in ((rows, "euclidean"), (distances, "precomputed")):
        models = [gpukm.KMedoids(k, metric=metric, random_state=seed).fit(given) for seed in range(3)]
        assert np.mean([model.inertia_ for model in models]) < 1.01 * theirs
        assert np.array_equal(models[0].predict(given[:50]), models[0].labels_[:50])


@pytest.mark.parametrize("max_samples", ["auto", 600])
def test_each_sorted_blob_gets_a_medoid(max_samples):
    rows = generate.blobs([[0, 0], [20, 0], [0, 20]], 5000, dtype=np.float32)
    model = gpukm.KMedoids(3, max_samples=max_samples, random_state=0).fit(rows)
    assert (model.medoid_indices_ // 5000).tolist() == [0, 1, 2]
    assert np.array_equal(rows[model.medoid_indices_], model.cluster_centers_)
    assert np.bincount(model.labels_).tolist() == [5000] * 3


def test_medoids_of_words_and_categories():
    words = ["kitten", "mitten", "bitten", "kitted", "parallel", "paralel", "parallels"]
    model = gpukm.KMedoids(2, metric="levenshtein", random_state=0).fit(words)
    assert model.cluster_centers_.tolist() == [["kitten"], ["parallel"]]
    assert (model.inertia_, model.predict(["paralell", "sitten"]).tolist()) == (5, [1, 0])
    cells = [["red", "S"], ["red", "M"], ["pink", "S"], ["blue", "XL"], ["blue", "XL"]]
    model = gpukm.KMedoids(2, metric="hamming", random_state=0).fit(cells)
    assert model.predict([["blue", "L"], ["green", "S"]]).tolist() == [1, 0]


@pytest.mark.parametrize(("m", "k", "d"), [(2, 3, 5), (1.3, 17, 9), (3.5, 8, 1)])
def test_fuzzy_updates_equal_those_of_scikit_fuzzy(m, k, d, backend, monkeypatch):
    monkeypatch.setattr(CpuBackend, "chunk_values", 1)
    rows = generate.mixture(1100 if backend == "cpu" else 300, d, dtype=np.float64) + 1000
    rows[5:40] = rows[4]
    start = rows[-k:] + 0.01
    shares = cdist(start, rows) ** (-2 / (m - 1))
    centres, memberships, *_ = skfuzzy.cmeans(rows.T, k, m, 0, 5, init=shares / shares.sum(axis=0))
    model = gpukm.FuzzyCMeans(k, m=m, init=start, max_iter=5, tol=0, backend=backend).fit(rows)
    assert model.cluster_centers_ == pytest.approx(centres, abs=1e-9)
    assert model.predict_proba(rows) == pytest.approx(memberships.T, abs=1e-8)
    assert np.array_equal(model.labels_, memberships.argmax(axis=0))
    assert model.inertia_ == pytest.approx((memberships**m * cdist(centres, rows, "sqeuclidean")).sum())


def test_fuzzy_weights_equal_repeated_rows(backend):
    weights = np.arange(200) % 3
    weighted, repeated = (
        gpukm.FuzzyCMeans(3, init=X[:3], max_iter=3, backend=backend).fit(*given)
        for given in ((X[:200], None, weights), (X[:200].repeat(weights, axis=0),))
    )
    assert weighted.cluster_centers_ == pytest.approx(repeated.cluster_centers_)
    assert weighted.inertia_ == pytest.approx(repeated.inertia_)


@pytest.mark.parametrize("m", [1.001, 2, 500])
@pytest.mark.filterwarnings("ignore:.*coincide")
def test_memberships_stay_finite(m, backend):
    model = gpukm.FuzzyCMeans(4, m=m, init=X[:4], max_iter=2, backend=backend).fit(X[:100])
    shares = model.predict_proba(np.vstack([X[:20], 1e100 * X[:2], model.cluster_centers_]))
    assert shares.sum(axis=1) == pytest.approx(1)
    assert shares[-4:] == pytest.approx(np.eye(4))


def test_fuzzy_says_when_it_merges_groups():
    directions = np.linalg.qr(np.random.default_rng(0).standard_normal((32, 32)))[0][:20] / np.sqrt(2)
    apart = gpukm.FuzzyCMeans(20, random_state=0).fit(generate.blobs(30 * directions, 100))
    assert (cdist(30 * directions, apart.cluster_centers_).min(axis=1) < 3).all()
    near = generate.blobs(10 * directions, 100)
    with pytest.warns(ConvergenceWarning, match=r"20 of the 20 centres nearly coincide.*try m=1\.25"):
        gpukm.FuzzyCMeans(20, random_state=0).fit(near)
    assert np.bincount(gpukm.FuzzyCMeans(20, m=1.25, random_state=0).fit(near).labels_).tolist() == [100] * 20


def test_fuzzy_holds_no_memberships_and_has_the_same_bits_for_any_threads():
    rows, fits = generate.mixture(100_000, 4), []
    for threads in (3, 2, 1):
        with gpukm.limits(threads):
            tracemalloc.start()
            fits.append(gpukm.FuzzyCMeans(200, m=1.5, init=rows[:200], max_iter=2).fit(rows).cluster_centers_)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
    assert peak < 100_000 * 200 * 8 / 8
    assert np.array_equal(fits[0], fits[1])
    assert np.array_equal(fits[0], fits[2])


@pytest.mark.parametrize(("n", "d", "k"), [(3000, 2, 25), (2000, 30, 10), (257, 7, 33)])
def test_bisecting_reaches_the_sse_of_scikit_learn(n, d, k):
    rows = generate.mixture(n, d, dtype=np.float64)
    ours, theirs = (
        np.mean([module.BisectingKMeans(k, random_state=seed).fit(rows).inertia_ for seed in range(5)])
        for module in (gpukm, sklearn.cluster)
    )
    assert ours <= theirs


@pytest.mark.parametrize("strategy", ["biggest_gain", "biggest_inertia", "largest_cluster"])
def test_the_bisecting_tree_describes_the_labels(strategy, backend):
    rows, weights = X[:250], np.arange(250) % 3
    options = {"bisecting_strategy": strategy, "random_state": 0}
    model = gpukm.BisectingKMeans(5, **options, backend=backend).fit(rows, sample_weight=weights)
    assert np.array_equal(model.predict(rows), model.labels_)
    assert model.inertia_ == pytest.approx(weights @ ((rows - model.cluster_centers_[model.labels_]) ** 2).sum(axis=1))
    assert hierarchy.is_valid_linkage(model.linkage_)
    for node in hierarchy.to_tree(model.linkage_, rd=True)[1][5:]:
        inside = np.isin(model.labels_, node.pre_order())
        gaps = rows[inside] - np.average(rows[inside], axis=0, weights=weights[inside])
        assert node.dist == pytest.approx(weights[inside] @ (gaps**2).sum(axis=1))
    sparse = gpukm.BisectingKMeans(5, **options).fit(scipy.sparse.csr_array(rows), sample_weight=weights)
    assert np.array_equal(sparse.labels_, model.labels_)


@pytest.mark.parametrize("kind", [gpukm.KMedians, gpukm.KMedoids, gpukm.BisectingKMeans, gpukm.FuzzyCMeans])
def test_too_few_distinct_rows_end_with_a_warning(kind):
    rows = np.repeat([[0.0, 1], [5, 5], [9, 0]], 100, axis=0)
    with pytest.warns(ConvergenceWarning, match="only 3 distinct clusters"):
        model = kind(5, random_state=0).fit(rows)
    assert model.inertia_ == 0
    assert np.array_equal(model.cluster_centers_[model.predict(rows)], rows)
    assert kind(1).fit(rows[:1]).predict(rows).tolist() == [0] * 300


@pytest.mark.parametrize(("offset", "dtype"), [(1.7e18, "f8"), (1e100, "f8"), (1.2e20, "f4")])
def test_a_huge_constant_column_does_not_change_the_bisection(offset, dtype):
    plain, moved = (
        gpukm.BisectingKMeans(8, random_state=0).fit(np.column_stack([X, np.full(len(X), value)]).astype(dtype))
        for value in (0, offset)
    )
    assert np.array_equal(moved.labels_, plain.labels_)


@pytest.mark.parametrize("kind", [gpukm.KMeans, gpukm.BisectingKMeans])
def test_max_iter_may_be_any_integer(kind):
    usual, endless = (kind(4, max_iter=most, random_state=0).fit(X) for most in (300, 10**20))
    assert np.array_equal(endless.labels_, usual.labels_)


@pytest.mark.parametrize("seed", range(3))
def test_tied_medoids_depend_on_neither_threads_nor_memory(seed):
    rows, found = np.random.default_rng(seed).integers(4, size=(600, 6)) * 0.1, set()
    for limits in ({"n_threads": 1}, {"n_threads": 2}, {"memory": "4GB"}, {"memory": "20MB"}):
        with gpukm.limits(**limits):
            found.add(tuple(gpukm.KMedoids(20, metric="sqeuclidean", random_state=0).fit(rows).medoid_indices_))
    assert len(found) == 1


def test_bisecting_leaves_no_cluster_empty():
    rows = np.random.default_rng(0).standard_normal((6000, 4))
    model = gpukm.BisectingKMeans(1500, tol=0.01, random_state=2).fit(rows)
    assert np.bincount(model.labels_).min() > 0
    assert model.score(rows) == pytest.approx(-model.inertia_)


@pytest.mark.parametrize(
    ("model", "metric"),
    [
        (gpukm.KMedians(3), "cityblock"),
        (gpukm.KMedoids(3, metric="cosine"), "cosine"),
        (gpukm.BisectingKMeans(3), "euclidean"),
    ],
)
def test_transform_uses_the_methods_own_metric(model, metric):
    assert model.fit_transform(X) == pytest.approx(cdist(X, model.cluster_centers_, metric))
