"""Distances between all pairs of two sets of rows.

A thread keeps 4 rows of each of its panels of X against 4 rows of Y in registers, and reads them through the level-1
cache, which its block shares. Each run of columns is then added to the thread's own totals in shared memory.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba_cuda_mlir import cuda
from numba_cuda_mlir.cuda.experimental import consteval
from numba_cuda_mlir.types import float32, float64, int32, int64

from gpukm_kernels.cuda.compiler import device, unrolling
from gpukm_kernels.cuda.packing import place_of
from gpukm_kernels.cuda.primitives import (
    greater,
    lowest_bit,
    next_address,
    read_double,
    read_four,
    read_four_doubles,
    read_single,
    where,
    write_double,
    write_single,
)
from gpukm_kernels.cuda.records import DEPTH, F64, I32, PANEL, THREADS, X_PANELS, Matrix, Panels, Varied
from gpukm_kernels.cuda.reference import squared_distance
from gpukm_kernels.cuda.threads import metrics, part, team_lanes, team_sum, thread, thread_count
from gpukm_kernels.scalar.exact import PARTS
from gpukm_kernels.scalar.metrics import GREATEST, MAGNITUDE, PRODUCT, RUN, SQUARE, Formula


@device
def entry(matrix: Matrix, i: int, j: int) -> float:
    if matrix.single:
        return float64(read_single(matrix.values + 4 * (i * matrix.stride + j)))
    return read_double(matrix.values + 8 * (i * matrix.stride + j))


@device
def _put(matrix: Matrix, i: int, j: int, value: Any) -> None:
    if matrix.single:
        write_single(matrix.values + 4 * (i * matrix.stride + j), value)
    else:
        write_double(matrix.values + 8 * (i * matrix.stride + j), value)


def _runner(add: Any, read: Any, panels: int, step: int) -> Any:
    depth = DEPTH * panels // 2

    @unrolling
    def run(sums: Any, x: int, y: int, stop: int, panel_bytes: int) -> None:
        """Add the columns from the addresses x and y, until y reaches `stop`."""
        across, along = x, y
        while along != stop:
            for column in consteval(range(depth)):
                others = read(along + column * step)
                for p in consteval(range(panels)):
                    own = read(across + p * panel_bytes + column * step)
                    for r in consteval(range(4)):
                        for e in consteval(range(4)):
                            sums[16 * p + 4 * r + e] = add(sums[16 * p + 4 * r + e], own[r], others[e])
            across, along = across + depth * step, next_address(along, depth * step)

    return run


def _measurer(name: str, real: Any, read: Any) -> Callable[..., None]:
    dtype, panels = np.dtype(name).type, X_PANELS[name]
    count, step = 16 * panels, PANEL * np.dtype(name).itemsize
    room = count * THREADS
    adders = metrics.add_product, metrics.add_square, metrics.add_magnitude, metrics.keep_greatest
    products, squares, magnitudes, greatest, unequal = (
        _runner(add, read, panels, step) for add in (*adders, metrics.count_unequal)
    )

    def measure(x: Panels, y: Panels, d: int, formula: Formula, out: Matrix, doubts: I32) -> None:
        """A pair that must be measured again gets NaN or infinity, and sets its block's entry in `doubts`.

        `d` is the panels' depth.
        """
        totals, sums = cuda.shared.array(room, dtype), cuda.local.array(count, dtype)
        own, across = int64(cuda.threadIdx.x), (y.n + PANEL - 1) >> 6
        first, second = cuda.blockIdx.x // across * panels, cuda.blockIdx.x % across
        for e in consteval(range(count)):
            totals[e * THREADS + own] = real(0)
        for start in range(0, d, RUN):
            for e in consteval(range(count)):
                sums[e] = real(0)
            left = x.values + (first * d + start) * step + (own >> 4) * (step >> 4)
            right = y.values + (second * d + start) * step + (own & 15) * (step >> 4)
            stop = right + min(RUN, d - start) * step
            if formula.term == PRODUCT:
                products(sums, left, right, stop, d * step)
            elif formula.term == SQUARE:
                squares(sums, left, right, stop, d * step)
            elif formula.term == MAGNITUDE:
                magnitudes(sums, left, right, stop, d * step)
            elif formula.term == GREATEST:
                greatest(sums, left, right, stop, d * step)
            else:
                unequal(sums, left, right, stop, d * step)
            for e in consteval(range(count)):
                before = totals[e * THREADS + own]
                totals[e * THREADS + own] = where(formula.term == GREATEST, greater(before, sums[e]), before + sums[e])

        at = int64(0)
        while at < count:
            i, j = first * PANEL + (at >> 2) * 16 + (own >> 4), second * PANEL + (at & 3) * 16 + (own & 15)
            if (i < x.n) & (j < y.n):
                total, norms = totals[at * THREADS + own], x.norms[i] + y.norms[j]
                if formula.term == PRODUCT:
                    total = norms - (total + total)
                if formula.term <= SQUARE:
                    total = where(
                        metrics.is_sure(total, norms, real(formula.share), real(formula.floor)), total, real(np.nan)
                    )
                    if not total < real(np.inf):
                        doubts[cuda.blockIdx.x] = int32(1)
                _put(out, i, j, metrics.finish(total, norms, formula.ending, real(formula.parameter)))
            at = next_address(at, 1)

    return measure


measure_float32 = _measurer("float32", float32, read_four)
measure_float64 = _measurer("float64", float64, read_four_doubles)


def remeasure(x: Varied, y: Varied, d: int, formula: Formula, panels: int, out: Matrix, doubts: I32) -> None:
    """Give the pairs that `measure` left in doubt their reference distance. It has the same grid."""
    across, lanes, at = (out.m + PANEL - 1) >> 6, team_lanes(), int64(cuda.threadIdx.x) >> 3
    while (doubts[cuda.blockIdx.x] != 0) & (at < panels * PANEL * (PANEL // PARTS)):
        i, first = (
            cuda.blockIdx.x // across * panels * PANEL + (at >> 3),
            cuda.blockIdx.x % across * PANEL + (at & 7) * PARTS,
        )
        mask = int32(0)
        if (i < out.n) & (first + part() < out.m):
            mask = where(entry(out, i, first + part()) < np.inf, int32(0), int32(1 << part()))
        mask = int32(team_sum(mask, lanes))
        while mask:
            j = first + lowest_bit(mask)
            mask = int32(mask & mask - 1)
            squared = squared_distance(x, i, y, j, d, lanes)
            if part() == 0:
                _put(out, i, j, metrics.finish(squared, squared, formula.ending, formula.parameter))
        at += THREADS // PARTS


def minkowski(x: F64, y: F64, d: int, p: float, out: Matrix) -> None:
    """From rows to panels, with a thread for each pair."""
    at = thread()
    while at < out.n * out.m:
        i, j = at // out.m, at % out.m
        total, peak = 0.0, 0.0
        for column in range(d):
            peak = metrics.keep_greatest(peak, x[i * d + column], y[place_of(j, d) + column * PANEL])
        for column in range(d):
            total = metrics.add_power(total, x[i * d + column], y[place_of(j, d) + column * PANEL], peak, p)
        _put(out, i, j, metrics.minkowski(total, peak, p))
        at += thread_count()
