"""Data that is on the device already, and a device that is too small for it."""

import gc
import sys
import types

import generate
import numpy as np
import pytest
from parity import assert_same_fit

import gpukm
from gpukm import selection
from gpukm.backends.cuda import arrays, device
from gpukm.lazy import LazyRows

pytestmark = pytest.mark.cuda
X = generate.mixture(400, 12)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("layout", ["C", "Fortran", "strided", "offset"])
@pytest.mark.parametrize("dtype", ["f2", "f4", "i8"])
def test_device_arrays_in_any_layout(dtype, layout, metric, cupy, small_blocks):
    rows = (3 * X).astype(dtype)
    given = {
        "C": lambda: cupy.asarray(rows),
        "Fortran": lambda: cupy.asarray(rows.T.copy()).T,
        "strided": lambda: cupy.asarray(rows[::-1].repeat(3, axis=1))[::-1, ::3],
        "offset": lambda: cupy.asarray(np.vstack([rows[:1], rows]))[1:],
    }[layout]()
    assert_same_fit(rows, given=given, n_clusters=5, init="random", refine=False, n_init=1, max_iter=2, metric=metric)


def test_results_stay_on_the_device_and_the_model_moves(cupy, tmp_path):
    rows, weights = cupy.asarray(X), np.arange(800.0)
    model = gpukm.KMeans(4, init=rows[:4]).fit(rows, sample_weight=cupy.asarray(weights)[::2])
    expected = gpukm.KMeans(4, init=X[:4]).fit(X, sample_weight=weights[::2])
    assert (model.backend_, model.inertia_) == ("cuda", expected.inertia_)
    for result in (model.cluster_centers_, model.labels_, model.predict(rows), model.transform(rows)):
        assert isinstance(result, cupy.ndarray)
    np.testing.assert_array_equal(model.predict(X), expected.labels_, strict=True)
    np.testing.assert_array_equal(expected.set_params(backend="cpu").predict(rows).get(), expected.labels_)
    model.save(tmp_path / "model.npz")
    np.testing.assert_array_equal(gpukm.load(tmp_path / "model.npz").cluster_centers_, expected.cluster_centers_)


def test_device_rows_are_not_copied(stand_in):
    rows = stand_in.asarray(generate.mixture(6000, 32, dtype=np.float64))
    stand_in.calls.clear()
    gpukm.KMeans(4, init=rows[:4], max_iter=2, tol=0).fit(rows)
    assert sum(count for name, count in stand_in.calls.items() if name.startswith("bytes")) < 0.15 * 6000 * 32 * 8
    assert not [name for name in stand_in.calls if name.startswith("convert")]


@pytest.mark.parametrize("style", ["namespace", "package"])
def test_another_librarys_array_is_told_the_stream_and_gets_its_own_kind_back(style, cupy, monkeypatch):
    streams, library = [], types.ModuleType("tensors")

    class Tensor:
        __module__ = "tensors.core"

        def __init__(self, array):
            self.array, self.dtype = array, array.dtype

        def __dlpack_device__(self):
            return self.array.__dlpack_device__()

        def __dlpack__(self, *, stream, **options):
            streams.append(stream)
            return self.array.__dlpack__(stream=stream, **options)

    library.from_dlpack = Tensor
    if style == "namespace":
        Tensor.__array_namespace__ = lambda _: library
    else:
        monkeypatch.setitem(sys.modules, "tensors", library)
    model = gpukm.KMeans(4, init=X[:4]).fit(Tensor(cupy.asarray(X)))
    assert set(streams) == {1}  # DLPack's name for the default stream.
    np.testing.assert_array_equal(model.labels_.array.get(), gpukm.KMeans(4, init=X[:4]).fit(X).labels_)


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_real_pytorch_and_jax_arrays(library, cupy, monkeypatch):
    if hasattr(cupy, "card"):
        pytest.skip("needs a real card")
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    module = pytest.importorskip(library)
    rows = module.tensor(X, device="cuda", requires_grad=True) if library == "torch" else module.device_put(X)
    model = gpukm.KMeans(4, init=X[:4]).fit(rows)
    assert (type(model.labels_), model.backend_) == (type(rows), "cuda")
    np.testing.assert_array_equal(cupy.from_dlpack(model.labels_).get(), gpukm.KMeans(4, init=X[:4]).fit(X).labels_)


