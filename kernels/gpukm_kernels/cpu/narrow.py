"""The assignment pass over rows with few columns, which needs no codes.

With few centres, every one is scored, with rows in the lanes. With many, a row meets the rings around the centre that
it had, and steps to any that is nearer. A row that neither way settles searches the tiles whose boxes are within reach.
Once few rows move, each takes a *lease*: the reading of the atlas's clock until which no other centre can be nearer.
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
    load_across,
    load_rows,
    load_until,
    prefetch_span,
    store,
    store_rows,
    top_bit,
    trailing_zeros,
)
from gpukm_kernels.cpu.records import TILE, Atlas, Frame, Sheet, Workspace
from gpukm_kernels.cpu.reference import columns, squared_distance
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
    sqrt,
    transposed,
    view,
    where,
)
from gpukm_kernels.scalar.error import DOWN, UP
from gpukm_kernels.scalar.exact import PARTS

LANES = 8 * ISA.rows
"""Rows that meet each centre together."""
CHUNK_ROWS = 512
MOST_MET, MOST_MET_WITH_RINGS = 256, 96
"""The most centres that rows meet all of. The first is as many as have a place in the low byte of a score."""
MOST_STEPS = 5
"""A row that is almost as near to two centres would step between them for ever."""
_READ_AHEAD = 4096
MOVED_SHARE = 40
"""Leases repay their cost once no more than one row in this many moves, or in twice as many where there are rings."""
DUE_SHARE, _JUDGED_ROWS = 3, 64
"""If more than one lease in this many has run out, it is faster to renew all of a chunk's."""
_ZERO, _KEY_DOWN = np.array([0, 1 - 2.0**-12], np.float32)


@inline
def _frame_rows(rows: Array, start: int, stop: int, frame: Frame, out: Array) -> None:
    """The frame's origin repeats for TILE rows, so that the rows are framed as one run of values."""
    d = rows.shape[1]
    for first in range(start * d, stop * d, TILE * d):
        for step in range(0, TILE * d, TILE):
            at = first + step
            prefetch_span(rows, at, TILE, _READ_AHEAD)
            values = load_until(rows, at, rows.size, TILE)
            store(out, at - start * d, framed(values, load(frame.origin, step, TILE), frame.unit))


@inline
def _meet(atlas: Atlas, sheet: Sheet, offset: int, stride: int) -> tuple[Vec, Vec]:
    """For LANES rows, the nearest of every `stride`-th slot, and how much nearer it is proved to be than the others."""
    d, turned = atlas.points.shape[1], sheet.columns
    for first in range(0, LANES, TILE):
        for quad in range(0, d, 4):
            quads = transposed(load_rows(sheet.rows, (offset + first) * d + quad, d, TILE, 4), TILE)
            store_rows(turned, quad * LANES + first, LANES, quads, TILE)
    best = runner = view(splat(NO_SCORE, LANES), np.int32)
    place = splat(np.int32(0), LANES)
    for slot in range(0, len(atlas.labels), stride):
        at = (slot >> 4) * d * TILE + (slot & 15)
        gap = load(turned, 0, LANES) - load_across(atlas.points, at, 1, LANES)
        scores = gap * gap
        for column in range(1, d):
            gap = load(turned, column * LANES, LANES) - load_across(atlas.points, at + column * TILE, 1, LANES)
            scores = multiply_add(gap, gap, scores)
        keys = view(scores, np.int32) & -MOST_MET | place
        best, runner, place = lesser(best, keys), lesser(runner, greater(best, keys)), place + 1
    lengths = splat(_ZERO, LANES)
    for column in range(d):
        values = load(turned, column * LANES, LANES)
        lengths = multiply_add(values, values, lengths)
    rival = multiply_add(view(best, np.float32), RIVAL_SHARE, multiply_add(lengths, MARGIN_SHARE, LEAST_MARGIN))
    leads = sqrt(view(runner, np.float32)) * _KEY_DOWN - sqrt(rival)
    return (best & MOST_MET - 1) * stride, where(rival < TRUSTED_SCORE, leads, _ZERO)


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


@inline
def _choose(atlas: Atlas, sheet: Sheet, size: int, stride: int, homes: Array, queue: Array) -> int:
    """Give a chunk's rows homes and leases by meeting centres. Queue and count those that may be wrong."""
    count, now = 0, atlas.clock[0] * DOWN
    for offset in range(0, size, LANES):
        nearest, leads = _meet(atlas, sheet, offset, stride)
        store(homes, offset, nearest)
        store(sheet.leases, offset, (leads + now) * DOWN)
        in_doubt = bits(leads <= 0) if stride == 1 else -1
        for first in range(offset, offset + LANES if in_doubt else 0, TILE):
            count = append_lanes(queue, count, first, in_doubt >> first - offset & bits(iota(TILE) < size - first))
    return count


