"""The two halves of Lloyd's algorithm, as reductions over blocks."""

import numpy as np

from gpukm.dataset import Dataset, Totals, collect
from gpukm.sources import Array, Block


class Partition:
    """The rows, divided among k centres. Its bounds and sums are caches: only the centres decide what it returns."""

    def __init__(self, data: Dataset, centres: Array) -> None:
        self.data, self.centres = data, centres
        self._tracker = data.backend.tracker(data.index, centres)
        self._sums = data.backend.new_sums(len(centres), data.d, data.grid, data.threads)
        self.assign(centres)

    def assign(self, centres: Array) -> None:
        """Give each row to its nearest centre."""
        data, tracker = self.data, self._tracker
        self.centres = centres
        tracker.aim(centres)
        moved = data.each(lambda block: tracker.assign(block, data.pull(block), data.grid, self._sums))
        self.n_moved: int = sum(data.reducer.gather(sum(moved)))
        self._words = data.reducer.sum(self._sums.total())

    def means(self) -> Array:
        """Each cluster's weighted mean. Empty clusters take the rows that lie farthest from their centres."""
        data, words = self.data, self._words
        occupied = words[:, :, data.d].any(axis=1)
        if occupied.all():
            return data.means(words, self.centres)

        empty = np.flatnonzero(~occupied).astype(np.int32)
        rows, distances = data.top(len(empty), self._reach)
        if len(rows):
            taken = data.source.take(rows[np.lexsort((rows, -distances))])
            points, words = data.rows(taken), words.copy()
            before = data.backend.distances(points, self.centres).argmin(axis=1).astype(np.int32)
            data.backend.move_rows(points, taken.weights, before, empty[: len(rows)], data.grid, words)
        return data.means(words, self.centres)

    def _reach(self, block: Block) -> Array:
        """How far each row lies from its centre, or 0 if it has no pull."""
        distances, pull = self.data.residuals(block, self.centres, self.labels(block)), self.data.pull(block)
        return distances if pull is None else distances * (pull > 0)

    def labels(self, block: Block) -> Array:
        return self.data.with_blanks(block, self._tracker.labels(block))

    def errors(self) -> Totals:
        return self.data.errors(self.centres, self.labels)

    def all_labels(self, out: Array | None) -> Array:
        data = self.data
        return collect(data.index, self.labels, data.backend.xp.empty(data.n, np.int32) if out is None else out)

    def weights(self) -> Array:
        """Each cluster's total weight."""
        return self.data.grid.floats(self._words[:, :, self.data.d])

    def variance(self) -> float:
        """The weighted variance of the rows' columns, averaged over the columns."""
        data = self.data
        words = self._words.sum(axis=0, keepdims=True)
        weight = data.grid.value(words[0, :, data.d])
        mean = np.nan_to_num(data.quotients(words, single=False))
        scatter = data.errors(mean, lambda block: data.backend.xp.zeros(len(block.values), np.int32)).total
        return float(scatter / weight / data.d) if weight else 0.0
