"""The passes of greedy k-means++."""

import numpy as np

from gpukm.backends.cpu import blocks
from gpukm.backends.cpu.codes import Book
from gpukm.backends.cpu.index import CpuIndex
from gpukm.sources import Array, Block
from gpukm_kernels.cpu import seeding
from gpukm_kernels.cpu.records import TILE


class CpuSeeder:
    """See `gpukm.backends.seam.Seeder`."""

    def __init__(self, index: CpuIndex, first: Array, weights: Array) -> None:
        self._index, self._weights = index, blocks.frozen(weights)
        self._nearest = np.full(index.n, np.inf)
        self._hopes = np.empty(index.padded_rows, np.int16)
        self._hopeful = {block.start: np.empty(len(block.values) + TILE, np.int32) for block in index.blocks}
        self._totals = np.empty(index.n // TILE + 1, np.int64)
        self._ticks = 0.0
        self._book: Book | None = None
        self.add_best(first)

    def draw(self, uniforms: Array) -> Array:
        rows = np.empty(len(uniforms), np.int64)
        self._ticks = seeding.draw(self._weights, self._nearest, uniforms, self._totals, rows)
        return rows if self._ticks else rows[:0]

    def add_best(self, candidates: Array) -> int:
        index = self._index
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
            notes, slack = index.scratch.work.notes, book.slack(coded)
            count = seeding.shortlist(
                coded.codes, book.codebook, slack, index.frame.unit, nearest, hopes, hopeful, notes
            )
            listed[block.start] = hopeful[:count], hopes, nearest
            gains = np.zeros(len(candidates), np.int64)
            if len(candidates) > 1:
                rows, picks = blocks.pick(block.values, hopeful[:count], index.space)
                seeding.weigh(
                    rows, picks, hopeful[:count], hopes, candidates, self._weights[own], nearest, self._ticks, gains
                )
            return gains

        def absorb(block: Block) -> None:
            hopeful, hopes, nearest = listed[block.start]
            seeding.absorb(*blocks.pick(block.values, hopeful, index.space), hopeful, hopes, candidates, best, nearest)

        best = int(np.argmax(sum(index.each(weigh))))
        index.each(absorb)
        return best
