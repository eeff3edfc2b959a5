"""Sparse rows, against the same rows made dense."""

import tracemalloc

import naive
import numpy as np
import pytest
import scipy.sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

import gpukm
from gpukm.backends.cpu import sparse
from gpukm.settings import INITS


def documents(n, d, topics=5, words=12, dtype=np.float32):
    """Each takes most of its words from its topic's own."""
    rng = np.random.default_rng(0)
    own = rng.integers(topics, size=n)
    columns = np.where(
        rng.random((n, words)) < 0.8,
        own[:, None] * 9 + rng.integers(9, size=(n, words)),
        rng.integers(d, size=(n, words)),
    )
    values = (1 + 3 * rng.random(n * words)).astype(dtype)
    return scipy.sparse.csr_array((values, (np.repeat(np.arange(n), words), columns.ravel())), (n, d)), own


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
@pytest.mark.parametrize("weighted", [False, True])
def test_each_update_gives_the_naive_centres(weighted, dtype, metric):
    X = documents(300, 70, dtype=dtype)[0].tolil()
    X[5] = 0
    dense, weights, steps = X.toarray(), np.arange(300) % 4 / 3 if weighted else None, []
    init = np.r_[dense[:4] + np.random.default_rng(0).random((4, 70)) / 9, np.full((1, 70), -50)]
    model = gpukm.KMeans(5, init=init, metric=metric, max_iter=4, tol=0).fit(
        X, sample_weight=weights, callback=steps.append
    )
    for step, expected in zip(steps, naive.lloyd(dense, init, weights, metric == "cosine"), strict=False):
        np.testing.assert_array_equal(step.centers, expected.centres, strict=True)
    np.testing.assert_array_equal(model.labels_, expected.labels)
    assert model.inertia_ == -model.score(X, sample_weight=weights) == pytest.approx(expected.sse, rel=1e-13)
    np.testing.assert_allclose(model.transform(X), model.transform(dense), 1e-6, 1e-7, strict=True)


@pytest.mark.parametrize("init", INITS)
def test_finds_the_topics_with_the_same_bits_however_divided(init, monkeypatch):
    X, topics = documents(20_000, 300)
    model = gpukm.KMeans(5, init=init, metric="cosine", random_state=0).fit(X)
    assert adjusted_rand_score(topics, model.labels_) > 0.99
    monkeypatch.setattr(sparse, "BLOCK_VALUES", 20_000)
    with gpukm.limits(n_threads=3):
        other = gpukm.KMeans(5, init=init, metric="cosine", random_state=0).fit(X.tocoo())
    assert (other.inertia_, other.cluster_centers_.tobytes()) == (model.inertia_, model.cluster_centers_.tobytes())
    np.testing.assert_array_equal(model.predict(X), model.labels_)


def test_is_never_made_dense(tmp_path, run, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scipy.sparse.save_npz("X.npz", documents(20_000, 20_000)[0])
    run("fit X.npz -k 2 -o out")
    tracemalloc.start()
    status, out, _ = run("sweep X.npz -k 4..6 --metric cosine -o swept")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (status, "The best k is 5" in out) == (0, True)
    assert peak < 20_000**2 * 4 / 20


def test_copies_of_a_few_rows_have_no_error_and_the_input_is_unchanged():
    X = scipy.sparse.csr_array(
        ([0.1, 0.7, 0.2, 0.3, 0.9] * 50, [2, 0, 2, 1, 0] * 50, np.cumsum([0] + [3, 1, 1] * 50)), (150, 3)
    )
    before = X.indices.copy()
    with pytest.warns(ConvergenceWarning, match="only 3 distinct"):
        assert gpukm.KMeans(5, random_state=0).fit(X).inertia_ == 0
    np.testing.assert_array_equal(X.indices, before)


def test_rows_far_from_the_origin():
    X = scipy.sparse.csr_array(np.repeat([[1.7e9, 1, 0], [1.7e9 + 9, 0, 1], [1.7e9 + 11, 0, 1]], 50, axis=0))
    model = gpukm.KMeans(2, random_state=0).fit(X)
    assert (sorted(np.bincount(model.labels_)), model.inertia_) == ([50, 100], 100)


def test_what_cannot_be_done_is_refused():
    X = documents(50, 60)[0]
    for options, cause in [
        ({"scale": "minmax"}, "would make sparse rows dense"),
        ({"backend": "cuda"}, "only on the CPU"),
    ]:
        with pytest.raises(ValueError, match=cause):
            gpukm.KMeans(2, **options).fit(X)
    X.data[-1] = np.nan
    with pytest.raises(ValueError, match=f"NaN at row 49, column {X.indices[-1]}"):
        gpukm.KMeans(2).fit(X)
    X.indices[0] = 60
    with pytest.raises(ValueError, match="damaged"):
        gpukm.KMeans(2).fit(X)
