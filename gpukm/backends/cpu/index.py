"""A source's blocks with their codes, and the search for nearest centres in one block."""

import threading
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from gpukm import checks
from gpukm.backends.cpu import blocks, pool
from gpukm.backends.cpu.codes import Book, Coded, empty_codes, frame_around, framing_scratch
from gpukm.backends.cpu.plan import plan
from gpukm.backends.seam import Extent
from gpukm.sources import Array, Block, Source, Space
from gpukm.sums import Grid, Tally
from gpukm_kernels.cpu import coding, copying, seeding, sums
from gpukm_kernels.cpu.records import TILE, Bounds, Codes, Workspace
from gpukm_kernels.cpu.scan import SPARE
from gpukm_kernels.cpu.screen import NOTE_FIELDS, screen
from gpukm_kernels.cpu.verify import verify

T = TypeVar("T")

FRAME_ROWS = 63
"""The rows that the frame is fitted to. Their median lengthens a typical row by about 1%."""
REGROUP_PASS, REGROUP_SHARE = 3, 0.9
"""Centres leap in their first updates. If the bounds have left this share of the work, little is lost by regrouping."""


class _Scratch(threading.local):
    """Made anew in each thread that uses it."""

    def __init__(self, block_rows: int, chunk_rows: int) -> None:
        doubts, movers, before = blocks.aligned((3, block_rows + TILE), np.int32)
        notes = blocks.aligned_zeros((NOTE_FIELDS + 9, chunk_rows + SPARE), np.int32)
        firsts, seconds = notes[-8:].reshape(2, -1)
        self.work = Workspace(doubts, movers, before, notes[:NOTE_FIELDS], notes[NOTE_FIELDS], firsts, seconds)


