"""Splitting parts of a sample in two, on the host."""

import sys
from typing import NamedTuple

import numpy as np

from gpukm import pool, resources
from gpukm.backends.cpu import blocks
from gpukm.randomness import Stream
from gpukm.settings import Settings
from gpukm.sources import PLAIN, Array
from gpukm.sparse import SparseRows
from gpukm_kernels.cpu import halves

TRIED_UPDATES, TRIED_ROWS = 6, 1024
"""The restarts make so many updates on about so many rows. Then the best goes on, with all."""
THREAD_VALUES, ROW_OVERHEAD = 1 << 15, 32
"""The fewest values whose restarts repay waking a thread, where a row's bookkeeping counts as the second number."""


class Part(NamedTuple):
    rows: Array
    """Their numbers in the sample."""
    centre: Array
    """They are nearer to this than to the other half's."""
    weight: float
    sse: float
    farthest: int = 0
    """From the first of them."""


class Halver:
    def __init__(self, values: Array, weights: Array | None, settings: Settings, stream: Stream) -> None:
        (n, d), self._settings, self._rng = values.shape, settings, np.random.default_rng(stream.key)
        if isinstance(values, SparseRows):
            flat, columns, starts = blocks.convert(values.data[None], PLAIN), values.columns, values.starts
            self._origins = np.broadcast_to(0.0, (n, d))
        else:
            flat, columns, starts = blocks.convert(values, PLAIN), np.empty(0, np.int32), np.empty(0, np.int64)
            self._origins = flat
        weights = np.ones(n) if weights is None else weights / weights.max()
        self._d, self._width, self._threads = d, blocks.padded(d, halves.SPARE), resources.thread_count()
        own = blocks.frozen(columns), blocks.frozen(starts), weights, d, np.zeros(self._width)
        self._sample, self._origin = halves.Sample(flat.reshape(-1), *own), own[-1][:d]
        self.whole, self.n_iter = self._part(np.flatnonzero(weights)), 1

    def _part(self, rows: Array, centre: Array | None = None) -> Part:
        points, self._origin[:] = np.empty((2, self._width)), self._origins[rows[0]]
        figures = halves.describe(self._sample, rows, points, np.empty(len(rows)))
        return Part(rows, self._origin + points[0, : self._d] if centre is None else centre, *figures)

    def halves(self, part: Part) -> list[Part]:
        """The second is empty if the rows are all the same."""
        settings, sides = self._settings, np.zeros(len(part.rows), bool)
        if part.sse:
            self._origin[:], scratch = self._origins[part.rows[0]], np.empty((3, self._width))
            limit = float(settings.tol) * part.sse / part.weight / self._d
            centres, most = self._best_start(part, limit), min(int(settings.max_iter), sys.maxsize)
            updates, _ = halves.settle(self._sample, part.rows, most, limit, centres, sides, scratch)
            centres, self.n_iter = self._origin + centres[:, : self._d], max(self.n_iter, updates)
        if not 0 < np.count_nonzero(sides) < len(sides):
            return [part._replace(sse=0.0), Part(part.rows[:0], part.centre, 0.0, 0.0)]
        found = [self._part(part.rows.compress(side), at) for side, at in zip((~sides, sides), centres, strict=True)]
        return found[::-1] if sides[0] else found  # Whichever restart won.

    def _best_start(self, part: Part, limit: float) -> Array:
        settings, rows, count = self._settings, part.rows, int(self._settings.n_init)
        if len(rows) > 2 * TRIED_ROWS:  # With the farthest, so that they are not all the same.
            rows = np.append(rows[:: len(rows) // TRIED_ROWS], part.farthest)
        lots, centres, gains = self._rng.random((count, 2)), np.empty((count, 2, self._width)), np.empty(count)
        orders = settings.init == "k-means++", min(TRIED_UPDATES, int(settings.max_iter)), limit

        def restart(runs: slice) -> None:
            scratch = np.empty(len(rows)), np.empty(len(rows), bool), np.empty((3, self._width))
            halves.restart(self._sample, rows, lots[runs], *orders, centres[runs], gains[runs], *scratch)

        threads = min(self._threads, count, 1 + len(rows) * (self._d + ROW_OVERHEAD) // THREAD_VALUES)
        pool.each(
            restart, [slice(count * at // threads, count * (at + 1) // threads) for at in range(threads)], threads
        )
        return centres[gains.argmax()]
