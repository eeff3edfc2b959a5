"""The two halves of Lloyd's algorithm, as reductions over blocks."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from gpukm.backends.seam import Effort, Stops, Update
from gpukm.dataset import Dataset, Totals, collect
from gpukm.sources import Array, Block


class Solution(NamedTuple):
    centres: Array
    weights: Array
    errors: Array
    """Each cluster's SSE."""
    sse: Fraction


class Partition:
    """The rows, divided among k centres. Its bounds and sums are caches: only the centres decide what it returns."""

    n_moved: int
    """The rows that changed cluster in the last pass."""
    _centres: Array
    _words: Array
    _update: Update | None

    def __init__(self, data: Dataset, centres: Array) -> None:
        self.data = data
        self.refilled = False
        """Whether the last update moved rows into empty clusters."""
        self._tracker = data.backend.tracker(data.index, centres)
        self._sums = data.backend.new_sums(len(centres), data.d, data.grid, data.threads)
        self.assign(centres)

    @property
    def centres(self) -> Array:
        self._centres = np.asarray(self._centres)
        return self._centres

    def assign(self, centres: Array) -> None:
        """Give each row to its nearest centre."""
        self.assign_together({self: centres})

    @staticmethod
    def assign_together(aims: "dict[Partition, Array]") -> None:
        """The same for several partitions of the same rows, in one pass over them."""
        for partition, centres in aims.items():
            data, partition._centres = partition.data, centres
            partition._tracker.aim(centres)

        def assign(block: Block) -> None:
            pull = data.pull(block)
            for partition in aims:
                partition._tracker.assign(block, pull, data.grid, partition._sums)

        data.each(assign)
        for partition in aims:
            partition._words = data.summed(partition._sums.total())
            moved, partition._update = partition._tracker.conclude(partition._words, data.grid)
            partition.n_moved = int(data.reducer.sum(moved))

    def stays(self, update: Update) -> bool:
        """Whether an update leaves the centres as they are. If so it counts as made, and needs no pass."""
        if update.shifts.any() or not np.array_equal(np.asarray(update.centres), self.centres):
            return False
        self.n_moved = 0
        return True

    def hurry(self, stops: Stops) -> int:
        """Let the backend make updates that need no care, and count them. See `Tracker.hurry`."""
        data = self.data
        if data.space.cosine or data.reducer.size > 1:
            return 0
        if found := self._tracker.hurry(data.grid, self._sums, stops):
            _, self._centres, self.n_moved, self._update = found
        return found.updates if found else 0

    def update(self) -> Update:
        """Each cluster's weighted mean. Empty clusters take the rows that lie farthest from their centres."""
        self.refilled = False
        if self._update:
            return self._update
        data, words = self.data, np.asarray(self._words)
        occupied = words[:, :, data.d].any(axis=1)
        means = data.means(words if occupied.all() else self._refilled(words, occupied), self.centres)
        return Update(means, data.host.residuals(means, self.centres, np.arange(len(means), dtype=np.int32)))

    def means(self) -> Array:
        """Each cluster's weighted mean, or its centre if it is empty."""
        return self.data.means(np.asarray(self._words), self.centres)

    def _refilled(self, words: Array, occupied: Array) -> Array:
        data, empty = self.data, np.flatnonzero(~occupied).astype(np.int32)
        rows, distances = data.top(len(empty), self._reach)
        if len(rows):
            self.refilled = True
            taken = data.source.fetch(rows[np.lexsort((rows, -distances))])
            points, words = data.host.convert(taken.values, data.space), words.copy()
            own = data.backend.convert(data.backend.own(taken.values), data.space)
            before = np.asarray(data.backend.distances(own, self.centres)).argmin(axis=1).astype(np.int32)
            data.host.add_rows(points, taken.weights, empty[: len(rows)], data.grid, words, before)
        return words

    def _reach(self, block: Block, floor: float) -> Array:
        """How far each row lies from its centre, or 0 if it has no pull or is known to lie nearer than `floor`."""
        data, labels, pull = self.data, self.labels(block), self.data.pull(block)
        if (rows := self._tracker.remote(block, floor)) is None:
            distances = data.residuals(block, self.centres, labels)
        else:
            distances = np.zeros(len(labels))
            distances[rows] = data.residuals(block._replace(values=block.values[rows]), self.centres, labels[rows])
        return distances if pull is None else distances * (pull > 0)

    def labels(self, block: Block) -> Array:
        return self.data.with_blanks(block, self._tracker.labels(block))

    def effort(self) -> Effort:
        return self._tracker.effort()

    def errors(self) -> Totals:
        """Each cluster's SSE, over the rows that pull on its centre."""
        data, centres = self.data, self.centres
        return data.pulled_totals(
            len(centres), self.labels, lambda block, labels: data.residuals(block, centres, labels)
        )

    def solution(self) -> Solution:
        errors = self.errors()
        return Solution(self.centres, self.weights(), errors.by_cluster(), errors.total)

    def outcome(self) -> Solution:
        """The solution, with an SSE that counts the blank rows too."""
        return self.solution()._replace(sse=self.sse()) if self.data.has_blanks else self.solution()

    def sse(self) -> Fraction:
        return self.data.sse(self.centres, self.labels)

    def all_labels(self, out: Array | None) -> Array:
        index = self.data.index
        return collect(index, self.labels, index.empty(self.data.source.shape[:1], np.int32) if out is None else out)

    def weights(self) -> Array:
        """Each cluster's total weight."""
        return self.data.grid.floats(np.asarray(self._words[..., self.data.d]))

    def variance(self) -> float:
        """The weighted variance of the rows' columns, averaged over the columns."""
        data = self.data
        if data.variance is None:
            words = np.asarray(self._words).sum(axis=0, keepdims=True)
            weight = data.grid.value(words[0, :, data.d])
            mean = np.nan_to_num(data.quotients(words, single=False))
            data.variance = float(data.sse(mean, data.all_in_one) / weight / data.d) if weight else 0.0
        return data.variance
