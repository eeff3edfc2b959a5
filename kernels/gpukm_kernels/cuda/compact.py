"""A whole search in one kernel, for centres that are few enough to be one group.

Each warp works alone. It loosens the bounds of its rows, queues those that fail, and whenever it has 32, scores and
decides them. So a row's bounds are read once, and no score leaves the registers. Rows in doubt are listed, as usual.

The tensor-core scorer holds all the centres in shared memory and its 32 rows in registers. A dot product does not
care which columns a lane holds, so each lane takes 16 bytes in a row of both, and neither needs `ldmatrix`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba_cuda_mlir import cuda
from numba_cuda_mlir.cuda import experimental
from numba_cuda_mlir.cuda.experimental import consteval
from numba_cuda_mlir.types import float32, int32, int64, uint32

from gpukm_kernels.cuda import bounds as bounding
from gpukm_kernels.cuda import direct, screen, tensor
from gpukm_kernels.cuda.compiler import device, unrolling
from gpukm_kernels.cuda.primitives import (
    add_to,
    claim,
    count_ones,
    lanes_where,
    read_shared_singles,
    read_shared_words,
    read_words,
    shared_address,
    single_of,
    start_copy,
    step_address,
    where,
)
from gpukm_kernels.cuda.records import (
    COMPACT_COLUMNS,
    COMPACT_THREADS,
    COMPACT_TILE,
    DIRECT_TILE,
    HALTED,
    SCORES,
    Bounds,
    Codebook,
    Codes,
    Listing,
    Workspace,
)
from gpukm_kernels.cuda.screen import NO_KEY
from gpukm_kernels.cuda.threads import WARP, error

_BATCH = 4
"""Rows whose bounds a thread has on their way from memory."""
_QUEUE, _LIST = 32 * (_BATCH + 1), 96
_DOUBTS, _MOVERS, _ROOM = _QUEUE, _QUEUE + _LIST, _QUEUE + 2 * _LIST
"""A warp's shared memory holds its queue, and then two lists that spare it most atomics."""


@device
def _lane() -> int:
    return int32(cuda.threadIdx.x & 31)


@device
def _append(lists: Any, end: int, row: int, wanted: bool) -> int:
    """Put the wanted rows of a warp at `end`, and return the new end."""
    lanes = lanes_where(wanted)
    if wanted:
        lists[uint32(end + count_ones(lanes & int32((1 << _lane()) - 1)))] = row
    return int32(end + count_ones(lanes))


@device
def _hand_over(lists: Any, first: int, end: int, listing: Listing, least: int) -> int:
    """Empty a warp's list into the global one if it has this many rows, and return its end."""
    count = int32(end - first)
    if count >= least:
        place = int32(0)
        if _lane() == 0:
            place = int32(claim(listing.count, 0, count))
        cuda.syncwarp()
        place, at = cuda.shfl_sync(WARP, place, 0), _lane()
        while at < count:
            listing.items[uint32(place + at)] = lists[uint32(first + at)]
            at = int32(at + 32)
        cuda.syncwarp()
        end = int32(first)
    return end


@unrolling
def _sift(first: int, step: int, n: int, fresh: int, book: Codebook, bounds: Bounds, lists: Any, end: int) -> int:
    """Loosen the bounds of a batch of rows, and queue those whose bounds fail."""
    slots = cuda.local.array(_BATCH, np.int32)
    uppers, lowers = cuda.local.array(_BATCH, np.float32), cuda.local.array(_BATCH, np.float32)
    for b in consteval(range(_BATCH)):
        uppers[b] = lowers[b] = float32(0)
    if not fresh:
        for b in consteval(range(_BATCH)):
            place = uint32(min(int32(first + b * step + _lane()), int32(n - 1)))
            slots[b], uppers[b], lowers[b] = bounds.slots[place], bounds.upper[place], bounds.lower[place]
        for b in consteval(range(_BATCH)):
            uppers[b], lowers[b] = bounding.raised(uppers[b], slots[b], book), bounding.lowered(lowers[b], 0, book)
    for b in consteval(range(_BATCH)):
        row, fails = int32(first + b * step + _lane()), lowers[b] <= uppers[b]
        if (row < n) & (not fails):
            bounds.upper[uint32(row)], bounds.lower[uint32(row)] = uppers[b], lowers[b]
        end = _append(lists, end, row, (row < n) & fails)
    return end


