"""2-means on a sample, on the host. Two centres are parted by a plane, so all the restarts share one product."""

from typing import Any, NamedTuple

import numpy as np

from gpukm.randomness import Stream
from gpukm.settings import Settings
from gpukm.sources import Array

SHARED_UPDATES, TRIED_ROWS = 6, 1024
"""The restarts make so many updates on about so many rows. Then the best goes on, with all."""


class Part(NamedTuple):
    rows: Array
    """Their numbers in the sample."""
    centre: Array
    """They are nearer to this than to the other half's."""
    weight: float
    sse: float


class Halver:
    def __init__(self, values: Any, weights: Array | None, settings: Settings, stream: Stream) -> None:
        """`values` is an array or a CSR matrix, of the dtype that products are to have."""
        self._values, self._settings, self._rng = values, settings, np.random.default_rng(stream.key)
        self._weights = np.ones(values.shape[0]) if weights is None else weights / weights.max()
        self._weights = self._weights.astype(values.dtype)
        self.whole, self.n_iter = self._part(np.flatnonzero(self._weights)), 1

    def _moved(self, rows: Array) -> tuple[Any, Array, Array]:
        """The rows less one of them, unless that would make them dense; that origin; and their squared lengths."""
        values = self._values[rows]
        if not isinstance(values, np.ndarray):
            return values, np.zeros(values.shape[1]), (values * values).sum(axis=1)
        values -= (origin := values[0].copy())
        return values, origin, np.einsum("ij,ij->i", values, values)

    def _part(self, rows: Array, centre: Array | None = None) -> Part:
        (values, origin, squares), weights = self._moved(rows), self._weights[rows]
        mean = weights @ values / (weight := weights.sum())
        sse = max(0.0, float(weights @ squares - weight * (mean @ mean)))
        return Part(rows, origin + mean if centre is None else centre, weight, sse)

    def halves(self, part: Part) -> list[Part]:
        """The second is empty if the rows are all the same."""
        sides, *centres = self._sides(part) if part.sse and len(part.rows) > 1 else [np.zeros(1, bool)]
        if sides.all() or not sides.any():
            return [part._replace(sse=0.0), Part(part.rows[:0], part.centre, 0.0, 0.0)]
        halves = [self._part(part.rows.compress(side), at) for side, at in zip((~sides, sides), centres, strict=True)]
        return halves[::-1] if sides[0] else halves  # Whichever restart won.

    def _sides(self, part: Part) -> list[Array]:
        """Whether each row is nearer the second of two centres, and those."""
        settings, (values, origin, squares), weights = self._settings, self._moved(part.rows), self._weights[part.rows]
        limit, tried = settings.tol * part.sse / part.weight / values.shape[1], np.arange(len(weights))
        if len(weights) > 2 * TRIED_ROWS:  # With the farthest, so that they are not all the same.
            tried = np.append(tried[:: len(weights) // TRIED_ROWS], squares.argmax())
        some, first = values[tried], self._drawn(values[tried], np.tile(weights[tried], (int(settings.n_init), 1)))
        gaps = (squares[tried] - 2 * first @ some.T + np.einsum("ij,ij->i", first, first)[:, None]).clip(0)
        second = self._drawn(some, weights[tried] * (gaps if settings.init == "k-means++" else gaps > 0))
        _, starts, gains = self._run(
            some, weights[tried], np.array([first, second]), min(SHARED_UPDATES, settings.max_iter), limit
        )
        sides, centres, _ = self._run(values, weights, starts[:, [gains.argmax()]], settings.max_iter, limit)
        return [sides[0], *(origin + centres[:, 0])]

    def _run(self, values: Any, weights: Array, means: Array, most: int, limit: float) -> tuple[Array, Array, Array]:
        """From pairs of centres [2][restarts][d]: each one's last sides, the centres that gave them, and their gain."""
        total, whole, updates = weights @ values, weights.sum(), 0
        while True:
            centres, across, updates = means, means[1] - means[0], updates + 1
            sides = across @ values.T > np.einsum("ij,kij->i", across, centres)[:, None] / 2
            pulls = sides * weights
            sums, weight = pulls @ values, pulls.sum(axis=1, keepdims=True)
            shares = np.array([whole - weight, weight])
            means = np.array([total - sums, sums]) / np.where(shares > 0, shares, np.inf)
            if updates == most or ((means - centres) ** 2).sum(axis=(0, 2)).max() <= limit:
                self.n_iter = max(self.n_iter, updates)
                return sides, centres, (shares[0] * shares[1] * (means[1] - means[0]) ** 2).sum(axis=1)

    def _drawn(self, values: Any, chances: Array) -> Array:
        """A row for each row of chances."""
        ends = chances.cumsum(axis=1)
        rows = values[(ends > self._rng.random((len(ends), 1)) * ends[:, -1:]).argmax(axis=1)]
        return rows if isinstance(rows, np.ndarray) else rows.toarray()
