"""Distances and neighbours against SciPy's float64, on every backend."""

import tracemalloc

import generate
import naive
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import gpukm
from gpukm import metrics, pairings, resources
from gpukm.backends.cpu import strips
from gpukm_kernels.scalar.metrics import PRODUCT, SQUARE

METRICS = [
    "euclidean",
    "sqeuclidean",
    "cityblock",
    "chebyshev",
    "minkowski",
    "cosine",
    "correlation",
    "hamming",
    "jaccard",
]
TOLERANCE = {np.float32: 1e-5, np.float64: 1e-12}
P = 2.5


def oracle(X, Y, metric, p=P):
    X, Y = np.asarray(X, np.float64), np.asarray(Y, np.float64)
    if metric == "correlation":
        X, Y = (rows - rows.mean(axis=1, keepdims=True) for rows in (X, Y))
    if metric in ("cosine", "correlation"):
        X, Y = naive.directions(X), naive.directions(Y)
        return np.where(X.any(axis=1)[:, None] == Y.any(axis=1), cdist(X, Y, "sqeuclidean") / 2, 1)
    if metric == "jaccard":
        return cdist(X != 0, Y != 0, metric)
    return cdist(X, Y, metric, **{"p": p} if metric == "minkowski" else {})


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("n", "m", "d"), [(1, 1, 1), (9, 3, 2), (135, 77, 17), (5, 150, 131)])
def test_agrees_with_scipy(n, m, d, metric, dtype, each_backend, small_tiles):
    rows = generate.mixture(n + m, d, dtype=dtype)
    rows = np.round(rows) if metric in ("hamming", "jaccard") else rows
    found = gpukm.pairwise_distances(rows[:n], rows[n:], metric, P)
    assert found.dtype == dtype
    # Two centred columns are always parallel or opposed, and the oracle's own rounding is all that is left.
    slack = 1e-28 if metric == "correlation" else 0
    np.testing.assert_allclose(found, oracle(rows[:n], rows[n:], metric), rtol=TOLERANCE[dtype], atol=slack)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("hardship", generate.HARDSHIPS)
