"""The reference distance, which defines every label and SSE, and the kernels that are nothing more than it."""

import numpy as np

from gpukm_kernels.cpu.compiler import Array, inline, kernel
from gpukm_kernels.cpu.memory import load, load_until, prefetch_rows, store_until
from gpukm_kernels.cpu.shared import exact
from gpukm_kernels.cpu.vector import Vec, cast, fma, splat, to_double, total
from gpukm_kernels.scalar.exact import PARTS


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


@kernel
def residuals(rows: Array, centres: Array, labels: Array, out: Array) -> None:
    """out[i] = the squared distance from rows[i] to centres[labels[i]]. Centres are always float64."""
    for i in range(len(out)):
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
