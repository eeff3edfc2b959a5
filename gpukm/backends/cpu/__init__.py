"""The CPU backend: NumPy arrays, and serial Numba kernels on a pool of threads."""

from typing import Any

import numpy as np

from gpukm import resources
from gpukm.backends.cpu import blocks
from gpukm.backends.cpu.index import CpuIndex
from gpukm.backends.cpu.seeder import CpuSeeder
from gpukm.backends.cpu.tracker import CpuTracker
from gpukm.sources import Array, Source, Space
from gpukm.sums import Grid, Tally
from gpukm_kernels import draws
from gpukm_kernels.cpu import pairs, reference, sums


class CpuBackend:
    """See `gpukm.backends.seam.Backend`."""

    name = "cpu"
    xp: Any = np

    def __init__(self) -> None:
        self.threads = resources.thread_count()

    def index(self, source: Source, space: Space, k: int, reserved: int = 0) -> CpuIndex:
        return CpuIndex(source, space, k, self.threads, reserved)

    def tracker(self, index: CpuIndex, centres: Array) -> CpuTracker:
        return CpuTracker(index, centres)

    def seeder(self, index: CpuIndex, first: Array, weights: Array) -> CpuSeeder:
        return CpuSeeder(index, first, weights)

    def convert(self, values: Array, space: Space) -> Array:
        return blocks.convert(values, space)

    def distances(self, rows: Array, centres: Array, roots: Array | None = None) -> Array:
        out = np.empty((len(rows), len(centres))) if roots is None else roots
        pairs.all_pairs(blocks.frozen(rows), blocks.panels(centres, pairs.LANES), roots is not None, out)
        return out

    def residuals(self, rows: Array, centres: Array, labels: Array) -> Array:
        out = np.empty(len(rows))
        reference.residuals(blocks.frozen(rows), centres, labels, out)
        return out

    def new_sums(self, k: int, d: int, grid: Grid, threads: int) -> Tally:
        return Tally(blocks.aligned_zeros, (k, len(grid.units), blocks.padded(d + 1, reference.PARTS)), threads)

    def move_rows(
        self, rows: Array, weights: Array | None, before: Array | None, after: Array, grid: Grid, words: Array
    ) -> None:
        every, labels = blocks.counting(len(rows)), blocks.counting(len(words))
        before = after[:0] if before is None else before
        sums.move(
            blocks.frozen(rows), every, every, blocks.weighing(weights), before, after, labels, grid.splitters, words
        )

    def add_terms(self, terms: Array, labels: Array, grid: Grid, words: Array) -> None:
        sums.add_terms(terms, labels, grid.units[0], grid.bits, grid.splitters, words)

    def divide(self, words: Array, d: int, grid: Grid, single: bool) -> tuple[Array, int]:
        out = np.empty((len(words), d))
        return out, sums.divide(words, grid.splitters, single, out)

    def uniforms(self, key: int, positions: Array) -> Array:
        out = np.empty(len(positions))
        draws.uniforms(np.uint64(key), positions, out)
        return out
