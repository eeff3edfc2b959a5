import tracemalloc

import generate
import numpy as np
import pytest
import scipy.sparse
import sklearn.datasets
import sklearn.decomposition
import sklearn.manifold
from scipy.spatial.distance import cdist

import gpukm

ROLL, ALONG = sklearn.datasets.make_swiss_roll(700, random_state=0)


def decaying(n, d):
    rng = np.random.default_rng(d)
    return (
        rng.standard_normal((n, min(d, 40))) * 0.8 ** np.arange(min(d, 40)) @ rng.standard_normal((min(d, 40), d)) + 7
    )


def assert_same_components(ours, rows, given=None, rel=1e-7):
    theirs = sklearn.decomposition.PCA(ours.n_components, whiten=ours.whiten, svd_solver="full").fit(rows)
    for name in ("explained_variance_", "explained_variance_ratio_", "singular_values_", "noise_variance_", "mean_"):
        assert getattr(ours, name) == pytest.approx(getattr(theirs, name), rel=rel), name
    assert ours.components_ == pytest.approx(theirs.components_, abs=rel)
    scores, size = theirs.transform(rows), np.abs(rows).max()
    assert np.abs(ours.transform(rows if given is None else given) - scores).max() < rel * np.abs(scores).max()
    assert np.abs(ours.inverse_transform(scores) - theirs.inverse_transform(scores)).max() < rel * size


@pytest.mark.parametrize("solver", ["auto", "covariance_eigh", "randomized"])
@pytest.mark.parametrize(
    ("n", "d", "count"), [(257, 1, None), (1300, 9, None), (300, 45, 3), (21, 70, 5), (150, 17, 0.9)]
)
def test_pca_equals_scikit_learn(solver, n, d, count, backend):
    rows = decaying(n, d)
    model = gpukm.PCA(count, svd_solver=solver, whiten=d == 45, backend=backend).fit(rows)
    assert_same_components(model, rows, rel=1e-5 if (solver, d) == ("randomized", 45) else 1e-7)
    assert model.backend_ == backend


@pytest.mark.parametrize("solver", ["auto", "covariance_eigh", "randomized"])
def test_pca_far_from_the_origin(solver, backend):
    rows = np.array([[-3, -3], [3, 3], [1, -1], [-1, 1]], np.float32) + 50_000
    model = gpukm.PCA(svd_solver=solver, backend=backend).fit(rows)
    assert model.explained_variance_ == pytest.approx([12, 4 / 3])
    assert np.abs(model.transform(rows)) == pytest.approx(
        np.sqrt(2) * np.array([[3, 0], [3, 0], [0, 1], [0, 1]]), abs=1e-6
    )


@pytest.mark.parametrize("hardship", ["offset", "huge", "tiny", "sentinels", "duplicates", "heavy tails"])
def test_pca_of_hard_float32_rows(hardship):
    rows = generate.HARDSHIPS[hardship](decaying(30_000, 6), np.random.default_rng(0)).astype(np.float32)
    expected = np.linalg.eigvalsh(np.cov(rows.T.astype(np.float64)))[::-1]
    assert np.abs(gpukm.PCA().fit(rows).explained_variance_ - expected).max() < 1e-5 * expected[0]


@pytest.mark.parametrize(("n", "d"), [(900, 30), (600, 700)])
def test_pca_of_sparse_rows(n, d):
    rows = (decaying(n, d) - 7).clip(2) - 2
    sparse = scipy.sparse.csr_array(rows)
    assert_same_components(gpukm.PCA(3).fit(sparse), rows, sparse, 1e-4)


def test_pca_streams_a_file_with_the_same_bits(tmp_path):
    rows = decaying(200_000, 30)
    np.save(tmp_path / "rows.npy", rows)
    expected = gpukm.PCA(4).fit(rows)
    with gpukm.limits(n_threads=1, memory="10MB"):
        tracemalloc.start()
        model = gpukm.PCA(4).fit(tmp_path / "rows.npy")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 10e6
    assert np.array_equal(model.components_, expected.components_)