@pytest.mark.parametrize("arithmetic", ["chosen", "expansion"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_hard_data_against_itself(metric, arithmetic, hardship, dtype, each_backend, small_tiles, monkeypatch):
    if arithmetic == "expansion":
        monkeypatch.setattr(metrics, "EXPANSION_DOUBTS", 1)
    rng = np.random.default_rng(1)
    X = generate.HARDSHIPS[hardship](generate.mixture(40, 70, dtype=np.float64), rng)
    X = np.concatenate([X, X * (1 + 10.0 ** rng.integers(-7, -1, (40, 1)) * rng.standard_normal(X.shape))]).astype(
        dtype
    )
    found, expected = gpukm.pairwise_distances(X, metric=metric), oracle(X, X, metric)
    np.testing.assert_allclose(found, expected, rtol=TOLERANCE[dtype], atol=np.finfo(dtype).smallest_subnormal)
    np.testing.assert_array_equal(found, found.T)
    assert not found.diagonal().any()


def test_each_arithmetic_is_chosen_for_the_data_that_suits_it():
    rng = np.random.default_rng(0)
    noise, line = rng.standard_normal((600, 108), np.float32), rng.random((600, 1), np.float32)

    def chosen(X, metric):
        measure = pairings.between(X, None, metric, 2, "cpu").measure()
        return measure.formula.term, measure.dtype

    assert chosen(noise + 1000, "euclidean") == chosen(noise + 1000, "cosine") == (PRODUCT, np.float32)
    assert chosen(noise + 100 * line, "euclidean") == (SQUARE, np.float32)
    assert chosen(noise / 1000 + noise[rng.integers(3, size=600)], "cosine") == (SQUARE, np.float64)


@pytest.mark.parametrize("d", [4096, 4099])
@pytest.mark.parametrize("metric", ["sqeuclidean", "cityblock"])
def test_wide_rows_whose_roundings_all_lean_one_way(metric, d, each_backend):
    X = np.repeat(np.random.default_rng(0).random((12, 1), np.float32), d, axis=1)
    np.testing.assert_allclose(gpukm.pairwise_distances(X, metric=metric), oracle(X, X, metric), rtol=1e-5)


@pytest.mark.parametrize("p", [0.3, 1, 1.0001, 2, 3, 7, 16, 40.5, np.inf])
def test_minkowski_powers(p, each_backend):
    X = generate.mixture(20, 9, dtype=np.float64)
    np.testing.assert_allclose(
        gpukm.pairwise_distances(X, metric="minkowski", p=p), oracle(X, X, "minkowski", p), 1e-12
    )


def test_high_powers_neither_overflow_nor_vanish(each_backend):
    found = gpukm.pairwise_distances([[0, 0]], [[1e100, 1e100], [1e-100, 0]], "minkowski", 50)
    np.testing.assert_allclose(found, [[1e100 * 2 ** (1 / 50), 1e-100]], 1e-14)


def test_the_cases_that_break_the_expansion(each_backend):
    X = np.array([[4096, 4096], [4096.5, 4096]], np.float32)
    assert gpukm.pairwise_distances(X, X.copy()).tolist() == [[0, 0.5], [0.5, 0]]
    assert gpukm.pairwise_distances(np.array([[0, 0], [240, 16]], np.uint8))[0, 1] == np.sqrt(240**2 + 16**2)


def test_a_row_with_no_direction_is_at_a_right_angle_to_the_rest(each_backend):
    X = [[0, 0, 0], [0.1, 0.1, 0.1], [1, 2, 4]]
    np.testing.assert_allclose(gpukm.pairwise_distances(X, metric="cosine")[0], [0, 1, 1], 1e-15)
    np.testing.assert_allclose(gpukm.pairwise_distances(X, metric="correlation")[1], [0, 0, 1], 1e-15)


@pytest.mark.parametrize("layout", generate.LAYOUTS)
@pytest.mark.parametrize("kinds", ["ff", "fd", "df", "ee", "Bq", "??"])
def test_any_dtype_and_layout(kinds, layout, each_backend):
    X, Y = (generate.LAYOUTS[layout](np.abs(generate.mixture(21, 5, seed=ord(k))).round().astype(k)) for k in kinds)
    found = gpukm.pairwise_distances(X, Y)
    assert found.dtype == (np.float32 if kinds in ("ff", "ee") else np.float64)
    np.testing.assert_allclose(found, oracle(X, Y, "euclidean"), TOLERANCE[found.dtype.type])
    assert (gpukm.nearest(X, Y, 3)[1] == naive.distances(X, Y).argsort(axis=1, kind="stable")[:, :3]).all()


def test_out_and_chunks_give_the_same_bits(tmp_path, each_backend, small_tiles):
    X, Y = generate.mixture(90, 6), generate.mixture(75, 6, seed=1)
    whole = gpukm.pairwise_distances(X, Y)
    mapped = np.lib.format.open_memmap(tmp_path / "D.npy", "w+", np.float32, whole.shape)
    for out in (mapped, np.empty((75, 90), np.float32).T, np.empty(whole.shape, ">f4")):
        assert gpukm.pairwise_distances(X, Y, out=out) is out
        np.testing.assert_array_equal(out, whole)
    chunks = list(gpukm.pairwise_distances_chunked(X, Y, chunk_rows=40))
    assert [len(chunk) for chunk in chunks] == [40, 40, 10]
    np.testing.assert_array_equal(np.concatenate(chunks), whole)
    np.testing.assert_allclose(gpukm.pairwise_distances(X, Y, out=np.empty(whole.shape)), cdist(X, Y), 1e-12)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("hardship", generate.HARDSHIPS)
@pytest.mark.parametrize(("d", "count"), [(3, 4), (20, 1), (37, 50)])
def test_nearest_is_exact(d, count, hardship, dtype, each_backend, small_tiles):
    rows = generate.HARDSHIPS[hardship](generate.mixture(200, d, dtype=np.float64), np.random.default_rng(d)).astype(
        dtype
    )
    X, Y = rows[:45], rows[30:]
    squares = naive.distances(X, Y)
    expected = squares.argsort(axis=1, kind="stable")[:, :count]
    distances, ids = gpukm.nearest(X, Y, count)
    np.testing.assert_array_equal(ids, expected, strict=True)
    np.testing.assert_array_equal(
        distances, np.sqrt(np.take_along_axis(squares, expected, 1)).astype(dtype), strict=True
    )


@pytest.mark.parametrize("order", ["shuffled", "sorted"])
@pytest.mark.parametrize("d", [1, 24])
def test_nearest_among_many_groups_of_tiles(d, order):
    X, Y = generate.mixture(70, d), generate.mixture(20_000, d, seed=1)
    Y = Y[Y[:, 0].argsort()] if order == "sorted" else Y
    expected = naive.distances(X, Y).argsort(axis=1, kind="stable")[:, :10]
    np.testing.assert_array_equal(gpukm.nearest(X, Y, 10)[1], expected)


@pytest.mark.parametrize("metric", METRICS)
def test_nearest_by_each_metric(metric, each_backend, small_tiles):
    X, Y = (generate.mixture(n, 11, seed=n) for n in (40, 160))
    X, Y = (X.round(), Y.round()) if metric in ("hamming", "jaccard") else (X, Y)
    matrix = oracle(X, Y, metric)
    expected = matrix.argsort(axis=1, kind="stable")[:, :5]
    distances, ids = gpukm.nearest(X, Y, 5, metric, P)
    np.testing.assert_array_equal(ids, expected)
    np.testing.assert_allclose(distances, np.take_along_axis(matrix, expected, 1), 1e-6)


def test_hamming_on_categories(each_backend):
    table = pd.DataFrame({"colour": ["red", "red", "blue"], "code": [2**60, 2**60 + 1, 2**60], "size": [1.5, 1.5, 2]})
    expected = np.array([[0, 1, 2], [1, 0, 3], [2, 3, 0]]) / 3
    np.testing.assert_array_equal(gpukm.pairwise_distances(table, metric="hamming"), expected)
    np.testing.assert_array_equal(gpukm.pairwise_distances(table[2:], table, "hamming"), expected[2:])
    assert gpukm.pairwise_distances(table.set_axis(["a"] * 3, axis=1), metric="hamming")[0, 1] == 1 / 3
    assert gpukm.pairwise_distances(table[["code"]].to_numpy(), metric="hamming")[0].tolist() == [0, 1, 0]


def test_levenshtein(small_tiles):
    words = ["kitten", "sitting", "", "naïve", "naive"]
    assert gpukm.pairwise_distances(words, metric="levenshtein")[[0, 1, 3], [1, 2, 4]].tolist() == [3, 7, 1]
    distances, ids = gpukm.nearest(["mitten"], words * 30, 2, "levenshtein")
    assert (distances.tolist(), ids.tolist()) == ([[1, 1]], [[0, 5]])


ONES = np.ones((3, 2))
BAD = np.array([[1, 2], [3, np.nan]])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"X": BAD}, "X contains NaN at row 1, column 1"),
        ({"Y": BAD}, "Y contains NaN at row 1, column 1"),
        ({"X": ONES * 1e200}, "overflow"),
        ({"X": ONES * 1e-170}, "underflow"),
        ({"Y": np.ones((3, 4))}, "X has 2 columns and Y has 4"),
        (
            {"X": pd.DataFrame(ONES, columns=["a", "b"]), "Y": pd.DataFrame(ONES, columns=["b", "a"])},
            "'a' where Y has 'b'",
        ),
        ({"metric": "euclid"}, "metric must be one of 'euclidean'"),
        ({"metric": "minkowski", "p": 0}, "p must be a number above 0"),
        ({"metric": "levenshtein"}, "must be a list of one or more strings"),
        ({"metric": "levenshtein", "X": "word"}, "must be a list of one or more strings"),
        ({"metric": "levenshtein", "X": ["a", None]}, "row 1 is None"),
        ({"metric": "levenshtein", "X": ["a"], "backend": "cuda"}, "only on the CPU"),
        ({"metric": "hamming", "X": [["a"], [None]]}, "missing value at row 1, column 0"),
        ({"metric": "hamming", "X": pd.DataFrame({"a": pd.array(["x", pd.NA])})}, "missing value at row 1"),
        ({"out": np.ones((3, 2))}, r"shape \(3, 3\)"),
        ({"out": np.ones((3, 3), int)}, "float32 or float64"),
        ({"out": np.broadcast_to(1.0, (3, 3))}, "read-only"),
        ({"Y": ONES[:2], "out": ONES}, "shares memory"),
    ],
)
def test_bad_input_is_refused_by_name(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        gpukm.pairwise_distances(**{"X": ONES, **arguments})


def test_bad_values_leave_out_as_it_was(each_backend, small_tiles):
    X, out = np.ones((200, 2)), np.full((200, 200), 7.0)
    X[-1, -1] = np.inf
    with pytest.raises(ValueError, match="infinity at row 199"):
        gpukm.pairwise_distances(X, out=out)
    assert (out == 7).all()


def test_a_result_too_large_is_refused_with_its_size_and_the_alternatives():
    with pytest.raises(ValueError, match=r"4,000,000 x 4,000,000 distances take 64,000.* GB.*out=.*chunked.*nearest"):
        gpukm.pairwise_distances(np.zeros((4_000_000, 1), np.float32))
    with pytest.raises(ValueError, match="more than the 3 rows"):
        gpukm.nearest(ONES, ONES, 4)


def test_the_share_of_memory_is_the_least_limit_of_any_enclosing_group(tmp_path):
    for name, content in {
        "proc/self/cgroup": "0::/job/step\n4:cpu,memory:/old\n3:pids:/other\n",
        "sys/fs/cgroup/job/step/memory.max": "max\n",
        "sys/fs/cgroup/job/memory.max": "1000\n",
        "sys/fs/cgroup/memory/old/memory.limit_in_bytes": "2000\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert list(resources._cgroup_limits(tmp_path)) == [1000, 2000]


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "cityblock"])
def test_chunks_and_neighbours_keep_to_a_memory_limit(metric):
    X = generate.mixture(6000, 40)

    def job():
        sum(chunk[0, 0] for chunk in gpukm.pairwise_distances_chunked(X, metric=metric))
        gpukm.nearest(X, X, 3, metric)

    with gpukm.limits(memory="8MB"):
        job()
        tracemalloc.start()
        job()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 8e6


