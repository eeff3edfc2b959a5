"""The CPU backend: NumPy arrays, and serial Numba kernels on a pool of threads."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpukm import checks, pool, resources
from gpukm.backends.cpu import blocks, plan, strips
from gpukm.backends.cpu.ceilings import ceilings
from gpukm.backends.cpu.direct import all_pairs
from gpukm.backends.cpu.index import CpuIndex
from gpukm.backends.cpu.narrow import NarrowIndex, NarrowTracker
from gpukm.backends.cpu.search import ScreenedStrip, direct_search, marker_in, search_in
from gpukm.backends.cpu.seeder import CpuSeeder
from gpukm.backends.cpu.tracker import CpuTracker
from gpukm.backends.seam import Effort, Marker, Measure, Purpose, Search, Tiling
from gpukm.sources import Array, Block, Source, Space
from gpukm.sums import Grid, Tally
from gpukm_kernels.cpu import algebra, baskets, draws, packing, reference, silhouette, sums
from gpukm_kernels.cpu.records import TILE
from gpukm_kernels.scalar.exact import PARTS

DIVIDED_TOGETHER = 1 << 16


class CpuBackend:
    """See `gpukm.backends.seam.Backend`. Every backend also relies on this one for small work on host arrays."""

    name = "cpu"
    chunk_values = 1 << 18

    def __init__(self) -> None:
        self.threads = resources.thread_count()

    def run[T](self, job: Callable[[], T], repeatable: bool = True) -> T:
        return job()

    def index(self, source: Source, space: Space, k: int, reserved: int = 0) -> CpuIndex:
        chosen = plan.plan(source, space, k, self.threads, reserved)
        return (NarrowIndex if chosen.is_narrow else CpuIndex)(source, space, chosen)

    def tracker(self, index: CpuIndex, centres: Array) -> CpuTracker | NarrowTracker:
        return NarrowTracker(index, centres) if isinstance(index, NarrowIndex) else CpuTracker(index, centres)

    def seeder(self, index: CpuIndex, first: Array, weights: Array) -> CpuSeeder:
        return CpuSeeder(index, first, weights)

    def ceilings(self, index: CpuIndex) -> Effort:
        return ceilings(self.threads)

    def tiling(self, n: int, m: int, measure: Measure, purpose: Purpose) -> Tiling:
        return strips.tiling(n, m, measure, purpose, self.threads)

    def each[S, T](self, function: Callable[[S], T], items: Sequence[S]) -> list[T]:
        return pool.each(function, items, self.threads)

    def strip(self, values: Array, measure: Measure) -> strips.CpuStrip:
        return strips.CpuStrip(values, measure)

    def search(self, values: Array, ids: Array, measure: Measure, n: int) -> Search:
        if measure.is_squared and n <= strips.FEW_ROWS:
            return direct_search(values, ids, measure.form)
        if measure.is_squared:
            return ScreenedStrip(values, measure.form).search(ids)
        return search_in(self.strip(values, measure), ids)

    def marker(self, values: Array, measure: Measure, limit: float) -> Marker:
        if measure.is_squared:
            return ScreenedStrip(values, measure.form).marker(limit)
        return marker_in(self.strip(values, measure), limit)

    def fold(self, distances: Array, segments: Array, labels: Array, notes: Array) -> None:
        silhouette.fold(distances, segments.reshape(-1), labels, notes.reshape(-1))

    def sum_down(self, distances: Array, segments: Array, bounds: Array | None = None) -> Array:
        out, bounds = np.empty((distances.shape[1], len(segments))), np.empty((0, 2)) if bounds is None else bounds
        silhouette.sum_down(distances, segments.reshape(-1), bounds, np.empty(len(out)), out)
        return out

    def centred(self, rows: Array, origin: Array, dtype: type[Any]) -> Array:
        out = np.empty((len(rows), rows.shape[1] + 1), dtype)
        algebra.centre(rows, origin, out)
        return out

    def multiply(self, a: Array, b: Array) -> Array:
        with np.errstate(all="ignore"):
            return a @ b.astype(a.dtype, copy=False)

    def memberships(self, squares: Array, m: float, pulling: bool, weights: Array | None) -> Array:
        out = np.empty((len(squares), squares.shape[1] + 1))
        algebra.memberships(squares, m, pulling, blocks.weighing(weights), out)
        return out

    def count_common(self, bitsets: Array, itemsets: Array) -> Array:
        out = np.empty(len(itemsets), np.int64)
        baskets.count_common(bitsets, itemsets, blocks.aligned(bitsets.shape[1:], np.int64), out)
        return out

    def hold(self, values: Array) -> Array:
        return values

    def own(self, array: Array) -> Array:
        return array

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return np.empty(shape, dtype)

    def convert(self, values: Array, space: Space) -> Array:
        return blocks.convert(values, space)

    def largest(self, rows: Array) -> float:
        return checks.largest_magnitude(rows)

    def blank_rows(self, values: Array, space: Space) -> Array:
        return np.flatnonzero(
            ~(np.asarray(values) if space.scaling is None else self.convert(values, space)).any(axis=1)
        )

    def zero_labels(self, n: int) -> Array:
        return np.zeros(n, np.int32)

    def ones(self, n: int) -> Array:
        return np.ones(n)

    def take(self, table: Array, labels: Array) -> Array:
        return table.take(labels)

    def leaders(self, keys: Array, m: int, floor: float) -> tuple[Array, Array]:
        rows = np.flatnonzero(keys >= floor)
        return rows, keys[rows]

    def distances(self, rows: Array, centres: Array, roots: Array | None = None) -> Array:
        return all_pairs(rows, centres, roots)

    def residuals(self, rows: Array, centres: Array, labels: Array) -> Array:
        out = np.empty(len(rows))
        reference.residuals(blocks.frozen(rows), centres, labels, out)
        return out

    def new_sums(self, k: int, d: int, grid: Grid, threads: int) -> Tally:
        return Tally(blocks.aligned_zeros, (k, len(grid.units), blocks.padded(d + 1, PARTS)), threads, sums.absorb)

    def new_totals(self, k: int, grid: Grid, threads: int) -> Tally:
        return Tally(np.zeros, (1, k, len(grid.units)), threads)

    def add_rows(
        self, rows: Array, weights: Array | None, after: Array, grid: Grid, words: Array, before: Array | None = None
    ) -> None:
        """Given `before`, the rows are also taken out of those sums."""
        every, labels = blocks.counting(len(rows)), blocks.counting(len(words))
        before = after[:0] if before is None else before
        sums.move(
            blocks.frozen(rows), every, every, blocks.weighing(weights), before, after, labels, grid.splitters, words
        )

    def add_terms(self, terms: Array, labels: Array, grid: Grid, words: Array) -> None:
        sums.add_terms(terms, labels, grid.units[0], grid.bits, grid.splitters, np.empty((TILE, 4), np.int64), words[0])

    def column_ends(self, rows: Array, weights: Array | None) -> Array | None:
        """Minus each column's least value, and its greatest, where there is weight. None if any is not finite."""
        ends = np.full((2, blocks.padded(rows.shape[1], PARTS)), -np.inf)
        return ends[:, : rows.shape[1]] if packing.column_ends(rows, blocks.weighing(weights), ends) else None

    def divide(self, words: Array, d: int, grid: Grid, single: bool) -> tuple[Array, int]:
        """Correctly rounded means, with NaN where a sum has no weight or is too close to call, and how many rows do."""
        out, size = np.empty((len(words), d)), max(1, DIVIDED_TOGETHER // d)
        parts = [slice(start, start + size) for start in range(0, len(words), size)]
        return out, sum(self.each(lambda part: sums.divide(words[part], grid.splitters, single, out[part]), parts))

    def uniforms(self, key: int, block: Block) -> Array:
        return self.uniforms_at(key, np.arange(block.start, block.stop, dtype=np.int64))

    def uniforms_at(self, key: int, positions: Array) -> Array:
        out = np.empty(len(positions))
        draws.uniforms(np.uint64(key), positions, out)
        return out