def test_a_fit_on_the_callers_stream(cupy):
    if hasattr(cupy, "card"):
        pytest.skip("needs a real card")
    expected = gpukm.KMeans(4, init=X[:4], backend="cuda").fit(X).inertia_
    with cupy.cuda.Stream(non_blocking=True):
        rows, ready, busy = cupy.zeros(X.shape, X.dtype), cupy.asarray(X), arrays.zeros(device.device(), (256,), "f4")
        device.device().launch("direct_peak", 1, 10**7, busy)  # Some tenths of a second.
        rows[...] = ready
        assert gpukm.KMeans(4, init=X[:4]).fit(rows).inertia_ == expected


def test_a_stream_that_the_caller_chose_stays_current(cupy):
    before, chosen = cupy.cuda.get_current_stream(), cupy.cuda.Stream(non_blocking=True)
    chosen.use()
    try:
        model = gpukm.KMeans(4, random_state=0, backend="cuda").fit(X.astype(np.float16))
        assert cupy.cuda.get_current_stream().ptr == chosen.ptr
    finally:
        before.use()
    assert model.inertia_ == gpukm.KMeans(4, random_state=0, backend="cpu").fit(X.astype(np.float16)).inertia_


def test_a_card_that_others_have_filled_gets_smaller_blocks(stand_in, monkeypatch, caplog):
    rows = generate.mixture(4000, 40)
    stand_in.card.taken_by_others = stand_in.card.total - stand_in.card.used - 700_000
    assert_same_fit(rows, n_clusters=4, init=rows[:4], max_iter=3)
    stand_in.card.taken_by_others += 650_000
    with pytest.raises(MemoryError, match="bytes free, and there is no room for an array of"):
        gpukm.KMeans(4, init=rows[:4], backend="cuda").fit(rows)
    monkeypatch.setattr(selection, "_gpu_is_faster", lambda *_: True)
    assert gpukm.KMeans(4, init=rows[:4], max_iter=1).fit(rows).backend_ == "cpu"
    assert "using the CPU" in caplog.text


def test_a_library_that_would_round_the_centres_gets_numpys(cupy):
    class Array:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__
            self.dtype = np.dtype(array.dtype.name.replace("64", "32"))

        def __array_namespace__(self):
            return types.SimpleNamespace(from_dlpack=Array)

    rows = (100 * X).astype(np.int32) + 2**25
    model, expected = (gpukm.KMeans(4, init=rows[:4]).fit(given) for given in (Array(cupy.asarray(rows)), rows))
    np.testing.assert_array_equal(model.cluster_centers_, expected.cluster_centers_, strict=True)
    assert isinstance(model.labels_, Array)


@pytest.mark.parametrize("stop", [False, True])
def test_memory_that_vanishes_in_a_fit_repeats_no_callback(stop, stand_in):
    rows, seen = generate.mixture(4000, 40), []

    def crowd(step):
        seen.append(step.iteration)
        if step.iteration == 2:
            stand_in.card.taken_by_others = stand_in.card.total - stand_in.card.used
            if stop:
                raise StopIteration

    stand_in.calls.clear()
    model = gpukm.KMeans(4, init=rows[:4], max_iter=4, tol=0, backend="cuda").fit(rows, callback=crowd)
    assert stand_in.calls["aim"] > model.n_iter_ + 1
    assert seen == list(range(1, 3 if stop else 5))
    assert model.inertia_ == gpukm.KMeans(4, init=rows[:4], max_iter=len(seen), tol=0).fit(rows).inertia_


