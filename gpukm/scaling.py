"""Fitting the map that each column goes through. Its table is what `scalar/mapping.py` describes.

Every figure comes from exact sums or from order statistics, so the map has the same bits however the rows are divided.
"""

import functools
from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from gpukm import checks, resources, sums
from gpukm.backends.cpu import CpuBackend
from gpukm.lazy import LazyRows, Part
from gpukm.randomness import Stream
from gpukm.settings import Settings
from gpukm.sources import PLAIN, Array, Block, Source, Space
from gpukm.sparse import SparseRows
from gpukm_kernels.scalar.mapping import FIELDS, HIGH, LOGGED, LOW, OFFSET, SPREAD

BLOCK_VALUES = 1 << 18
SAMPLE_ROWS, SAMPLE_VALUES, FEWEST_SAMPLE_ROWS = 1 << 16, 1 << 21, 1 << 10
"""The rows that "auto" takes its percentiles from."""
SKEW = 3.5
"""A column is heavily skewed if its 99th percentile is this many times as far from its median as its first is.
That is a log-normal column's ratio at a skewness of 2."""
SHARES = (0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99)
NORMAL_SLIP, NORMAL_REACH = 0.35, 7
"""In standard deviations: how near a normal column's percentiles are to the normal's, and its farthest value."""
CLIPS = -1.0, 2.0
_NORMAL = np.array([round(NormalDist().inv_cdf(share), 4) for share in SHARES])[:, None]


def space_for(source: Source, settings: Settings) -> Space:
    if settings.scale and isinstance(source.values, SparseRows):
        raise ValueError("scaling would make sparse rows dense: scale them beforehand, as with MaxAbsScaler")
    table = None if settings.scale is None else _Columns(source).fit(settings.scale)
    return Space.of(source.dtype, settings.metric, table)


