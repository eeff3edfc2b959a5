"""The passes of greedy k-means++."""

import numpy as np

from gpukm.backends.cpu import blocks
from gpukm.backends.cpu.codes import Book
from gpukm.backends.cpu.index import CpuIndex
from gpukm.backends.cpu.plan import ROW_OVERHEAD, THREAD_WORK
from gpukm.sources import Array, Block
from gpukm_kernels.cpu import seeding
from gpukm_kernels.cpu.records import TILE


class Lottery:
    """Draws rows in proportion to their potential, and sets the ticks in which potential is counted."""

    def __init__(self, weights: Array) -> None:
        self.weights, self.ticks = blocks.frozen(weights), 0.0
        self._totals = np.empty(len(weights) // TILE + 1, np.int64)

    def draw(self, nearest: Array, uniforms: Array) -> Array:
        rows = np.empty(len(uniforms), np.int64)
        self.ticks = seeding.draw(self.weights, nearest, uniforms, self._totals, rows)
        return rows if self.ticks else rows[:0]


class CpuSeeder:
    """See `gpukm.backends.seam.Seeder`."""

    def __init__(self, index: CpuIndex, first: Array, weights: Array) -> None:
        self._index, self._lottery = index, Lottery(weights)
        self._nearest = np.full(index.n, np.inf)
        self._hopes = np.empty(index.padded_rows, np.int16)
        self._hopeful = {block.start: np.empty(len(block.values) + TILE, np.int32) for block in index.blocks}
        self._book: Book | None = None
        self.add_best(first)

    def draw(self, uniforms: Array) -> Array:
        return self._lottery.draw(self._nearest, uniforms)

    def add_best(self, candidates: Array) -> int:
        index, weights, ticks = self._index, self._lottery.weights, self._lottery.ticks
        if self._book is None or len(self._book.centres) != len(candidates):
            self._book = Book(candidates, index.frame, most_groups=1)
        book = self._book
        book.aim(candidates)
        listed = {}

        def weigh(block: Block) -> Array:
            coded, own = index.coded(block), slice(block.start, block.stop)
            hopes, hopeful, nearest = (
                self._hopes[index.spans[block.start]],
                self._hopeful[block.start],
                self._nearest[own],
            )
            with index.scratch() as work:
                screen = coded.codes, book.codebook, book.slack(coded), index.frame.unit
                count = seeding.shortlist(*screen, nearest, hopes, hopeful, work.notes)
            listed[block.start] = hopeful[:count], hopes, nearest
            gains = np.zeros(len(candidates), np.int64)
            if len(candidates) > 1:
                rows, picks = blocks.pick(block.values, hopeful[:count], index.space)
                seeding.weigh(rows, picks, hopeful[:count], hopes, candidates, weights[own], nearest, ticks, gains)
            return gains

        def absorb(block: Block) -> None:
            hopeful, hopes, nearest = listed[block.start]
            seeding.absorb(*blocks.pick(block.values, hopeful, index.space), hopeful, hopes, candidates, best, nearest)

        threads = 1 + index.n * (index.d + ROW_OVERHEAD) * TILE // THREAD_WORK
        best = int(np.argmax(sum(index.each(weigh, threads))))
        index.each(absorb, threads)
        return best
