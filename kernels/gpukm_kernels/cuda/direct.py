"""The screen for few columns, and for chips with no suitable tensor cores: float32 differences, a thread to a row."""

import numpy as np
from numba_cuda_mlir import cuda
from numba_cuda_mlir.cuda.experimental import consteval
from numba_cuda_mlir.types import int32, int64

from gpukm_kernels.cuda import screen
from gpukm_kernels.cuda.primitives import fma, next_address, read_four, read_single, where
from gpukm_kernels.cuda.records import DIRECT_TILE, SCREEN_THREADS, SEGMENT, Bounds, Codebook, Codes, Listing, Workspace
from gpukm_kernels.cuda.screen import NO_KEY
from gpukm_kernels.scalar.error import FAR

_ZERO, _PADDING = np.array([0, FAR * FAR], np.float32)
_QUEUE = SEGMENT + 1


def direct_screen(
    codes: Codes, book: Codebook, bounds: Bounds, work: Workspace, listing: Listing, segment: int
) -> None:
    queue = cuda.shared.array(_QUEUE, np.int32)
    scores = cuda.local.array(DIRECT_TILE, np.float32)
    task, d, score_bits = int64(cuda.blockIdx.x), codes.width, int32(-1 << book.group_bits)
    tasks = screen.task_count(listing, book, segment)
    while task < tasks:
        group, count, tiles = screen.begin_task(task, listing, segment, book, DIRECT_TILE, work, queue)
        for at in range(cuda.threadIdx.x, count, SCREEN_THREADS):
            row = int64(queue[at])
            scale, first, second = codes.scale[row], NO_KEY, NO_KEY
            limit = screen.limit(row, scale, bounds, work) if listing.n < 0 else _ZERO
            for place in range(0, tiles * DIRECT_TILE, DIRECT_TILE):
                slot = (group << book.group_bits) + place
                real = int32(book.k - slot)
                for j in consteval(range(DIRECT_TILE)):
                    scores[j] = where(int32(j) < real, _ZERO, _PADDING)
                source, panel = codes.values + 4 * row * d, book.values + 4 * slot * d
                while source != codes.values + 4 * (row + 1) * d:
                    value = read_single(source)
                    for j in consteval(range(0, DIRECT_TILE, 4)):
                        centres = read_four(panel + 4 * j)
                        for e in consteval(range(4)):
                            scores[j + e] = fma(value - centres[e], value - centres[e], scores[j + e])
                    source, panel = next_address(source, 4), panel + 4 * DIRECT_TILE
                if listing.n < 0:
                    close = int32(0)
                    for j in consteval(range(DIRECT_TILE)):
                        close = int32(close | where(scores[j] <= limit, 1 << j, 0))
                    screen.nominate(row, close, slot, 2, book.k, work)
                else:
                    for j in consteval(range(DIRECT_TILE)):
                        first, second = screen.offer(first, second, scores[j], score_bits, int32(place + j))
            if listing.n >= 0:
                screen.publish(row, scale, group, first, second, bounds, work)
        task += cuda.gridDim.x