def _search_by(stage: Any, score: Any, most_threads: int) -> Callable[..., None]:
    """`stage` prepares a thread block, and `score` gives each lane the two least keys of its row."""
    room = most_threads // 32 * _ROOM

    def search(
        n: int,
        fresh: int,
        first_pass: int,
        codes: Codes,
        book: Codebook,
        bounds: Bounds,
        work: Workspace,
        doubts: Listing,
        movers: Listing,
    ) -> None:
        lists = cuda.shared.array(room, np.int32)
        if work.counters[HALTED]:
            return
        stage(codes, book)
        own = int32((cuda.threadIdx.x >> 5) * _ROOM)
        queued, doubted, moving, tiles = own, int32(own + _DOUBTS), int32(own + _MOVERS), int32(0)
        first, step = (
            int32(((cuda.threadIdx.x >> 5) * cuda.gridDim.x + cuda.blockIdx.x) * 32),
            cuda.gridDim.x * cuda.blockDim.x,
        )
        while (first < int32(n)) | (queued > own):
            while (first < int32(n)) & (queued < int32(own + 32)):
                queued = _sift(first, int32(step), int32(n), fresh, book, bounds, lists, queued)
                first = int32(first + _BATCH * step)
            if queued > own:
                cuda.syncwarp()
                count = min(int32(queued - own), int32(32))
                queued, tiles, live = int32(queued - count), int32(tiles + 1), _lane() < count
                row = lists[uint32(queued + min(_lane(), int32(count - 1)))]
                cuda.syncwarp()
                scale, before = codes.scale[uint32(row)], int32(0) if first_pass else bounds.slots[uint32(row)]
                key, runner = score(row, codes, book)
                slot = int32(key & (1 << book.group_bits) - 1)
                upper, floor, limit = screen.judge(key, runner, scale, work)
                in_doubt, changed = live & (floor <= limit), live & (slot != before)
                if in_doubt:  # The bound then counts the best centre too, so it holds whichever wins.
                    floor = error.at_least(single_of(key), scale, screen.slack_of(work))
                    screen.doubt(row, 1, limit, scale, work)
                if live:
                    bounds.upper[uint32(row)], bounds.lower[uint32(row)], bounds.slots[uint32(row)] = upper, floor, slot
                may_move = (first_pass == 0) & (in_doubt | changed)
                if may_move:
                    work.before[uint32(row)] = before
                doubted, moving = _append(lists, doubted, row, in_doubt), _append(lists, moving, row, may_move)
            least = int32(where((first < int32(n)) | (queued > own), _LIST - 31, 1))
            doubted = _hand_over(lists, int32(own + _DOUBTS), doubted, doubts, least)
            moving = _hand_over(lists, int32(own + _MOVERS), moving, movers, least)
        if tiles and _lane() == 0:
            add_to(work.counters, SCORES, 32 * int64(tiles) * book.k)

    return search


@device
def _stage_nothing(codes: Codes, book: Codebook) -> None:
    pass


