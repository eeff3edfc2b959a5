"""The CPU backend for sparse rows. Bounds rule out little in so many columns, so each pass measures every pair."""

import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from gpukm import checks, pool, resources
from gpukm.backends import budget
from gpukm.backends.cpu import CpuBackend, blocks, plan
from gpukm.backends.cpu.seeder import Lottery
from gpukm.backends.seam import Effort, Extent, Stops
from gpukm.sources import Array, Block, Source, Space
from gpukm.sparse import SparseRows
from gpukm.sums import Grid, Tally
from gpukm_kernels.cpu import sparse
from gpukm_kernels.cpu.records import TILE
from gpukm_kernels.scalar.exact import PARTS

BLOCK_VALUES = 1 << 19
"""About the most entries in a block, and the most distances from its rows."""


def _compressed(rows: SparseRows) -> sparse.Compressed:
    return sparse.Compressed(*map(blocks.frozen, (rows.data, rows.columns, rows.starts)))


class SparseBackend(CpuBackend):
    """Dense arrays, such as centres, get the dense backend's operations."""

    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.Lock()
        self._last: tuple[Array, Array, Array] = None, None, None

    def _table(self, centres: Array) -> tuple[Array, Array]:
        """The centres by column, in float32 if that holds them, and their squared lengths. The last are kept."""
        with self._lock:
            if self._last[0] is not centres:
                self._last, (k, d) = (None, None, None), centres.shape
                for dtype in (np.float32, np.float64):
                    table, norms = blocks.aligned((d, blocks.padded(k, TILE)), dtype), np.zeros(blocks.padded(k, TILE))
                    table[:, k:] = 0
                    if sparse.transpose(blocks.frozen(centres), table, norms):
                        break
                self._last = centres, table, norms
            return self._last[1:]

    def index(self, source: Source, space: Space, k: int, reserved: int = 0) -> Any:
        return _Index(self, source, space, k, reserved)

    def tracker(self, index: Any, centres: Array) -> Any:
        return _Tracker(self, index)

    def seeder(self, index: Any, first: Array, weights: Array) -> Any:
        return _Seeder(self, index, first, weights)

    def convert(self, values: Array, space: Space) -> Array:
        if space.scaling is not None:
            raise ValueError("this model scales its columns, which would make sparse rows dense: pass X.toarray()")
        own, dtype = values.entries, blocks.float_type(values.dtype)
        data = values.data[own].astype(dtype, copy=False)
        rows = SparseRows(data, values.columns[own], values.starts - own.start, values.shape[1])
        if space.cosine:
            sparse.normalise(_compressed(rows), np.empty(PARTS), data := np.empty(len(data)))
        return SparseRows(data, rows.columns, rows.starts, rows.shape[1])

    def largest(self, rows: Array) -> float:
        return float(np.abs(rows.data[rows.entries]).max(initial=0))

    def blank_rows(self, values: Array, space: Space) -> Array:
        filled = np.concatenate([[0], np.cumsum(values.data[values.entries] != 0)])
        return np.flatnonzero(np.diff(filled[values.starts - values.starts[0]]) == 0)

    def distances(self, rows: Array, centres: Array, roots: Array | None = None) -> Array:
        if not isinstance(rows, SparseRows):
            return super().distances(rows, centres, roots)
        (table, norms), out = self._table(centres), np.empty((len(rows), len(centres)))
        sparse.distances(_compressed(rows), table, norms, blocks.aligned(norms.shape, np.float64), out)
        return out if roots is None else np.sqrt(out, out=roots, casting="same_kind")

    def residuals(self, rows: Array, centres: Array, labels: Array) -> Array:
        out = np.empty(len(rows))
        sparse.residuals(_compressed(rows), centres, self._table(centres)[1], labels, out)
        return out

    def add_rows(
        self, rows: Array, weights: Array | None, after: Array, grid: Grid, words: Array, before: Array | None = None
    ) -> Any:
        before, pull = np.full_like(after, -1) if before is None else before, blocks.weighing(weights)
        return sparse.move(_compressed(rows), rows.shape[1], pull, before, after, grid.splitters, words)


