"""Bad input gets a ValueError that names the cause."""

import generate
import numpy as np
import pandas as pd
import pytest

import gpukm

X = generate.mixture(300, 4)


@pytest.fixture(scope="module")
def fitted():
    return gpukm.KMeans(3, random_state=0).fit(X)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (np.inf, "infinity"), (-np.inf, "infinity")])
@pytest.mark.parametrize("method", ["fit", "predict", "transform", "score"])
def test_a_bad_value_in_the_last_row_is_located(method, value, name, dtype, metric, small_blocks):
    model, spoiled = gpukm.KMeans(3, metric=metric, random_state=0).fit(X), X.astype(dtype)
    spoiled[-1, 2] = value
    with pytest.raises(ValueError, match=f"{name} at row 299, column 2"):
        getattr(model, method)(spoiled)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (X[:2], "n_clusters=3 is more than the number of rows"),
        (X[:0], "no rows"),
        (X[:, :0], "no columns"),
        (X[:, 0], "2D array"),
        (X[None], "2D array"),
        (X.astype(complex), "real numbers"),
        (X.astype(str), "real numbers"),
        (X.astype("timedelta64[s]"), "real numbers"),
        ([[1, 2], [3], [4, 5]], "inhomogeneous"),
        ([[1, "two"]] * 3, "real numbers"),
        ([[10**400, 1]] * 3, "too large"),
        (pd.DataFrame(), "no rows"),
        (pd.DataFrame({"a": [1, 2, 3], "day": pd.date_range("2020", periods=3)}), "column 'day' holds datetime"),
        (pd.DataFrame(X, columns=[0, 1, "a", "b"]), "string names"),
        ([[1, None]] * 3, "NaN at row 0, column 1"),
        (pd.DataFrame({"a": [1, 2, 3], "b": list("xyz")}), "column 'b' holds"),
        (pd.DataFrame({"a": pd.array([1, 2, None], "Int64")}), "NaN at row 2, column 0"),
        (np.ma.masked_less(X, 0), "masked"),
        (X.astype(float) * 1e160, "overflow"),
        (X.astype(float) * 1e-170, "underflow"),
        (np.broadcast_to(0.0, (3, 2**20 + 1)), "limit is 1,048,576"),
    ],
)
def test_bad_rows(rows, cause):
    with pytest.raises(ValueError, match=cause):
        gpukm.KMeans(3).fit(rows)


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        (np.r_[np.ones(299), -1], "row 299 has -1"),
        (np.r_[np.nan, np.ones(299)], "row 0 has nan"),
        (np.zeros(300), "zero for every row"),
        (np.ones(299), "each of the 300 rows"),
        (np.full(300, 1e306), "overflow"),
        (np.full(300, 1e-300), "underflow"),
        (["1"] * 300, "real numbers"),
    ],
)
def test_bad_weights(weights, cause):
    with pytest.raises(ValueError, match=cause):
        gpukm.KMeans(3).fit(X, sample_weight=weights)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("n_clusters", value) for value in (0, -1, 2.5, "3", None, True, 2**21 + 1)),
        *(("init", value) for value in ("kmeans", None, X[:2], X[:3, :2], X[:3] * np.nan, X[:3].astype(float) * 1e50)),
        ("n_init", 0),
        ("max_iter", 0),
        ("tol", -1),
        ("tol", np.nan),
        ("metric", "manhattan"),
        ("refine", "yes"),
        ("backend", "gpu"),
        ("algorithm", "fast"),
        ("random_state", -1),
    ],
)
def test_bad_parameters(name, value):
    with pytest.raises(ValueError, match=name):
        gpukm.KMeans(3).set_params(**{name: value}).fit(X)


def test_cosine_needs_a_direction():
    with pytest.raises(ValueError, match="all zeros"):
        gpukm.KMeans(2, metric="cosine").fit(np.zeros((5, 3)))


@pytest.mark.parametrize("method", ["predict", "transform", "score"])
def test_a_wrong_width(method, fitted):
    with pytest.raises(ValueError, match=r"X has 3 features, but KMeans is expecting 4"):
        getattr(fitted, method)(X[:, :3])


def test_a_refused_fit_keeps_the_earlier_one():
    model = gpukm.KMeans(3).fit(X)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(np.full((9, 2), np.nan))
    np.testing.assert_array_equal(model.predict(X), model.labels_)
