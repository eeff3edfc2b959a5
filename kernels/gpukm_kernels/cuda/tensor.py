"""The screen on tensor cores, for compute capability 8.0 and later: float16 codes, and `mma` into float32.

A block scores 128 queued rows against a tile of centres, 32 rows to a warp. Slabs of 64 bytes of each row and centre
pass through a ring in shared memory, copied by `cp.async` several steps ahead and straight across tiles. A slab's four
16-byte chunks are permuted by its line number, so that `ldmatrix` meets no bank conflict.

A lane holds the sums of four rows, lane / 4 + 8r, with two columns out of every eight.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba_cuda_mlir import cuda
from numba_cuda_mlir.cuda import experimental
from numba_cuda_mlir.cuda.experimental import consteval
from numba_cuda_mlir.types import float32, int32, int64, uint32

from gpukm_kernels.cuda import screen
from gpukm_kernels.cuda.compiler import device, unrolling
from gpukm_kernels.cuda.primitives import fma, read_four, single_bits, single_of, where
from gpukm_kernels.cuda.records import (
    SCREEN_THREADS,
    SEGMENT,
    SLAB_BYTES,
    STAGES,
    TENSOR_TILES,
    Bounds,
    Codebook,
    Codes,
    Listing,
    Workspace,
)
from gpukm_kernels.cuda.screen import NO_KEY
from gpukm_kernels.cuda.threads import WARP

_QUEUE = SEGMENT + 1
_ROWS_BYTES, _LINES = SCREEN_THREADS * SLAB_BYTES, SCREEN_THREADS // 4
"""A stage holds the rows' slabs and then the centres', and the block copies this many lines at once."""
_COPIES = SCREEN_THREADS // _LINES
_COPY, _COPY_PAST_L1 = (f"cp.async.{cache}.shared.global [%0], [%1], 16, %2;" for cache in ("ca", "cg"))
_WAIT = f"cp.async.wait_group {STAGES - 2};"
_MMA = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%10,%11,%12,%13};"
_LDMATRIX = "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"


@device
def _shared_address(array: Any) -> Any:
    return experimental.inline_ptx(
        "{ .reg .u64 t; cvta.to.shared.u64 t, %1; cvt.u32.u64 %0, t; }", "=r", 0, "l", array.ctypes.data
    )


@device
def _row_address(base: int, row: int, pitch: int) -> int:
    """In one instruction, where the compiler would multiply in 64 bits."""
    return experimental.inline_ptx("mad.wide.u32 %0, %1, %2, %3;", "=l", 0, "r", int32(row), "r", pitch, "l", base)


@device
def _offset(line: int, chunk: int) -> int:
    return int32(line * SLAB_BYTES + ((chunk ^ line >> 1 & 3) << 4))


@device
def _fragments(address: int) -> Any:
    return experimental.inline_ptx(_LDMATRIX, "=r", 0, "=r", 0, "=r", 0, "=r", 0, "r", int32(address))


@device
def multiply_add(sums: Any, r: int, j: int, a: Any, b0: Any, b1: Any) -> None:
    sums[r, j], sums[r, j + 1], sums[r + 1, j], sums[r + 1, j + 1] = experimental.inline_ptx(
        _MMA, "=f", 0, "=f", 0, "=f", 0, "=f", 0, "r", a[0], "r", a[1], "r", a[2], "r", a[3], "r", b0, "r", b1,
        "f", sums[r, j], "f", sums[r, j + 1], "f", sums[r + 1, j], "f", sums[r + 1, j + 1],
    )  # fmt: skip


@device
def _join_quad(first: int, second: int) -> tuple[int, int]:
    for step in range(2):
        other, other_second = cuda.shfl_xor_sync(WARP, first, 1 << step), cuda.shfl_xor_sync(WARP, second, 1 << step)
        first, second = min(first, other), min(max(first, other), min(second, other_second))
    return first, second


def _screen_of(tile: int) -> Callable[..., None]:
    stage_bytes, columns = (SCREEN_THREADS + tile) * SLAB_BYTES, tile // 4
    sums_shape = (4, columns)

    @unrolling
    def fetch(stage: int, cursor: Any, codes: Codes, centres: int, queue: Any, count: int, tiles: int) -> Any:
        """Start to copy the step at `cursor`, (queue place, tile, byte of the row), and return the next one's."""
        at, turn, byte = cursor
        if at < count:
            line, chunk, pitch = (
                int32(cuda.threadIdx.x >> 2),
                int32(cuda.threadIdx.x & 3),
                int32(2 * codes.width),
            )
            start, target = int32(byte + 16 * chunk), int32(stage + _offset(line, chunk))
            taken, start = int32(where(start < pitch, 16, 0)), min(start, int32(pitch - 16))
            rows = cuda.local.array(_COPIES, np.int32)  # All are read first, as a read cannot pass a copy.
            for i in consteval(range(_COPIES)):
                rows[i] = queue[uint32(min(int32(at + line + i * _LINES), int32(count - 1)))]
            for i in consteval(range(_COPIES)):
                source, place = (
                    _row_address(codes.values + start, rows[i], pitch),
                    int32(target + i * _LINES * SLAB_BYTES),
                )
                experimental.inline_ptx(_COPY_PAST_L1, "r", place, "l", source, "r", taken)
            for i in consteval(range(0, tile, _LINES)):
                source = _row_address(centres + start, turn * tile + line + i, pitch)
                experimental.inline_ptx(
                    _COPY, "r", int32(target + _ROWS_BYTES + i * SLAB_BYTES), "l", source, "r", taken
                )
            byte = int32(byte + SLAB_BYTES)
            if byte >= pitch:
                byte, turn = int32(0), int32(turn + 1)
                if turn == tiles:
                    turn, at = int32(0), int32(at + SCREEN_THREADS)
        experimental.inline_ptx("cp.async.commit_group;")
        return at, turn, byte

    @unrolling
    def multiply(sums: Any, stage: int) -> None:
        lane = int32(cuda.threadIdx.x & 31)
        row_offset = _offset((cuda.threadIdx.x & 96) + (lane & 15), lane >> 4)
        centre_offset = _offset((lane >> 4) * 8 + (lane & 7), lane >> 3 & 1)
        for half in consteval((0, 32)):
            rows, centres = stage + (row_offset ^ half), stage + _ROWS_BYTES + (centre_offset ^ half)
            top, bottom = _fragments(rows), _fragments(rows + 16 * SLAB_BYTES)
            for j in consteval(range(0, columns, 4)):
                b = _fragments(centres + 4 * j * SLAB_BYTES)
                multiply_add(sums, 0, j, top, b[0], b[1])
                multiply_add(sums, 2, j, bottom, b[0], b[1])
                multiply_add(sums, 0, j + 2, top, b[2], b[3])
                multiply_add(sums, 2, j + 2, bottom, b[2], b[3])

    @unrolling
    def to_scores(sums: Any, terms: int, scales: Any, norms: Any) -> None:
        for j in consteval(range(0, columns, 2)):
            pair = read_four(terms + 32 * j)
            for r in consteval(range(4)):
                for e in consteval(range(2)):
                    sums[r, j + e] = fma(sums[r, j + e] * pair[e], scales[r], norms[r] + pair[2 + e])

    def tensor_screen(
        codes: Codes, book: Codebook, bounds: Bounds, work: Workspace, listing: Listing, segment: int
    ) -> None:
        queue, ring = (
            cuda.shared.array(_QUEUE, np.int32),
            _shared_address(cuda.shared.array(0, np.int32, alignment=128)),
        )
        sums = cuda.local.array(sums_shape, np.float32)
        scales, norms = cuda.local.array(4, np.float32), cuda.local.array(4, np.float32)
        firsts, seconds = (
            cuda.local.array(4, np.int32),
            cuda.local.array(4, np.int32),
        )  # To nominate, firsts are limits.
        quad, warp_row = int32(cuda.threadIdx.x & 3), int32(cuda.threadIdx.x & 96)
        lane_row, score_bits = int32(warp_row + (cuda.threadIdx.x >> 2 & 7)), int32(-1 << book.group_bits)
        task, tasks = int64(cuda.blockIdx.x), screen.task_count(listing, book, segment)
        while task < tasks:
            group, count, tiles = screen.begin_task(task, listing, segment, book, tile, work, queue)
            first_slot = int32(group << book.group_bits)
            centres, cursor, step = (
                book.values + 2 * codes.width * first_slot,
                (int32(0), int32(0), int32(0)),
                int32(0),
            )
            for ahead in range(STAGES - 1):
                cursor = fetch(int32(ring + ahead * stage_bytes), cursor, codes, centres, queue, count, tiles)

            at = int32(0)
            while at < count:
                for r in consteval(range(4)):
                    row = queue[min(int32(at + lane_row + 8 * r), int32(count - 1))]
                    scales[r], norms[r], firsts[r], seconds[r] = codes.scale[row], codes.norm[row], NO_KEY, NO_KEY
                    if listing.n < 0:
                        firsts[r] = single_bits(screen.limit(row, scales[r], bounds, work))
                busy, place = int32(at + warp_row) < count, int32(2 * quad)
                while place < int32(tiles * tile):
                    for r in consteval(range(4)):
                        for j in consteval(range(columns)):
                            sums[r, j] = float32(0)
                    left = int32(2 * codes.width)
                    while left > 0:
                        experimental.inline_ptx(_WAIT)
                        cuda.syncthreads()  # This step has landed, and no warp still reads the last one.
                        if busy:
                            multiply(sums, int32(ring + (step & STAGES - 1) * stage_bytes))
                        free = int32(ring + (step - 1 & STAGES - 1) * stage_bytes)
                        cursor = fetch(free, cursor, codes, centres, queue, count, tiles)
                        left, step = int32(left - SLAB_BYTES), int32(step + 1)

                    if busy:
                        to_scores(sums, book.terms + 8 * (first_slot + place), scales, norms)
                    if busy and listing.n < 0:
                        for r in consteval(range(4)):
                            close = int32(0)
                            for j in consteval(range(columns)):
                                close = int32(close | where(sums[r, j] <= single_of(firsts[r]), 1 << j, 0))
                            if at + lane_row + 8 * r < count:
                                screen.nominate(
                                    queue[at + lane_row + 8 * r], close, first_slot + place, 8, book.k, work
                                )
                    elif busy:
                        for j in consteval(range(columns)):
                            column = int32(place + 4 * (j & -2) + (j & 1))
                            for r in consteval(range(4)):
                                firsts[r], seconds[r] = screen.offer(
                                    firsts[r], seconds[r], sums[r, j], score_bits, column
                                )
                    place = int32(place + tile)

                if busy and listing.n >= 0:
                    first, second, scale = NO_KEY, NO_KEY, scales[0]
                    for r in consteval(range(4)):
                        least, next_least = _join_quad(firsts[r], seconds[r])
                        if quad == r:
                            first, second, scale = least, next_least, scales[r]
                    if at + lane_row + 8 * quad < count:
                        screen.publish(queue[at + lane_row + 8 * quad], scale, group, first, second, bounds, work)
                at = int32(at + SCREEN_THREADS)
            task += cuda.gridDim.x

    return tensor_screen


globals().update({f"tensor_screen_{tile}": _screen_of(tile) for tile in TENSOR_TILES})
