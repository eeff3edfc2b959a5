"""The assignment pass over rows with few columns, which needs no codes and keeps nothing but each row's slot.

With few centres, every one is scored, with rows in the lanes. With many, a row meets the rings around the centre that
it had, and steps to any that is nearer. A row that neither way settles searches the tiles whose boxes are within reach.
"""

import numpy as np

from gpukm_kernels.cpu.atlas import (
    LEAST_MARGIN,
    MARGIN_SHARE,
    NO_SCORE,
    RIVAL_SHARE,
    TRUSTED_SCORE,
    tile_scores,
    tiles_within,
)
from gpukm_kernels.cpu.coding import framed
from gpukm_kernels.cpu.compiler import Array, inline, kernel
from gpukm_kernels.cpu.isa import ISA
from gpukm_kernels.cpu.memory import (
    append_lanes,
    count_ones,
    gather,
    load,
    load_rows,
    load_until,
    prefetch_span,
    store,
    store_rows,
    top_bit,
    trailing_zeros,
)
from gpukm_kernels.cpu.records import TILE, Atlas, Frame, Sheet, Workspace
from gpukm_kernels.cpu.reference import squared_distance
from gpukm_kernels.cpu.tile import store_mask
from gpukm_kernels.cpu.vector import (
    Vec,
    bits,
    first_lane,
    greater,
    iota,
    least,
    lesser,
    multiply_add,
    splat,
    transposed,
    view,
    where,
)

LANES = 8 * ISA.rows
"""Rows that meet each centre together."""
CHUNK_ROWS = 512
MOST_MET, MOST_MET_WITH_RINGS = 256, 96
"""The most centres that rows meet all of. The first is as many as have a place in the low byte of a score."""
MOST_STEPS = 5
"""A row that is almost as near to two centres would step between them for ever."""
_READ_AHEAD = 4096
_ZERO = np.float32(0)


@inline
def _frame_rows(rows: Array, start: int, stop: int, frame: Frame, out: Array) -> None:
    """The frame's origin repeats for TILE rows, so that the rows are framed as one run of values."""
    d = rows.shape[1]
    for first in range(start * d, stop * d, TILE * d):
        for step in range(0, TILE * d, TILE):
            at = first + step
            prefetch_span(rows, at, TILE, _READ_AHEAD)
            values = load(rows, at, TILE) if at + TILE <= rows.size else load_until(rows, at, rows.size, TILE)
            store(out, at - start * d, framed(values, load(frame.origin, step, TILE), frame.unit))


@inline
def _meet(atlas: Atlas, sheet: Sheet, offset: int, stride: int) -> tuple[Vec, int]:
    """For LANES rows, the nearest of every `stride`-th slot, and the mask of the rows where that is not certain."""
    d, columns = atlas.points.shape[1], sheet.columns
    for first in range(0, LANES, TILE):
        for quad in range(0, d, 4):
            turned = transposed(load_rows(sheet.rows, (offset + first) * d + quad, d, TILE, 4), TILE)
            store_rows(columns, quad * LANES + first, LANES, turned, TILE)
    best = runner = view(splat(NO_SCORE, LANES), np.int32)
    points, place = atlas.points.reshape(-1), splat(np.int32(0), LANES)
    for slot in range(0, len(atlas.labels), stride):
        at = np.uint64((slot >> 4) * d * TILE + (slot & 15))
        gap = load(columns, 0, LANES) - points[at]
        scores = gap * gap
        for column in range(1, d):
            gap = load(columns, column * LANES, LANES) - points[at + np.uint64(column * TILE)]
            scores = multiply_add(gap, gap, scores)
        keys = view(scores, np.int32) & -MOST_MET | place
        best, runner, place = lesser(best, keys), lesser(runner, greater(best, keys)), place + 1
    lengths = splat(_ZERO, LANES)
    for column in range(d):
        values = load(columns, column * LANES, LANES)
        lengths = multiply_add(values, values, lengths)
    rival = multiply_add(view(best, np.float32), RIVAL_SHARE, multiply_add(lengths, MARGIN_SHARE, LEAST_MARGIN))
    return (best & MOST_MET - 1) * stride, bits((view(runner, np.float32) <= rival) | (rival >= TRUSTED_SCORE))


@inline
def _challenge(atlas: Atlas, rows: Array, d: int, queue: Array, rings: Array, count: int, masks: Array) -> None:
    """Mask the centres in each queued row's ring that may be nearer than its own. Lane 0 stands for all beyond."""
    shares = where(iota(TILE) > 0, splat(RIVAL_SHARE, TILE), 1 + RIVAL_SHARE)
    for at in range(count):
        ring = np.uint32(rings[at])
        scores = tile_scores(rows, np.uint32(queue[at]) * d, d, atlas.rings, ring)
        rivals = multiply_add(splat(first_lane(scores), TILE), shares, load(atlas.margins, ring * TILE, TILE))
        store_mask(masks, at, scores <= rivals)


