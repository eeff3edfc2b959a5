"""Scaling, and the anomaly scores that see past its clipping."""

import generate
import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import gpukm
from gpukm import scaling
from gpukm.backends.cpu import CpuBackend
from gpukm.settings import SCALES, Settings
from gpukm.sources import Source


def scaled(X, name, weights=None):
    return CpuBackend().convert(X, scaling.space_for(Source(X, weights), Settings(scale=name)))


@pytest.mark.parametrize(("name", "peer"), [("standard", StandardScaler), ("minmax", MinMaxScaler)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
def test_agrees_with_scikit_learn(name, peer, dtype):
    X = (generate.mixture(500, 11, dtype=np.float64) * np.arange(1, 12) ** 3 + 50).astype(dtype)
    np.testing.assert_allclose(scaled(X, name), peer().fit_transform(X.astype(float)), atol=1e-13)


@pytest.mark.parametrize("name", SCALES)
def test_weights_count_as_repeated_rows(name):
    X, weights = np.exp(generate.mixture(300, 3, dtype=np.float64)), np.arange(300) % 3
    X[0] = 1e30
    expected = scaled(np.repeat(X, weights, axis=0), name)
    np.testing.assert_allclose(np.repeat(scaled(X, name, weights * 1.0), weights, axis=0), expected, atol=1e-14)


def test_a_constant_column_and_a_tiny_one():
    X = np.column_stack([np.full(1000, 0.1), np.tile([1e-12, -1e-12], 500), np.tile([3e-200, -3e-200], 500)])
    assert scaled(X, "standard").tolist() == [[0, 1, 1], [0, -1, -1]] * 500


def test_auto_standardises_normal_columns_after_the_logarithm_of_skewed_ones():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(40, 5, 5000), rng.lognormal(10, 1.5, 5000)])
    np.testing.assert_allclose(
        scaled(X, "auto"), StandardScaler().fit_transform(np.c_[X[:, 0], np.log1p(X[:, 1])]), atol=1e-12
    )


def test_auto_otherwise_maps_the_percentiles_and_clips():
    X = np.column_stack([np.arange(1.0, 1001), np.arange(1000) == 5])
    X[-1, 0] = 1e6
    assert scaled(X, "auto")[[9, 989, 999, 5]].tolist() == [[0, 0], [1, 0], [2, 0], [-4 / 980, 1]]
    table = scaling.space_for(Source(X), Settings(scale="auto")).scaling
    assert scaling.count_clipped(table, Source(X)).tolist() == [1, 0]


def test_the_logarithm_is_good_to_a_few_ulps():
    X, table = np.r_[0, 10.0 ** np.random.default_rng(0).uniform(-30, 30, 5000)][:, None], scaling.identity(1)
    table[scaling.LOGGED] = 1
    np.testing.assert_allclose(scaling.redo(table, np.r_[X, -X]), np.r_[np.log1p(X), -np.log1p(X)], 1e-15)


def customers(n=600):
    rng = np.random.default_rng(0)
    groups = rng.integers(3, size=n)
    X = np.column_stack(
        [
            np.array([25, 45, 45])[groups] + 2 * rng.standard_normal(n),
            np.array([2e4, 2e4, 4e5])[groups] * rng.lognormal(0, 0.3, n),
        ]
    )
    X[7, 0] = 999
    return X, groups


def test_an_age_of_999_spoils_no_segment_and_is_the_top_anomaly(each_backend):
    X, groups = customers()
    model = gpukm.KMeans(3, scale="auto", refine=False, random_state=0).fit(X)
    assert adjusted_rand_score(np.delete(groups, 7), np.delete(model.labels_, 7)) == 1
    np.testing.assert_allclose(np.sort(model.cluster_centers_, axis=0), [[25, 2e4], [45, 2e4], [45, 4e5]], 0.05)
    scores = model.anomaly_scores(X)
    assert scores[7] > 100 > 5 > np.delete(scores, 7).max()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("name", SCALES)
def test_a_scaled_model_is_the_fit_of_the_scaled_rows_and_survives_a_file(name, metric, dtype, tmp_path, each_backend):
    X = customers(200)[0].astype(dtype)
    X[0] = X.min(axis=0)
    before, options = X.copy(), {"metric": metric, "refine": False, "random_state": 0}
    model = gpukm.KMeans(4, scale=name, **options).fit(X)
    if dtype == np.float64:
        plain = gpukm.KMeans(4, **options).fit(scaled(X, name))
        assert (model.inertia_, model.labels_.tolist()) == (plain.inertia_, plain.labels_.tolist())
    model.save(tmp_path / "model.npz")
    loaded = gpukm.load(tmp_path / "model.npz")
    np.testing.assert_array_equal(loaded.predict(X), model.labels_)
    np.testing.assert_array_equal(loaded.cluster_centers_, model.cluster_centers_, strict=True)
    np.testing.assert_array_equal(loaded.anomaly_scores(X), model.anomaly_scores(X))
    assert (loaded.score(X), loaded.scale) == (-model.inertia_, name)
    np.testing.assert_array_equal(X, before)


def test_given_centres_are_in_the_original_units():
    X, groups = customers()
    steps, init = [], [[25, 2e4], [45, 2e4], [45, 4e5]]
    model = gpukm.KMeans(3, init=init, scale="auto", max_iter=1).fit(X, callback=steps.append)
    assert np.count_nonzero(model.labels_ != groups) <= 1
    np.testing.assert_array_equal(steps[0].centers, model.cluster_centers_)
    model.cluster_centers_ = np.array(init[::-1])
    assert model.predict(init).tolist() == [2, 1, 0]
    with pytest.raises(ValueError, match="set by hand"):
        model.anomaly_scores(X)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_clipping_hides_no_bad_value(bad, each_backend):
    X = customers(100)[0]
    model = gpukm.KMeans(2, scale="auto", refine=False).fit(X)
    X[99, 0] = bad
    for call in (model.fit, model.predict, model.transform, model.anomaly_scores):
        with pytest.raises(ValueError, match="at row 99, column 0"):
            call(X)


@pytest.mark.parametrize(("k", "reach"), [(5, 60), (15, 5000), (8, 5000)])
def test_ten_outliers_take_the_top_scores_with_or_without_centres(k, reach):
    rng = np.random.default_rng(0)
    X, planted = generate.blobs(8 * np.eye(5, 8), 20_000), rng.choice(100_000, 10, replace=False)
    X[planted] = reach * np.linalg.qr(rng.standard_normal((10, 10)))[0][:, :8]
    model = gpukm.KMeans(k, random_state=0).fit(X)
    assert (np.bincount(model.labels_).min() < 10) == (reach > 100)
    assert set(model.anomaly_scores(X).argsort()[-10:]) == set(planted)


def test_an_outlier_with_its_own_centre_among_few_rows_is_on_top_and_hides_no_trait(tmp_path):
    X = np.r_[generate.blobs(12 * np.eye(3), 30), [[1e4] * 3]]
    model = gpukm.KMeans(4, random_state=0).fit(X)
    assert model.anomaly_scores(X).argmax() == 90
    model.save_report(X, tmp_path / "report.html")
    assert "Near the middle" not in (tmp_path / "report.html").read_text("utf-8")


def test_a_score_is_a_distance_over_the_clusters_rms_distance(each_backend):
    model = gpukm.KMeans(3, init=[[0], [100], [200]]).fit(
        [[-2], [2], [100], [100], [200]], sample_weight=[9, 9, 9, 9, 0.1]
    )
    assert model.anomaly_scores([[6], [100], [101], [200]]).tolist() == [3, 0, np.inf, np.inf]
