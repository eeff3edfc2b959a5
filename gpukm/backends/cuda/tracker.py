"""Lloyd's state on the device. A pass over resident rows allocates nothing, and waits only for its record."""

import sys
from collections.abc import Callable

import numpy as np

from gpukm.backends.cuda import arrays
from gpukm.backends.cuda.arrays import DeviceArray
from gpukm.backends.cuda.codes import Book
from gpukm.backends.cuda.index import CudaIndex
from gpukm.backends.cuda.plan import BURST, PAIRS_A_MEASURE, Screen
from gpukm.backends.cuda.sums import Adder
from gpukm.backends.seam import Effort, Hurried, Stops, Update
from gpukm.sources import Array, Block
from gpukm.sums import Grid, Tally
from gpukm_kernels.cuda.records import (
    COUNTERS,
    FEW_MOVED,
    HALTED,
    IRREGULAR,
    LEAST_SHIFT,
    MEASURED,
    MOST_MEASURED,
    MOST_UPDATES,
    MOVED,
    SCORES,
    TOTALS,
    UPDATES,
)


class CudaTracker:
    """See `gpukm.backends.seam.Tracker`."""

    def __init__(self, index: CudaIndex, centres: Array, adder: Adder) -> None:
        device, kept = index.device, index.plan.groups
        self._index, self._adder, self._passes = index, adder, 0
        self._book = Book(device, centres, index.frame, index.screen, kept or index.plan.most_groups, grouped=kept > 1)
        # The means that a pass begins from stay lent to the caller while it finds the next ones.
        self._means, self._lent = self._book.centres.copy(), arrays.empty(device, centres.shape, np.float64)
        self._course = arrays.empty(device, (TOTALS + COUNTERS,), np.int64)
        self._updates: dict[tuple[Screen, int], Callable[[], None]] = {}
        groups = self._book.codebook.groups
        passing = None if kept else index.empty_bounds(index.plan.block_rows, groups)
        self._bounds = {}
        for block in index.blocks:
            bounds = passing or index.empty_bounds(len(block.values), groups)
            self._bounds[block.start] = bounds._replace(slots=arrays.empty(device, (len(block.values),), np.int32))
        self.counters = np.zeros(COUNTERS, np.int64)
        """Totals over all passes, at the places that `records.py` names."""

    def aim(self, centres: Array) -> None:
        if centres is not self._means and self._passes:  # The first are those that it was made with.
            self._means.fill_from(centres)
        if self._book.screen != self._index.screen:
            self._book.change_screen(self._index.screen)
        self._book.aim(self._means)
        self._means, self._lent = self._lent, self._means
        self._passes += 1

    def assign(self, block: Block, weights: Array | None, grid: Grid, tally: Tally) -> None:
        self._assign(block, weights, grid, tally, self._passes == 1)

    def _assign(self, block: Block, weights: Array | None, grid: Grid, tally: Tally, first: bool) -> None:
        index, book, bounds = self._index, self._book, self._bounds[block.start]
        points, movers, before = index.search(block, book, bounds, first or not index.plan.groups, first)
        tally.add(
            self._adder.move, points, weights, movers, before, bounds.slots, book.codebook.labels, book.report, grid
        )

    def conclude(self, words: DeviceArray, grid: Grid) -> tuple[int, Update | None]:
        self._average(words, grid)
        return self._read(np.asarray(self._book.report))

    def _average(self, words: DeviceArray, grid: Grid) -> None:
        device, space, book, (k, d) = self._index.device, self._index.space, self._book, self._means.shape
        arguments = book.centres, k, d, int(space.single), int(space.cosine), self._means, book.shifts, book.report
        device.launch("average", device.striding(32 * k), self._adder.record(words, grid), *arguments)

    def _read(self, report: Array) -> tuple[int, Update | None]:
        """Take in the record of a pass."""
        self._report, shifts = report, report[COUNTERS:].view(np.float64)
        self.counters += report[:COUNTERS]
        if report[MEASURED] > self._most_measured():
            self._index.step_up()
        return int(report[MOVED]), None if report[IRREGULAR] else Update(self._means, shifts)

    def _most_measured(self) -> int:
        """The reference distances in a pass beyond which float32 codes would be faster."""
        return self._index.n * max(2, len(self._means) // PAIRS_A_MEASURE) if self._book.screen.half else sys.maxsize

    def hurry(self, grid: Grid, sums: Tally, stops: Stops) -> Hurried | None:
        """Updates are sent in bursts, and those after the one that ends the run do nothing."""
        index, book, shifts = self._index, self._book, self._report[COUNTERS:].view(np.float64)
        if self._report[IRREGULAR] or shifts.sum() <= stops.least_shift:
            return None
        if not index.is_resident or book.screen != index.screen:
            return None

        def update() -> None:
            book.aim(self._means, self._course)
            index.each(lambda block: self._assign(block, block.weights, grid, sums, first=False))
            self._average(sums.total(), grid)

        if (key := (book.screen, self._means.ptr)) not in self._updates:
            self._updates[key] = index.device.recorded(update)
        course = np.zeros(len(self._course), np.int64)
        course[[MOST_UPDATES, FEW_MOVED, MOST_MEASURED]] = stops.most, stops.few_moved, self._most_measured()
        course.view(np.float64)[LEAST_SHIFT] = stops.least_shift
        self._course.fill_from(course)
        for sent in range(0, stops.most, BURST):
            for _ in range(min(BURST, stops.most - sent)):
                self._updates[key]()
            if (report := np.asarray(book.report))[HALTED]:
                break
        if not (course := np.asarray(self._course))[UPDATES]:
            return None
        self._passes += int(course[UPDATES])
        self.counters += course[TOTALS:]
        return Hurried(int(course[UPDATES]), book.centres, *self._read(report))

    def remote(self, block: Block, squared: float) -> None:
        """All are measured."""

    def labels(self, block: Block) -> Array:
        return arrays.take(self._book.codebook.labels, self._bounds[block.start].slots)

    def effort(self) -> Effort:
        index, book, screen = self._index, self._book.codebook, self._book.screen
        scores = int(self._report[SCORES])
        scored_rows = min(index.n, scores // min(book.k, 1 << book.group_bits))
        return Effort(scores * index.d, scored_rows * screen.code_bytes + 8 * index.n * (2 + book.groups))