@inline
def _walk(atlas: Atlas, rows: Array, homes: Array, count: int, work: Workspace) -> int:
    """Take queued rows outward through their rings, and to centres that may be nearer. The unsettled stay queued."""
    (levels, k, d, _), members, losses = atlas.rings.shape, atlas.members.reshape(-1), 0
    queue, rings, masks, failed, lost = (
        work.queue,
        work.notes[1],
        work.notes[2].view(np.int16),
        work.notes[3],
        work.firsts,
    )
    store(queue, count, splat(np.int32(0), TILE))
    for at in range(0, count, TILE):
        store(rings, at, load(homes, at, TILE) if count == len(homes) else gather(homes, queue, at, TILE))
    for _ in range(MOST_STEPS + levels):
        # A constant d gives the usual widths loops of their own.
        if d == 2:
            _challenge(atlas, rows, np.int64(2), queue, rings, count, masks)
        elif d == 3:
            _challenge(atlas, rows, np.int64(3), queue, rings, count, masks)
        elif d == 4:
            _challenge(atlas, rows, np.int64(4), queue, rings, count, masks)
        else:
            _challenge(atlas, rows, d, queue, rings, count, masks)
        failures = 0
        for at in range(0, count, TILE):
            failures = append_lanes(
                failed, failures, at, bits((load(masks, at, TILE) != 0) & (iota(TILE) < count - at))
            )
        count = 0
        for at in failed[:failures].view(np.uint32):
            row, ring, lane = queue[at], rings[at], top_bit(np.int64(masks[at]) & 0xFFFF)
            homes[np.uint32(row)] = home = members[np.uint64(ring * TILE + lane)]
            ring = home + ((ring + k - home) & lane - 1 >> 63)
            queue[np.uint64(count)], rings[np.uint64(count)], lost[np.uint64(losses)] = row, ring, row
            count, losses = count + (ring < levels * k), losses + (ring >= levels * k)
        if not count:
            break
    for at in range(losses):
        queue[count + at] = lost[at]
    return count + losses


@inline
def _rival(score: float, margin: float) -> float:
    limit = score * RIVAL_SHARE + margin
    return limit if limit < TRUSTED_SCORE else NO_SCORE


@inline
def _search(rows: Array, row: int, atlas: Atlas, sheet: Sheet, offset: int, slot: int) -> int:
    """The slot of a row's nearest centre, given any other."""
    d, own, length = rows.shape[1], _ZERO, _ZERO
    for column in range(d):
        value = sheet.rows[np.uint64(offset * d + column)]
        gap = atlas.points[slot // TILE, column, slot % TILE] - value
        own, length = own + gap * gap, length + value * value
    margin = length * MARGIN_SHARE + LEAST_MARGIN
    tiles = sheet.tiles[: tiles_within(sheet.rows, offset * d, _rival(own, margin), atlas, sheet.tiles)]
    best = runner = splat(NO_SCORE, TILE)
    places = iota(TILE)
    for tile in tiles:
        scores = tile_scores(sheet.rows, offset * d, d, atlas.points, tile)
        places = where(scores < best, iota(TILE) + tile * TILE, places)
        best, runner = lesser(best, scores), lesser(runner, greater(best, scores))
    limit = _rival(least(best), margin)
    if count_ones(bits(best <= limit)) == 1 and not bits(runner <= limit):
        return least(where(best <= limit, places, 2**31 - 1))

    nearest = squared_distance(rows, row, atlas.centres, atlas.labels[slot])
    for tile in tiles:
        scores = tile_scores(sheet.rows, offset * d, d, atlas.points, tile)
        lanes = bits((scores <= limit) & (iota(TILE) < len(atlas.labels) - tile * TILE))
        while lanes:
            other = tile * TILE + trailing_zeros(lanes)
            lanes &= lanes - 1
            squared = squared_distance(rows, row, atlas.centres, atlas.labels[other])
            if squared < nearest or (squared == nearest and atlas.labels[other] < atlas.labels[slot]):
                nearest, slot = squared, other
    return slot


@kernel
def assign(rows: Array, frame: Frame, atlas: Atlas, slots: Array, work: Workspace, sheet: Sheet, fresh: bool) -> int:
    """Give each row its nearest slot, and list and count the movers. With `fresh`, the old slots are no guide."""
    n, k, has_rings = len(rows), len(atlas.labels), len(atlas.rings) > 0
    meets_all = k <= (MOST_MET_WITH_RINGS if has_rings else MOST_MET)
    stride = 1 if meets_all else k // min(MOST_MET, int(2 * np.sqrt(k))) + 1
    homes, movers = work.notes[0], 0
    for start in range(0, n, CHUNK_ROWS):
        size, count = min(CHUNK_ROWS, n - start), 0
        _frame_rows(rows, start, start + size, frame, sheet.rows)
        if fresh or (meets_all and not has_rings):
            for offset in range(0, size, LANES):
                nearest, in_doubt = _meet(atlas, sheet, offset, stride)
                store(homes, offset, nearest)
                for first in range(offset, offset + LANES if in_doubt or not meets_all else 0, TILE):
                    open_rows = in_doubt >> first - offset if meets_all else -1
                    count = append_lanes(work.queue, count, first, open_rows & bits(iota(TILE) < size - first))
        else:
            for first in range(0, size, TILE):
                store(homes, first, load(slots, start + first, TILE))
                store(work.queue, first, iota(TILE) + first)
            count = size
        if has_rings:
            count = _walk(atlas, sheet.rows, homes[:size], count, work)
        for offset in work.queue[:count]:
            homes[offset] = _search(rows, start + offset, atlas, sheet, offset, homes[offset])
        for first in range(0, size, TILE):
            before, is_row = load(slots, start + first, TILE), iota(TILE) < size - first
            after = where(is_row, load(homes, first, TILE), before)
            store(work.before, start + first, before)
            store(slots, start + first, after)
            movers = append_lanes(work.movers, movers, start + first, bits(after != before))
    return movers
