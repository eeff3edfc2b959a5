"""Whole fits on the CUDA backend equal the CPU's."""

import generate
import numpy as np
import pytest
from parity import assert_same_fit

import gpukm
from gpukm.backends import cuda
from gpukm.backends.cpu import CpuBackend
from gpukm.backends.cuda import device, feed, plan, tracker
from gpukm.dataset import Dataset
from gpukm.progress import Progress
from gpukm.randomness import Stream
from gpukm.seeding import kmeans_plus_plus
from gpukm.settings import INITS
from gpukm.sources import PLAIN, Source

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


@pytest.mark.parametrize(("d", "k"), [(3, 33), (17, 33), (33, 65), (128, 272), (128, 273), (65, 100)])
@pytest.mark.parametrize("most", [0, 1000])
def test_one_kernel_or_several(d, k, most, monkeypatch):
    monkeypatch.setattr(plan, "COMPACT_CLUSTERS", most)
    X = generate.mixture(333, d)
    assert_same_fit(X, n_clusters=k, init=X[:k], max_iter=2)


@pytest.mark.parametrize(
    ("hardship", "d", "k", "options"),
    [
        ("plain", 2, 9, {"tol": 0}),
        ("plain", 40, 7, {"tol": 1e-2}),
        ("plain", 2, 20, {"max_iter": 5}),
        ("duplicates", 3, 60, {}),
        ("two offsets", 9, 70, {}),
        ("near ties", 130, 40, {"tol": 0}),
    ],
)
def test_updates_that_the_host_does_not_watch(hardship, d, k, options, small_blocks, monkeypatch):
    monkeypatch.setattr(tracker, "BURST", 3)
    rng, made, hurry = np.random.default_rng(0), [], tracker.CudaTracker.hurry
    monkeypatch.setattr(tracker.CudaTracker, "hurry", lambda *given: made.append(hurry(*given)) or made[-1])
    X = generate.HARDSHIPS[hardship](generate.mixture(500, d, dtype=np.float64), rng)
    weights = rng.random(500) if d == 40 else None
    cpu, gpu = (
        gpukm.KMeans(k, init=X[:k], backend=backend, **options).fit(X, sample_weight=weights)
        for backend in ("cpu", "cuda")
    )
    assert (gpu.inertia_, gpu.n_iter_, gpu.converged_) == (cpu.inertia_, cpu.n_iter_, cpu.converged_)
    np.testing.assert_array_equal(gpu.cluster_centers_, cpu.cluster_centers_)
    np.testing.assert_array_equal(gpu.labels_, cpu.labels_)
    assert any(made) or hardship != "plain"


@pytest.mark.parametrize("blocks", [1, 45])
def test_seeds_among_more_spans_than_a_warp_has_lanes(blocks, monkeypatch):
    monkeypatch.setattr(plan, "BLOCK_ROWS", 9000 // blocks)
    X = generate.mixture(9000, 2)
    sources = (Dataset(Source(X), PLAIN, 4, backend) for backend in (CpuBackend(), cuda.CudaBackend(device.device())))
    np.testing.assert_array_equal(*(kmeans_plus_plus(data, 4, Stream(0), Progress(False)) for data in sources))


def test_seeding_ends_when_every_row_is_a_seed():
    assert_same_fit(generate.mixture(5, 6).repeat(20, axis=0), n_clusters=40, refine=False, max_iter=2)


def test_groups_of_several_tiles(monkeypatch):
    monkeypatch.setattr(plan, "COMPACT_CLUSTERS", 0)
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
    for d in (3, 40, 130):
        X = generate.mixture(700, d)
        assert_same_fit(X, n_clusters=70, init=X[:70], max_iter=3)


@pytest.mark.slow
def test_the_code_for_sm_100_which_comes_from_another_llvm(stand_in):
    stand_in.card.chip = 100
    for d, k, metric in ((3, 40, "euclidean"), (40, 70, "cosine")):
        X = generate.HARDSHIPS["near ties"](generate.mixture(400, d), np.random.default_rng(0))
        assert_same_fit(X.astype(np.float32), n_clusters=k, refine=False, max_iter=3, metric=metric)


@pytest.mark.slow
def test_the_smaller_blocks_of_sm_80(stand_in):
    stand_in.card.chip = 80
    for d in (40, 100):
        X = generate.mixture(900, d)
        assert_same_fit(X, n_clusters=40, init=X[:40], max_iter=3)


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
