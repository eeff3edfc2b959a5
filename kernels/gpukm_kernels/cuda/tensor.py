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
from numba_cuda_mlir.types import float32, int32, uint32

from gpukm_kernels.cuda import screen
from gpukm_kernels.cuda.compiler import device, unrolling
from gpukm_kernels.cuda.primitives import fma, read_four, shared_address, start_copy, step_address, where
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
_KEYS = (2, 4, SCREEN_THREADS)
"""The two least keys of each lane's four rows wait in shared memory between tiles, as registers are short."""
_ROWS_BYTES, _LINES = SCREEN_THREADS * SLAB_BYTES, SCREEN_THREADS // 4
"""A stage holds the rows' slabs and then the centres', and the block copies this many lines at once."""
_COPIES = SCREEN_THREADS // _LINES
_COPY_BY_L1 = "cp.async.ca.shared.global [%0], [%1], 16, %2;"
_WAIT = f"cp.async.wait_group {STAGES - 2};"
_MMA = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%10,%11,%12,%13};"
_LDMATRIX = "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"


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
def score(total: float, centre_factor: float, centre_norm: float, scale: float, norm: float) -> float:
    """From the dot product of two codes, and the centre's two terms."""
    return fma(total * centre_factor, scale, norm + centre_norm)


@device
def _join_quad(first: int, second: int) -> tuple[int, int]:
    for step in range(2):
        other, other_second = cuda.shfl_xor_sync(WARP, first, 1 << step), cuda.shfl_xor_sync(WARP, second, 1 << step)
        first, second = screen.join(first, second, other, other_second)
    return first, second


@device
def _entry(at: int, r: int) -> int:
    """The place in the queue of this lane's row r, in the tile of rows that starts at `at`."""
    return int32(at + (cuda.threadIdx.x & 96) + (cuda.threadIdx.x >> 2 & 7) + 8 * r)


@unrolling
def _read_rows(codes: Codes, queue: Any, at: int, count: int, scales: Any, norms: Any) -> None:
    for r in consteval(range(4)):
        row = queue[uint32(min(_entry(at, r), int32(count - 1)))]
        scales[r], norms[r] = codes.scale[row], codes.norm[row]


@unrolling
def _publish(
    queue: Any,
    at: int,
    count: int,
    group: int,
    keys: Any,
    codes: Codes,
    bounds: Bounds,
    work: Workspace,
) -> None:
    """The lanes of a quad join their keys, and each takes one of its four rows."""
    first, second, quad = NO_KEY, NO_KEY, int32(cuda.threadIdx.x & 3)
    for r in consteval(range(4)):
        least, next_least = _join_quad(keys[0, r, uint32(cuda.threadIdx.x)], keys[1, r, uint32(cuda.threadIdx.x)])
        first, second = where(quad == r, least, first), where(quad == r, next_least, second)
    if _entry(at, quad) < count:
        row = queue[_entry(at, quad)]
        screen.publish(row, codes.scale[row], group, first, second, bounds, work)