@device
def _score_directly(row: int, codes: Codes, book: Codebook) -> tuple[int, int]:
    return direct.least_keys(row, 0, (book.k + DIRECT_TILE - 1) // DIRECT_TILE, codes, book)


@device
def _trade(low: tuple[int, int], high: tuple[int, int], bit: int) -> tuple[int, int]:
    """Two lanes have keys for the same two rows. That with this bit takes the high row's, and the other the low's."""
    up = cuda.threadIdx.x & bit != 0
    first = cuda.shfl_xor_sync(WARP, where(up, low[0], high[0]), bit)
    second = cuda.shfl_xor_sync(WARP, where(up, low[1], high[1]), bit)
    return screen.join(where(up, high[0], low[0]), where(up, high[1], low[1]), first, second)


def _tensor_search(columns: int) -> Callable[..., None]:
    """Shared memory holds [slots / 8] of: the slabs [8 centres][64 bytes], and the 64 bytes of their terms."""
    slabs, chunks = columns // 32, columns // 8
    terms_start, words_shape = 512 * slabs, (4, 4 * slabs)
    octet_bytes = terms_start + 64

    @device
    def stage(codes: Codes, book: Codebook) -> None:
        held, pitch = shared_address(cuda.shared.array(0, np.int32, alignment=128)), 2 * codes.width
        slots = book.k + COMPACT_TILE - 1 & -COMPACT_TILE
        for at in range(cuda.threadIdx.x, slots * chunks, cuda.blockDim.x):
            slot, byte = at // chunks, at % chunks * 16
            place = (slot >> 3) * octet_bytes + (byte >> 6) * 512 + (slot & 7) * 64 + (byte & 63)
            start_copy(held + place, book.values + slot * pitch + min(byte, pitch - 16), where(byte < pitch, 16, 0))
        for pair in range(cuda.threadIdx.x, slots >> 1, cuda.blockDim.x):
            start_copy(held + (pair >> 2) * octet_bytes + terms_start + (pair & 3) * 16, book.terms + 16 * pair, 16)
        experimental.inline_ptx("cp.async.wait_all;")
        cuda.syncthreads()

    @unrolling
    def score(row: int, codes: Codes, book: Codebook) -> tuple[int, int]:
        """A quad of lanes shares its four rows. Past a row's end it reads the end again, where the centres are zero."""
        words, sums = cuda.local.array(words_shape, np.int32), cuda.local.array((4, 4), np.float32)
        scales, norms = cuda.local.array(4, np.float32), cuda.local.array(4, np.float32)
        firsts, seconds = cuda.local.array(4, np.int32), cuda.local.array(4, np.int32)
        rows = cuda.local.array(4, np.int32)
        quad, part, pitch = int32(cuda.threadIdx.x & 28), int32(cuda.threadIdx.x & 3), int32(2 * codes.width)
        for r in consteval(range(4)):
            rows[r], firsts[r], seconds[r] = cuda.shfl_sync(WARP, row, int32(quad + r)), NO_KEY, NO_KEY
        for r in consteval(range(4)):
            scales[r], norms[r] = codes.scale[uint32(rows[r])], codes.norm[uint32(rows[r])]
            start = step_address(codes.values + 16 * part, rows[r], pitch)
            for s in consteval(range(slabs)):  # Rows that end in the first half go to a narrower variant.
                read = read_words(start + (64 * s if s < slabs // 2 else min(64 * s, pitch - 16 - 16 * part)))
                for w in consteval(range(4)):
                    words[r, 4 * s + w] = read[w]
        cuda.syncwarp()  # Every read has begun before any is waited for.
        for r in consteval(range(4)):
            for w in consteval(range(4 * slabs)):
                # Times one. Otherwise the words are moved to the registers that `mma` wants at every use.
                words[r, w] = words[r, w] * int32(codes.half)

        held, column = shared_address(cuda.shared.array(0, np.int32, alignment=128)), int32(2 * part)
        score_bits = int32(-1 << book.group_bits)
        while True:  # A test before the loop would delay the reads until it.
            for r in consteval(range(4)):
                for j in consteval(range(4)):
                    sums[r, j] = float32(0)
            for s in consteval(range(slabs)):
                for h in consteval(range(2)):
                    b = read_shared_words(held + h * octet_bytes + 512 * s + 16 * _lane())
                    for w in consteval((0, 2)):
                        for r in consteval((0, 2)):
                            at = consteval(4 * s + w)
                            a = words[r, at], words[r + 1, at], words[r, at + 1], words[r + 1, at + 1]
                            tensor.multiply_add(sums, r, 2 * h, a, b[w], b[w + 1])
            for h in consteval(range(2)):
                terms = read_shared_singles(held + h * octet_bytes + terms_start + 16 * part)
                for r in consteval(range(4)):
                    for e in consteval(range(2)):
                        found = tensor.score(sums[r, 2 * h + e], terms[e], terms[2 + e], scales[r], norms[r])
                        place = int32(column + 8 * h + e)
                        firsts[r], seconds[r] = screen.offer(firsts[r], seconds[r], found, score_bits, place)
            held, column = int32(held + 2 * octet_bytes), int32(column + COMPACT_TILE)
            if column >= int32(book.k + COMPACT_TILE - 1 & -COMPACT_TILE):
                break
        low = _trade((firsts[0], seconds[0]), (firsts[1], seconds[1]), 1)
        return _trade(low, _trade((firsts[2], seconds[2]), (firsts[3], seconds[3]), 1), 2)

    return _search_by(stage, score, COMPACT_THREADS[columns])


direct_search = _search_by(_stage_nothing, _score_directly, COMPACT_THREADS[0])
globals().update({f"tensor_search_{columns}": _tensor_search(columns) for columns in COMPACT_COLUMNS})
