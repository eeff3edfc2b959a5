"""Approximate 2-means on some rows of a sample, in float64. Two centres are parted by a plane: one product a row."""

from typing import NamedTuple

import numpy as np

from gpukm_kernels.cpu.compiler import Array, inline, kernel
from gpukm_kernels.cpu.memory import load, load_until, store
from gpukm_kernels.cpu.vector import Vec, fma, splat, to_double, total
from gpukm_kernels.scalar.exact import PARTS

_RUN = 4 * PARTS
SPARE = PARTS
"""Vectors of d columns are padded with zeros to a multiple of this."""


class Sample(NamedTuple):
    values: Array
    """Flat."""
    columns: Array
    starts: Array
    """As in a CSR matrix. Those two are empty for dense rows."""
    weights: Array
    d: int
    origin: Array
    """Dense rows are taken from here, so that no offset swamps their differences. For sparse ones it must be zeros."""


@inline
def _some(sample: Sample, row: int, column: int) -> Vec:
    values = load_until(sample.values, row * sample.d + column, (row + 1) * sample.d, PARTS)
    return to_double(values) - load(sample.origin, column, PARTS)


@inline
def _dot(sample: Sample, row: int, vector: Array) -> float:
    if len(sample.starts):
        product = 0.0
        for at in range(sample.starts[row], sample.starts[row + 1]):
            product += sample.values[at] * vector[np.uint32(sample.columns[at])]
        return product
    whole, sums = sample.d - sample.d % _RUN, splat(0.0, PARTS)
    if whole:
        run = splat(0.0, _RUN)
        for column in range(0, whole, _RUN):
            values = to_double(load(sample.values, row * sample.d + column, _RUN)) - load(sample.origin, column, _RUN)
            run = fma(values, load(vector, column, _RUN), run)
        sums = splat(total(run) / PARTS, PARTS)
    for column in range(whole, sample.d, PARTS):
        sums = fma(_some(sample, row, column), load(vector, column, PARTS), sums)
    return total(sums)


@inline
def _add(sample: Sample, row: int, factor: float, vector: Array) -> None:
    if len(sample.starts):
        for at in range(sample.starts[row], sample.starts[row + 1]):
            vector[np.uint32(sample.columns[at])] += factor * sample.values[at]
    else:
        for column in range(0, sample.d, PARTS):
            store(vector, column, fma(_some(sample, row, column), factor, load(vector, column, PARTS)))


@inline
def _clear(vectors: Array) -> None:
    for at in range(0, vectors.size, PARTS):
        store(vectors, at, splat(0.0, PARTS))


@inline
def _gaps(sample: Sample, rows: Array, chosen: int, point: Array, out: Array) -> None:
    """point = the chosen row, and out = the rows' squared distances from it."""
    _clear(point)
    _add(sample, chosen, 1.0, point)
    length = _dot(sample, chosen, point)
    for i, row in enumerate(rows):
        if len(sample.starts):
            own = 0.0
            for at in range(sample.starts[row], sample.starts[row + 1]):
                own += np.float64(sample.values[at]) * sample.values[at]
            out[i] = max(0.0, own - 2 * _dot(sample, row, point) + length)
        else:
            sums = splat(0.0, PARTS)
            for column in range(0, sample.d, PARTS):
                gap = _some(sample, row, column) - load(point, column, PARTS)
                sums = fma(gap, gap, sums)
            out[i] = total(sums)


@kernel
def describe(sample: Sample, rows: Array, points: Array, gaps: Array) -> tuple[float, float, int]:
    """points[0] = their mean. Returns their weight, their SSE, and the farthest from the first."""
    _gaps(sample, rows, np.int64(rows[0]), points[1], gaps)
    _clear(points[0])
    weight, sse, farthest = 0.0, 0.0, 0
    for i, row in enumerate(rows):
        _add(sample, row, sample.weights[row], points[0])
        weight, sse = weight + sample.weights[row], sse + sample.weights[row] * gaps[i]
        farthest = i if gaps[i] > gaps[farthest] else farthest
    shift = 0.0
    for column in range(sample.d):
        points[0, column] /= weight
        shift += (points[0, column] - points[1, column]) ** 2
    return weight, max(sse - weight * shift, sse * 2.0**-40), rows[farthest]


@kernel
def settle(
    sample: Sample, rows: Array, most: int, limit: float, centres: Array, sides: Array, scratch: Array
) -> tuple[int, float]:
    """Move two centres until they shift by at most `limit`. Returns the updates, and the SSE that the halves save.

    `sides` ends as whether each row is nearer the second. `scratch` is three vectors.
    """
    sums, across, first, second, updates = scratch[:2], scratch[2], 0.0, 0.0, 0
    _clear(scratch)
    while True:
        middle = 0.0
        for column in range(sample.d):
            across[column] = centres[1, column] - centres[0, column]
            middle += across[column] * (centres[0, column] + centres[1, column]) / 2
        for i, row in enumerate(rows):
            side, weight = _dot(sample, row, across) > middle, sample.weights[row]
            if updates and side == sides[i]:
                continue
            sides[i] = side
            _add(sample, row, weight, sums[np.int64(side)])
            first, second = first + weight * (not side), second + weight * side
            if updates:
                _add(sample, row, -weight, sums[1 - np.int64(side)])
                first, second = first - weight * side, second - weight * (not side)
        updates += 1
        if not (first > 0 and second > 0):
            return updates, 0.0
        shift, apart, a, b = 0.0, 0.0, 1 / first, 1 / second
        for column in range(sample.d):
            left, right = sums[0, column] * a, sums[1, column] * b
            shift += (left - centres[0, column]) ** 2 + (right - centres[1, column]) ** 2
            apart += (right - left) ** 2
        if updates == most or shift <= limit:
            return updates, first * second / (first + second) * apart
        for column in range(sample.d):
            centres[0, column], centres[1, column] = sums[0, column] * a, sums[1, column] * b


@inline
def _drawn(sample: Sample, rows: Array, chances: Array, lot: float) -> int:
    """By weight, times any chances."""
    whole = 0.0
    for i, row in enumerate(rows):
        whole += sample.weights[row] * (chances[i] if len(chances) else 1.0)
    passed = 0.0
    for i, row in enumerate(rows):
        passed += sample.weights[row] * (chances[i] if len(chances) else 1.0)
        if passed > lot * whole:
            return row
    return rows[0]


@kernel
def restart(
    sample: Sample,
    rows: Array,
    lots: Array,
    by_distance: bool,
    most: int,
    limit: float,
    centres: Array,
    gains: Array,
    gaps: Array,
    sides: Array,
    scratch: Array,
) -> None:
    """For each pair of lots, draw two different rows as centres[it], settle them, and note their gain."""
    for run in range(len(lots)):
        _gaps(sample, rows, _drawn(sample, rows, gaps[:0], lots[run, 0]), centres[run, 0], gaps)
        for i in range(0 if by_distance else len(rows)):
            gaps[i] = gaps[i] > 0
        _clear(centres[run, 1])
        _add(sample, _drawn(sample, rows, gaps, lots[run, 1]), 1.0, centres[run, 1])
        gains[run] = settle(sample, rows, most, limit, centres[run], sides, scratch)[1]