@pytest.mark.parametrize("d", [3, 64, 77])
@pytest.mark.parametrize("n", [1, 6, 35])
def test_few_rows_find_the_neighbours_that_many_do(n, d, monkeypatch):
    monkeypatch.setattr(strips, "FEW_ROWS_VALUES", 50 * d)
    Y = np.round(generate.mixture(700, d))
    X = Y[:100] + generate.mixture(100, d, seed=1).round(1) * (np.arange(100) % 2)[:, None].astype(np.float32)
    for few, many in zip(gpukm.nearest(X[:n], Y, 70), gpukm.nearest(X, Y, 70), strict=True):
        assert np.array_equal(few, many[:n])


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("d", [3, 40])
def test_a_lone_block_of_queries_meets_many_strips(d, threads, monkeypatch):
    monkeypatch.setattr(strips, "FEW_ROWS_VALUES", 50 * d)
    monkeypatch.setattr(strips, "LONE_ROWS", 100)
    Y = np.round(generate.mixture(900, d))
    squares = naive.distances(Y[:90], Y)
    with gpukm.limits(n_threads=threads):
        found = gpukm.nearest(Y[:90], Y, 120)[1]
    np.testing.assert_array_equal(found, np.argsort(squares, axis=1, kind="stable")[:, :120])
