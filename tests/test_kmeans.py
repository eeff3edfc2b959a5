"""The estimator, as programs call it."""

import inspect
import pickle

import generate
import naive
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.cluster
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpukm
from gpukm.settings import INITS

X = generate.mixture(1500, 6)
# scikit-learn's own KMeans is excused from these too: repeating rows changes which are drawn as seeds.
EXCUSED = {f"check_sample_weight_equivalence_on_{kind}_data": "seeds are drawn by row" for kind in ("dense", "sparse")}


@pytest.mark.filterwarnings("ignore:only .* distinct clusters")
@parametrize_with_checks(
    [gpukm.KMeans(2, n_init=2), gpukm.MiniBatchKMeans(2)], expected_failed_checks=lambda _: EXCUSED
)
def test_is_a_scikit_learn_estimator(estimator, check):
    check(estimator)


def test_takes_every_scikit_learn_parameter_with_its_default():
    ours, theirs = (inspect.signature(module.KMeans).parameters for module in (gpukm, sklearn.cluster))
    assert {name: ours[name].default for name in theirs} == {name: theirs[name].default for name in theirs}


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("init", INITS)
def test_results_agree_with_each_other(init, metric):
    weights = np.random.default_rng(0).random(len(X))
    model = gpukm.KMeans(40, init=init, metric=metric, random_state=0).fit(X, sample_weight=weights)
    squared = naive.distances(naive.directions(X) if metric == "cosine" else X, model.cluster_centers_)
    np.testing.assert_array_equal(model.labels_, squared.argmin(axis=1))
    np.testing.assert_array_equal(model.predict(X), model.labels_, strict=True)
    np.testing.assert_array_equal(model.transform(X), np.sqrt(squared).astype(np.float32), strict=True)
    assert model.inertia_ == -model.score(X, sample_weight=weights) == float(naive.exact_sum(weights * squared.min(1)))
    assert (model.converged_, model.backend_) == (True, "cpu")


def test_cosine_centres_have_unit_length_and_a_zero_row_gets_label_0():
    rows = np.vstack([X, np.zeros((1, 6), np.float32)])
    model = gpukm.KMeans(5, metric="cosine", random_state=0).fit(rows)
    np.testing.assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1, rtol=2e-7)
    assert model.labels_[-1] == model.predict(rows)[-1] == 0


def test_the_best_restart_is_kept():
    last = {}
    model = gpukm.KMeans(20, init="random", refine=False, random_state=0)
    model.fit(X, callback=lambda step: last.update({step.restart: step.centers}))
    errors = [float(naive.exact_sum(naive.distances(X, centres).min(axis=1))) for centres in last.values()]
    assert len(set(errors)) == 10
    assert model.inertia_ == min(errors)
    np.testing.assert_array_equal(model.labels_, model.predict(X))


def test_a_callable_init_is_called_as_in_scikit_learn():
    def init(rows, k, random_state):
        assert isinstance(random_state, np.random.RandomState)
        return rows[:k]

    called, given = (gpukm.KMeans(5, init=start, n_init=1, refine=False).fit(X) for start in (init, X[:5]))
    np.testing.assert_array_equal(called.cluster_centers_, given.cluster_centers_)


def test_a_callback_sees_each_update_and_can_stop_the_fit():
    steps = []

    def callback(step):
        steps.append(step)
        if step.iteration == 3:
            raise StopIteration

    model = gpukm.KMeans(20, init=X[:20]).fit(X, callback=callback)
    assert ([step.iteration for step in steps], model.n_iter_, model.converged_) == ([1, 2, 3], 3, False)
    np.testing.assert_array_equal(steps[-1].centers, model.cluster_centers_)
    before = naive.distances(X, steps[-2].centers).argmin(axis=1)
    assert steps[-1].n_moved == np.count_nonzero(before != model.labels_) > 0


def test_progress_is_shown_only_when_asked_for(capsys):
    gpukm.KMeans(5).fit(X)
    assert capsys.readouterr() == ("", "")
    gpukm.KMeans(5, verbose=1).fit(X)
    out, err = capsys.readouterr()
    assert not out
    assert all(phase in err for phase in ("seeding", "refining", "Lloyd"))


def test_a_data_frame_keeps_its_column_names():
    frame = pd.DataFrame(X, columns=list("abcdef"))
    model = pickle.loads(pickle.dumps(gpukm.KMeans(5, random_state=0).fit(frame)))
    np.testing.assert_array_equal(model.cluster_centers_, gpukm.KMeans(5, random_state=0).fit(X).cluster_centers_)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[list("fedcba")])


def test_centres_and_weights_may_come_from_a_frame_of_mixed_dtypes():
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1] > 0, "c": np.arange(len(X)) % 3}).convert_dtypes()
    values = frame.to_numpy(float)
    mixed = gpukm.KMeans(4, init=frame[:4]).fit(frame, sample_weight=frame["c"].astype(object))
    assert mixed.inertia_ == gpukm.KMeans(4, init=values[:4]).fit(values, sample_weight=values[:, 2]).inertia_


def test_a_callable_init_cannot_change_the_rows():
    with pytest.raises(ValueError, match="read-only"):
        gpukm.KMeans(2, init=lambda rows, k, random_state: rows.sort(axis=0)).fit(X)


@pytest.mark.parametrize("estimator", [gpukm.KMeans, gpukm.MiniBatchKMeans])
def test_in_a_pipeline_and_a_grid_search(estimator):
    table = pd.DataFrame(generate.blobs(9 * np.eye(3), 40), columns=list("abc")).sample(frac=1, random_state=0)
    pipeline = make_pipeline(StandardScaler(), estimator(random_state=0)).set_output(transform="pandas")
    name = estimator.__name__.lower()
    search = GridSearchCV(pipeline, {f"{name}__n_clusters": [2, 3]}, cv=2).fit(table)
    distances = pickle.loads(pickle.dumps(search)).transform(table)
    assert (distances.columns.tolist(), distances.index.tolist()) == (
        [f"{name}{j}" for j in range(3)],
        table.index.tolist(),
    )


@pytest.mark.parametrize("make", [np.array, scipy.sparse.csr_array])
@pytest.mark.parametrize("estimator", [gpukm.KMeans, gpukm.MiniBatchKMeans])
def test_from_given_centres_weights_are_repeated_rows(estimator, make):
    rows, weights = X.round(), np.arange(len(X)) % 3
    weighted = estimator(5, init=X[:5]).fit(make(rows), sample_weight=weights)
    repeated = estimator(5, init=X[:5]).fit(make(rows.repeat(weights, axis=0)))
    np.testing.assert_array_equal(weighted.cluster_centers_, repeated.cluster_centers_)