@pytest.mark.parametrize("megabytes", [0.6, 1.5, 4])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_memory_limit_holds_on_the_device(megabytes, metric, stand_in):
    rows = generate.mixture(6000, 40)
    stand_in.card.peak = before = stand_in.card.used
    with gpukm.limits(memory=int(megabytes * 1e6)):
        gpukm.KMeans(40, init=rows[:40], max_iter=1, metric=metric, backend="cuda").fit(rows)
    assert stand_in.card.peak - before <= megabytes * 1e6


def test_a_fit_gives_its_memory_back_at_once(stand_in):
    def use():
        model = gpukm.KMeans(3, metric="cosine", backend="cuda").fit(X[:60])
        model.predict(X), model.score(X)

    use()
    gc.collect()
    gc.disable()
    try:
        before = stand_in.card.used
        use()
        assert stand_in.card.used == before
    finally:
        gc.enable()


def test_distances_neighbours_and_scores_of_device_arrays(cupy, small_tiles):
    rows, others, labels = cupy.asarray(X[:90].T.copy()).T, cupy.asarray(X[90:190]), np.arange(90) % 3
    expected = gpukm.pairwise_distances(X[:90], X[90:190], backend="cpu")
    out = cupy.asarray(np.zeros_like(expected))
    assert gpukm.pairwise_distances(rows, X[90:190], out=out) is out
    for found in (out, gpukm.pairwise_distances(rows, others), gpukm.pairwise_distances(rows, others, backend="cpu")):
        np.testing.assert_array_equal(found.get(), expected, strict=True)
    np.testing.assert_array_equal(gpukm.pairwise_distances(X[:90], others), expected, strict=True)
    for found, wanted in zip(gpukm.nearest(rows, others, 3), gpukm.nearest(X[:90], X[90:190], 3), strict=True):
        np.testing.assert_array_equal(found.get(), wanted, strict=True)
    for score in (gpukm.silhouette_score, gpukm.davies_bouldin_score):
        assert score(rows, cupy.asarray(labels)) == pytest.approx(score(X[:90], labels), rel=1e-12)
    with pytest.raises(ValueError, match="shares memory"):
        gpukm.pairwise_distances(others[:12], out=others[11:23])
    with pytest.raises(ValueError, match="only if X is on the same"):
        gpukm.pairwise_distances(X[:90], others, out=out)


@pytest.mark.parametrize("scale", ["standard", "auto"])
def test_scaling_of_device_arrays(scale, cupy, small_blocks, tmp_path):
    rows = np.exp(X)
    assert_same_fit(rows, given=cupy.asarray(rows), n_clusters=4, refine=False, max_iter=3, scale=scale)
    model = gpukm.KMeans(4, refine=False, max_iter=3, scale=scale).fit(cupy.asarray(rows))
    np.testing.assert_array_equal(model.anomaly_scores(cupy.asarray(rows)).get(), model.anomaly_scores(rows))
    model.save_report(cupy.asarray(rows), tmp_path / "report.html")
    assert "4 clusters of 400 rows" in (tmp_path / "report.html").read_text("utf-8")


def test_the_gpu_streams_from_files(cupy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = generate.mixture(6000, 40)
    np.save("0.npy", rows[:999])
    np.save("1.npy", rows[999:])
    options = {"init": rows[:5], "max_iter": 2, "scale": "minmax"}
    expected = gpukm.KMeans(5, **options).fit(rows)
    with gpukm.limits(memory="1MB"):
        data = gpukm.read("*.npy")
        model = gpukm.KMeans(5, backend="cuda", **options).fit(data)
        np.testing.assert_array_equal(model.predict(data), expected.labels_)
    assert (type(data.values), model.backend_, model.inertia_) == (LazyRows, "cuda", expected.inertia_)
