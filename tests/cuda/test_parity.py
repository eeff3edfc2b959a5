"""Whole fits on the CUDA backend equal the CPU's."""

import generate
import numpy as np
import pytest
from parity import assert_same_fit

import gpukm
from gpukm.backends import cuda
from gpukm.backends.cuda import feed, plan
from gpukm.settings import INITS

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.usefixtures("cupy"),
    pytest.mark.filterwarnings("ignore:only .* distinct clusters"),
]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("init", INITS)
def test_seeding_and_refinement(init, metric):
    X = generate.mixture(301, 3 if init == "random" else 9)
    X[7] = 0
    assert_same_fit(X, np.arange(301) % 4 if metric == "cosine" else None, n_clusters=5, init=init, metric=metric)


def test_a_fit_that_seeds_on_a_sample(monkeypatch):
    monkeypatch.setattr(cuda, "KEY_SAMPLE", 512)
    assert_same_fit(generate.mixture(16_500, 3), n_clusters=4, refine=False, max_iter=2)


def test_restarts_and_many_candidates():
    assert_same_fit(generate.mixture(1100, 2), n_clusters=1030, refine=False, max_iter=1, init="random", n_init=2)
    assert_same_fit(generate.mixture(200, 5), n_clusters=40, refine=False, max_iter=2)


@pytest.mark.parametrize(
    ("n", "d", "k"),
    [
        (1, 1, 1),
        (257, 1, 3),
        (257, 2, 33),
        (129, 4, 17),
        (257, 5, 1),
        (257, 15, 32),
        (257, 17, 33),
        (127, 32, 64),
        (257, 33, 65),
        (257, 129, 3),
        (70, 1537, 33),
        (40, 4099, 3),
        (2100, 8, 20),
        (700, 9, 513),
    ],
)
def test_ragged_shapes(n, d, k):
    X = generate.mixture(n, d)
    assert_same_fit(X, n_clusters=k, init=X[:k], max_iter=3)


@pytest.mark.parametrize(
    "dtype", ["f2", "f4", "f8", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "bool", ">f4", "longdouble"]
)
def test_dtypes(dtype):
    X = generate.mixture(150, 11, dtype=np.float64)
    if np.dtype(dtype).kind in "iu":
        X = (X / 8 if np.dtype(dtype).kind == "i" else np.abs(X) / 8).clip(-0.99, 0.99) * np.iinfo(dtype).max
    X = X > 0 if dtype == "bool" else X.astype(dtype)
    assert_same_fit(X, n_clusters=6, init=X[:6], max_iter=3)


def test_subnormal_float32_is_not_flushed():
    X = generate.mixture(150, 6) * np.float32(1e-41)
    assert_same_fit(X, n_clusters=4, init=X[:4], max_iter=3)


@pytest.mark.parametrize("layout", generate.LAYOUTS)
def test_host_layouts(layout):
    X = generate.mixture(150, 7)
    assert_same_fit(X, given=generate.LAYOUTS[layout](X), n_clusters=4, init=X[:4], max_iter=2)


def test_groups_of_several_tiles(monkeypatch):
    monkeypatch.setattr(plan, "MOST_GROUPS", 2)
    for d in (3, 12):
        X = generate.HARDSHIPS["ties"](generate.mixture(400, d), None)
        assert_same_fit(X, n_clusters=150, init=X[:150], max_iter=3)


def test_all_32_groups():
    X = generate.mixture(1500, 32)[:, :4].astype(np.float64).repeat(4, axis=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "NARROW_TILE_CLUSTERS", 1024)
        patch.setattr(plan, "TILES_WANTED", 32)
        assert_same_fit(X.round().repeat(2, axis=1), n_clusters=1020, init=X[:1020].repeat(2, axis=1), max_iter=2)


@pytest.mark.parametrize("memory", ["450kB", "900kB"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_streaming_host_data_that_does_not_fit(memory, metric, monkeypatch):
    monkeypatch.setattr(feed, "PINNED_BYTES", 9000)
    monkeypatch.setattr(feed, "COPY_BYTES", 1000)
    X, plans, planner = generate.mixture(3001, 40, dtype=np.float64), [], plan.plan
    monkeypatch.setattr(plan, "plan", lambda *arguments: plans.append(planner(*arguments)) or plans[-1])
    with gpukm.limits(memory=memory):
        assert_same_fit(X, np.arange(3001) % 3, n_clusters=5, init=X[:5], max_iter=3, metric=metric)
    assert plans[0].resident_rows + 2 * plans[0].block_rows < len(X)


@pytest.mark.parametrize("order", ["forward", 1, 2])
def test_the_order_of_threads_changes_nothing(order, stand_in):
    stand_in.card.order = order
    for d in (3, 40):
        X = generate.mixture(700, d)
        assert_same_fit(X, n_clusters=70, init=X[:70], max_iter=3)


@pytest.mark.slow
def test_the_code_for_sm_100_which_comes_from_another_llvm(stand_in):
    stand_in.card.chip = 100
    for d, k, metric in ((3, 40, "euclidean"), (40, 70, "cosine")):
        X = generate.HARDSHIPS["near ties"](generate.mixture(400, d), np.random.default_rng(0))
        assert_same_fit(X.astype(np.float32), n_clusters=k, refine=False, max_iter=3, metric=metric)


@pytest.mark.slow
def test_a_chip_with_no_tensor_screen(stand_in):
    stand_in.card.chip = 75
    stand_in.calls.clear()
    for d in (3, 40, 300):
        X = generate.HARDSHIPS["near ties"](generate.mixture(400, d), np.random.default_rng(0))
        assert_same_fit(X, n_clusters=70, init=X[:70], max_iter=3)
    assert {name for name in stand_in.calls if "screen" in name} == {"direct_screen"}


@pytest.mark.parametrize(
    ("kernel", "right", "wrong"),
    [
        ("verify_float32", "setp.lt.f64", "setp.gt.f64"),
        ("move_float32", "mul.rn.f64", "add.rn.f64"),
        ("aim", "neg.f32", "abs.f32"),
        ("residuals_float32", "cvt.f64.f32", "cvt.sat.f64.f32"),
    ],
)
def test_a_wrong_kernel_is_noticed(kernel, right, wrong, stand_in):
    stand_in.card.rewrite = lambda name, ptx: ptx.replace(right, wrong) if name == kernel else ptx
    X = generate.HARDSHIPS["two offsets"](generate.mixture(500, 9), np.random.default_rng(0)).astype(np.float32)
    with pytest.raises(AssertionError):
        assert_same_fit(X, n_clusters=20, init=X[:20], max_iter=3)
