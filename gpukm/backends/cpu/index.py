"""A source's blocks with their codes, and the search for nearest centres in one block."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gpukm import checks, pool
from gpukm.backends.cpu import blocks
from gpukm.backends.cpu.codes import NOT_PACKED, Book, Coded, empty_codes, empty_values, framing_scratch, packed
from gpukm.backends.cpu.direct import all_pairs
from gpukm.backends.cpu.geometry import frame_around
from gpukm.backends.cpu.plan import Plan
from gpukm.backends.seam import Extent
from gpukm.lazy import LazyRows
from gpukm.sources import PLAIN, Array, Block, Source, Space
from gpukm_kernels.cpu import coding
from gpukm_kernels.cpu.records import MOST_PAIRS, TILE, Bounds, Codes, Frame, Packed, Workspace
from gpukm_kernels.cpu.scan import LANES, SPARE
from gpukm_kernels.cpu.screen import NOTE_FIELDS, NOTE_LENGTH, screen
from gpukm_kernels.cpu.staging import Stage
from gpukm_kernels.cpu.verify import verify

UNCODED_ROWS = 8
"""So few do not repay coding the centres."""


def workspace(block_rows: int, chunk_rows: int) -> Workspace:
    doubts, movers, before = blocks.aligned((3, block_rows + TILE), np.int32)
    notes = blocks.aligned_zeros((NOTE_FIELDS + 9, NOTE_LENGTH), np.int32)
    firsts, seconds = notes[-8:].reshape(2, -1)
    queue, turned = notes[NOTE_FIELDS, : chunk_rows + SPARE], blocks.aligned((MOST_PAIRS, LANES), np.int32)
    return Workspace(doubts, movers, before, notes[:NOTE_FIELDS], queue, firsts, seconds, turned)


class Screened(NamedTuple):
    doubts: Array
    movers: Array
    """The rows whose slots may have changed."""
    scored: int
    verify: Callable[[Array, Array], None]
    """verify(rows, picks) settles the doubts, which are rows[picks]."""


class CpuIndex:
    """See `gpukm.backends.seam.Index`."""

    def __init__(self, source: Source, space: Space, plan: Plan) -> None:
        self.n, self.d = source.shape
        self.space, self.plan, self.caches, self.held = space, plan, plan.caches, plan.caches.held
        self.blocks = source.blocks(plan.block_rows)
        self.source = source
        self._idle: list[Workspace] = []

        # Per-row arrays are allocated whole, so that they get huge pages, and each block has its span of them.
        self.spans: dict[int, slice] = {}
        self.padded_rows = 0
        for block in self.blocks:
            start, self.padded_rows = self.padded_rows, self.padded_rows + blocks.padded(len(block.values), TILE)
            self.spans[block.start] = slice(start, self.padded_rows)
        self._codes: Codes | None = None
        self._coded: dict[int, Coded] = {}
        self._copy: Array = None
        self._allocating = threading.Lock()

    @functools.cached_property
    def frame(self) -> Frame:
        return frame_around(self.source, self.space)

    def each[T](self, function: Callable[[Block], T], most_threads: int = 1 << 30) -> list[T]:
        def reading_once(block: Block) -> T:
            return function(
                block._replace(values=block.values.read_once()) if isinstance(block.values, LazyRows) else block
            )

        is_lazy = isinstance(self.source.values, LazyRows)
        return pool.each(reading_once if is_lazy else function, self.blocks, min(self.plan.threads, most_threads))

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Workspace]:
        """One that no other thread is using."""
        try:
            work = self._idle.pop()
        except IndexError:
            work = workspace(self.plan.block_rows, self.plan.chunk_rows)
        yield work
        self._idle.append(work)

    def empty(self, shape: tuple[int, ...], dtype: type[np.generic]) -> Array:
        return np.empty(shape, dtype)

    def prepare(self, block: Block) -> Extent:
        return self._code(self._kept(block))[1]

    def _kept(self, block: Block) -> Block:
        """With its rows' copy in their place from now on, if the plan has room."""
        if block.stop > self.caches.copied_rows:
            return block
        dtype = block.values.dtype if self.caches.is_packed else blocks.float_type(block.values.dtype)
        block = block._replace(values=blocks.frozen(blocks.copy(np.asarray(block.values), self._room(block, dtype))))
        self.blocks[block.start // self.plan.block_rows] = block
        return block

    def _room(self, block: Block, dtype: Any) -> Array:
        with self._allocating:
            if self._copy is None:
                self._copy = np.empty((self.caches.copied_rows, self.d), dtype)
        return self._copy[block.start : block.stop]

    @functools.cached_property
    def all_rows(self) -> Array:
        """In the space, for a plan that hurries. None of them, if they are to be staged."""
        return blocks.convert(self._held_rows[: 0 if self._is_staged else self.n], self.space)

    @property
    def is_whole(self) -> bool:
        """Whether `all_rows` and `all_codes` have every row."""
        return bool(self.plan.task_rows) and not self._is_staged and len(self._coded) == len(self.blocks)

    @property
    def _held_rows(self) -> Array:
        return self.source.values if self._copy is None else self._copy

    @property
    def _is_staged(self) -> bool:
        return not blocks.is_native(self._held_rows)

    def stage(self) -> Stage:
        """For one thread."""
        count, none, is_packed = self.plan.task_rows * self._is_staged, self.all_rows[:0], self.caches.is_packed
        rows, picks = np.empty((count, self.d), none.dtype), np.empty(count, np.int32)
        return Stage(
            packed(self._held_rows, self.frame) if is_packed else NOT_PACKED,
            blocks.frozen(self._held_rows.T) if count and not is_packed else none,
            empty_values(count * is_packed, self.d),
            *(rows, blocks.frozen(rows), blocks.counting(count), picks),
        )

    @functools.cached_property
    def all_codes(self) -> Coded:
        assert self._codes is not None
        return Coded(self._codes, max(coded.residual for coded in self._coded.values()))

    def _code(self, block: Block) -> tuple[Coded, Extent]:
        """Keep as much of the codes as the plan has room for."""
        with self._allocating:
            if self._codes is None:
                self._codes = empty_codes(self.caches.coded_rows, self.d, has_values=not self.caches.is_packed)
        span = self.spans[block.start]
        if span.stop > len(self._codes.scale):
            return self._encode(block, empty_codes(len(block.values), self.d))
        kept = Codes(*(field[span] for field in self._codes))
        coded, extent = self._encode(block, self._with_values(kept))
        self._coded[block.start] = Coded(kept, coded.residual)
        return coded, extent

    def _with_values(self, codes: Codes) -> Codes:
        return codes._replace(values=empty_values(len(codes.scale), self.d)) if self.caches.is_packed else codes

    def _encode(self, block: Block, codes: Codes) -> tuple[Coded, Extent]:
        rows = blocks.convert(block.values, self.space)
        residual, *ends = coding.encode(rows, self.frame, codes, framing_scratch(self.frame))
        return Coded(codes, residual), self._checked(block, rows, *ends)

    def _checked(self, block: Block, rows: Array, smallest: float, largest: float) -> Extent:
        checks.check_values(block, largest)
        return Extent(smallest, largest, 24 if rows.itemsize == 4 else 53)

    def _to_recode(self, block: Block) -> tuple[Coded, Packed]:
        """The block's codes, whose values are still to be made if any rows are packed."""
        if block.start not in self._coded:
            return self._encode(block, empty_codes(len(block.values), self.d))[0], NOT_PACKED
        codes, residual = kept = self._coded[block.start]
        if not self.caches.is_packed:
            return kept, NOT_PACKED
        return Coded(self._with_values(codes), residual), packed(block.values, self.frame)

    def coded(self, block: Block) -> Coded:
        coded, rows = self._to_recode(self._row_major(block))
        if rows is not NOT_PACKED:
            coding.recode(rows, coded.codes, blocks.counting(len(block.values)))
        return coded

    def _row_major(self, block: Block) -> Block:
        return block._replace(values=blocks.row_major(block.values)) if self.caches.is_packed else block

    def converted_if_uncoded(self, block: Block) -> Block:
        """A pass that must read all of a block need convert it only once."""
        is_read = isinstance(block.values, np.ndarray) and block.start not in self._coded
        return block._replace(values=blocks.convert(block.values, PLAIN)) if is_read else self._row_major(block)

    def screen(self, block: Block, book: Book, bounds: Bounds, work: Workspace, fresh: bool) -> Screened:
        """Put each row's nearest slot in `bounds`, but for the doubts."""
        coded, packed_rows = self._to_recode(block)
        codes, slack = coded.codes, book.slack(coded)
        doubts, movers, scored = screen(
            codes, packed_rows, book.codebook, slack, bounds, work, len(block.values), fresh
        )

        def settle(rows: Array, picks: Array) -> None:
            if doubts:
                centres = book.centres, book.panels(doubts), self.frame.unit
                verify(rows, picks, work.doubts[:doubts], *centres, codes, book.codebook, slack, bounds)

        return Screened(work.doubts[:doubts], work.movers[:movers], scored, settle)

    def nearest(self, centres: Array) -> Callable[[Block], Array]:
        def directly(block: Block) -> Array:
            checks.check_values(block, checks.largest_magnitude(rows := blocks.convert(block.values, self.space)))
            return all_pairs(rows, centres).argmin(axis=1).astype(np.int32)

        return directly if self.n <= UNCODED_ROWS else self._labeller(centres)

    def _labeller(self, centres: Array) -> Callable[[Block], Array]:
        book = Book(centres, self.frame, most_groups=1)
        book.aim(centres)

        def label(block: Block) -> Array:
            n, block = len(block.values), self.converted_if_uncoded(block)
            bounds = empty_bounds(np.zeros(blocks.padded(n, TILE), np.int32), groups=1)
            with self.scratch() as work:
                found = self.screen(block, book, bounds, work, fresh=True)
                found.verify(*blocks.pick(block.values, found.doubts, self.space))
            return bounds.slots[:n]  # In a single group, slots are labels.

        return label


def empty_bounds(slots: Array, groups: int) -> Bounds:
    n = len(slots)
    return Bounds(slots, blocks.aligned((n,), np.float32), blocks.aligned((n // TILE, groups, TILE), np.float32))
