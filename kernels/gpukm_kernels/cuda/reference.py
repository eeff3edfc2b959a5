"""The reference distance, and the kernels that are little more than it."""

import math
from typing import Any

import numpy as np
from numba_cuda_mlir import cuda
from numba_cuda_mlir.cuda.experimental import consteval
from numba_cuda_mlir.types import float32, float64, int32, int64

from gpukm_kernels.cuda.compiler import device, unrolling
from gpukm_kernels.cuda.primitives import add_to, fma, lowest_bit, where, write_single
from gpukm_kernels.cuda.records import (
    CANDIDATES,
    DOUBTS,
    F64,
    I32,
    MEASURED,
    Address,
    Bounds,
    Codebook,
    Listing,
    Varied,
    Workspace,
)
from gpukm_kernels.cuda.threads import (
    WARP,
    error,
    item,
    part,
    size,
    team,
    team_count,
    team_lanes,
    team_sum,
    thread,
    thread_count,
    warp_has_work,
)
from gpukm_kernels.scalar.exact import PARTS

_BATCH = 4
"""Loads that a lane has in flight, and rows that it measures against one centre."""


@unrolling
def squared_distance(rows: Varied, i: int, centres: Any, j: int, d: int, lanes: int) -> float:
    """By a team, whose lanes are in the mask `lanes`."""
    gaps = cuda.local.array(_BATCH, np.float64)
    partial, column = 0.0, part()
    while column + (_BATCH - 1) * PARTS < d:
        for b in consteval(range(_BATCH)):
            gaps[b] = float64(rows[i * d + column + b * PARTS]) - centres[j * d + column + b * PARTS]
        for b in consteval(range(_BATCH)):
            partial = fma(gaps[b], gaps[b], partial)
        column += _BATCH * PARTS
    while column < d:
        gap = float64(rows[i * d + column]) - centres[j * d + column]
        partial = fma(gap, gap, partial)
        column += PARTS
    return team_sum(partial, lanes)


def residuals(rows: Varied, n: int, d: int, centres: F64, labels: I32, out: F64) -> None:
    """out[i] = the squared distance from rows[i] to centres[labels[i]]."""
    at = team()
    while warp_has_work(at, n):
        i = min(at, n - 1)
        squared = squared_distance(rows, i, centres, labels[i], d, WARP)
        if part() == 0:
            out[i] = squared
        at += team_count()


def all_pairs(
    rows: Varied, n: int, d: int, columns: F64, k: int, root: int, single: int, out: F64, singles: Address
) -> None:
    """out[i, j] = the squared distance from rows[i] to centre j, or its root. `columns` is the centres as [d][k].

    If `single`, the results are rounded to float32 in `singles` instead.
    """
    sums = cuda.local.array((_BATCH, PARTS), np.float64)
    at = thread()
    while at < (n + _BATCH - 1) // _BATCH * k:
        first, j = at // k * _BATCH, at % k
        for b in consteval(range(_BATCH)):
            for p in consteval(range(PARTS)):
                sums[b, p] = 0.0
        for column in range(0, d, PARTS):
            for p in consteval(range(PARTS)):
                if column + p < d:
                    centre = columns[(column + p) * k + j]
                    for b in consteval(range(_BATCH)):
                        gap = float64(rows[min(first + b, n - 1) * d + column + p]) - centre
                        sums[b, p] = fma(gap, gap, sums[b, p])
        for b in consteval(range(_BATCH)):
            even = (sums[b, 0] + sums[b, 4]) + (sums[b, 2] + sums[b, 6])
            distance = even + ((sums[b, 1] + sums[b, 5]) + (sums[b, 3] + sums[b, 7]))
            distance = math.sqrt(distance) if root else distance
            if first + b < n and single:
                write_single(singles + 4 * ((first + b) * k + j), distance)
            elif first + b < n:
                out[(first + b) * k + j] = distance
        at += thread_count()


@device
def _next_slot(slot: int, mask: int, book: Codebook) -> int:
    """The first slot from this one on that is in a group of the mask, or k."""
    group = slot >> book.group_bits
    later = (mask & 0xFFFFFFFF) >> group
    return where(later != 0, max(slot, group + max(lowest_bit(later), 0) << book.group_bits), book.k)


def verify(
    rows: Varied, d: int, centres: F64, unit: float, book: Codebook, bounds: Bounds, work: Workspace, doubts: Listing
) -> None:
    """Give each row in doubt the nearest of its candidates, or of all its groups if the candidates overflowed."""
    at, lanes, measured = team(), team_lanes(), int64(0)
    n = size(doubts)
    if thread() == 0:
        add_to(work.counters, DOUBTS, n)
    while at < n:
        row = item(doubts, at)
        count, mask = int64(work.candidates[row * CANDIDATES]), int64(work.masks[row])
        nearest, winner, turn, slot = np.inf, int64(-1), 1, int64(-1)
        while True:
            listed = int64(work.candidates[row * CANDIDATES + min(turn, CANDIDATES - 1)])
            slot = where(count < CANDIDATES, where(turn <= count, listed, book.k), _next_slot(slot + 1, mask, book))
            if slot >= book.k:
                break
            squared = squared_distance(rows, row, centres, book.labels[slot], d, lanes)
            if winner < 0 or squared < nearest or (squared == nearest and book.labels[slot] < book.labels[winner]):
                nearest, winner = squared, slot
            turn += 1
        if part() == 0:
            bounds.slots[row], bounds.upper[row] = int32(winner), float32(error.reference_at_most(nearest, unit))
        measured += turn - 1
        at += team_count()
    if measured and part() == 0:
        add_to(work.counters, MEASURED, measured)
