"""Scoring a queue of rows against one group of centres, and keeping each row's two least keys.

A *key* is the bits of a score, with the lowest replaced by the centre's place in its group. Keys compare as integers,
so the least key carries its own argmin.
"""

import numpy as np

from gpukm_kernels.cpu.compiler import Array, inline
from gpukm_kernels.cpu.isa import SCANS_ALONG
from gpukm_kernels.cpu.memory import gather, gather_words, load, load_across, prefetch_rows, store, store_rows
from gpukm_kernels.cpu.records import TILE, TOGETHER, Codebook, Codes, Workspace
from gpukm_kernels.cpu.tile import ROWS, batch_scores, pair_products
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
    transposed,
    view,
    words_of,
)
from gpukm_kernels.scalar.error import FAR

NO_KEY = int(np.float32(FAR * FAR).view(np.int32))
SPARE = 2 * TILE
"""Entries past its end that a queue needs, and that the results for it have."""
LANES = 4 * ROWS
"""Rows that are scored together where they are the lanes."""
FETCH_PACE = 2
"""Rows scored for each that is fetched ahead, so that fetching never holds up scoring."""
_BATCH_LANES, _QUADS = ROWS * TILE, 4 * TILE
_ALONG, _PAIRS = 8, TILE // 2
"""Where columns are the lanes: the rows that are scored together, and the lanes of each."""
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
def _fetching(codes: Codes, count: int, upcoming: int, last_wanted: int) -> tuple[int, int]:
    """How many rows ahead to fetch, and for how long."""
    lead = max(2 * ROWS, _READ_AHEAD // codes.values.strides[0])
    return lead, count if upcoming < 0 else min(count, (last_wanted - upcoming) * FETCH_PACE)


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
    lead, fetching = _fetching(codes, count, upcoming, last_wanted)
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
def _take_in(
    dots: Vec, scale: Vec, norm: Vec, book: Codebook, slot: int, places: Vec, first: Vec, second: Vec
) -> tuple[Vec, Vec]:
    """The score is rounded as in `tile.py`."""
    scores = multiply_add(
        cast(dots, np.float32) * book.scale[np.uint64(slot)], scale, norm + book.norm[np.uint64(slot)]
    )
    keys = view(scores, np.int32) & -1 << book.group_bits | places
    return lesser(first, keys), lesser(second, greater(first, keys))


@inline
def _scan_across(codes: Codes, book: Codebook, group: int, work: Workspace, count: int) -> None:
    """Lanes are rows, which are first turned so that a vector holds a pair of columns. Nothing need be folded."""
    first_slot, pairs, turned, queue = group << book.group_bits, book.pairs.shape[1], work.turned, work.queue
    last_slot = min(first_slot + (1 << book.group_bits), len(book.labels))
    for at in range(0, count, LANES):
        for part in range(0, LANES, TILE):
            for pair in range(0, pairs, 4):
                words = transposed(gather_words(codes.values, queue, at + part, TILE, 2 * pair, 4), TILE)
                store_rows(turned, pair * LANES + part, LANES, words, TILE)
        scale, norm = gather(codes.scale, queue, at, LANES), gather(codes.norm, queue, at, LANES)
        first = second = splat(np.int32(NO_KEY), LANES)
        places = splat(np.int32(0), LANES)
        for slot in range(first_slot, last_slot, TOGETHER):
            a = b = c = e = splat(np.int32(0), LANES)
            for pair in range(pairs):
                rows, centres = load(turned, pair * LANES, LANES), slot * pairs + pair * TOGETHER
                a += pair_products(rows, load_across(book.pairs, centres, 1, LANES))
                b += pair_products(rows, load_across(book.pairs, centres + 1, 1, LANES))
                c += pair_products(rows, load_across(book.pairs, centres + 2, 1, LANES))
                e += pair_products(rows, load_across(book.pairs, centres + 3, 1, LANES))
            first, second = _take_in(a, scale, norm, book, slot, places, first, second)
            first, second = _take_in(b, scale, norm, book, slot + 1, places + 1, first, second)
            first, second = _take_in(c, scale, norm, book, slot + 2, places + 2, first, second)
            first, second = _take_in(e, scale, norm, book, slot + 3, places + 3, first, second)
            places += TOGETHER
        store(work.firsts, at, first)
        store(work.seconds, at, second)


@inline
def _line_products(codes: Codes, queue: Array, at: int, book: Codebook, line_start: int, column: int) -> Vec:
    """Past a row's end it reads the next row, where the centre has zeros."""
    centre = repeat(words_of(load(book.lines, line_start + column, TILE)), _ALONG)
    return pair_products(gather_words(codes.values, queue, at, _ALONG, column, _PAIRS), centre)


@inline
def _scan_along(codes: Codes, book: Codebook, work: Workspace, count: int, upcoming: int, last_wanted: int) -> None:
    """Lanes are columns, so the last group's few centres waste none. Folding leaves the even rows before the odd."""
    first_slot, width, queue = len(book.labels) - len(book.lines), book.lines.shape[1], work.queue
    lead, fetching = _fetching(codes, count, upcoming, last_wanted)
    for at in range(0, count, _ALONG):
        for part in range(0, _ALONG, ROWS):
            _read_ahead(codes, queue, at + part, fetching, lead, upcoming)
        scale = transposed(gather(codes.scale, queue, at, _ALONG), 4)
        norm = transposed(gather(codes.norm, queue, at, _ALONG), 4)
        first = second = splat(np.int32(NO_KEY), _ALONG)
        for line in range(len(book.lines)):
            sums = _line_products(codes, queue, at, book, line * width, 0)
            for column in range(TILE, width, TILE):
                sums += _line_products(codes, queue, at, book, line * width, column)
            halved = lane_part(sums, 0) + lane_part(sums, 1)
            quads = lane_part(halved, 0) + lane_part(halved, 1)
            dots, places = quad_part(quads, 0) + quad_part(quads, 1), splat(np.int32(line), _ALONG)
            first, second = _take_in(dots, scale, norm, book, first_slot + line, places, first, second)
        store(work.firsts, at, transposed(first, 2))
        store(work.seconds, at, transposed(second, 2))


@inline
def scan(
    codes: Codes, book: Codebook, group: int, work: Workspace, count: int, upcoming: int, last_wanted: int
) -> None:
    """Put the two least keys of rows work.queue[:count] in work.firsts and work.seconds, in that order.

    If `upcoming` is negative, those rows are not in cache yet. Otherwise memory is idle, and the time is used to fetch
    the rows from that one to `last_wanted`, one for every FETCH_PACE scored.
    """
    store(work.queue, count, splat(work.queue[0], SPARE))
    if book.pairs.shape[1] and 2 * count > LANES:
        _scan_across(codes, book, group, work, count)
    elif SCANS_ALONG and len(book.lines) and group == len(book.group_drift) - 1:
        _scan_along(codes, book, work, count, upcoming, last_wanted)
    else:
        _scan_wide(codes, book, group, work, count, upcoming, last_wanted)
