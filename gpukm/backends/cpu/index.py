"""A source's blocks with their codes, and the search for nearest centres in one block."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from gpukm import checks
from gpukm.backends.cpu import blocks, pool
from gpukm.backends.cpu.codes import Book, Coded, code_bytes, empty_codes, framing_scratch
from gpukm.backends.cpu.direct import all_pairs
from gpukm.backends.cpu.geometry import frame_around
from gpukm.backends.cpu.plan import plan
from gpukm.backends.seam import Extent
from gpukm.lazy import LazyRows
from gpukm.sources import PLAIN, Array, Block, Source, Space
from gpukm_kernels.cpu import coding
from gpukm_kernels.cpu.records import TILE, Bounds, Codes, Frame, Workspace
from gpukm_kernels.cpu.scan import SPARE
from gpukm_kernels.cpu.screen import NOTE_FIELDS, screen
from gpukm_kernels.cpu.verify import verify

T = TypeVar("T")

UNCODED_ROWS = 8
"""So few do not repay coding the centres."""


def workspace(block_rows: int, chunk_rows: int) -> Workspace:
    doubts, movers, before = blocks.aligned((3, block_rows + TILE), np.int32)
    notes = blocks.aligned_zeros((NOTE_FIELDS + 9, chunk_rows + SPARE), np.int32)
    firsts, seconds = notes[-8:].reshape(2, -1)
    return Workspace(doubts, movers, before, notes[:NOTE_FIELDS], notes[NOTE_FIELDS], firsts, seconds)


class CpuIndex:
    """See `gpukm.backends.seam.Index`."""

    def __init__(self, source: Source, space: Space, k: int, threads: int, reserved: int) -> None:
        self.n, self.d = source.shape
        self.space = space
        self.plan = plan(source, space, k, threads, reserved)
        self.held = self.plan.coded_rows * code_bytes(self.d)
        self.blocks = source.blocks(self.plan.block_rows)
        if self.plan.keeps_rows and isinstance(source.values, np.ndarray) and not blocks.is_native(source.values):
            self.blocks = pool.each(
                lambda block: block._replace(values=blocks.convert(block.values, PLAIN)), self.blocks, self.plan.threads
            )
        self._source = source
        self._idle: list[Workspace] = []

        # Per-row arrays are allocated whole, so that they get huge pages, and each block has its span of them.
        self.spans: dict[int, slice] = {}
        self.padded_rows = 0
        for block in self.blocks:
            start, self.padded_rows = self.padded_rows, self.padded_rows + blocks.padded(len(block.values), TILE)
            self.spans[block.start] = slice(start, self.padded_rows)
        self._codes: Codes | None = None
        self._coded: dict[int, Coded] = {}
        self._allocating = threading.Lock()

    @functools.cached_property
    def frame(self) -> Frame:
        return frame_around(self._source, self.space)

    def each(self, function: Callable[[Block], T], most_threads: int = 1 << 30) -> list[T]:
        def lazily(block: Block) -> T:
            return function(block._replace(values=block.values.read_once()))

        return pool.each(
            lazily if isinstance(self.blocks[0].values, LazyRows) else function,
            self.blocks,
            min(self.plan.threads, most_threads),
        )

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

    def converted_if_read(self, block: Block, is_read: bool) -> Block:
        """A pass that reads all of a block, as it must if there are no codes, need convert it only once."""
        is_dense = isinstance(block.values, np.ndarray) and (is_read or block.start not in self._coded)
        return block._replace(values=blocks.convert(block.values, PLAIN)) if is_dense else block

    def _encode(self, block: Block, codes: Codes) -> tuple[Coded, Extent]:
        rows = blocks.convert(block.values, self.space)
        residual, smallest, largest = coding.encode(rows, self.frame, codes, framing_scratch(self.frame))
        checks.check_values(block, largest)
        return Coded(codes, residual), Extent(smallest, largest, 24 if rows.itemsize == 4 else 53)

    def search(self, block: Block, book: Book, bounds: Bounds, work: Workspace, fresh: bool) -> tuple[Array, int]:
        """Put each row's nearest slot in `bounds`. Returns the rows where it may have changed, and the work done."""
        coded = self.coded(block)
        slack = book.slack(coded)
        doubts, movers, scored = screen(coded.codes, book.codebook, slack, bounds, work, len(block.values), fresh)
        if doubts:
            in_doubt = work.doubts[:doubts]
            rows, picks = blocks.pick(block.values, in_doubt, self.space)
            centres, panels, unit = book.centres, book.panels(doubts), self.frame.unit
            verify(rows, picks, in_doubt, centres, panels, unit, coded.codes, book.codebook, slack, bounds)
        return work.movers[:movers], scored

    def nearest(self, centres: Array) -> Callable[[Block], Array]:
        def directly(block: Block) -> Array:
            checks.check_values(block, checks.largest_magnitude(rows := blocks.convert(block.values, self.space)))
            return all_pairs(rows, centres).argmin(axis=1).astype(np.int32)

        if self.n <= UNCODED_ROWS:
            return directly
        book = Book(centres, self.frame, most_groups=1)
        book.aim(centres)

        def label(block: Block) -> Array:
            n = len(block.values)
            bounds = empty_bounds(np.zeros(blocks.padded(n, TILE), np.int32), groups=1)
            with self.scratch() as work:
                self.search(block, book, bounds, work, fresh=True)
            return bounds.slots[:n]  # In a single group, slots are labels.

        return label


def empty_bounds(slots: Array, groups: int) -> Bounds:
    n = len(slots)
    return Bounds(slots, blocks.aligned((n,), np.float32), blocks.aligned((n // TILE, groups, TILE), np.float32))
