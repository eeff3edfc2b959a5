"""What a pass does, counted."""

import generate
import naive
import numpy as np
import pytest
import workloads

from gpukm import exchange
from gpukm.backends.cpu import CpuBackend
from gpukm.backends.cuda import CudaBackend, arrays, device, plan
from gpukm.dataset import Dataset
from gpukm.lloyd import Run, converge, lloyd
from gpukm.partition import Partition
from gpukm.sources import Block, Source, Space
from gpukm_kernels.cuda import records

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("cupy")]


def partition_of(X, centres, metric="euclidean"):
    data = Dataset(Source(X), Space.of(X.dtype, metric), len(centres), CudaBackend(device.device()))
    return Partition(data, data.as_centres(centres))


@pytest.mark.parametrize(
    ("d", "dtype", "metric"), [(3, "f4", "euclidean"), (20, "f8", "euclidean"), (20, "f2", "cosine")]
)
def test_an_update_allocates_nothing_and_reads_back_one_small_record(d, dtype, metric, stand_in, small_blocks):
    X = generate.mixture(600, d).astype(dtype)
    partition, run = partition_of(X, X[:40], metric), Run(X[:40])
    updates = converge({run: partition}, 9, 1e-4, watched=True)
    next(updates)  # It measures the variance, once.
    for _ in range(3):
        stand_in.calls.clear()
        next(updates)
        assert not run.converged
        transfers = {name: count for name, count in stand_in.calls.items() if name == "alloc" or " " in name}
        assert transfers == {"to host": 1, "bytes to host": 8 * (records.COUNTERS + 40)}


def test_the_host_waits_once_for_each_burst_of_updates(stand_in):
    X = np.random.default_rng(0).standard_normal((2000, 2))
    partition, run = partition_of(X, X[:20]), Run(X[:20])
    stand_in.calls.clear()
    list(converge({run: partition}, 2 * plan.BURST, 0))
    assert (run.n_iter, stand_in.calls["steer"]) == (2 * plan.BURST, 2 * plan.BURST)
    assert stand_in.calls["to host"] == 2 + 2  # With the count of updates, and the centres.


def test_bounds_for_groups_skip_most_work_on_photo_patches(monkeypatch):
    monkeypatch.setattr(plan, "COMPACT_CLUSTERS", 0)
    pytest.importorskip("skimage")
    rng, n, updates = np.random.default_rng(0), 20_000, 20
    X = workloads.windows(6, n, rng)
    partition = partition_of(X, rng.permutation(np.unique(X, axis=0))[:256])
    moved = sum(partition.n_moved for _ in lloyd(partition, updates))
    counters = partition._tracker.counters
    assert counters[records.DOUBTS] <= 0.1 * n * (updates + 1)
    assert counters[records.SCORES] <= 2 / 3 * n * 256 * (updates + 1)
    assert counters[records.ACCUMULATED] == n + 2 * moved


@pytest.mark.parametrize("dtype", ["f4", "u2"])
def test_groups_far_apart_step_up_to_float32_codes(dtype, small_blocks):
    X = (9 * generate.mixture(900, 16) + 100 + 9000 * (np.arange(900)[:, None] % 3)).astype(dtype)
    partition = partition_of(X, X[:96])
    counters, oracle = partition._tracker.counters, naive.lloyd(X, X[:96])
    first = counters[records.MEASURED]
    for _, expected in zip(lloyd(partition, 4), oracle, strict=False):
        np.testing.assert_array_equal(partition.all_labels(None), expected.labels)
    assert counters[records.MEASURED] - first < len(X) // 4
    assert first > 3 * len(X) or device.device().chip < 80


def test_row_numbers_past_32_bits_draw_the_same_numbers():
    block = Block(5 << 32, np.empty((300, 1)), None)
    found, expected = (backend.uniforms(2**64 - 3, block) for backend in (CudaBackend(device.device()), CpuBackend()))
    np.testing.assert_array_equal(found, expected)


def test_offsets_past_two_to_the_31_elements(cupy):
    """Rows that far into one block, reached through a list as the doubts and the movers are."""
    d, far, gpu = 4096, 2**19 + 100, device.device()
    if gpu.chip < 80 or gpu.total_bytes < 20e9:
        pytest.skip("needs float16 codes, and 13 GB of device memory")
    tail, listed = generate.mixture(40, d), np.arange(far, far + 40, dtype=np.int32)
    X = np.zeros((far + 40, d), np.float32)
    X[far:] = tail
    whole = exchange.adopt(cupy.asarray(X))
    np.testing.assert_array_equal(whole[listed], tail)

    small = partition_of(tail, tail[:5])
    index, book, grid = small.data.index, small._tracker._book, small.data.grid
    index.plan = index.plan._replace(block_rows=len(X))
    del index._scratch
    work, _, _ = index._scratch
    work, bounds = (
        work._replace(counters=book.report),
        index.empty_bounds(len(X), 1, arrays.zeros(gpu, (len(X),), "i4")),
    )
    doubts = records.Listing(arrays.upload(gpu, listed), arrays.upload(gpu, np.int32([40])), -1)

    values = np.zeros((len(X), d), np.float16)
    values[far:] = np.asarray(index._codes[0].values)
    scale, norm = (arrays.upload(gpu, np.r_[np.zeros(far, "f4"), np.asarray(part)]) for part in index._codes[0][1:3])
    codes = records.Codes(exchange.adopt(cupy.asarray(values)), scale, norm, d, 1)
    work.masks[listed] = 1
    work.candidates.fill_from(np.zeros(work.candidates.shape))
    work.limits[far:] = (1.01 * index.frame.unit * np.sqrt(naive.distances(tail, tail[:5]).min(axis=1)) + 0.5) ** 2
    gpu.launch(index.screen.kernel, 1, codes, book.codebook, bounds, work, doubts, 512)
    gpu.launch("verify_float32", 1, whole, d, book.centres, index.frame.unit, book.codebook, bounds, work, doubts)
    np.testing.assert_array_equal(bounds.slots[far:], small.all_labels(None))

    adder = small.data.backend._adder
    before, labels = arrays.upload(gpu, np.full(len(X), 5, np.int32)), arrays.upload(gpu, np.int32([0, 1, 2, 3, 4, 5]))
    words = arrays.zeros(gpu, (6, *small._words.shape[1:]), np.int64)
    adder.move(whole, None, doubts, before, bounds.slots, labels, book.report, grid, words)
    np.testing.assert_array_equal(words[:5], small._words)
