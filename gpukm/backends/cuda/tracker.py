"""Lloyd's state on the device. A pass over resident rows allocates nothing, and waits only for its record."""

import numpy as np

from gpukm.backends.cuda import arrays
from gpukm.backends.cuda.arrays import DeviceArray
from gpukm.backends.cuda.codes import Book
from gpukm.backends.cuda.index import CudaIndex
from gpukm.backends.cuda.plan import PAIRS_A_MEASURE
from gpukm.backends.cuda.sums import Adder
from gpukm.backends.seam import Effort, Stops, Update
from gpukm.sources import Array, Block
from gpukm.sums import Grid, Tally
from gpukm_kernels.cuda.records import COUNTERS, IRREGULAR, MEASURED, MOVED, TILES
from gpukm_kernels.scalar.exact import PARTS


class CudaTracker:
    """See `gpukm.backends.seam.Tracker`."""

    def __init__(self, index: CudaIndex, centres: Array, adder: Adder) -> None:
        device, kept = index.device, index.plan.groups
        self._index, self._adder, self._passes = index, adder, 0
        self._book = Book(device, centres, index.frame, index.screen, kept or index.plan.most_groups, grouped=kept > 1)
        self._spare, self._centres = (arrays.empty(device, centres.shape, np.float64) for _ in range(2))
        groups = self._book.codebook.groups
        passing = None if kept else index.empty_bounds(index.plan.block_rows, groups)
        self._bounds = {}
        for block in index.blocks:
            bounds = passing or index.empty_bounds(len(block.values), groups)
            self._bounds[block.start] = bounds._replace(slots=arrays.empty(device, (len(block.values),), np.int32))
        self.counters = np.zeros(COUNTERS, np.int64)
        """Totals over all passes, at the places that `records.py` names."""

    def aim(self, centres: Array) -> None:
        if centres is not self._spare:
            self._spare.fill_from(centres)
        self._spare, self._centres = self._centres, self._spare
        if self._book.screen != self._index.screen:
            self._book.change_screen(self._index.screen)
        self._book.aim(self._centres)
        self._passes += 1

    def assign(self, block: Block, weights: Array | None, grid: Grid, tally: Tally) -> None:
        index, book, bounds, first = self._index, self._book, self._bounds[block.start], self._passes == 1
        points, movers, before = index.search(block, book, bounds, first or not index.plan.groups, first)
        tally.add(
            self._adder.move, points, weights, movers, before, bounds.slots, book.codebook.labels, book.report, grid
        )

    def conclude(self, words: DeviceArray, grid: Grid) -> tuple[int, Update | None]:
        device, space, book, (k, d) = self._index.device, self._index.space, self._book, self._centres.shape
        arguments = self._centres, k, d, int(space.single), int(space.cosine), self._spare, book.shifts, book.report
        device.launch("average", device.striding(PARTS * k), self._adder.record(words, grid), *arguments)
        report = self._report = np.asarray(book.report)
        self.counters += report[:COUNTERS]
        if book.screen.half and report[MEASURED] > self._index.n * max(2, k // PAIRS_A_MEASURE):
            self._index.step_up()
        return int(report[MOVED]), None if report[IRREGULAR] else Update(
            self._spare, report[COUNTERS:].view(np.float64)
        )

    def hurry(self, grid: Grid, sums: Tally, stops: Stops) -> None:
        """Its passes cost more than their calls."""

    def remote(self, block: Block, squared: float) -> None:
        """All are measured."""

    def labels(self, block: Block) -> Array:
        return arrays.take(self._book.codebook.labels, self._bounds[block.start].slots)

    def effort(self) -> Effort:
        index, book, screen = self._index, self._book.codebook, self._book.screen
        scored = 32 * int(self._report[TILES])
        traffic = min(index.n, scored) * screen.code_bytes + 8 * index.n * (2 + book.groups)
        return Effort(scored * min(book.k, screen.tile) * index.d, traffic)
