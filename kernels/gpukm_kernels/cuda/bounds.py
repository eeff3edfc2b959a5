"""Before the screen, choosing the groups that each row needs; and after it, deciding the row or leaving it in doubt."""

import math
from typing import Any

import numpy as np
from numba_cuda_mlir import cuda
from numba_cuda_mlir.cuda.experimental import consteval
from numba_cuda_mlir.types import float64, int32, int64

from gpukm_kernels.cuda import screen
from gpukm_kernels.cuda.compiler import device
from gpukm_kernels.cuda.primitives import claim, double_of, lowest_bit, single_of
from gpukm_kernels.cuda.records import (
    EXTENT_RESIDUAL,
    HALTED,
    I64,
    PEAK_RESIDUAL,
    PEAK_SCALE,
    SEGMENT,
    THREADS,
    Bounds,
    Codebook,
    Codes,
    Listing,
    Workspace,
)
from gpukm_kernels.cuda.screen import NO_BEST
from gpukm_kernels.cuda.threads import error, thread, thread_count
from gpukm_kernels.scalar.error import CODE_LENGTH, DOWN, UP

_UP, _DOWN = np.float32(UP), np.float32(DOWN)
_BATCH = 8
"""Bounds that a thread has on their way from memory."""
_LIST = SEGMENT + 2
"""A list in shared memory is followed by its length, and by its place in the global list."""


def prime(
    book: Codebook, work: Workspace, doubts: Listing, movers: Listing, extent: I64, cancellation: float, relative: float
) -> None:
    """Prepare the lists and the slack for the search of a block."""
    if thread() == 0:
        doubts.count[0] = movers.count[0] = int32(0)
        row_residual = math.sqrt(double_of(extent[EXTENT_RESIDUAL]))
        centre_residual = math.sqrt(float64(single_of(book.peaks[PEAK_RESIDUAL])))
        centre_scale = float64(single_of(book.peaks[PEAK_SCALE]))
        slack = error.slack(row_residual, centre_residual, centre_scale, cancellation, relative)
        work.slack[0], work.slack[1], work.slack[2], work.slack[3], work.slack[4] = slack
        work.slack[5] = 1.02 * CODE_LENGTH * centre_scale


@device
def raised(upper: float, slot: int, book: Codebook) -> float:
    return (upper + book.drift[slot]) * _UP


@device
def lowered(lower: float, group: int, book: Codebook) -> float:
    return lower * _DOWN - single_of(book.peaks[group])


def sift(n: int, fresh: int, book: Codebook, bounds: Bounds, work: Workspace) -> None:
    """Loosen the bounds by the centres' drift, and mask the groups whose bounds fail, with the row's own.

    With `fresh`, every group is masked.
    """
    row, lowers = thread(), cuda.local.array(_BATCH, np.float32)
    if work.counters[HALTED]:
        return
    while row < n:
        mask = (1 << book.groups) - 1
        if not fresh:
            slot, mask = bounds.slots[row], 0
            bounds.upper[row] = upper = raised(bounds.upper[row], slot, book)
            for first in range(0, book.groups, _BATCH):
                for b in consteval(range(_BATCH)):
                    lowers[b] = bounds.lower[min(first + b, book.groups - 1) * bounds.stride + row]
                for b in consteval(range(_BATCH)):
                    if first + b < book.groups:
                        bounds.lower[(first + b) * bounds.stride + row] = lower = lowered(lowers[b], first + b, book)
                        mask |= int64(lower <= upper) << first + b
            mask |= int64(mask != 0) << (slot >> book.group_bits)
        work.masks[row] = int32(mask)
        if mask:
            work.best[row] = NO_BEST
        row += thread_count()


@device
def _decide(row: int, mask: int, scale: float, book: Codebook, bounds: Bounds, work: Workspace) -> tuple[int, bool]:
    """The slot with the row's least key, and whether that is in doubt."""
    key, lead, runner = screen.unpack(work.best[row])
    bounds.upper[row], runner_floor, limit = screen.judge(key, runner, scale, work)
    others, rivals = mask & 0xFFFFFFFF & ~(1 << lead), 0
    while others:
        group = lowest_bit(others)
        others &= others - 1
        rivals |= int64(bounds.lower[group * bounds.stride + row] <= limit) << group
    in_doubt = rivals != 0 or runner_floor <= limit
    if in_doubt:  # The leading group's bound still counts its best centre, so it holds whichever wins.
        screen.doubt(row, rivals | 1 << lead, limit, scale, work)
    else:
        bounds.lower[lead * bounds.stride + row] = runner_floor
    return lead << book.group_bits | key & (1 << book.group_bits) - 1, in_doubt


@device
def _append(rows: Any, row: int) -> None:
    rows[cuda.atomic.add(rows, SEGMENT, int32(1))] = int32(row)


@device
def _hand_over(rows: Any, listing: Listing) -> None:
    for at in range(cuda.threadIdx.x, rows[SEGMENT], THREADS):
        listing.items[rows[SEGMENT + 1] + at] = rows[at]


def conclude(
    n: int,
    first_pass: int,
    segment: int,
    codes: Codes,
    book: Codebook,
    bounds: Bounds,
    work: Workspace,
    doubts: Listing,
    movers: Listing,
) -> None:
    """Give the scored rows their slots and bounds. List those in doubt, and after the first pass, all that may move.

    A block lists one segment in shared memory first, so that the global counts take one atomic each.
    """
    doubted, moving = cuda.shared.array(_LIST, np.int32), cuda.shared.array(_LIST, np.int32)
    if work.counters[HALTED]:
        return
    if cuda.threadIdx.x == 0:
        doubted[SEGMENT] = moving[SEGMENT] = int32(0)
    cuda.syncthreads()
    first = int64(cuda.blockIdx.x) * segment
    for row in range(first + cuda.threadIdx.x, min(first + segment, n), THREADS):
        mask = int64(work.masks[row])
        if mask:
            slot, in_doubt = _decide(row, mask, codes.scale[row], book, bounds, work)
            if in_doubt:
                _append(doubted, row)
            if not first_pass and (in_doubt or slot != bounds.slots[row]):
                work.before[row] = bounds.slots[row]
                _append(moving, row)
            bounds.slots[row] = int32(slot)
    cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        doubted[SEGMENT + 1] = claim(doubts.count, 0, doubted[SEGMENT])
        moving[SEGMENT + 1] = claim(movers.count, 0, moving[SEGMENT])
    cuda.syncthreads()
    _hand_over(doubted, doubts)
    _hand_over(moving, movers)