@inline
def _settle(
    rows: Array, numbers: Array, size: int, atlas: Atlas, work: Workspace, sheet: Sheet, stride: int, walks: bool
) -> None:
    """Put the slots of rows[numbers[:size]], which the sheet holds, in the first notes.

    With a stride of 0, those hold their old slots, and they are all queued.
    """
    homes = work.notes[0]
    count = _choose(atlas, sheet, size, stride, homes, work.queue) if stride else size
    if walks:
        count = _walk(atlas, sheet.rows, homes[:size], count, work)
    for offset in work.queue[:count]:
        homes[offset] = _search(rows, numbers[offset], atlas, sheet, offset, homes[offset])


@inline
def _take_all(rows: Array, start: int, frame: Frame, slots: Array, work: Workspace, sheet: Sheet) -> tuple[int, int]:
    """Put the rows from `start` on in the sheet. Returns how many, and where the next chunk begins."""
    size = min(CHUNK_ROWS, len(rows) - start)
    _frame_rows(rows, start, start + size, frame, sheet.rows)
    for first in range(0, size, TILE):
        store(work.notes[0], first, load(slots, start + first, TILE))
        store(work.queue, first, iota(TILE) + first)
        store(work.doubts, first, iota(TILE) + (start + first))
    return size, start + size


@inline
def _take_due(
    rows: Array, start: int, frame: Frame, leases: Array, now: float, work: Workspace, sheet: Sheet
) -> tuple[int, int]:
    """The same for only those whose leases have run out."""
    (n, d), due, size = rows.shape, work.doubts, 0
    while start < n and size + TILE <= CHUNK_ROWS:
        size = append_lanes(due, size, start, bits((load(leases, start, TILE) <= now) & (iota(TILE) < n - start)))
        start += TILE
    for at in range(size):
        prefetch_span(rows, due[np.uint64(min(at + 2 * TILE, size - 1))] * d, 1, 0)
        store(sheet.rows, at * d, framed(columns(rows, due[at], 0), load(frame.origin, 0, PARTS), frame.unit))
    return size, start


@inline
def _are_few_due(leases: Array, start: int, now: float) -> bool:
    """Judging by the first rows of a chunk."""
    due = 0
    for first in range(start, min(start + _JUDGED_ROWS, len(leases)), TILE):
        due += count_ones(bits(load(leases, first, TILE) <= now))
    return due * DUE_SHARE < _JUDGED_ROWS


@kernel
def assign(
    rows: Array, frame: Frame, atlas: Atlas, slots: Array, leases: Array, work: Workspace, sheet: Sheet, moved: int
) -> int:
    """Give each row its nearest slot, and list and count the movers.

    `moved` is that count for the last pass, or -1 if there was none. `leases` is float32, at first 0, or is empty.
    """
    n, k, has_rings, homes, numbers = len(rows), len(atlas.labels), len(atlas.rings) > 0, work.notes[0], work.doubts
    is_calm = 0 <= moved * MOVED_SHARE * (1 + has_rings) < n
    leasing = is_calm and k <= MOST_MET and len(leases) > 0 and not atlas.clock[1]
    if leasing or (k <= MOST_MET and not has_rings):
        stride = 1
    elif moved >= 0:
        stride = 0
    else:
        stride = 1 if k <= MOST_MET_WITH_RINGS else k // min(MOST_MET, int(2 * np.sqrt(k))) + 1
    start = movers = 0
    while start < n:
        is_sparse = leasing and _are_few_due(leases, start, atlas.clock[0] * UP)
        if is_sparse:
            size, start = _take_due(rows, start, frame, leases, atlas.clock[0] * UP, work, sheet)
        else:
            size, start = _take_all(rows, start, frame, slots, work, sheet)
        _settle(rows, numbers, size, atlas, work, sheet, stride, has_rings and not leasing)
        for at in range(size if is_sparse else 0):
            row = np.uint32(numbers[at])
            work.before[row], slots[row], leases[row] = slots[row], homes[at], sheet.leases[at]
            work.movers[np.uint64(movers)] = row
            movers += work.before[row] != homes[at]
        for first in range(0, 0 if is_sparse else size, TILE):
            before, place = load(slots, numbers[first], TILE), numbers[first]
            after = where(iota(TILE) < size - first, load(homes, first, TILE), before)
            store(work.before, place, before)
            store(slots, place, after)
            if leasing:
                store(leases, place, load(sheet.leases, first, TILE))
            movers = append_lanes(work.movers, movers, place, bits(after != before))
    return movers
