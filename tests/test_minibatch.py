"""Mini-batch K-means."""

import inspect
import pickle

import generate
import numpy as np
import pytest
import scipy.sparse
import sklearn.cluster

import gpukm


def test_takes_every_scikit_learn_parameter_with_its_default():
    ours, theirs = (inspect.signature(module.MiniBatchKMeans).parameters for module in (gpukm, sklearn.cluster))
    assert {name: ours[name].default for name in theirs} == {name: theirs[name].default for name in theirs}


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_fit_ends_near_the_full_one_and_counts_all_rows(metric):
    X = generate.mixture(100_000, 8)
    model = gpukm.MiniBatchKMeans(10, init_size=300, metric=metric, random_state=0).fit(X)
    assert model.n_steps_ > 5
    assert model.inertia_ == -model.score(X) < 1.002 * gpukm.KMeans(10, metric=metric, random_state=0).fit(X).inertia_
    np.testing.assert_array_equal(model.labels_, model.predict(X))
    assert gpukm.MiniBatchKMeans(10, init_size=300, metric=metric, tol=1, random_state=0).fit(X).n_steps_ == 2


def test_sparse_batches():
    model = gpukm.MiniBatchKMeans(1).partial_fit(scipy.sparse.eye_array(2)).partial_fit(scipy.sparse.csr_array((2, 2)))
    assert model.cluster_centers_.tolist() == [[0.25, 0.25]]


def test_each_centre_is_the_running_mean_of_its_rows(each_backend):
    model = gpukm.MiniBatchKMeans(2, init=[[0], [100]]).partial_fit(np.array([[1.0], [3], [100]]))
    model = pickle.loads(pickle.dumps(model)).partial_fit(np.array([[8.0], [8]]), sample_weight=[0.5, 1.5])
    assert (model.cluster_centers_.tolist(), model.labels_.tolist(), model.inertia_) == ([[5], [100]], [0, 0], 18)
    assert model.partial_fit(np.array([[110.0]])).cluster_centers_.tolist() == [[5], [105]]


def test_a_starved_centre_is_moved_to_where_the_stream_has_gone():
    batches = [generate.blobs([[0], [1000]], 2), *(generate.blobs([[0], [20]], 200, seed) for seed in range(30))]
    for ratio, expected in ((0.01, [0, 20]), (0, [10, 1000])):
        model = gpukm.MiniBatchKMeans(2, reassignment_ratio=ratio, compute_labels=False, random_state=0)
        for batch in batches:
            model.partial_fit(batch)
        np.testing.assert_allclose(np.sort(model.cluster_centers_.ravel()), expected, atol=1.5)
        assert not hasattr(model, "labels_")
