"""The CUDA backend: CuPy's memory and streams, and Numba kernels from the cache."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpukm import resources
from gpukm.backends.budget import TooLittleMemory
from gpukm.backends.cpu.blocks import counting, padded
from gpukm.backends.cuda import algebra, arrays, rows, strips
from gpukm.backends.cuda.arrays import DeviceArray
from gpukm.backends.cuda.ceilings import ceilings
from gpukm.backends.cuda.device import TO_HOST, Device, DeviceFull, covering
from gpukm.backends.cuda.index import CudaIndex
from gpukm.backends.cuda.seeder import CudaSeeder
from gpukm.backends.cuda.sums import Adder
from gpukm.backends.cuda.tracker import CudaTracker
from gpukm.backends.seam import Effort, Marker, Measure, Purpose, Search, Tiling
from gpukm.sources import Array, Block, Source, Space
from gpukm.sums import Grid, Tally
from gpukm_kernels.cuda.records import COUNTERS
from gpukm_kernels.scalar.exact import PARTS

USABLE_SHARE, SHRINKING = 0.9, 0.75
"""A plan uses this share of the device's memory, and at most this share of the last plan's after running out."""
KEY_SAMPLE = 1 << 14
"""Keys that the host looks at, to choose a floor that leaves few rows to be sent."""
TOTAL_COPIES = 256
"""Totals, over all clusters and copies. With few clusters, copies keep atomics off each other's addresses."""


