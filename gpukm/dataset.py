"""All the rows of a job, and the passes over them that need no memory of earlier ones."""

import math
import threading
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from gpukm import checks, resources, sums
from gpukm.backends.cpu import CpuBackend
from gpukm.backends.seam import Backend, Extent, Index
from gpukm.randomness import Stream
from gpukm.sources import Array, Block, Source, Space

Labeller = Callable[[Block], Array]


class Dataset:
    """A source, read once and checked, on a backend. Centres are float64 arrays that hold values of the space's dtype.

    In the cosine space a row of zeros is *blank*: it has no direction, so it gets label 0 and pulls on no centre.
    """

    def __init__(self, source: Source, space: Space, k: int, backend: Backend, reserved: int = 0) -> None:
        self.source, self.space, self.backend, self.host = source, space, backend, CpuBackend()
        self.reducer, self.n, self.d = source.reducer, source.total, source.shape[1]
        self._term_grid = sums.covering(sums.LOWEST_UNIT, 1024, self.n)
        self.variance: float | None = None
        """The mean variance of the columns, once a partition has counted it."""
        self._measure(self._read(k, reserved))
        if resources.memory_limit() and (more_words := len(self.grid.units) - sums.USUAL_WORDS) > 0:
            del self.index
            self._read(k, reserved + (self.threads + 1) * 9 * k * more_words * (self.d + 8))

    def _read(self, k: int, reserved: int) -> list[Extent]:
        self.index: Index = self.backend.index(self.source.for_planning(), self.space, k, reserved)
        self.threads = min(self.backend.threads, len(self.index.blocks))
        self._blanks: dict[int, Array] = {}
        return self.each(self._survey)

    def _measure(self, extents: list[Extent]) -> None:
        """Size the sums for all the processes' rows."""
        own = [
            (*extent, *_weight_range(block), bool(self._blanks))
            for extent, block in zip(extents, self.index.blocks, strict=False)
        ]
        found = self.reducer.merge(own, lambda first, second: _ends(first + second))
        smallest, largest, digits, lightest, heaviest, blanks = zip(*found, strict=True)
        self.largest, self.heaviest, self.has_blanks = max(largest), max(heaviest), any(blanks)
        checks.check_weighs(self.heaviest)
        checks.check_total(self.largest, self.d, self.n * self.heaviest)
        # A term is a weight times a value, or times the 1 that stands for the weight's own column.
        least, most = min(*smallest, 1.0), max(self.largest, 1.0)
        if self.heaviest == min(lightest) == 1:
            lowest = min(0, _exponent(least) - max(digits))
        else:
            lowest = _exponent(least) + _exponent(min(*lightest, 1.0)) - 54
        self.grid = sums.covering(lowest, _exponent(most * self.heaviest) + 1, self.n)

    def each[T](self, function: Callable[[Block], T]) -> list[T]:
        return self.index.each(function) if self.source.shape[0] else []

    def summed(self, words: Array) -> Array:
        """Over all the processes, as the backend's array."""
        return words if self.reducer.size == 1 else self.backend.own(self.reducer.sum(np.asarray(words)))

    def lots(self, stream: Stream, block: Block) -> Array:
        """Each row's number in a stream."""
        return self.backend.uniforms(stream.key, block._replace(start=self.source.first + block.start))

    def random_labels(self, k: int, stream: Stream) -> Labeller:
        return lambda block: np.minimum(self.lots(stream, block) * k, k - 1).astype(np.int32)

    def _survey(self, block: Block) -> Extent:
        extent = self.index.prepare(block)
        if self.space.cosine and len(blank := self.backend.blank_rows(block.values, self.space)):
            self._blanks[block.start] = blank
        return extent

    def pull(self, block: Block) -> Array | None:
        """The weights with which the block's rows pull on centres, or None if all are 1."""
        if block.start not in self._blanks:
            return block.weights
        weights = self.backend.ones(len(block.values)) if block.weights is None else block.weights.copy()
        weights[self._blanks[block.start]] = 0
        return weights

    def weighted(self, block: Block, values: Array) -> Array:
        """Values for the block's rows, times their pull as a share of the heaviest."""
        pull = self.pull(block)
        return (
            values if pull is None and self.heaviest == 1 else values * ((1 if pull is None else pull) / self.heaviest)
        )

    def with_blanks(self, block: Block, labels: Array) -> Array:
        if block.start in self._blanks:
            labels[self._blanks[block.start]] = 0
        return labels

    def rows(self, block: Block) -> Array:
        return self.backend.convert(block.values, self.space)

    def points(self, rows: Array) -> Array:
        """The rows with these numbers, in the space, as float64."""
        return self.host.convert(self.source.fetch(rows).values, self.space).astype(np.float64)

    def as_centres(self, points: Array) -> Array:
        """Any points of the space, given unit length and rounded as centres are."""
        points, limit = self.host.convert(points, self.space.unscaled), np.finfo(self.space.dtype).max
        if points.dtype != np.float32:
            points = points.clip(-limit, limit).astype(self.space.dtype, copy=False)
        return points.astype(np.float64, copy=False)

    def given_centres(self, init: Any, k: int) -> Array:
        """A user's starting centres, in the data's own units, checked."""
        points = checks.starting_centres(init, k, self.d)
        largest = self.host.largest(self.host.convert(points, self.space))
        checks.check_values(Block(0, points, None), largest, "init")
        if self.space.cosine:
            if len(blank := self.host.blank_rows(points, self.space)):
                raise ValueError(f"init row {blank[0]} is all zeros, so it has no direction for metric='cosine'")
        elif largest > float(np.finfo(self.space.dtype).max):
            raise ValueError(f"init has a value of {largest:.3g}, which overflows the float32 centres of float32 data")
        else:
            checks.check_total(largest, self.d, self.n * self.heaviest)
        return self.as_centres(self.host.convert(points, self.space._replace(cosine=False)))

    def residuals(self, block: Block, centres: Array, labels: Array) -> Array:
        return self.backend.residuals(self.rows(block), centres, labels)

    def sums(self, k: int, label: Labeller) -> Array:
        """The words of each cluster's exact sum of rows, on the host."""
        backend = self.backend
        tally = backend.new_sums(k, self.d, self.grid, self.threads)
        self.each(
            lambda block: tally.add(backend.add_rows, self.rows(block), self.pull(block), label(block), self.grid)
        )
        return self.reducer.sum(np.asarray(tally.total()))

    def totals(self, k: int, terms: Callable[[Block], tuple[Array, Array]]) -> "Totals":
        """Sum each block's (non-negative terms, labels) by label."""
        tally = self.backend.new_totals(k, self._term_grid, self.threads)
        self.each(lambda block: tally.add(self.backend.add_terms, *terms(block), self._term_grid))
        return Totals(self.reducer.sum(np.asarray(tally.total()).sum(axis=0)), self._term_grid)

    def pulled_totals(self, k: int, label: Labeller, measure: Callable[[Block, Array], Array]) -> "Totals":
        """Sum, for each cluster, a non-negative measure(block, labels) of its rows times their pull."""

        def terms(block: Block) -> tuple[Array, Array]:
            labels = label(block)
            return _times(measure(block, labels), self.pull(block)), labels

        return self.totals(k, terms)

    def sse(self, centres: Array, label: Labeller) -> Fraction:
        def terms(block: Block) -> tuple[Array, Array]:
            return _times(self.residuals(block, centres, label(block)), block.weights), self.all_in_one(block)

        return self.totals(1, terms).total

    def all_in_one(self, block: Block) -> Array:
        return self.backend.zero_labels(len(block.values))

    def quotients(self, words: Array, single: bool) -> Array:
        """Each sum of rows over its weight, correctly rounded, or NaN where it has no weight."""
        means, undecided = self.host.divide(words, self.d, self.grid, single)
        for j in np.flatnonzero(np.isnan(means).any(axis=1)) if undecided else ():
            weight = self.grid.value(words[j, :, self.d])
            for column in np.flatnonzero(np.isnan(means[j])) if weight else ():
                means[j, column] = sums.rounded(self.grid.value(words[j, :, column]) / weight, single)
        return means

    def means(self, words: Array, fallback: Array) -> Array:
        """The centres that these sums give, and `fallback` where they have no weight or no direction."""
        means = self.quotients(words, self.space.single and not self.space.cosine)
        vacant = np.isnan(means[:, 0])
        if self.space.cosine:
            vacant |= ~means.any(axis=1)
            means = self.as_centres(means)
        means[vacant] = fallback[vacant]
        return means

    def top(self, m: int, keys: Callable[[Block, float], Array]) -> tuple[Array, Array]:
        """The numbers and keys of the m rows with the greatest positive keys, unordered. Ties go to earlier rows.

        keys(block, floor) may give 0 for any key below the floor.
        """
        lock, leaders, floor = threading.Lock(), (np.empty(0, np.int64), np.empty(0)), math.ulp(0)

        def offer(block: Block) -> None:
            nonlocal leaders, floor
            rows, values = self.backend.leaders(keys(block, floor), m, floor)
            with lock:
                leaders = _greatest(m, [leaders, (rows + (self.source.first + block.start), values)])
                if len(leaders[0]) == m:
                    floor = leaders[1].min()

        self.each(offer)
        return self.reducer.merge(leaders, lambda *both: _greatest(m, list(both)))


