"""Rows with few columns, which are searched as they are, with no codes."""

import functools
from collections.abc import Callable

import numpy as np

from gpukm import checks
from gpukm.backends.cpu import blocks, hurrying
from gpukm.backends.cpu.blocks import aligned, aligned_zeros, counting, padded
from gpukm.backends.cpu.codes import Coded
from gpukm.backends.cpu.geometry import slot_order
from gpukm.backends.cpu.index import CpuIndex
from gpukm.backends.cpu.plan import ring_levels
from gpukm.backends.cpu.tracker import SlotTracker
from gpukm.backends.seam import Effort, Extent
from gpukm.sources import Array, Block
from gpukm_kernels.cpu import atlas, coding, copying, lloyd, narrow
from gpukm_kernels.cpu.records import TILE, Atlas, Frame, Sheet, Workspace


class Chart:
    """The atlas of k centres that move, in slots that do not."""

    def __init__(self, centres: Array, frame: Frame, n: int) -> None:
        (k, d), self.frame = centres.shape, frame
        tiles, levels = -(-k // TILE), ring_levels(n, *centres.shape)
        self.atlas = Atlas(
            centres,
            labels=slot_order(centres, TILE) if levels or k > narrow.MOST_MET else counting(k),
            points=aligned((tiles, d, TILE), np.float32),
            boxes=np.zeros((-(-tiles // TILE), d, 2, TILE), np.float32),
            rings=aligned((levels, k, d, TILE), np.float32),
            members=aligned((levels, k, TILE), np.int32),
            margins=aligned((levels, k, TILE), np.float32),
            clock=np.zeros(2),
        )

    def aim(self, centres: Array) -> None:
        previous, self.atlas = self.atlas.centres, self.atlas._replace(centres=centres)
        atlas.place(self.frame, self.atlas, previous, scratch := self.scratch())
        atlas.surround(self.atlas, scratch, 0, len(centres))

    def scratch(self) -> Array:
        return np.empty(atlas.charting_scratch(*self.atlas.centres.shape), np.int32)

    def sheet(self) -> Sheet:
        tiles, d, _ = self.atlas.points.shape
        leases = narrow.CHUNK_ROWS * d + TILE
        turned = leases + narrow.CHUNK_ROWS
        floats = aligned_zeros((turned + padded(d, 4) * narrow.LANES,), np.float32)
        return Sheet(floats[:leases], floats[turned:], floats[leases:turned], np.empty(tiles + 2 * TILE, np.int32))

    def assign(self, rows: Array, slots: Array, leases: Array, work: Workspace, moved: int) -> Array:
        """Put each row's nearest slot in `slots`, and return the rows where it changed."""
        return work.movers[: narrow.assign(rows, self.frame, self.atlas, slots, leases, work, self.sheet(), moved)]


class NarrowIndex(CpuIndex):
    """Rows that have to be converted are kept so, in the memory that codes would take."""

    @functools.cached_property
    def repeating_frame(self) -> Frame:
        return self.frame._replace(origin=np.tile(self.frame.origin[: self.d], TILE))

    def prepare(self, block: Block) -> Extent:
        if not self.space.changes_rows:
            block = self._kept(block)
        rows = blocks.convert(block.values, self.space)
        if self.space.changes_rows and block.stop <= self.caches.copied_rows:
            self._room(block, rows.dtype)[:] = rows
        return self._checked(block, rows, *coding.survey(rows))

    def rows(self, block: Block) -> Array:
        is_kept = self._copy is not None and block.stop <= len(self._copy)
        return (
            blocks.frozen(self._copy[block.start : block.stop]) if is_kept else blocks.convert(block.values, self.space)
        )

    @functools.cached_property
    def all_rows(self) -> Array:
        return blocks.frozen(self._held_rows)

    def coded(self, block: Block) -> Coded:
        """Only seeding wants codes."""
        return self._coded.get(block.start) or self._code(block)[0]

    def _labeller(self, centres: Array) -> Callable[[Block], Array]:
        chart = Chart(centres, self.repeating_frame, self.n)
        chart.aim(centres)

        def label(block: Block) -> Array:
            rows = self.rows(block)
            checks.check_values(block, coding.survey(rows)[1])
            slots = np.empty(padded(len(rows), TILE), np.int32)
            with self.scratch() as work:
                chart.assign(rows, slots, np.empty(0, np.float32), work, moved=-1)
            copying.look_up(chart.atlas.labels, slots, labels := slots[: len(rows)])
            return labels

        return label


class NarrowTracker(SlotTracker):
    """See `gpukm.backends.seam.Tracker`."""

    _index: NarrowIndex

    def __init__(self, index: NarrowIndex, centres: Array) -> None:
        self._chart = Chart(centres, index.repeating_frame, index.n)
        super().__init__(index, self._chart.atlas.labels)
        self._leases = np.zeros(index.padded_rows * index.caches.groups, np.float32)

    def aim(self, centres: Array) -> None:
        super().aim(centres)
        self._chart.aim(centres)

    def _search(self, block: Block, slots: Array, work: Workspace, first: bool) -> tuple[Array, Array, Array]:
        rows, leases = self._index.rows(block), self._leases[self._index.spans[block.start]]
        movers = self._chart.assign(rows, slots, leases, work, -1 if first else self._moved[block.start])
        return rows, movers, movers

    def remote(self, block: Block, squared: float) -> None:
        """All are measured."""

    def _way(self) -> hurrying.Way:
        chart = self._chart

        def for_thread(means: Array) -> lloyd.Charting:
            return lloyd.Charting(chart.atlas._replace(centres=means), self._leases, chart.scratch(), chart.sheet())

        return hurrying.Way(lloyd.hurry_by_atlas, chart.atlas.centres, chart.frame, TILE, for_thread)

    def _hurried(self, centres: Array, findings: Array) -> None:
        self._chart.atlas = self._chart.atlas._replace(centres=centres)

    def effort(self) -> Effort:
        """Without the rows that need more than their first ring."""
        index, (levels, k, d, _) = self._index, self._chart.atlas.rings.shape
        return Effort(index.n * (TILE if levels else k) * d, index.n * (d * index.rows(index.blocks[0]).itemsize + 8))