class CpuIndex:
    """See `gpukm.backends.seam.Index`."""

    def __init__(self, source: Source, space: Space, k: int, threads: int) -> None:
        self.n, self.d = source.shape
        self.space = space
        self.plan = plan(self.n, self.d, source.dtype.itemsize, k, threads)
        self.blocks = source.blocks(self.plan.block_rows)
        spread_out = np.arange(0, self.n, -(-self.n // FRAME_ROWS))
        self.frame = frame_around(blocks.convert(source.take(spread_out).values, space))
        self.scratch = _Scratch(self.plan.block_rows, self.plan.chunk_rows)

        # Per-row arrays are allocated whole, so that they get huge pages, and each block has its span of them.
        self.spans: dict[int, slice] = {}
        self.padded_rows = 0
        for block in self.blocks:
            start, self.padded_rows = self.padded_rows, self.padded_rows + blocks.padded(len(block.values), TILE)
            self.spans[block.start] = slice(start, self.padded_rows)
        self._codes: Codes | None = None
        self._coded: dict[int, Coded] = {}
        self._allocating = threading.Lock()

    def each(self, function: Callable[[Block], T]) -> list[T]:
        return pool.each(function, self.blocks, self.plan.threads)

    def prepare(self, block: Block) -> Extent:
        with self._allocating:
            if self._codes is None:
                self._codes = empty_codes(self.plan.coded_rows, self.d)
        span = self.spans[block.start]
        if span.stop > len(self._codes.scale):
            return self._encode(block, empty_codes(len(block.values), self.d))[1]
        self._coded[block.start], extent = self._encode(block, Codes(*(field[span] for field in self._codes)))
        return extent

    def coded(self, block: Block) -> Coded:
        return self._coded.get(block.start) or self._encode(block, empty_codes(len(block.values), self.d))[0]

    def _encode(self, block: Block, codes: Codes) -> tuple[Coded, Extent]:
        rows = blocks.convert(block.values, self.space)
        residual, smallest, largest = coding.encode(rows, self.frame, codes, framing_scratch(self.frame))
        checks.check_values(block, largest)
        return Coded(codes, residual), Extent(smallest, largest, 24 if rows.itemsize == 4 else 53)

    def search(self, block: Block, book: Book, bounds: Bounds, fresh: bool) -> tuple[Array, int]:
        """Put each row's nearest slot in `bounds`. Returns the rows where it may have changed, and the work done."""
        coded, work = self.coded(block), self.scratch.work
        slack = book.slack(coded)
        doubts, movers, scored = screen(coded.codes, book.codebook, slack, bounds, work, len(block.values), fresh)
        if doubts:
            in_doubt = work.doubts[:doubts]
            rows, picks = blocks.pick(block.values, in_doubt, self.space)
            verify(rows, picks, in_doubt, book.centres, self.frame.unit, coded.codes, book.codebook, slack, bounds)
        return work.movers[:movers], scored

    def nearest(self, centres: Array) -> Callable[[Block], Array]:
        book = Book(centres, self.frame, most_groups=1)
        book.aim(centres)

        def label(block: Block) -> Array:
            n = len(block.values)
            bounds = _empty_bounds(np.zeros(blocks.padded(n, TILE), np.int32), groups=1)
            self.search(block, book, bounds, fresh=True)
            return bounds.slots[:n]  # In a single group, slots are labels.

        return label

    def tracker(self, centres: Array) -> "CpuTracker":
        return CpuTracker(self, centres)

    def seeder(self, first: Array, weights: Array) -> "CpuSeeder":
        return CpuSeeder(self, first, weights)


def _empty_bounds(slots: Array, groups: int) -> Bounds:
    n = len(slots)
    return Bounds(slots, blocks.aligned((n,), np.float32), blocks.aligned((n // TILE, groups, TILE), np.float32))


class CpuTracker:
    """See `gpukm.backends.seam.Tracker`."""

    def __init__(self, index: CpuIndex, centres: Array) -> None:
        self._index, self._passes = index, 0
        self._book = Book(centres, index.frame, max(1, index.plan.groups))
        self._slots = blocks.aligned((index.padded_rows,), np.int32)
        self._bounds: dict[int, Bounds] = {}
        self._scored: dict[int, int] = {}
        if index.plan.groups:
            slots, upper, lower = _empty_bounds(self._slots, len(self._book.codebook.group_drift))
            for start, span in index.spans.items():
                self._bounds[start] = Bounds(slots[span], upper[span], lower[span.start // TILE : span.stop // TILE])

    def aim(self, centres: Array) -> None:
        self._passes += 1
        self._fresh = self._passes == 1
        groups = len(self._book.codebook.group_drift)
        if self._passes == REGROUP_PASS and groups > 1 and sum(self._scored.values()) > REGROUP_SHARE * groups * self._index.n:
            self._regroup(centres)
        self._book.aim(centres)

    def _regroup(self, centres: Array) -> None:
        """Group the centres where they are now. That voids the bounds."""
        labels = self._book.codebook.labels
        self._book, self._fresh = Book(centres, self._index.frame, self._index.plan.groups), True
        new_slots = np.argsort(self._book.codebook.labels).astype(np.int32)[labels]
        copying.look_up(new_slots, self._slots, self._slots)

    def assign(self, block: Block, weights: Array | None, grid: Grid, tally: Tally) -> int:
        index, first = self._index, self._passes == 1
        kept = self._bounds.get(block.start)
        bounds = kept or _empty_bounds(self._slots[index.spans[block.start]], groups=1)
        if first:
            bounds.slots.fill(0)
        movers, self._scored[block.start] = index.search(block, self._book, bounds, self._fresh or not kept)
        before = index.scratch.work.before
        if first:
            rows, before = blocks.convert(block.values, index.space), before[:0]
            picks = movers = blocks.counting(len(rows))
        else:
            rows, picks = blocks.pick(block.values, movers, index.space)
        labels = self._book.codebook.labels
        return tally.add(
            sums.move, rows, picks, movers, blocks.weighing(weights), before, bounds.slots, labels, grid.splitters
        )

    def labels(self, block: Block) -> Array:
        labels = np.empty(len(block.values), np.int32)
        copying.look_up(self._book.codebook.labels, self._slots[self._index.spans[block.start]], labels)
        return labels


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
