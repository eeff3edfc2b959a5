"""Arranging centres with few columns, so that a row need only meet those near it.

A *score* here is a float32 sum of squared differences in the frame. `docs/how-it-works.md` derives what one proves.
"""

import numpy as np

from gpukm_kernels.cpu.compiler import Array, inline, kernel
from gpukm_kernels.cpu.memory import append_lanes, count_ones, load, store, trailing_zeros
from gpukm_kernels.cpu.records import TILE, Atlas, Frame
from gpukm_kernels.cpu.reference import squared_distance
from gpukm_kernels.cpu.shared import error
from gpukm_kernels.cpu.vector import (
    Vec,
    bits,
    greater,
    greatest,
    iota,
    least,
    multiply_add,
    splat,
    total,
    view,
    where,
)
from gpukm_kernels.scalar.error import BOX, FAR, TRUSTED

RIVAL_SHARE, MARGIN_SHARE, LEAST_MARGIN = np.array([1 + 2.0**-10, 2.0**-32, 2.0**-100], np.float32)
"""A centre is farther than one with score s if its own is above s·RIVAL_SHARE + a margin. The margin is LEAST_MARGIN,
plus MARGIN_SHARE of the squared length of the row or of the nearer centre."""
TRUSTED_SCORE, NO_SCORE = np.array([TRUSTED**2, np.inf], np.float32)
RING_SIZE = TILE - 1
MOST_CANDIDATES = 256
"""The most centres that a slot's rings are chosen from, so that a place fits the low byte of a score."""
_COPY_REACH = 4
"""Tiles on either side in which copies of a centre are looked for. One that is missed only costs time."""
_ZERO, _FAR, _REAL = np.array([0, FAR, 2 * BOX], np.float32)


@inline
def tile_scores(point: Array, start: int, d: int, tiles: Array, tile: int) -> Vec:
    """From point[start:start + d] to a tile [d][TILE]."""
    gap = load(tiles, tile * d * TILE, TILE) - point[np.uint64(start)]
    scores = gap * gap
    for column in range(1, d):
        gap = load(tiles, (tile * d + column) * TILE, TILE) - point[np.uint64(start + column)]
        scores = multiply_add(gap, gap, scores)
    return scores


@inline
def tiles_within(point: Array, start: int, limit: float, atlas: Atlas, out: Array) -> int:
    """List and count the tiles whose boxes have a score of at most `limit`."""
    (tiles, d, _), count = atlas.points.shape, 0
    for box in range(len(atlas.boxes)):
        scores = splat(_ZERO, TILE)
        for column in range(d):
            place, value = (box * d + column) * 2 * TILE, point[np.uint64(start + column)]
            below, above = load(atlas.boxes, place, TILE) - value, value - load(atlas.boxes, place + TILE, TILE)
            gap = greater(greater(below, above), _ZERO)
            scores = multiply_add(gap, gap, scores)
        count = append_lanes(out, count, box * TILE, bits((scores <= limit) & (iota(TILE) < tiles - box * TILE)))
    return count