class CudaBackend:
    """See `gpukm.backends.seam.Backend`."""

    name = "cuda"
    threads = 1
    chunk_values = 1 << 24

    def __init__(self, device: Device) -> None:
        self.device, self._adder = device, Adder(device)
        self._usable = min(int(USABLE_SHARE * device.total_bytes), resources.memory_limit() or device.total_bytes)
        self._has_planned = False

    def _budget(self) -> int:
        """The bytes for a plan. Only a job that has asked for them can do better with fewer."""
        self._has_planned = True
        return self._usable

    def run[T](self, job: Callable[[], T], repeatable: bool = True) -> T:
        shortage = ""
        with self.device.current():
            if not repeatable:
                self._usable = min(self._usable, int(USABLE_SHARE * self.device.free_bytes()))
            while True:
                self._has_planned = False
                try:
                    result = job()
                    self.device.stream().synchronize()
                    return result
                except DeviceFull as error:
                    if not repeatable:
                        raise
                    shortage = str(error)  # Leaving this clause frees the job's arrays.
                except TooLittleMemory as error:
                    if self._usable == resources.memory_limit():
                        raise
                    raise self._full(shortage or error.need) from None
                smaller = int(min(SHRINKING * self._usable, USABLE_SHARE * self.device.free_bytes()))
                if not (self._has_planned and smaller):
                    raise self._full(shortage)
                self._usable = smaller

    def _full(self, need: str) -> DeviceFull:
        return DeviceFull(f"{self.device.name} has {self.device.free_bytes():,} bytes free, and {need}")

    def index(self, source: Source, space: Space, k: int, reserved: int = 0) -> CudaIndex:
        return CudaIndex(self.device, source, space, k, self._budget(), reserved)

    def tracker(self, index: CudaIndex, centres: Array) -> CudaTracker:
        return CudaTracker(index, centres, self._adder)

    def seeder(self, index: CudaIndex, first: Array, weights: Array) -> CudaSeeder:
        return CudaSeeder(index, first, weights)

    def ceilings(self, index: CudaIndex) -> Effort:
        return ceilings(self.device, bool(index.screen.half))

    def tiling(self, n: int, m: int, measure: Measure, purpose: Purpose) -> Tiling:
        return strips.tiling(n, m, measure, self._budget())

    def each[S, T](self, function: Callable[[S], T], items: Sequence[S]) -> list[T]:
        return [function(item) for item in items]

    def strip(self, values: Array, measure: Measure) -> strips.CudaStrip:
        return strips.CudaStrip(self.device, values, measure)

    def search(self, values: Array, ids: Array, measure: Measure, n: int) -> Search:
        return functools.partial(self.strip(values, measure).search, self.own(ids))

    def marker(self, values: Array, measure: Measure, limit: float) -> Marker:
        return functools.partial(self.strip(values, measure).mark, limit)

    def fold(self, distances: DeviceArray, segments: Array, labels: DeviceArray, notes: DeviceArray) -> None:
        arguments = strips.matrix(distances), self.own(segments), len(segments), labels, notes
        self.device.launch("fold", self.device.striding(PARTS * len(distances)), *arguments)

    def sum_down(self, distances: DeviceArray, segments: Array, bounds: Array | None = None) -> DeviceArray:
        out = self.empty((distances.shape[1], len(segments)), np.float64)
        bounding = (0, 0) if bounds is None else (self.own(bounds), 1)
        arguments = strips.matrix(distances), self.own(segments), len(segments), bounding, out
        self.device.launch("sum_down", covering(math.prod(out.shape)), *arguments)
        return out

    def centred(self, points: DeviceArray, origin: Array, dtype: type[Any]) -> DeviceArray:
        (n, d), out = points.shape, self.empty((len(points), len(origin) + 1), np.float64)
        self.device.launch(
            "centre", self.device.striding(PARTS * n), rows.as_doubles(points), n, d, self.own(origin), out
        )
        return out

    def multiply(self, a: Array, b: Array) -> Array:
        return algebra.multiply(self.own(a), self.own(b))

    def memberships(self, squares: DeviceArray, m: float, pulling: bool, weights: Array | None) -> DeviceArray:
        (n, k), weighing = squares.shape, arrays.operand(1 if weights is None else self.own(weights))
        out = self.empty((n, k + 1), np.float64)
        self.device.launch(
            "memberships", self.device.striding(PARTS * n), squares, n, k, m, int(pulling), weighing, out
        )
        return out

    def count_common(self, bitsets: DeviceArray, itemsets: Array) -> Array:
        out, blocks = self.empty((len(itemsets),), np.int64), self.device.striding(PARTS * len(itemsets))
        self.device.launch("count_common", blocks, bitsets, bitsets.shape[1], self.own(itemsets), *itemsets.shape, out)
        return np.asarray(out)

    def hold(self, values: Array) -> Array:
        return self.own(values) if isinstance(values, np.ndarray) and 2 * values.nbytes < self._budget() else values

    def own(self, array: Array) -> DeviceArray:
        return arrays.upload(self.device, array)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> DeviceArray:
        return arrays.empty(self.device, shape, dtype)

    def convert(self, values: DeviceArray, space: Space) -> DeviceArray:
        return rows.convert(values, space)

    def largest(self, points: DeviceArray) -> float:
        out, size = arrays.zeros(self.device, (1,), np.float64), math.prod(points.shape)
        self.device.launch(f"largest_{points.dtype.name}", self.device.striding(size), points, size, out)
        return np.asarray(out).item()

    def blank_rows(self, values: DeviceArray, space: Space) -> Array:
        directions, origin = rows.convert(values, space), np.zeros((1, values.shape[1]))
        lengths = self.residuals(directions, origin, self.zero_labels(len(values)))
        return self._reaching(1 - lengths, 0.5)[0]

    def zero_labels(self, n: int) -> DeviceArray:
        return arrays.zeros(self.device, (n,), np.int32)

    def ones(self, n: int) -> DeviceArray:
        return arrays.combine(self.device, n, "add", 1, 0)

    def take(self, table: Array, labels: DeviceArray) -> DeviceArray:
        return arrays.take(arrays.upload(self.device, table), labels)

    def leaders(self, keys: DeviceArray, m: int, floor: float) -> tuple[Array, Array]:
        step = len(keys) // KEY_SAMPLE
        if step > 1 and 4 * m < len(keys):
            sample = np.asarray(arrays.take(keys, arrays.upload(self.device, step * counting(KEY_SAMPLE))))
            rank = min(KEY_SAMPLE, 3 * m // (2 * step) + 16)
            guess = float(np.partition(sample, -rank)[-rank])
            if guess > floor and len((found := self._reaching(keys, guess))[0]) >= m:
                return found
        return self._reaching(keys, floor)

    def _reaching(self, keys: DeviceArray, floor: float) -> tuple[Array, Array]:
        count, listed = self.zero_labels(1), arrays.empty(self.device, keys.shape, np.int32)
        self.device.launch("select", covering(len(keys)), len(keys), keys, float(floor), count, listed)
        listed = listed[: np.asarray(count).item()]
        return np.asarray(listed, np.int64), np.asarray(arrays.take(keys, listed))

    def distances(self, points: Array, centres: Array, roots: Array | None = None) -> Array:
        device, (k, d) = self.device, centres.shape
        points, columns = arrays.upload(device, points), arrays.upload(device, centres.T)

        def measure(part: DeviceArray, out: DeviceArray) -> DeviceArray:
            arguments = part, len(part), d, columns, k, int(roots is not None), int(out.dtype == np.float32), out, out
            device.launch(f"all_pairs_{part.dtype.name}", device.striding(len(part) * k), *arguments)
            return out

        if not isinstance(roots, np.ndarray):
            return measure(points, arrays.empty(device, (len(points), k), np.float64) if roots is None else roots)
        step = max(1, min(len(points), min(1 << 28, self._budget() // 16) // roots[0].nbytes))
        landing = arrays.empty(device, (step, k), roots.dtype)
        for start in range(0, len(points), step):
            part = roots[start : start + step]
            device.copy(part.ctypes.data, measure(points[start : start + step], landing).ptr, part.nbytes, TO_HOST)
        return roots

    def residuals(self, points: DeviceArray, centres: Array, labels: DeviceArray) -> DeviceArray:
        device, (n, d) = self.device, points.shape
        out, centres = arrays.empty(device, (n,), np.float64), arrays.upload(device, centres)
        device.launch(f"residuals_{points.dtype.name}", device.striding(PARTS * n), points, n, d, centres, labels, out)
        return out

    def new_sums(self, k: int, d: int, grid: Grid, threads: int) -> Tally:
        return Tally(functools.partial(arrays.zeros, self.device), (k, len(grid.units), padded(d + 1, PARTS)), 1)

    def add_rows(
        self, points: DeviceArray, weights: DeviceArray | None, after: DeviceArray, grid: Grid, words: DeviceArray
    ) -> None:
        labels, counters = (
            arrays.upload(self.device, counting(len(words))),
            arrays.zeros(self.device, (COUNTERS,), np.int64),
        )
        self._adder.move(points, weights, rows.first(len(points)), after, after, labels, counters, grid, words)

    def new_totals(self, k: int, grid: Grid, threads: int) -> Tally:
        return Tally(functools.partial(arrays.zeros, self.device), (max(1, TOTAL_COPIES // k), k, len(grid.units)), 1)

    def add_terms(self, terms: DeviceArray, labels: DeviceArray, grid: Grid, words: DeviceArray) -> None:
        self._adder.add_terms(terms, labels, grid, words)

    def uniforms(self, key: int, block: Block) -> DeviceArray:
        out = arrays.empty(self.device, (len(block.values),), np.float64)
        self.device.launch("uniforms", covering(len(out)), len(out), np.uint64(key), block.start, out)
        return out
