import inspect
import pickle
import warnings
from pathlib import Path

import generate
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpukm
from gpukm import methods

X = generate.blobs([[0, 0, 0], [9, 0, 0], [0, 9, 3]], 40)
GUIDED = [
    *(kind(3, random_state=0) for kind in (gpukm.KMedians, gpukm.KMedoids, gpukm.FuzzyCMeans, gpukm.BisectingKMeans)),
    gpukm.DBSCAN(1.5),
]
ALL = [*GUIDED, gpukm.AgglomerativeClustering(3), gpukm.OPTICS(), gpukm.PCA(2), gpukm.Isomap(n_neighbors=45)]
# scikit-learn's own BisectingKMeans is excused from these too: repeating rows changes which are drawn as seeds.
EXCUSED = {f"check_sample_weight_equivalence_on_{kind}_data": "seeds are drawn by row" for kind in ("dense", "sparse")}


def result(model):
    return getattr(model, next(name for name in ("labels_", "embedding_", "components_") if hasattr(model, name)))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore:the neighbours' graph")
@parametrize_with_checks(
    [*ALL[:4], gpukm.DBSCAN(), *ALL[5:7], gpukm.PCA(), gpukm.Isomap()],
    expected_failed_checks=lambda model: (
        EXCUSED if isinstance(model, gpukm.BisectingKMeans | gpukm.FuzzyCMeans) else {}
    ),
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("model", ALL, ids=str)
def test_any_layout_and_a_file_give_the_same_result(model, tmp_path):
    expected = result(clone(model).fit(X))
    pd.DataFrame(X, columns=[*"abc"]).to_parquet(tmp_path / "rows.parquet")
    for given in (*(layout(X) for layout in generate.LAYOUTS.values()), tmp_path / "rows.parquet"):
        assert np.array_equal(result(pickle.loads(pickle.dumps(clone(model).fit(given)))), expected)


@pytest.mark.cuda
@pytest.mark.parametrize("model", ALL, ids=str)
def test_rows_on_the_device_give_results_there(model, cupy):
    rows = X.astype(np.float32)
    ours, expected = clone(model).fit(cupy.asarray(rows)), clone(model).fit(rows)
    assert ours.backend_ == "cuda"
    assert result(ours).get() == pytest.approx(result(expected), abs=1e-5)
    for name in {"predict", "predict_proba", "transform"} & set(dir(model)):
        assert getattr(ours, name)(cupy.asarray(rows)).get() == pytest.approx(getattr(expected, name)(rows), abs=1e-4)


@pytest.mark.parametrize("model", ALL, ids=str)
def test_a_bad_value_is_named_and_the_earlier_fit_is_kept(model):
    model, rows = clone(model).fit(X), np.vstack([X, [0, np.inf, 0]])
    expected = result(model)
    for name in {"fit", "predict", "predict_proba", "transform"} & set(dir(model)):
        with pytest.raises(ValueError, match="infinity at row 120, column 1"):
            getattr(model, name)(rows)
    assert result(model) is expected


def test_dropped_rows_keep_the_files_numbers(tmp_path):
    np.save(tmp_path / "rows.npy", rows := np.insert(X, [0, 50], np.nan, axis=0))
    data = gpukm.read(tmp_path / "rows.npy", missing="drop")
    model = gpukm.KMedoids(3).fit(data)
    assert np.array_equal(rows[model.medoid_indices_], model.cluster_centers_)
    assert np.flatnonzero(model.labels_ < 0).tolist() == [0, 51]
    model, whole = gpukm.OPTICS().fit(data), gpukm.OPTICS().fit(X)
    assert np.array_equal(model.reachability_[model.ordering_], whole.reachability_[whole.ordering_])


@pytest.mark.parametrize("model", GUIDED, ids=str)
def test_a_saved_model_labels_as_it_did(model, tmp_path):
    frame = pd.DataFrame(X, columns=[*"abc"])
    model = clone(model).fit(frame)
    model.save(tmp_path / "model.npz")
    for path in (tmp_path / "model.npz", Path(__file__).parents[1] / "models" / f"{model._name}-version-1.npz"):
        loaded = gpukm.load(path)
        assert type(loaded) is type(model)
        assert np.array_equal(loaded.predict(frame), model.labels_)
        for name in {"cluster_centers_", "components_"} & set(vars(model)):
            assert getattr(loaded, name) == pytest.approx(getattr(model, name))
    with pytest.raises(ValueError, match="feature names"), warnings.catch_warnings(action="ignore"):
        loaded.predict(frame[[*"bac"]])


def test_words_and_no_cores_can_be_saved(tmp_path):
    gpukm.KMedoids(2, metric="levenshtein").fit(["naïve\0", "zebra"]).save(tmp_path / "words.npz")
    assert gpukm.load(tmp_path / "words.npz").cluster_centers_.tolist() == [["naïve\0"], ["zebra"]]
    gpukm.DBSCAN(1e-9).fit(X).save(tmp_path / "noise.npz")
    assert (gpukm.load(tmp_path / "noise.npz").predict(X) == -1).all()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (gpukm.KMedians(121), "more than the number of rows"),
        (gpukm.KMedoids(2, init=[3, 3]), "2 different rows"),
        (gpukm.FuzzyCMeans(m=1), "m must be a number above 1"),
        (gpukm.BisectingKMeans(0), "n_clusters must be a whole number"),
        (gpukm.DBSCAN(np.nan), "eps must be a number above 0"),
        (gpukm.OPTICS(cluster_method="dbscan", eps=2, max_eps=1), "eps must be .* at most 1"),
        (gpukm.AgglomerativeClustering(distance_threshold=1), "exactly one of"),
        (gpukm.AgglomerativeClustering(metric="cosine"), "Euclidean metric"),
        (gpukm.PCA(4), "n_features=3"),
        (gpukm.Isomap(n_neighbors=120), "less than the number of rows"),
    ],
    ids=str,
)
def test_bad_parameters_are_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X)


@pytest.mark.parametrize("model", ALL, ids=str)
def test_the_command_has_the_estimators_defaults(model):
    """It calls the method's own function, as scikit-learn is slow to import."""
    function = inspect.signature(methods.module(model._name).fit).parameters
    own = {name: value.default for name, value in function.items() if value.default is not value.empty}
    shared = {name: value for name, value in type(model)().get_params().items() if name in own}
    assert len(shared) >= 2
    assert shared == {name: own[name] for name in shared}
