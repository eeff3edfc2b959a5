"""Putting rows in the form and the layout that the kernels for pairs read."""

import numpy as np

from gpukm_kernels.cpu.compiler import Array, kernel
from gpukm_kernels.cpu.memory import load_until, store_until
from gpukm_kernels.cpu.records import Panels
from gpukm_kernels.cpu.reference import columns
from gpukm_kernels.cpu.shared import mapping
from gpukm_kernels.cpu.vector import bits, fma, iota, splat, total, where
from gpukm_kernels.scalar.exact import PARTS
from gpukm_kernels.scalar.mapping import HIGH, LOGGED, LOW, OFFSET, SPREAD
from gpukm_kernels.scalar.metrics import CENTRED_DIRECTION, PRESENCE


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
    for panel in range(len(out.values)):
        first = panel * lanes
        for column in range(d):
            for lane in range(min(lanes, n - first)):
                out.values[panel, column, lane] = rows[np.uint64(first + lane), column] - origin[column]
    for i in range(n):
        sums = splat(0.0, PARTS)
        for column in range(0, d, PARTS):
            gaps = columns(rows, i, column) - load_until(origin, column, d, PARTS)
            sums = fma(gaps, gaps, sums)
        out.norms[i] = total(sums)


@kernel
def map_columns(rows: Array, picks: Array, table: Array, out: Array) -> None:
    """float64 out = rows[picks] under the map that `scalar/mapping.py` describes."""
    d = rows.shape[1]
    for at in range(len(picks)):
        for column in range(0, d, PARTS):
            values, logged = columns(rows, picks[at], column), columns(table, LOGGED, column)
            if bits(logged > 0):
                values = mapping.logarithm(values, logged)
            offset, spread = columns(table, OFFSET, column), columns(table, SPREAD, column)
            values = mapping.affine(values, offset, spread, columns(table, LOW, column), columns(table, HIGH, column))
            store_until(out, at * d + column, at * d + d, values)