def fixed_sample(source: Source) -> Block:
    """The same rows for any seed."""
    return source.sample(max(FEWEST_SAMPLE_ROWS, min(SAMPLE_ROWS, SAMPLE_VALUES // source.shape[1])), Stream(0).read)


def identity(d: int) -> Array:
    table = np.zeros((FIELDS, d))
    table[SPREAD], table[LOW], table[HIGH] = 1, -np.inf, np.inf
    return table


def clips(table: Array | None) -> bool:
    return table is not None and bool(np.isfinite(table[LOW]).any())


def unclipped(table: Array | None) -> Array | None:
    if table is not None:
        table = table.copy()
        table[LOW], table[HIGH] = -np.inf, np.inf
    return table


def applied(table: Array | None, values: Array) -> Array:
    """Rows under the map, as they are read."""
    if table is None:
        return values

    def read(start: int, stop: int) -> Array:
        checks.largest_in(block := Block(start, np.asarray(values[start:stop]), None))
        return _mapped(block.values, table)

    return LazyRows([Part(len(values), read)], values.shape[1], np.float64)


def redo(table: Array, centres: Array) -> Array:
    """Centres in the original units, as centres of the scaled space."""
    if centres.shape[1] != table.shape[1]:
        raise ValueError(f"cluster_centers_ has {centres.shape[1]} columns, but the model has {table.shape[1]}")
    return _mapped(centres, table).astype(Space.of(centres.dtype, "").dtype)


def undo(table: Array | None, centres: Array) -> Array:
    """Centres of the scaled space, in the original units."""
    if table is None:
        return centres
    values, logged = centres * table[SPREAD] + table[OFFSET], table[LOGGED] > 0
    values[:, logged] = np.copysign(np.expm1(np.abs(values[:, logged])), values[:, logged])
    return values.astype(centres.dtype)


def describe(name: str, table: Array, columns: list[str]) -> str:
    """What the `scale=` with this name has done, in words."""
    step = "the least and greatest values became 0 and 1" if name == "minmax" else "the columns were standardised"
    if clips(table):
        step = "the 1st and 99th percentiles became 0 and 1, and values were clipped to [-1, 2]"
    logged = ", ".join(column for column, flag in zip(columns, table[LOGGED], strict=True) if flag)
    return f"ln(1 + x) was taken of {logged}; then {step}" if logged else step


def _beyond(table: Array, values: Array) -> Array:
    """Which cells the map clips."""
    mapped = _mapped(values, unclipped(table))
    return (mapped < table[LOW]) | (mapped > table[HIGH])


def _may_clip(table: Array, values: Array) -> Array:
    """The numbers of the rows that come near the bounds, found in the original units."""
    inside = undo(table, np.array([[CLIPS[0]], [CLIPS[1]]]) * np.full(table.shape[1], 0.999))
    ends = CpuBackend().column_ends(_mapped(values, None), None)
    if ends is not None and (-ends[0] >= inside[0]).all() and (ends[1] <= inside[1]).all():
        return np.empty(0, np.int64)
    return np.unique(np.flatnonzero((values < inside[0]) | (values > inside[1])) // table.shape[1])


def is_clipped(table: Array | None, values: Array) -> Array:
    """For each row."""
    found = np.zeros(len(values), bool)
    if table is not None and clips(table):
        rows = Source(values)

        def mark(block: Block) -> Array:
            if len(near := _may_clip(table, block.values)):
                found[block.start + near] = _beyond(table, block.values[near]).any(axis=1)

        _Columns(rows).each(mark)
    return found


def count_clipped(table: Array, source: Source) -> Array:
    """For each column, the cells that the map clips."""

    def count(block: Block) -> Array:
        near = _may_clip(table, block.values)
        return _beyond(table, block.values[near]).sum(axis=0) if len(near) else 0

    return source.reducer.sum(sum(_Columns(source).each(count), np.zeros(source.shape[1], np.int64)))


def _mapped(values: Array, table: Array | None) -> Array:
    return CpuBackend().convert(values, PLAIN._replace(scaling=table))


class _Columns:
    """The statistics of a source's columns, over its rows of positive weight. They are counted on the host."""

    def __init__(self, source: Source) -> None:
        self._source, self._host, self._n, self._d = source, CpuBackend(), source.total, source.shape[1]
        values = min(BLOCK_VALUES, resources.memory_bound() // (64 * self._host.threads))
        self._blocks = source.blocks(max(1, values // self._d))

    def each(self, function: Callable[[Block], Array]) -> list[Array]:
        def on_host(block: Block) -> Array:
            return function(block._replace(values=np.asarray(block.values)))

        return list(map(on_host, self._blocks)) if self._source.on_device else self._host.each(on_host, self._blocks)

    def fit(self, name: str) -> Array:
        own = functools.reduce(np.maximum, self.each(self._extremes), np.full((3, self._d), -np.inf))
        lows, highs, (self._heaviest, *_) = self._source.reducer.merge(own, np.maximum)
        checks.check_weighs(self._heaviest)
        ends, table = np.array([-lows, highs]) + 0.0, identity(self._d)
        if name == "auto":
            marks = self._percentiles(ends)
            table[LOGGED] = (
                (ends[0] >= 0) & (marks[-1] - marks[3] > SKEW * (marks[3] - marks[0])) & (marks[-2] > marks[0])
            )
            marks, ends = _mapped(marks, table), _mapped(ends, table)
            if not _look_normal(marks, ends):
                low, high = np.where(marks[0] < marks[-1], marks[[0, -1]], ends)
                table[LOW], table[HIGH] = CLIPS
                return _with_steps(table, low, high - low)
        if name == "minmax":
            return _with_steps(table, ends[0], ends[1] - ends[0])
        return self._standardising(table, ends)

    def _extremes(self, block: Block) -> Array:
        """Minus each column's least value, its greatest, and in a third row the heaviest weight."""
        ends = self._host.column_ends(self._host.convert(block.values, PLAIN), block.weights)
        if ends is None or not ends.max() < checks.LARGEST_SUM**0.25:
            checks.largest_in(block)
        assert ends is not None
        return np.vstack([ends, np.full(self._d, 1.0 if block.weights is None else block.weights.max())])

    def _percentiles(self, ends: Array) -> Array:
        _, values, weights = fixed_sample(self._source)
        if weights is not None and not weights.any():
            values, weights = ends, None
        groups = (self._host.convert(values[:, first : first + 16], PLAIN) for first in range(0, self._d, 16))
        if weights is None:  # The same values, several times sooner.
            places = np.quantile(np.arange(len(values)), SHARES, method="inverted_cdf").astype(int)
            marks = [np.sort(np.ascontiguousarray(group.T))[:, places].T for group in groups]
        else:
            marks = [np.quantile(group, SHARES, axis=0, method="inverted_cdf", weights=weights) for group in groups]
        return np.concatenate(marks, axis=1, dtype=np.float64) + 0.0

    def _standardising(self, table: Array, ends: Array) -> Array:
        """Terms are brought below 1 by powers of two, so that one grid serves columns of any size."""
        size = np.ldexp(1.0, np.frexp(np.abs(ends).max(axis=0))[1])
        mean = (self._means(_with_steps(table, 0, size), squared=False) * size).clip(*ends)
        reach = np.ldexp(1.0, np.frexp(np.abs(ends - mean).max(axis=0))[1])
        return _with_steps(table, mean, np.sqrt(self._means(_with_steps(table, mean, reach), squared=True)) * reach)

    def _means(self, table: Array, squared: bool) -> Array:
        host, grid = self._host, sums.covering(-128, 1, self._n)
        tally = host.new_sums(1, self._d, grid, host.threads)

        def add(block: Block) -> None:
            values, weights = block.values, block.weights
            if weights is not None or self._heaviest != 1:
                weights = np.ones(len(values)) if weights is None else weights
                values, weights = values[weights > 0], weights[weights > 0] / self._heaviest
            if len(values):
                terms = _mapped(values, table)
                tally.add(
                    host.add_rows, terms * terms if squared else terms, weights, host.zero_labels(len(terms)), grid
                )

        self.each(add)
        *totals, weight = (grid.value(words) for words in self._source.reducer.sum(tally.total())[0].T[: self._d + 1])
        return np.array([float(total / weight) for total in totals])


def _with_steps(table: Array, offset: Array, spread: Array) -> Array:
    table = table.copy()
    table[OFFSET], table[SPREAD] = offset, np.where(spread > 0, spread, 1)
    return table


def _look_normal(marks: Array, ends: Array) -> bool:
    middle, deviation = marks[3], (marks[-2] - marks[1]) / (_NORMAL[-2] - _NORMAL[1])
    near = np.abs(marks - middle - _NORMAL * deviation) <= NORMAL_SLIP * deviation
    return bool(near.all() and (np.abs(ends - middle) <= NORMAL_REACH * deviation).all())
