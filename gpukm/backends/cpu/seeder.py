"""The passes of greedy k-means++."""

import numpy as np

from gpukm.backends.cpu import blocks
from gpukm.backends.cpu.codes import Book
from gpukm.backends.cpu.index import CpuIndex
from gpukm.backends.cpu.plan import BLOCK_WORK, ROW_OVERHEAD, THREAD_WORK
from gpukm.sources import Array, Block
from gpukm_kernels.cpu import reference, seeding
from gpukm_kernels.cpu.records import TILE


class Lottery:
    """Draws rows in proportion to their potential, and sets the ticks in which potential is counted."""

    def __init__(self, weights: Array) -> None:
        self.weights, self.ticks = blocks.frozen(weights), 0.0
        self.totals = np.empty(len(weights) // TILE + 1, np.int64)

    def draw(self, nearest: Array, uniforms: Array) -> Array:
        rows = np.empty(len(uniforms), np.int64)
        self.ticks = seeding.draw(self.weights, nearest, uniforms, self.totals, rows)
        return rows if self.ticks else rows[:0]


class CpuSeeder:
    """See `gpukm.backends.seam.Seeder`."""

    def __init__(self, index: CpuIndex, first: Array, weights: Array) -> None:
        self._index, self._lottery = index, Lottery(weights)
        self._nearest = np.empty(index.n)
        self._hopes = np.empty(index.padded_rows, np.int16)
        self._hopeful = {block.start: np.empty(len(block.values) + TILE, np.int32) for block in index.blocks}
        self._book: Book | None = None
        self._step_work = index.n * (index.d + ROW_OVERHEAD) * TILE

        def measure(block: Block) -> None:
            rows, own = blocks.convert(block.values, index.space), self._nearest[block.start : block.stop]
            reference.residuals(rows, first, np.zeros(len(rows), np.int32), own)

        index.each(measure)

    def draw(self, uniforms: Array) -> Array:
        return self._lottery.draw(self._nearest, uniforms)

    def hurry(self, lots: Array) -> Array | None:
        index, lottery = self._index, self._lottery
        if len(lots) * self._step_work > BLOCK_WORK:
            return None
        if len(index.blocks) == 1:
            points, coded = blocks.convert(index.blocks[0].values, index.space), index.coded(index.blocks[0])
        elif self._step_work < THREAD_WORK and index.is_whole:
            points, coded = index.all_rows, index.all_codes
        else:
            return None
        out = np.empty(len(lots), np.int64)
        contest = Book(np.empty((lots.shape[1], index.d)), index.frame, most_groups=1).for_seeding()
        rows = points, *coded, lottery.weights, self._nearest
        with index.scratch() as work:
            scratch = self._hopes, np.empty(index.n + TILE, np.int32), work.notes, lottery.totals
            return out[: seeding.hurry(*rows, lots, contest, scratch, out)]

    def add_best(self, candidates: Array) -> int:
        index, weights, ticks = self._index, self._lottery.weights, self._lottery.ticks
        if self._book is None:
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
            rows, picks = blocks.pick(block.values, hopeful[:count], index.space)
            seeding.weigh(rows, picks, hopeful[:count], hopes, candidates, weights[own], nearest, ticks, gains)
            return gains

        def absorb(block: Block) -> None:
            hopeful, hopes, nearest = listed[block.start]
            seeding.absorb(*blocks.pick(block.values, hopeful, index.space), hopeful, hopes, candidates, best, nearest)

        threads = 1 + self._step_work // THREAD_WORK
        best = int(np.argmax(sum(index.each(weigh, threads))))
        index.each(absorb, threads)
        return best