class Totals:
    """An exact sum for each cluster."""

    def __init__(self, words: Array, grid: sums.Grid) -> None:
        self._words, self._grid = words, grid
        self.total: Fraction = grid.value(words.sum(axis=0))

    def by_cluster(self) -> Array:
        return self._grid.floats(self._words)


def collect(index: Index, function: Callable[[Block], Array], out: Array) -> Array:
    """Fill `out` with a function's result for each row."""

    def fill(block: Block) -> None:
        out[block.start : block.stop] = function(block)

    if len(out):
        index.each(fill)
    return out


def _times(values: Array, weights: Array | None) -> Array:
    return values if weights is None else values * weights


def _weight_range(block: Block) -> tuple[float, float]:
    """The lightest positive weight, and the heaviest."""
    if block.weights is None:
        return 1.0, 1.0
    return float(block.weights.min(initial=math.inf, where=block.weights > 0)), float(block.weights.max())


def _ends(surveys: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    """Two that have the same least and greatest of each field."""
    return [tuple(map(end, zip(*surveys, strict=True))) for end in (min, max)] if surveys else []


def _exponent(value: float) -> int:
    return math.frexp(value)[1]


def _greatest(m: int, lists: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    rows, keys = (np.concatenate(parts) for parts in zip(*lists, strict=True))
    if len(keys) <= m:
        return rows, keys
    cut = np.partition(keys, -m)[-m]
    above, tied = np.flatnonzero(keys > cut), np.flatnonzero(keys == cut)
    kept = np.concatenate([above, tied[np.argsort(rows[tied])[: m - len(above)]]])
    return rows[kept], keys[kept]
