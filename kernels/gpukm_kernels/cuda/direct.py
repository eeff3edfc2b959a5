"""The screen for few columns, and for chips with no suitable tensor cores: float32 differences, a thread to a row."""

from typing import Any

import numpy as np
from numba_cuda_mlir import cuda
from numba_cuda_mlir.cuda.experimental import consteval
from numba_cuda_mlir.types import int32, int64

from gpukm_kernels.cuda import screen
from gpukm_kernels.cuda.compiler import unrolling
from gpukm_kernels.cuda.primitives import fma, next_address, read_four, read_single, step_address, where
from gpukm_kernels.cuda.records import DIRECT_TILE, SCREEN_THREADS, SEGMENT, Bounds, Codebook, Codes, Listing, Workspace
from gpukm_kernels.cuda.screen import NO_KEY
from gpukm_kernels.scalar.error import FAR

_ZERO, _PADDING = np.array([0, FAR * FAR], np.float32)
_QUEUE = SEGMENT + 1


@unrolling
def _score_tile(row: int, slot: int, codes: Codes, book: Codebook, scores: Any) -> None:
    d = int32(codes.width)
    for j in consteval(range(DIRECT_TILE)):
        scores[j] = _ZERO
    source, panel = step_address(codes.values, row, 4 * d), step_address(book.values, slot, 4 * d)
    end = source + 4 * d
    while True:
        value = read_single(source)
        for j in consteval(range(0, DIRECT_TILE, 4)):
            centres = read_four(panel + 4 * j)
            for e in consteval(range(4)):
                scores[j + e] = fma(value - centres[e], value - centres[e], scores[j + e])
        source, panel = next_address(source, 4), panel + 4 * DIRECT_TILE
        if source == end:
            break
    real = int32(book.k - slot)
    if real < DIRECT_TILE:
        for j in consteval(range(DIRECT_TILE)):
            scores[j] = where(int32(j) < real, scores[j], _PADDING)


@unrolling
def least_keys(row: int, group: int, tiles: int, codes: Codes, book: Codebook) -> tuple[int, int]:
    scores, score_bits = cuda.local.array(DIRECT_TILE, np.float32), int32(-1 << book.group_bits)
    first, second, place = int32(NO_KEY), int32(NO_KEY), int32(0)
    while place < int32(tiles * DIRECT_TILE):
        _score_tile(row, int32((group << book.group_bits) + place), codes, book, scores)
        least, next_least = NO_KEY, NO_KEY
        for j in consteval(range(DIRECT_TILE)):
            least, next_least = screen.offer(least, next_least, scores[j], score_bits, int32(j))
        first, second = screen.join(first, second, int32(least | place), int32(next_least | place))
        place = int32(place + DIRECT_TILE)
    return first, second


@unrolling
def _nominate(row: int, group: int, tiles: int, codes: Codes, book: Codebook, work: Workspace) -> None:
    scores, limit = cuda.local.array(DIRECT_TILE, np.float32), work.limits[row]
    for tile in range(tiles):
        slot, close = (group << book.group_bits) + tile * DIRECT_TILE, int32(0)
        _score_tile(row, slot, codes, book, scores)
        for j in consteval(range(DIRECT_TILE)):
            close = int32(close | where(scores[j] <= limit, 1 << j, 0))
        screen.nominate(row, close, slot, 2, book.k, work)


def direct_screen(
    codes: Codes, book: Codebook, bounds: Bounds, work: Workspace, listing: Listing, segment: int
) -> None:
    queue = cuda.shared.array(_QUEUE, np.int32)
    task, tasks = int64(cuda.blockIdx.x), screen.task_count(listing, book, segment, work)
    while task < tasks:
        group, count, tiles = screen.begin_task(task, listing, segment, book, DIRECT_TILE, work, queue)
        for at in range(cuda.threadIdx.x, count, SCREEN_THREADS):
            row = int64(queue[at])
            if listing.n < 0:
                _nominate(row, group, tiles, codes, book, work)
            else:
                first, second = least_keys(row, group, tiles, codes, book)
                screen.publish(row, codes.scale[row], group, first, second, bounds, work)
        task += cuda.gridDim.x
