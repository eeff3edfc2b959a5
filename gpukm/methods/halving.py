"""2-means on a sample, on the host. Two centres are parted by a plane, so all the restarts share one product."""

from typing import Any, NamedTuple

import numpy as np

from gpukm.randomness import Stream
from gpukm.settings import Settings
from gpukm.sources import Array

SHARED_UPDATES = 6
"""After so many, only the best restart goes on."""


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
        first = self._drawn(values, np.tile(weights, (int(settings.n_init), 1)))
        gaps = (squares - 2 * first @ values.T + np.einsum("ij,ij->i", first, first)[:, None]).clip(0)
        second, total = (
            self._drawn(values, weights * (gaps if settings.init == "k-means++" else gaps > 0)),
            weights @ values,
        )
        for update in range(1, settings.max_iter + 1):
            across, centres = second - first, np.array([first, second])
            sides = across @ values.T > np.einsum("ij,ij->i", across, first + second)[:, None] / 2
            pulls = sides * weights
            sums, weight = pulls @ values, pulls.sum(axis=1, keepdims=True)
            rest = part.weight - weight
            means = (total - sums) / np.where(rest > 0, rest, np.inf), sums / np.where(weight > 0, weight, np.inf)
            shifts, (first, second) = ((means[0] - first) ** 2 + (means[1] - second) ** 2).sum(axis=1), means
            has_settled = (
                shifts.max() <= settings.tol * part.sse / part.weight / values.shape[1] or update == settings.max_iter
            )
            if len(first) > 1 and (has_settled or update == SHARED_UPDATES):
                best = [(weight * rest * (second - first) ** 2).sum(axis=1).argmax()]
                first, second, sides, centres = first[best], second[best], sides[best], centres[:, best]
            if has_settled:
                break
        self.n_iter = max(self.n_iter, update)
        return [sides[0], *(origin + centres[:, 0])]

    def _drawn(self, values: Any, chances: Array) -> Array:
        """A row for each row of chances."""
        ends = chances.cumsum(axis=1)
        rows = values[(ends > self._rng.random((len(ends), 1)) * ends[:, -1:]).argmax(axis=1)]
        return rows if isinstance(rows, np.ndarray) else rows.toarray()