def _screen_of(tile: int) -> Callable[..., None]:
    stage_bytes, columns = (SCREEN_THREADS + tile) * SLAB_BYTES, tile // 4
    sums_shape = (4, columns)
    crowded = tile > 64  # No register is free to read the rows' scales and norms before they are needed.

    @unrolling
    def fetch(stage: int, cursor: Any, codes: Codes, centres: int, queue: Any, count: int, slots: Any) -> Any:
        """Start to copy the step at `cursor`, (queue place, slot, byte of the row), and return the next one's."""
        at, slot, byte = cursor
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
                    step_address(codes.values + start, rows[i], pitch),
                    int32(target + i * _LINES * SLAB_BYTES),
                )
                start_copy(place, source, taken)
            for i in consteval(range(0, tile, _LINES)):
                source = step_address(centres + start, slot + line + i, pitch)
                experimental.inline_ptx(
                    _COPY_BY_L1, "r", int32(target + _ROWS_BYTES + i * SLAB_BYTES), "l", source, "r", taken
                )
            byte = int32(byte + SLAB_BYTES)
            if byte >= pitch:
                byte, slot = int32(0), int32(slot + tile)
                if slot == slots[1]:
                    slot, at = slots[0], int32(at + SCREEN_THREADS)
        experimental.inline_ptx("cp.async.commit_group;")
        return at, slot, byte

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
                    sums[r, j + e] = score(sums[r, j + e], pair[e], pair[2 + e], scales[r], norms[r])

    @unrolling
    def keep_least(sums: Any, column: int, score_bits: int, keys: Any) -> None:
        own = uint32(cuda.threadIdx.x)
        for r in consteval(range(4)):
            first, second = keys[0, r, own], keys[1, r, own]
            for j in consteval(range(columns)):
                first, second = screen.offer(
                    first, second, sums[r, j], score_bits, int32(column + 4 * (j & -2) + (j & 1))
                )
            keys[0, r, own], keys[1, r, own] = first, second

    @unrolling
    def nominate(sums: Any, slot: int, queue: Any, at: int, count: int, k: int, work: Workspace) -> None:
        for r in consteval(range(4)):
            if _entry(at, r) < count:
                row, close = queue[_entry(at, r)], int32(0)
                limit = work.limits[row]
                for j in consteval(range(columns)):
                    close = int32(close | where(sums[r, j] <= limit, 1 << j, 0))
                screen.nominate(row, close, slot, 8, k, work)

    def tensor_screen(
        codes: Codes, book: Codebook, bounds: Bounds, work: Workspace, listing: Listing, segment: int
    ) -> None:
        queue = cuda.shared.array(_QUEUE, np.int32)
        ring = shared_address(cuda.shared.array(0, np.int32, alignment=128))
        sums = cuda.local.array(sums_shape, np.float32)
        scales, norms = cuda.local.array(4, np.float32), cuda.local.array(4, np.float32)
        keys = cuda.shared.array(_KEYS, np.int32)
        task, tasks = int32(cuda.blockIdx.x), int32(screen.task_count(listing, book, segment, work))
        while task < tasks:
            group, count, tiles = screen.begin_task(task, listing, segment, book, tile, work, queue)
            slots = int32(group << book.group_bits), int32((group << book.group_bits) + tiles * tile)
            cursor, step = (int32(0), slots[0], int32(0)), int32(0)
            for ahead in range(STAGES - 1):
                cursor = fetch(int32(ring + ahead * stage_bytes), cursor, codes, book.values, queue, count, slots)

            at = int32(0)
            while at < count:
                if not crowded:
                    _read_rows(codes, queue, at, count, scales, norms)
                for r in consteval(range(4)):
                    keys[0, r, uint32(cuda.threadIdx.x)] = keys[1, r, uint32(cuda.threadIdx.x)] = NO_KEY
                busy, slot = int32(at + (cuda.threadIdx.x & 96)) < count, slots[0]
                while slot < slots[1]:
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
                        cursor = fetch(free, cursor, codes, book.values, queue, count, slots)
                        left, step = int32(left - SLAB_BYTES), int32(step + 1)

                    if crowded:
                        _read_rows(codes, queue, at, count, scales, norms)
                    if busy:
                        column = int32(slot + 2 * (cuda.threadIdx.x & 3))
                        to_scores(sums, book.terms + 8 * column, scales, norms)
                        if listing.n < 0:
                            nominate(sums, column, queue, at, count, book.k, work)
                        else:
                            keep_least(sums, int32(column - slots[0]), int32(-1 << book.group_bits), keys)
                    slot = int32(slot + tile)

                if busy and listing.n >= 0:
                    _publish(queue, at, count, slots[0] >> book.group_bits, keys, codes, bounds, work)
                at = int32(at + SCREEN_THREADS)
            task = int32(task + cuda.gridDim.x)

    return tensor_screen


globals().update({f"tensor_screen_{tile}": _screen_of(tile) for tile in TENSOR_TILES})
