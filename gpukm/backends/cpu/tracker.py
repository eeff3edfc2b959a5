"""Keeping each row's nearest centre, and the clusters' sums, up to date from pass to pass."""

import numpy as np

from gpukm.backends.cpu import blocks
from gpukm.backends.cpu.codes import Book, code_bytes
from gpukm.backends.cpu.index import CpuIndex, empty_bounds
from gpukm.backends.seam import Effort, Hurried
from gpukm.sources import Array, Block
from gpukm.sums import Grid, Tally
from gpukm_kernels.cpu import copying, lloyd, sums
from gpukm_kernels.cpu.records import TILE, Bounds

REGROUP_PASS, REGROUP_SHARE = 3, 0.9
"""Centres leap in their first updates. If the bounds have left this share of the work, little is lost by regrouping."""


class CpuTracker:
    """See `gpukm.backends.seam.Tracker`."""

    def __init__(self, index: CpuIndex, centres: Array) -> None:
        self._index, self._passes = index, 0
        self._book = Book(centres, index.frame, max(1, index.plan.groups))
        self._slots = blocks.aligned((index.padded_rows,), np.int32)
        self._bounds: dict[int, Bounds] = {}
        self._scored: dict[int, int] = {}
        self._moved: dict[int, int] = {}
        if index.plan.groups:
            slots, upper, lower = empty_bounds(self._slots, len(self._book.codebook.group_drift))
            for start, span in index.spans.items():
                self._bounds[start] = Bounds(slots[span], upper[span], lower[span.start // TILE : span.stop // TILE])

    def aim(self, centres: Array) -> None:
        self._passes += 1
        self._fresh = self._passes == 1
        groups = len(self._book.codebook.group_drift)
        if (
            self._passes == REGROUP_PASS
            and groups > 1
            and sum(self._scored.values()) > REGROUP_SHARE * groups * self._index.n
        ):
            self._regroup(centres)
        self._book.aim(centres)

    def _regroup(self, centres: Array) -> None:
        """Group the centres where they are now. That voids the bounds."""
        labels = self._book.codebook.labels
        self._book, self._fresh = Book(centres, self._index.frame, self._index.plan.groups), True
        new_slots = np.argsort(self._book.codebook.labels).astype(np.int32)[labels]
        copying.look_up(new_slots, self._slots, self._slots)

    def assign(self, block: Block, weights: Array | None, grid: Grid, tally: Tally) -> None:
        index, first = self._index, self._passes == 1
        block = index.converted_if_read(block, first)
        kept = self._bounds.get(block.start)
        bounds = kept or empty_bounds(self._slots[index.spans[block.start]], groups=1)
        if first:
            bounds.slots.fill(0)
        with index.scratch() as work:
            movers, self._scored[block.start] = index.search(block, self._book, bounds, work, self._fresh or not kept)
            before = work.before
            if first:
                rows, before = blocks.convert(block.values, index.space), before[:0]
                picks = movers = blocks.counting(len(rows))
            else:
                rows, picks = blocks.pick(block.values, movers, index.space)
            labels = self._book.codebook.labels
            self._moved[block.start] = tally.add(
                sums.move, rows, picks, movers, blocks.weighing(weights), before, bounds.slots, labels, grid.splitters
            )

    def conclude(self, words: Array, grid: Grid) -> tuple[int, None]:
        return sum(self._moved.values()), None

    def hurry(self, grid: Grid, words: Array, most: int, few_moved: int, least_shift: float) -> Hurried | None:
        index = self._index
        if not index.plan.hurries:
            return None
        (block,), centres = index.blocks, self._book.for_hurrying()
        with index.scratch() as work:
            given = blocks.convert(block.values, index.space), blocks.weighing(block.weights), *index.coded(block)
            rows, limits = lloyd.Rows(*given, self._bounds[0], work), (most, few_moved, least_shift)
            updates, moved = lloyd.hurry(rows, centres, grid.splitters, words, index.space.single, *limits)
        return Hurried(updates, centres.values, moved) if updates else None

    def labels(self, block: Block) -> Array:
        labels = np.empty(len(block.values), np.int32)
        copying.look_up(self._book.codebook.labels, self._slots[self._index.spans[block.start]], labels)
        return labels

    def effort(self) -> Effort:
        index, book, scored = self._index, self._book.codebook, sum(self._scored.values())
        traffic = min(index.n, scored) * code_bytes(index.d) + 8 * index.n * (2 + len(book.group_drift))
        return Effort(scored * min(len(book.labels), 1 << book.group_bits) * index.d, traffic)
