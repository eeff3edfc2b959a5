"""What the two screens share. A thread block takes one group and one segment of rows, and scores those that need it.

Blocks that share a segment run side by side, so its codes come from memory once and from the L2 cache after that.

A screen runs twice in a pass. First it finds each row's two least *keys* in each group: the bits of a score, with the
lowest replaced by the centre's place. Then, over the rows left in doubt, it *nominates* the centres that are close.
"""

from typing import Any

import numpy as np
from numba_cuda_mlir import cuda
from numba_cuda_mlir.types import int32, int64

from gpukm_kernels.cuda.compiler import device
from gpukm_kernels.cuda.primitives import add_to, claim, lower_to, lowest_bit, single_bits, single_of, where
from gpukm_kernels.cuda.records import (
    CANDIDATES,
    HALTED,
    RESCORES,
    SCORES,
    SCREEN_THREADS,
    SEGMENT,
    Bounds,
    Codebook,
    Listing,
    Workspace,
)
from gpukm_kernels.cuda.threads import error, item, size
from gpukm_kernels.scalar.error import FAR, Slack

NO_KEY = np.float32(FAR * FAR).view(np.int32)
NO_BEST = (1 << 63) - 1
_RUNNER_BITS = 27


@device
def slack_of(work: Workspace) -> Slack:
    return work.slack[0], work.slack[1], work.slack[2], work.slack[3], work.slack[4]


@device
def _stretched(segment: int, listing: Listing, book: Codebook) -> int:
    """Only the device knows how long a list is. A long one gets longer segments, whose tiles are fuller."""
    return min(max(segment, size(listing) * book.groups // cuda.gridDim.x & -SCREEN_THREADS), SEGMENT)


@device
def task_count(listing: Listing, book: Codebook, least_segment: int, work: Workspace) -> int:
    segment = _stretched(least_segment, listing, book)
    return 0 if work.counters[HALTED] else (size(listing) + segment - 1) // segment * book.groups


@device
def begin_task(
    task: int, listing: Listing, least_segment: int, book: Codebook, tile: int, work: Workspace, queue: Any
) -> tuple[int, int, int]:
    """Queue the task's rows in shared memory, whose last entry is their count. Returns (group, count, tiles)."""
    segment = _stretched(least_segment, listing, book)
    group, first, last = task % book.groups, task // book.groups * segment, len(queue) - 1
    cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        queue[last] = 0
    cuda.syncthreads()
    for at in range(first + cuda.threadIdx.x, min(first + segment, size(listing)), SCREEN_THREADS):
        row = item(listing, at)
        if work.masks[row] >> group & 1:
            queue[cuda.atomic.add(queue, last, int32(1))] = int32(row)
    cuda.syncthreads()
    count = int32(queue[last])
    members = min(1 << book.group_bits, book.k - (group << book.group_bits))
    if count and cuda.threadIdx.x == 0:
        add_to(work.counters, where(listing.n < 0, RESCORES, SCORES), int64((count + 31 & -32) * members))
    return group, count, int32((members + tile - 1) // tile)


@device
def offer(first: int, second: int, score: float, score_bits: int, place: int) -> tuple[int, int]:
    key = int32(single_bits(score) & score_bits | place)
    return min(first, key), min(second, max(first, key))


@device
def join(first: int, second: int, other: int, other_second: int) -> tuple[int, int]:
    """The two least of two ordered pairs of keys."""
    return min(first, other), min(max(first, other), min(second, other_second))


@device
def judge(key: int, runner: int, scale: float, work: Workspace) -> tuple[float, float, float]:
    """From a row's two least keys: its upper bound, a floor under the second, and the floor that leaves no doubt."""
    upper = error.at_most(single_of(key), scale, slack_of(work))
    limit = error.rival_limit(upper, scale, slack_of(work), work.slack[5])
    return upper, error.at_least(single_of(runner), scale, slack_of(work)), limit


@device
def doubt(row: int, groups: int, limit: float, scale: float, work: Workspace) -> None:
    """Prepare for nominating those centres of these groups whose floors may not pass the limit."""
    work.masks[row], work.candidates[row * CANDIDATES] = int32(groups), int32(0)
    work.limits[row] = error.score_limit(limit, scale, slack_of(work))


@device
def publish(row: int, scale: float, group: int, first: int, second: int, bounds: Bounds, work: Workspace) -> None:
    """The least of these words over a row's groups is its key, then its group, then its second key rounded down."""
    bounds.lower[group * bounds.stride + row] = error.at_least(single_of(first), scale, slack_of(work))
    lower_to(work.best, row, int64(first) << 32 | group << _RUNNER_BITS | max(int64(second), 0) >> 32 - _RUNNER_BITS)


@device
def unpack(best: int) -> tuple[int, int, int]:
    """(key, group, second key)."""
    return best >> 32, best >> _RUNNER_BITS & 31, (best & (1 << _RUNNER_BITS) - 1) << 32 - _RUNNER_BITS


@device
def nominate(row: int, close: int, first_slot: int, pair_stride: int, k: int, work: Workspace) -> None:
    """Bits 2p and 2p + 1 of `close` stand for slots first_slot + p·pair_stride and the next."""
    while close:
        bit = lowest_bit(close)
        close = int32(close & close - 1)
        slot = first_slot + (bit >> 1) * pair_stride + (bit & 1)
        if slot < k:
            turn = claim(work.candidates, row * CANDIDATES, 1) + 1
            if turn < CANDIDATES:
                work.candidates[row * CANDIDATES + turn] = int32(slot)
