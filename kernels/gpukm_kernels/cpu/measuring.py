"""Distances between all pairs of two sets of rows, a register tile at a time.

A tile is one panel of X, whose ROWS values in a column are broadcast, against one panel of Y, whose rows are the lanes.
Results go to out[:, first:first + m], and `out` is C-contiguous, of the panels' dtype.
"""

from typing import Any

import numpy as np

from gpukm_kernels.cpu.compiler import Array, inline, kernel
from gpukm_kernels.cpu.isa import ISA
from gpukm_kernels.cpu.memory import load, load_across, load_until, store, store_rows, store_until, trailing_zeros
from gpukm_kernels.cpu.records import TILE, Panels
from gpukm_kernels.cpu.reference import squared_distance
from gpukm_kernels.cpu.shared import metrics
from gpukm_kernels.cpu.vector import Vec, bits, cast, greater, repeat, splat, total, where
from gpukm_kernels.scalar.metrics import GREATEST, MAGNITUDE, PRODUCT, RUN, SQUARE, Formula

ROWS = ISA.rows
LANES = {4: 4 * ROWS, 8: 2 * ROWS}
"""In a panel of Y, by the size of its dtype: two registers' worth with AVX2 and AVX-512."""
POWER_LANES = 4 * ROWS
CHUNK_BYTES = 1 << 18
"""The panels of Y that stay in the level-2 cache while those of X pass."""


def _runner(add: Any, lanes: int) -> Any:
    size = ROWS * lanes

    @inline
    def run(x: Array, i: int, y: Array, j: int, start: int) -> Vec:
        d, sums = x.shape[1], cast(splat(0.0, size), x.dtype)
        for column in range(start, min(start + RUN, d)):
            across = load_across(x, (i * d + column) * ROWS, ROWS, lanes)
            sums = add(sums, across, repeat(load(y, (j * d + column) * lanes, lanes), ROWS))
        return sums

    return run


def _measurer(name: str, lanes: int) -> Any:
    adders = metrics.add_product, metrics.add_square, metrics.add_magnitude, metrics.keep_greatest
    products, squares, magnitudes, greatest, unequal = (_runner(add, lanes) for add in (*adders, metrics.count_unequal))
    size = ROWS * lanes

    @inline
    def tile(x: Panels, i: int, y: Panels, j: int, formula: Formula) -> Vec:
        sums = cast(splat(0.0, size), x.values.dtype)
        for start in range(0, x.values.shape[1], RUN):
            if formula.term == PRODUCT:
                sums += products(x.values, i, y.values, j, start)
            elif formula.term == SQUARE:
                sums += squares(x.values, i, y.values, j, start)
            elif formula.term == MAGNITUDE:
                sums += magnitudes(x.values, i, y.values, j, start)
            elif formula.term == GREATEST:
                sums = greater(sums, greatest(x.values, i, y.values, j, start))
            else:
                sums += unequal(x.values, i, y.values, j, start)
        norms = load_across(x.norms, i * ROWS, ROWS, lanes) + repeat(load(y.norms, j * lanes, lanes), ROWS)
        if formula.term == PRODUCT:
            sums = norms - (sums + sums)
        if formula.term <= SQUARE:
            sums = where(metrics.is_sure(sums, norms, formula.share, formula.floor), sums, np.nan)
        return metrics.finish(sums, norms, formula.ending, formula.parameter)

    def measure(
        x: Panels, y: Panels, formula: Formula, out: Array, first: int, m: int, edge: Array, doubts: Array
    ) -> None:
        """A pair that must be measured again gets NaN or infinity.

        doubts[i], which starts as (m, 0), becomes the span of Y that holds those for panel i of X. `edge` is scratch
        for one tile.
        """
        n, stride = out.shape
        chunk = max(1, CHUNK_BYTES // y.values.strides[0])
        for start in range(0, len(y.values), chunk):
            for i in range(len(x.values)):
                for j in range(start, min(start + chunk, len(y.values))):
                    distances, place = tile(x, i, y, j, formula), i * ROWS * stride + first + j * lanes
                    if not total(distances) < np.inf:
                        doubts[i, 0], doubts[i, 1] = min(doubts[i, 0], j * lanes), min(m, (j + 1) * lanes)
                    if (i + 1) * ROWS <= n and (j + 1) * lanes <= m:
                        store_rows(out, place, stride, distances, lanes)
                        continue
                    store(edge, 0, distances)
                    for row in range(min(ROWS, n - i * ROWS)):
                        at = place + row * stride
                        store_until(out, at, at + min(lanes, m - j * lanes), load(edge, row * lanes, lanes))

    measure.__name__ = name
    return kernel(measure)


measure_singles, measure_doubles = _measurer("measure_singles", LANES[4]), _measurer("measure_doubles", LANES[8])


@kernel
def remeasure(x: Array, y: Array, formula: Formula, doubts: Array, out: Array, first: int) -> None:
    """Give the pairs that `measure` left in doubt their reference distance. `x` and `y` are the rows themselves."""
    for i in range(len(out)):
        start, stop = i * out.shape[1] + first, doubts[i // ROWS, 1]
        for at in range(doubts[i // ROWS, 0], stop, TILE):
            lanes = bits(load_until(out, start + at, start + stop, TILE) < np.inf) ^ (1 << TILE) - 1
            while lanes:
                j = at + trailing_zeros(lanes)
                lanes &= lanes - 1
                squared = splat(squared_distance(x, i, y, j), 1)
                out[i, first + j] = total(metrics.finish(squared, squared, formula.ending, formula.parameter))


@kernel
def minkowski(x: Array, y: Array, p: float, out: Array, first: int, m: int) -> None:
    """From float64 rows to float64 panels of POWER_LANES. The powers take so long that no tile would help."""
    n, d = x.shape
    for j in range(len(y)):
        for i in range(n):
            sums = peak = splat(0.0, POWER_LANES)
            for column in range(d):
                peak = metrics.keep_greatest(peak, x[i, column], load(y, (j * d + column) * POWER_LANES, POWER_LANES))
            for column in range(d):
                values = load(y, (j * d + column) * POWER_LANES, POWER_LANES)
                sums = metrics.add_power(sums, x[i, column], values, peak, p)
            at = i * out.shape[1] + first + j * POWER_LANES
            store_until(out, at, at + min(POWER_LANES, m - j * POWER_LANES), metrics.minkowski(sums, peak, p))