@inline
def _read_point(atlas: Atlas, slot: int, point: Array) -> None:
    for column in range(len(point)):
        point[column] = atlas.points[slot // TILE, column, slot % TILE]


@inline
def _is_copy(atlas: Atlas, slot: int, point: Array) -> bool:
    """Whether a centre with a lower label is equal to this one, which then can win no row."""
    label, own = atlas.labels[slot], slot // TILE
    for tile in range(max(0, own - _COPY_REACH), min(own + _COPY_REACH + 1, len(atlas.points))):
        lanes = bits(load(atlas.points, tile * len(point) * TILE, TILE) == point[0])
        while lanes:
            other = atlas.labels[tile * TILE + trailing_zeros(lanes)]
            lanes &= lanes - 1
            same = other < label
            for column in range(len(point)):
                same = same and atlas.centres[other, column] == atlas.centres[label, column]
            if same:
                return True
    return False


@inline
def _candidates(atlas: Atlas, slot: int, point: Array, limit: float, tiles: Array, found: Array, scores: Array) -> int:
    """List and count the other slots with a score of at most `limit`. Their scores go to scores[slot]."""
    count = 0
    for at in range(tiles_within(point, 0, limit, atlas, tiles)):
        first = tiles[at] * TILE
        near = tile_scores(point, 0, len(point), atlas.points, tiles[at])
        store(scores, first, near)
        count = append_lanes(found, count, first, bits((near <= limit) & (iota(TILE) != slot - first)))
    return count


@inline
def _surroundings(
    atlas: Atlas, slot: int, point: Array, tiles: Array, found: Array, scores: Array
) -> tuple[int, float]:
    """About as many candidates as the rings hold, and the limit that they are within."""
    wanted, limit = RING_SIZE * len(atlas.rings), TRUSTED_SCORE
    if len(atlas.labels) > 3 * wanted:
        own = tile_scores(point, 0, len(point), atlas.points, slot // TILE)
        limit = min(total(where(own < TRUSTED_SCORE, own, _ZERO)) * np.float32(len(atlas.rings) / 12), TRUSTED_SCORE)
    for attempt in range(10):
        count = _candidates(atlas, slot, point, limit, tiles, found, scores)
        if count > 4 * wanted:
            limit *= np.float32(0.4)
        elif count >= wanted or attempt >= 4 or limit >= TRUSTED_SCORE:
            return count, limit
        else:
            limit = min(limit * np.float32(2), TRUSTED_SCORE)
    return 0, _ZERO


@inline
def _fill_rings(atlas: Atlas, slot: int, point: Array, tiles: Array, found: Array, scores: Array, keys: Array) -> None:
    (rings, k, d, _), length = atlas.rings.shape, _ZERO
    count, limit = (0, _ZERO) if point[0] > _REAL else _surroundings(atlas, slot, point, tiles, found, scores)
    for column in range(d):
        length += point[column] * point[column]
    margin = length * MARGIN_SHARE + LEAST_MARGIN
    for ring in range(rings):
        store(atlas.members, (ring * k + slot) * TILE, splat(np.int32(slot), TILE))
        store(atlas.margins, (ring * k + slot) * TILE, splat(margin, TILE))
        atlas.margins[ring, slot, 0] = margin - limit / 4
        for column in range(d):
            store(
                atlas.rings,
                ((ring * k + slot) * d + column) * TILE,
                where(iota(TILE) > 0, splat(_FAR, TILE), point[column]),
            )

    score_bits = scores.view(np.int32)
    for at in range(count):
        keys[at] = score_bits[np.uint32(found[at])] & -MOST_CANDIDATES | at
    store(keys, count, view(splat(NO_SCORE, TILE), np.int32))
    for at in range(count):
        rank = 0
        for first in range(0, count, TILE):
            rank += count_ones(bits(load(keys, first, TILE) < keys[at]))
        ring, lane, other = rank // RING_SIZE, 1 + rank % RING_SIZE, np.uint32(found[at])
        if lane == 1 and 0 < ring <= rings:
            atlas.margins[ring - 1, slot, 0] = margin - np.int32(keys[at] & -MOST_CANDIDATES).view(np.float32) / 4
        if ring < rings:
            atlas.members[ring, slot, lane] = other
            for column in range(d):
                atlas.rings[ring, slot, column, lane] = atlas.points[other // TILE, column, other % TILE]


def charting_scratch(k: int, d: int) -> tuple[int, int]:
    """The shape of the int32 scratch that `place` and `surround` need."""
    return 5, max(k, d) + 2 * TILE


@kernel
def place(frame: Frame, atlas: Atlas, previous: Array, scratch: Array) -> None:
    """Fill all but the rings from the atlas's labels and centres, which have moved from `previous`."""
    (tiles, d, _), k = atlas.points.shape, len(atlas.labels)
    point, longest = scratch[0].view(np.float32)[:d], 0.0
    for label in range(k):
        longest = max(longest, squared_distance(atlas.centres, label, previous, label))
    atlas.clock[0], atlas.clock[1] = atlas.clock[0] + 2 * error.reference_at_most(longest, frame.unit), 0
    for slot in range(tiles * TILE):
        for column in range(d):
            value = (atlas.centres[atlas.labels[min(slot, k - 1)], column] - frame.origin[column]) * frame.unit
            atlas.points[slot // TILE, column, slot % TILE] = min(max(value, -BOX), BOX) if slot < k else FAR
    for slot in range(k):
        _read_point(atlas, slot, point)
        if _is_copy(atlas, slot, point):
            atlas.clock[1] += 1
            for column in range(d):
                atlas.points[slot // TILE, column, slot % TILE] = FAR
    for tile in range(tiles):
        for column in range(d):
            values = load(atlas.points, (tile * d + column) * TILE, TILE)
            atlas.boxes[tile // TILE, column, 0, tile % TILE] = least(values)
            atlas.boxes[tile // TILE, column, 1, tile % TILE] = greatest(where(values < _REAL, values, -_FAR))


@kernel
def surround(atlas: Atlas, scratch: Array, start: int, stop: int) -> None:
    """Then fill the rings of these slots."""
    point, scores = scratch[0].view(np.float32)[: atlas.points.shape[1]], scratch[1].view(np.float32)
    for slot in range(start, stop if len(atlas.rings) else 0):
        _read_point(atlas, slot, point)
        _fill_rings(atlas, slot, point, scratch[2], scratch[3], scores, scratch[4])
