"""Keeping each row's nearest centre, and the clusters' sums, up to date from pass to pass."""

import abc

import numpy as np

from gpukm import pool
from gpukm.backends.cpu import blocks, hurrying
from gpukm.backends.cpu.codes import Book, code_bytes
from gpukm.backends.cpu.index import CpuIndex, empty_bounds
from gpukm.backends.cpu.plan import ROW_OVERHEAD, THREAD_WORK
from gpukm.backends.seam import Effort, Hurried, Stops
from gpukm.sources import Array, Block
from gpukm.sums import Grid, Tally
from gpukm_kernels.cpu import copying, lloyd, sums
from gpukm_kernels.cpu.records import TILE, Bounds, Workspace
from gpukm_kernels.scalar import error

REMOTE_SHARE = 4
"""Picking more than one row in this many is slower than reading all."""
REGROUP_PASS, REGROUP_SHARE = 3, 0.9
"""Centres leap in their first updates. If the bounds have left this share of the work, little is lost by regrouping."""


class SlotTracker(abc.ABC):
    """What the trackers share: each row has a slot, and each slot a label."""

    def __init__(self, index: CpuIndex, labels: Array) -> None:
        self._index, self._labels, self._passes = index, labels, 0
        self._slots = blocks.aligned((index.padded_rows,), np.int32)
        self._moved: dict[int, int] = {}

    def aim(self, centres: Array) -> None:
        self._passes += 1

    @abc.abstractmethod
    def _search(self, block: Block, slots: Array, work: Workspace, first: bool) -> tuple[Array, Array, Array]:
        """Update the slots. Returns (rows, picks, movers), where rows[picks] are the movers. At first, rows is all."""

    def assign(self, block: Block, weights: Array | None, grid: Grid, tally: Tally) -> None:
        slots, first = self._slots[self._index.spans[block.start]], self._passes == 1
        if first:
            slots.fill(0)
        with self._index.scratch() as work:
            (rows, picks, movers), before = self._search(block, slots, work, first), work.before
            if first:
                picks, movers, before = blocks.counting(len(rows)), blocks.counting(len(rows)), before[:0]
            self._moved[block.start] = tally.add(
                sums.move, rows, picks, movers, blocks.weighing(weights), before, slots, self._labels, grid.splitters
            )

    def conclude(self, words: Array, grid: Grid) -> tuple[int, None]:
        return sum(self._moved.values()), None

    def hurry(self, grid: Grid, sums: Tally, stops: Stops) -> Hurried | None:
        index = self._index
        if not index.plan.task_rows or sums.copies < index.plan.threads or not stops.most:
            return None
        own = self._slots, self._labels, sum(self._moved.values())
        centres, findings = hurrying.run(index, self._way(), *own, grid, sums, stops)
        updates, moved = int(findings[lloyd.UPDATES]), int(findings[lloyd.MOVED])
        if not updates:
            return None
        self._passes, self._moved = self._passes + updates, dict.fromkeys(self._moved, moved // len(self._moved))
        self._hurried(centres, findings)
        return Hurried(updates, centres, moved)

    @abc.abstractmethod
    def _way(self) -> hurrying.Way: ...

    @abc.abstractmethod
    def _hurried(self, centres: Array, findings: Array) -> None:
        """The search is now aimed at these centres."""

    def labels(self, block: Block) -> Array:
        labels = np.empty(len(block.values), np.int32)
        copying.look_up(self._labels, self._slots[self._index.spans[block.start]], labels)
        return labels


class CpuTracker(SlotTracker):
    """See `gpukm.backends.seam.Tracker`."""

    def __init__(self, index: CpuIndex, centres: Array) -> None:
        self._book = Book(centres, index.frame, max(1, index.caches.groups), gapped=True)
        super().__init__(index, self._book.codebook.labels)
        self._bounds: dict[int, Bounds] = {}
        self._scored: dict[int, int] = {}
        if index.caches.groups:
            slots, upper, lower = self._all_bounds = empty_bounds(self._slots, len(self._book.codebook.group_drift))
            for start, span in index.spans.items():
                self._bounds[start] = Bounds(slots[span], upper[span], lower[span.start // TILE : span.stop // TILE])

    def aim(self, centres: Array) -> None:
        super().aim(centres)
        self._fresh = self._passes == 1
        if self._passes == REGROUP_PASS and self._is_crowded:
            self._regroup(centres)
        self._book.aim(centres)
        if groups := len(self._book.codebook.gaps):
            self._renew_gaps(groups * self._index.n if self._fresh else sum(self._scored.values()))

    def _renew_gaps(self, scored: int) -> None:
        index, (k, d) = self._index, self._book.centres.shape
        threads = min(index.plan.threads, 1 + k * k * (d + ROW_OVERHEAD) // THREAD_WORK)
        size = blocks.padded(min(-(-k // threads), index.plan.block_rows), TILE)

        def renew(start: int) -> None:
            with index.scratch() as work:
                self._book.renew_gaps(range(start, min(start + size, k)), index.n, scored, work)

        pool.each(renew, range(0, k, size), threads)

    @property
    def _is_crowded(self) -> bool:
        groups = len(self._book.codebook.group_drift)
        return groups > 1 and sum(self._scored.values()) > REGROUP_SHARE * groups * self._index.n

    def _regroup(self, centres: Array) -> None:
        """Group the centres where they are now. That voids the bounds."""
        self._book, self._fresh = Book(centres, self._index.frame, self._index.caches.groups, gapped=True), True
        new_slots = np.argsort(self._book.codebook.labels).astype(np.int32)[self._labels]
        copying.look_up(new_slots, self._slots, self._slots)
        self._labels = self._book.codebook.labels

    def _search(self, block: Block, slots: Array, work: Workspace, first: bool) -> tuple[Array, Array, Array]:
        index, kept = self._index, self._bounds.get(block.start)
        block = index.converted_if_uncoded(block)
        found = index.screen(block, self._book, kept or empty_bounds(slots, groups=1), work, self._fresh or not kept)
        self._scored[block.start], movers = found.scored, blocks.counting(len(block.values)) if first else found.movers
        rows, picks = blocks.pick(block.values, movers, index.space)
        found.verify(
            rows, found.doubts if first or picks is movers else movers.searchsorted(found.doubts).astype(np.int32)
        )
        return rows, picks, movers

    def hurry(self, grid: Grid, sums: Tally, stops: Stops) -> Hurried | None:
        """Unless the job is small, it pauses to see whether `aim` should regroup."""
        if self._passes >= REGROUP_PASS or not self._is_crowded or self._index.plan.threads == 1:
            return super().hurry(grid, sums, stops)
        first = super().hurry(grid, sums, stops._replace(most=min(stops.most, REGROUP_PASS - 1 - self._passes)))
        if first is None or self._is_crowded or first.n_moved <= stops.few_moved:
            return first
        rest = super().hurry(grid, sums, stops._replace(most=stops.most - first.updates))
        return rest._replace(updates=first.updates + rest.updates) if rest else first

    def remote(self, block: Block, squared: float) -> Array | None:
        if block.start not in self._bounds:
            return None
        upper = self._bounds[block.start].upper[: len(block.values)]
        rows = np.flatnonzero(upper >= np.float64(error.reference_at_least(squared, self._index.frame.unit)))
        return rows.astype(np.int32) if REMOTE_SHARE * len(rows) < len(upper) else None

    def _way(self) -> hurrying.Way:
        index, book = self._index, self._book

        def for_thread(means: Array) -> lloyd.Coding:
            return book.for_hurrying(index.all_codes, self._all_bounds, index.stage(), means)

        search = lloyd.hurry_by_codes, book.centres, index.frame, 1 << book.codebook.group_bits, for_thread
        return hurrying.Way(*search, len(book.codebook.gaps) > 0, sum(self._scored.values()))

    def _hurried(self, centres: Array, findings: Array) -> None:
        self._book.centres, self._scored = centres, {0: int(findings[lloyd.SCORED])}

    def effort(self) -> Effort:
        index, book, scored = self._index, self._book.codebook, sum(self._scored.values())
        traffic = min(index.n, scored) * code_bytes(index.d) + 8 * index.n * (2 + len(book.group_drift))
        return Effort(scored * min(len(book.labels), 1 << book.group_bits) * index.d, traffic)