def test_pca_of_constant_rows():
    model = gpukm.PCA(whiten=True).fit(np.full((500, 3), 0.1))
    assert not model.explained_variance_ratio_.any()
    assert not model.transform([[0.1, 0.1, 0.1]]).any()


def assert_same_up_to_sign(ours, theirs):
    assert ours * np.sign((ours * theirs).sum(axis=0)) == pytest.approx(theirs, abs=1e-6)


@pytest.mark.parametrize(("n", "options"), [(400, {"n_neighbors": 8}), (130, {"n_components": 4, "p": 1})])
def test_isomap_equals_scikit_learn(n, options, backend):
    rows = np.vstack([ROLL[:n], ROLL[:2]])
    ours, theirs = gpukm.Isomap(**options, backend=backend).fit(rows), sklearn.manifold.Isomap(**options).fit(rows[:-2])
    assert ours.dist_matrix_[-2:] == pytest.approx(ours.dist_matrix_[:2], rel=1e-14, abs=0)
    ours.fit(rows[:-2])
    assert ours.dist_matrix_ == pytest.approx(theirs.dist_matrix_)
    assert_same_up_to_sign(ours.embedding_, theirs.embedding_)
    assert_same_up_to_sign(ours.transform(ROLL[-40:]), theirs.transform(ROLL[-40:]))


def test_isomap_of_given_distances():
    model = gpukm.Isomap(n_neighbors=8, metric="precomputed").fit(cdist(ROLL[:600], ROLL[:600]))
    expected = gpukm.Isomap(n_neighbors=8).fit(ROLL[:600]).transform(ROLL[600:])
    assert model.transform(cdist(ROLL[600:], ROLL[:600])) == pytest.approx(expected)


def test_landmarks_unroll_the_roll():
    model = gpukm.Isomap(n_neighbors=7, n_landmarks=40).fit(ROLL)
    assert model.dist_matrix_.shape == (700, 40)
    assert abs(np.corrcoef(model.embedding_[:, 0], ALONG**2)[0, 1]) > 0.99
    assert model.transform(ROLL[:50]) == pytest.approx(model.embedding_[:50])


def test_isomap_bridges_far_segments(backend):
    line = np.concatenate([np.arange(20), [3], np.arange(1000, 1020), np.arange(5000, 5010)])[:, None] * 1.0
    with pytest.warns(UserWarning, match="3 parts, which were bridged"):
        model = gpukm.Isomap(n_neighbors=3, n_components=1, backend=backend).fit(line)
    assert np.array_equal(model.dist_matrix_, cdist(line, line))
    assert cdist(model.embedding_, model.embedding_) == pytest.approx(cdist(line, line), abs=1e-6)


def test_jobs_that_cannot_fit_are_refused():
    with gpukm.limits(memory="1GB"):
        with pytest.raises(MemoryError, match=r"80,000 path lengths take 57\.600 GB.*n_landmarks=781"):
            gpukm.Isomap().fit(np.zeros((80_000, 2)))
        with pytest.raises(MemoryError, match="fewer components"):
            gpukm.PCA().fit(np.broadcast_to(0.0, (50_000, 20_000)))


@pytest.mark.parametrize("solver", ["auto", "randomized"])
def test_pca_keeps_the_gap_between_near_copies_of_a_column(solver):
    gross, fee = np.random.default_rng(0).standard_normal((2, 20_000)) * [[5e4], [20]]
    rows = np.column_stack([gross, gross + fee]).astype(np.float32)
    expected = sklearn.decomposition.PCA(svd_solver="full").fit(rows.astype(np.float64)).explained_variance_
    assert gpukm.PCA(svd_solver=solver).fit(rows).explained_variance_ == pytest.approx(expected)
