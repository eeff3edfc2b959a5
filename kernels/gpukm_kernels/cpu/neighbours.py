"""Keeping each row's nearest neighbours, from a matrix of distances or by the screen."""

import numpy as np

from gpukm_kernels.cpu.compiler import Array, inline, kernel
from gpukm_kernels.cpu.memory import load, load_until, store, trailing_zeros
from gpukm_kernels.cpu.records import TILE, Codebook, Codes, Heaps, Workspace
from gpukm_kernels.cpu.reference import squared_distance
from gpukm_kernels.cpu.scan import NO_KEY, scan
from gpukm_kernels.cpu.shared import error, heap
from gpukm_kernels.cpu.tile import row_scores
from gpukm_kernels.cpu.vector import Vec, bits, iota, least, lesser, splat, view, where
from gpukm_kernels.scalar.error import Slack

_COARSE_BITS = 11
"""The bits of a key that the search for a threshold leaves set."""


@kernel
def keep(distances: Array, ids: Array, heaps: Heaps) -> None:
    """Offer each row's heap its float64 distances [rows][m], to the rows that have these ids."""
    n, m = distances.shape
    for i in range(n):
        start = i * heaps.size
        for at in range(0, m, TILE):
            found, live = load_until(distances, i * m + at, i * m + m, TILE), iota(TILE) < m - at
            lanes = bits((found <= heaps.keys[start]) & live)
            if lanes and heaps.size == 1:
                lanes &= bits(found == least(where(live, found, np.inf)))
            while lanes:
                j = at + trailing_zeros(lanes)
                lanes &= lanes - 1
                heap.offer(heaps.keys, heaps.ids, start, heaps.size, distances[i, j], ids[j])


@kernel
def keep_down(distances: Array, ids: Array, worst: Array, heaps: Heaps) -> None:
    """The same, for distances [m][rows]. `worst` is float64 [rows, padded to TILE], as scratch."""
    m, n = distances.shape
    for i in range(len(worst)):
        worst[i] = heaps.keys[i * heaps.size] if i < n else -1
    for j in range(m):
        for at in range(0, n, TILE):
            lanes = bits(load_until(distances, j * n + at, j * n + n, TILE) <= load(worst, at, TILE))
            while lanes:
                i = at + trailing_zeros(lanes)
                lanes &= lanes - 1
                heap.offer(heaps.keys, heaps.ids, i * heaps.size, heaps.size, distances[j, i], ids[j])
                worst[i] = heaps.keys[i * heaps.size]


@kernel
def merge(found: Heaps, empty: int, heaps: Heaps) -> None:
    """Offer each heap the entries of another, but for those whose id is `empty`."""
    for at in range(len(found.keys)):
        if found.ids[at] != empty:
            heap.offer(heaps.keys, heaps.ids, at - at % heaps.size, heaps.size, found.keys[at], found.ids[at])


@kernel
def sort(heaps: Heaps) -> None:
    """Put each heap in order, nearest first."""
    keys, ids = heaps.keys, heaps.ids
    for start in range(0, len(keys), heaps.size):
        for last in range(start + heaps.size - 1, start, -1):
            key, number = keys[last], ids[last]
            keys[last], ids[last] = keys[start], ids[start]
            heap.replace_worst(keys, ids, start, last - start, key, number)


@inline
def _threshold(keys: Array, offset: int, rank: int) -> Vec:
    """For TILE rows, a key that `rank` of their keys do not exceed, found bit by bit."""
    threshold = splat(np.int32(0), TILE)
    for bit in range(30, _COARSE_BITS - 1, -1):
        trial, count = threshold | 1 << bit, splat(np.int32(0), TILE)
        for place in range(offset, keys.size, keys.shape[2]):
            count = where(load(keys, place, TILE) < trial, count + 1, count)
        threshold = where(count < rank, trial, threshold)
    return lesser(threshold | (1 << _COARSE_BITS) - 1, NO_KEY)


@kernel
def search(
    x: Array,
    y: Array,
    ids: Array,
    codes: Codes,
    book: Codebook,
    slack: Slack,
    unit: float,
    work: Workspace,
    keys: Array,
    heaps: Heaps,
) -> None:
    """Offer the heaps of rows x the squared reference distance to each row of y that may belong in them.

    `codes` are those of x, and `book` has y in order. The screen gives each group's two least keys, which go to `keys`,
    int32 [groups][2][chunk rows]. They bound the distance to the last neighbour, and only a group that has both within
    that bound is scored again. So y should be shuffled, to keep neighbours out of each other's groups.
    """
    groups, chunk, size, group_size = len(keys), keys.shape[2], heaps.size, 1 << book.group_bits
    reaches = work.notes[0].view(np.float32)
    for start in range(0, len(x), chunk):
        count = min(chunk, len(x) - start)
        for group in range(groups):
            for at in range(count):
                work.queue[at] = start + at
            scan(codes, book, group, work, count, 0, 0)
            for at in range(0, count, TILE):
                store(keys, 2 * group * chunk + at, load(work.firsts, at, TILE))
                store(keys, (2 * group + 1) * chunk + at, load(work.seconds, at, TILE))

        for at in range(0, count, TILE):
            scale, live = load(codes.scale, start + at, TILE), iota(TILE) < count - at
            for lane in range(min(TILE, count - at)):
                reaches[lane] = error.reference_at_most(heaps.keys[(start + at + lane) * size], unit)
            reach = error.at_most(view(_threshold(keys, at, size), np.float32), scale, slack)
            limits = error.score_limit(lesser(reach, load(reaches, 0, TILE)), scale, slack)
            store(reaches, TILE, limits)
            for group in range(groups):
                rows = bits((load(keys, 2 * group * chunk + at, TILE) <= view(limits, np.int32)) & live)
                crowded = bits(load(keys, (2 * group + 1) * chunk + at, TILE) <= view(limits, np.int32))
                while rows:
                    lane = trailing_zeros(rows)
                    rows &= rows - 1
                    i, slot = start + at + lane, group * group_size
                    if not crowded >> lane & 1:
                        j = min(slot + (keys[group, 0, at + lane] & group_size - 1), len(y) - 1)
                        heap.offer(heaps.keys, heaps.ids, i * size, size, squared_distance(x, i, y, j), ids[j])
                        continue
                    worst = splat(np.float32(error.reference_at_most(heaps.keys[i * size], unit)), 1)
                    limit = min(reaches[TILE + lane], least(error.score_limit(worst, splat(codes.scale[i], 1), slack)))
                    for first in range(slot, min(slot + group_size, len(y)), TILE):
                        scores = row_scores(codes, work.queue, at + lane, book, first // TILE)
                        lanes = bits((scores <= limit) & (iota(TILE) < len(y) - first))
                        while lanes:
                            j = first + trailing_zeros(lanes)
                            lanes &= lanes - 1
                            heap.offer(heaps.keys, heaps.ids, i * size, size, squared_distance(x, i, y, j), ids[j])