class _Index:
    held = 0

    def __init__(self, backend: SparseBackend, source: Source, space: Space, k: int, reserved: int) -> None:
        self._backend, self.space, self.n = backend, space, source.shape[0]
        width, values = max(source.values.nbytes // (8 * self.n), blocks.padded(k, TILE)), BLOCK_VALUES
        if limit := resources.memory_limit():
            values = min(values, budget.spare_bytes(source, k, limit, reserved, 32 * width) // (32 * backend.threads))
        self._threads = max(1, min(backend.threads, 8 * self.n * width * k // plan.THREAD_WORK))
        self.blocks = source.blocks(max(1, min(plan.BLOCK_ROWS, values // width, -(-self.n // self._threads))))

    def each[T](self, function: Callable[[Block], T]) -> list[T]:
        return pool.each(function, self.blocks, self._threads)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return np.empty(shape, dtype)

    def rows(self, block: Block) -> SparseRows:
        return self._backend.convert(block.values, self.space)

    def prepare(self, block: Block) -> Extent:
        sizes = np.abs(self.rows(block).data)
        checks.check_values(block, largest := float(sizes.max(initial=0)))
        return Extent(float(sizes.min(initial=math.inf, where=sizes > 0)), largest, 24 if sizes.itemsize == 4 else 53)

    def nearest(self, centres: Array) -> Callable[[Block], Array]:
        def label(block: Block) -> Array:
            checks.check_values(block, self._backend.largest(rows := self.rows(block)))
            return self._backend.distances(rows, centres).argmin(axis=1).astype(np.int32)

        return label


class _Tracker:
    def __init__(self, backend: SparseBackend, index: _Index) -> None:
        self._backend, self._index, self._labels = backend, index, np.full(index.n, -1, np.int32)

    def aim(self, centres: Array) -> None:
        self._centres = centres
        self._moved: list[int] = []

    def assign(self, block: Block, weights: Array | None, grid: Grid, sums: Tally) -> None:
        backend, rows, before = self._backend, self._index.rows(block), self._labels[block.start : block.stop]
        after = backend.distances(rows, self._centres).argmin(axis=1).astype(np.int32)
        self._moved.append(sums.add(lambda words: backend.add_rows(rows, weights, after, grid, words, before)))
        before[:] = after

    def conclude(self, words: Array, grid: Grid) -> tuple[int, None]:
        return sum(self._moved), None

    def hurry(self, grid: Grid, sums: Tally, stops: Stops) -> None:
        """Its passes cost more than their calls."""

    def remote(self, block: Block, squared: float) -> None:
        """All are measured."""

    def labels(self, block: Block) -> Array:
        return self._labels[block.start : block.stop].copy()

    def effort(self) -> Effort:
        entries = sum(block.values.nbytes for block in self._index.blocks) / 8
        return Effort(entries * len(self._centres), 4 * entries * (2 + len(self._centres)))


class _Seeder:
    def __init__(self, backend: SparseBackend, index: _Index, first: Array, weights: Array) -> None:
        self._backend, self._index, self._lottery = backend, index, Lottery(weights)
        self._nearest = self._distances(first)[:, 0].copy()

    def _distances(self, seeds: Array) -> Array:
        return np.concatenate(self._index.each(lambda block: self._backend.distances(self._index.rows(block), seeds)))

    def draw(self, uniforms: Array) -> Array:
        return self._lottery.draw(self._nearest, uniforms)

    def hurry(self, lots: Array) -> None:
        return None

    def add_best(self, candidates: Array) -> int:
        distances, lottery = self._distances(candidates), self._lottery
        gains = np.maximum(self._nearest[:, None] - distances, 0) * lottery.weights[:, None] * lottery.ticks
        best = int(gains.astype(np.int64).sum(axis=0).argmax())
        np.minimum(self._nearest, distances[:, best], out=self._nearest)
        return best
