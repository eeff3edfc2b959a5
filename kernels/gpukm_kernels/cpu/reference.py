"""The reference distance, which defines every label and SSE, and the kernels that are nothing more than it."""

import numpy as np

from gpukm_kernels.cpu.compiler import Array, inline, kernel
from gpukm_kernels.cpu.memory import load, load_until, prefetch_rows, prefetch_span, store, store_until
from gpukm_kernels.cpu.shared import exact
from gpukm_kernels.cpu.vector import Vec, cast, fma, joined, row_totals, splat, to_double, total
from gpukm_kernels.scalar.exact import PARTS

_FOUR_PARTS, _READ_AHEAD = 4 * PARTS, 2048


@inline
def columns(matrix: Array, row: int, column: int) -> Vec:
    """Eight values of a row as float64, with zeros past its end."""
    start = row * matrix.shape[1]
    return cast(load_until(matrix, start + column, start + matrix.shape[1], PARTS), np.float64)


@inline
def squared_distance(rows: Array, i: int, centres: Array, j: int) -> float:
    """Float64 differences, by fma into eight sums, joined as ((0+4)+(2+6)) + ((1+5)+(3+7))."""
    d = rows.shape[1]
    sums, column = splat(0.0, PARTS), 0
    while column + PARTS <= d:
        gap = to_double(load(rows, i * d + column, PARTS)) - to_double(load(centres, j * d + column, PARTS))
        sums = fma(gap, gap, sums)
        column += PARTS
    if column < d:
        gap = columns(rows, i, column) - columns(centres, j, column)
        sums = fma(gap, gap, sums)
    return total(sums)


@inline
def two_distances(rows: Array, i: int, centres: Array, j: int, other: int) -> tuple[float, float]:
    """Those to two centres, in the time that one spends waiting for its sums."""
    d = rows.shape[1]
    first = second = splat(0.0, PARTS)
    for column in range(0, d - d % PARTS, PARTS):
        own = to_double(load(rows, i * d + column, PARTS))
        gap, other_gap = own - load(centres, j * d + column, PARTS), own - load(centres, other * d + column, PARTS)
        first, second = fma(gap, gap, first), fma(other_gap, other_gap, second)
    if d % PARTS:
        own = columns(rows, i, d - d % PARTS)
        gap, other_gap = own - columns(centres, j, d - d % PARTS), own - columns(centres, other, d - d % PARTS)
        first, second = fma(gap, gap, first), fma(other_gap, other_gap, second)
    return total(first), total(second)


@inline
def _added(sums: Vec, rows: Array, i: int, centres: Array, labels: Array, column: int) -> Vec:
    gap = columns(rows, i, column) - columns(centres, np.uint32(labels[np.uint64(i)]), column)
    return fma(gap, gap, sums)


@kernel
def residuals(rows: Array, centres: Array, labels: Array, out: Array) -> None:
    """out[i] = the squared distance from rows[i] to centres[labels[i]]. Centres are always float64."""
    n, d = len(out), rows.shape[1]
    for i in range(0, n - 3, 4):
        a = b = c = e = splat(0.0, PARTS)
        for column in range(0, d, PARTS):
            prefetch_span(rows, (i + 4) * d + 4 * column, _FOUR_PARTS, _READ_AHEAD)
            a, b = _added(a, rows, i, centres, labels, column), _added(b, rows, i + 1, centres, labels, column)
            c, e = _added(c, rows, i + 2, centres, labels, column), _added(e, rows, i + 3, centres, labels, column)
        store(out, i, row_totals(joined((a, b, c, e)), PARTS))
    for i in range(n - n % 4, n):
        out[i] = squared_distance(rows, i, centres, labels[i])


@inline
def _squared_length(rows: Array, i: int, factor: float) -> float:
    sums = splat(0.0, PARTS)
    for column in range(0, rows.shape[1], PARTS):
        values = columns(rows, i, column) * factor
        sums = fma(values, values, sums)
    return total(sums)


@kernel
def normalise(rows: Array, picks: Array, out: Array) -> None:
    """out = each of rows[picks] over its reference length, in float64. A row of zeros stays so."""
    d = rows.shape[1]
    for at in range(len(picks)):
        if at + 8 < len(picks):
            prefetch_rows(rows, picks[at + 8], 1)
        i = np.int64(picks[at])
        squared = _squared_length(rows, i, 1.0)
        factor = exact.rescaling(squared)
        if factor != 1:
            squared = _squared_length(rows, i, factor)
        length = np.sqrt(squared) if squared != 0 else 1.0
        for column in range(0, d, PARTS):
            store_until(out, at * d + column, at * d + d, columns(rows, i, column) * factor / length)
