"""Scoring a queue of rows against one group of centres, and keeping each row's two least keys.

A *key* is the bits of a score, with the lowest replaced by the centre's place in its group. Keys compare as integers,
so the least key carries its own argmin.
"""

import numpy as np

from gpukm_kernels.cpu.compiler import Array, inline
from gpukm_kernels.cpu.memory import gather, gather_quads, load, prefetch_rows, store
from gpukm_kernels.cpu.records import NARROW, TILE, Codebook, Codes, Workspace
from gpukm_kernels.cpu.tile import ROWS, batch_scores
from gpukm_kernels.cpu.vector import (
    Vec,
    cast,
    greater,
    iota,
    lane_part,
    lesser,
    multiply_add,
    quad_part,
    repeat,
    splat,
    view,
)
from gpukm_kernels.scalar.error import FAR

NO_KEY = int(np.float32(FAR * FAR).view(np.int32))
SPARE = 2 * TILE
"""Entries past its end that a queue needs, and that the results for it have."""
FETCH_PACE = 2
"""Rows scored for each that is fetched ahead, so that fetching never holds up scoring."""
_BATCH_LANES, _QUADS = ROWS * TILE, 4 * TILE
_READ_AHEAD = 4096
"""Bytes of codes to have on their way from memory."""


@inline
def _two_least(a: Vec, b: Vec, a_second: Vec, b_second: Vec) -> tuple[Vec, Vec]:
    return lesser(a, b), lesser(greater(a, b), lesser(a_second, b_second))


@inline
def _fold_lanes(first: Vec, second: Vec) -> tuple[Vec, Vec]:
    return _two_least(lane_part(first, 0), lane_part(first, 1), lane_part(second, 0), lane_part(second, 1))


@inline
def _fold_quads(first: Vec, second: Vec) -> tuple[Vec, Vec]:
    return _two_least(quad_part(first, 0), quad_part(first, 1), quad_part(second, 0), quad_part(second, 1))


@inline
def _read_ahead(codes: Codes, queue: Array, at: int, count: int, lead: int, upcoming: int) -> None:
    if upcoming < 0:
        for ahead in range(at + lead if at else 0, min(at + lead + ROWS, count)):
            prefetch_rows(codes.values, queue[np.uint64(ahead)], 1)
    elif at < count:
        prefetch_rows(codes.values, upcoming + at // FETCH_PACE, ROWS // FETCH_PACE)


@inline
def _scan_wide(
    codes: Codes, book: Codebook, group: int, work: Workspace, count: int, upcoming: int, last_wanted: int
) -> None:
    """Lanes are centres. Folding them is a long chain that would hold up the next batch, so its second half waits."""
    first_tile = (group << book.group_bits) // TILE
    last_tile = min(first_tile + (1 << book.group_bits) // TILE, len(book.tiles))
    score_bits, places = -1 << book.group_bits, repeat(iota(TILE), ROWS)
    queue, firsts, seconds = work.queue, work.firsts, work.seconds
    lead = max(2 * ROWS, _READ_AHEAD // codes.values.strides[0])
    fetching = count if upcoming < 0 else min(count, (last_wanted - upcoming) * FETCH_PACE)
    if last_tile == first_tile + 1:
        for at in range(0, count, ROWS):
            _read_ahead(codes, queue, at, fetching, lead, upcoming)
            keys = view(batch_scores(codes, queue, at, book, first_tile), np.int32) & score_bits | places
            a, b = lane_part(keys, 0), lane_part(keys, 1)
            low, high = _fold_lanes(lesser(a, b), greater(a, b))
            store(firsts, 4 * at, low)
            store(seconds, 4 * at, high)
    else:
        for at in range(0, count, ROWS):
            _read_ahead(codes, queue, at, fetching, lead, upcoming)
            first = second = splat(np.int32(NO_KEY), _BATCH_LANES)
            lanes = iota(TILE)
            for tile in range(first_tile, last_tile):
                keys = view(batch_scores(codes, queue, at, book, tile), np.int32) & score_bits | repeat(lanes, ROWS)
                lanes += TILE
                first, second = lesser(first, keys), lesser(second, greater(first, keys))
            low, high = _fold_lanes(*_fold_lanes(first, second))
            store(firsts, 4 * at, low)
            store(seconds, 4 * at, high)
    for at in range(0, count, TILE):
        least, next_least = _fold_quads(*_fold_quads(load(firsts, 4 * at, _QUADS), load(seconds, 4 * at, _QUADS)))
        store(firsts, at, least)
        store(seconds, at, next_least)


@inline
def _narrow_keys(x: tuple[Vec, Vec, Vec, Vec], points: Array, score_bits: int, d: int) -> tuple[Vec, Vec]:
    first = second = splat(np.int32(NO_KEY), SPARE)
    places = splat(np.int32(0), SPARE)
    for place in range(len(points)):
        gap, next_gap = x[0] - points[place, 0], x[1] - points[place, 1]
        scores = multiply_add(gap, gap, next_gap * next_gap)
        if d > 2:
            gap = x[2] - points[place, 2]
            scores = multiply_add(gap, gap, scores)
        if d > 3:
            gap = x[3] - points[place, 3]
            scores = multiply_add(gap, gap, scores)
        keys = view(scores, np.int32) & score_bits | places
        first, second = lesser(first, keys), lesser(second, greater(first, keys))
        places += 1
    return first, second


@inline
def _scan_narrow(codes: Codes, book: Codebook, group: int, work: Workspace, count: int) -> None:
    """Lanes are rows, whose few columns stay in registers, and a score is a sum of squared differences."""
    first_slot, d = group << book.group_bits, book.points.shape[1]
    points, score_bits = book.points[first_slot : first_slot + (1 << book.group_bits)], -1 << book.group_bits
    for at in range(0, count, SPARE):
        scale = gather(codes.scale, work.queue, at, SPARE)
        front, back = gather_quads(codes.values, work.queue, at, SPARE)
        x = (
            cast(front << 16 >> 16, np.float32) * scale,
            cast(front >> 16, np.float32) * scale,
            cast(back << 16 >> 16, np.float32) * scale,
            cast(back >> 16, np.float32) * scale,
        )
        # A constant d gives each width a loop of its own, with no branch in it.
        if d == 2:
            first, second = _narrow_keys(x, points, score_bits, np.int64(2))
        elif d == 3:
            first, second = _narrow_keys(x, points, score_bits, np.int64(3))
        else:
            first, second = _narrow_keys(x, points, score_bits, np.int64(4))
        store(work.firsts, at, first)
        store(work.seconds, at, second)


@inline
def scan(
    codes: Codes, book: Codebook, group: int, work: Workspace, count: int, upcoming: int, last_wanted: int
) -> None:
    """Put the two least keys of rows work.queue[:count] in work.firsts and work.seconds, in that order.

    If `upcoming` is negative, those rows are not in cache yet. Otherwise memory is idle, and the time is used to fetch
    the rows from that one to `last_wanted`, one for every FETCH_PACE scored.
    """
    store(work.queue, count, splat(work.queue[0], SPARE))
    if codes.values.shape[1] == NARROW:
        _scan_narrow(codes, book, group, work, count)
    else:
        _scan_wide(codes, book, group, work, count, upcoming, last_wanted)
