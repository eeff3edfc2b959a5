"""Putting rows in the form and the layout that the kernels for pairs read."""

import numpy as np

from gpukm_kernels.cpu.compiler import Array, kernel
from gpukm_kernels.cpu.memory import load, load_until, prefetch_rows, store, store_rows, store_until
from gpukm_kernels.cpu.records import Panels
from gpukm_kernels.cpu.reference import columns
from gpukm_kernels.cpu.shared import mapping
from gpukm_kernels.cpu.vector import bits, cast, fma, greater, iota, joined, splat, to_double, total, transposed, where
from gpukm_kernels.scalar.exact import PARTS
from gpukm_kernels.scalar.mapping import HIGH, LOGGED, LOW, OFFSET, SPREAD
from gpukm_kernels.scalar.metrics import CENTRED_DIRECTION, PRESENCE

_BATCH_VALUES, _QUAD = 256, 4


@kernel
def reform(rows: Array, form: int, out: Array) -> None:
    """float64 out [n][d + 1] = the rows in a form other than AS_GIVEN, but not yet of unit length."""
    n, d = rows.shape
    for i in range(n):
        first = mean = 0.0
        if form == CENTRED_DIRECTION:  # From the first value, so that a constant row gives exact zeros.
            first, sums = np.float64(rows[i, 0]), splat(0.0, PARTS)
            for column in range(0, d, PARTS):
                sums += where(iota(PARTS) < d - column, columns(rows, i, column) - first, 0.0)
            mean = total(sums) / d
        start, filled = i * (d + 1), 0
        for column in range(0, d, PARTS):
            values = where(iota(PARTS) < d - column, columns(rows, i, column) - first - mean, 0.0)
            filled |= bits(values != 0)
            if form == PRESENCE:
                values = where(values != 0, splat(1.0, PARTS), 0.0)
            store_until(out, start + column, start + d, values)
        out[i, d] = form != PRESENCE and not filled


@kernel
def pack(rows: Array, origin: Array, out: Panels) -> None:
    """Fill the panels with rows − origin. Their padding must be zeros already."""
    (n, d), lanes = rows.shape, out.values.shape[2]
    for first in range(0, n, _QUAD):
        panel, lane = first // lanes, first % lanes
        whole = d - d % PARTS if first + _QUAD <= n else 0
        prefetch_rows(rows, first + 4 * _QUAD, _QUAD)
        for column in range(0, whole, PARTS):
            offset, at = load(origin, column, PARTS), first * d + column
            a, b = to_double(load(rows, at, PARTS)), to_double(load(rows, at + d, PARTS))
            c, e = to_double(load(rows, at + 2 * d, PARTS)), to_double(load(rows, at + 3 * d, PARTS))
            turned = cast(transposed(joined((a - offset, b - offset, c - offset, e - offset)), _QUAD), out.values.dtype)
            store_rows(out.values, (panel * d + column) * lanes + lane, lanes, turned, _QUAD)
        for column in range(whole, d):
            for row in range(min(_QUAD, n - first)):
                out.values[panel, column, lane + row] = rows[np.uint64(first + row), column] - origin[column]
        for i in range(first, min(first + _QUAD, n)):
            sums = splat(0.0, PARTS)
            for column in range(0, d, PARTS):
                gap = columns(rows, i, column) - load_until(origin, column, d, PARTS)
                sums = fma(gap, gap, sums)
            out.norms[i] = total(sums)


@kernel
def map_columns(rows: Array, picks: Array, table: Array, out: Array) -> None:
    """float64 out = rows[picks] under the map that `scalar/mapping.py` describes.

    A few rows go by together, so that each eight columns of the table are loaded once for them all.
    """
    d = rows.shape[1]
    batch = max(1, _BATCH_VALUES // d)
    for first in range(0, len(picks), batch):
        last = min(first + batch, len(picks))
        for at in range(last, min(last + batch, len(picks))):
            prefetch_rows(rows, picks[at], 1)
        for column in range(0, d, PARTS):
            logged, offset, spread = (
                columns(table, LOGGED, column),
                columns(table, OFFSET, column),
                columns(table, SPREAD, column),
            )
            low, high, has_logs = columns(table, LOW, column), columns(table, HIGH, column), bits(logged > 0)
            for at in range(first, last):
                values = columns(rows, picks[at], column)
                if has_logs:
                    values = mapping.logarithm(values, logged)
                store_until(out, at * d + column, at * d + d, mapping.affine(values, offset, spread, low, high))


@kernel
def column_ends(rows: Array, weights: Array, ends: Array) -> bool:
    """Raise float64 ends [2][d, padded] to minus each column's values and to its values, in the rows that have weight.

    `weights` is empty if all are 1. Returns whether every value is finite.
    """
    flaws = splat(0.0, PARTS)
    for i in range(len(rows)):
        for column in range(0, rows.shape[1], PARTS):
            values, high = columns(rows, i, column), ends.shape[1] + column
            flaws += values - values
            if not len(weights) or weights[i] > 0:
                store(ends, column, greater(0.0 - values, load(ends, column, PARTS)))
                store(ends, high, greater(values, load(ends, high, PARTS)))
    return total(flaws) == 0
