"""The assignment pass over a block of coded rows: skip what the bounds rule out, and score the rest."""

import numpy as np

from gpukm_kernels.compiler import Array, inline, kernel
from gpukm_kernels.cpu.error import DOWN, UP, Slack, at_least, at_most
from gpukm_kernels.cpu.memory import append_lanes, gather, load, prefetch_row, store
from gpukm_kernels.cpu.records import TILE, Bounds, Codebook, Codes, Workspace
from gpukm_kernels.cpu.tile import ROWS, batch_scores
from gpukm_kernels.cpu.vector import Vec, alternate, bits, greater, iota, lesser, repeat, splat, view, where

# The fields of `Workspace.chunk`. A *key* is the bits of a score, with the lowest replaced by the centre's place in
# its group. Keys compare as integers, so the least key carries its own argmin.
CHUNK_FIELDS = 11
(
    _HOME,  # The group of the row's centre, or -1 if the bounds already keep the row there.
    _REACH,  # An upper bound on the distance to the nearest centre.
    _LEAD,  # The group with the least key so far,
    _BEST,  # that key,
    _RUNNER,  # and the group's second least.
    _HOME_FLOOR,  # A lower bound for the whole home group.
    _QUEUE,  # The rows to score against one group,
    _QUEUED_FIRST,  # their two least keys in the queue's order,
    _QUEUED_SECOND,
    _FIRST,  # and the same in the rows' order.
    _SECOND,
) = range(CHUNK_FIELDS)

_NO_KEY = 2**31 - 1
_BATCH_LANES = ROWS * TILE


@inline
def _halve(first: Vec, second: Vec) -> tuple[Vec, Vec]:
    """Merge the two least keys of adjacent lanes."""
    a, b = alternate(first, 0), alternate(first, 1)
    return lesser(a, b), lesser(greater(a, b), lesser(alternate(second, 0), alternate(second, 1)))


@inline
def _scan(codes: Codes, book: Codebook, group: int, notes: Array, count: int, start: int, cold: bool) -> None:
    """Find the two least keys in a group for each queued row. `cold` rows are not in cache yet."""
    queue, stride = notes[_QUEUE], notes.shape[1]
    store(queue, count, splat(queue[0], TILE))
    first_tile = (group << book.group_bits) // TILE
    last_tile = min(first_tile + (1 << book.group_bits) // TILE, len(book.tiles))
    score_bits = -1 << book.group_bits
    places = repeat(iota(TILE), ROWS)
    for at in range(0, count, ROWS):
        if cold:
            for ahead in range(at + 2 * ROWS if at else 0, min(at + 3 * ROWS, count)):
                prefetch_row(codes.values, queue[ahead])
        first = view(batch_scores(codes, queue, at, book, first_tile), np.int32) & score_bits | places
        if last_tile == first_tile + 1:
            a, b = alternate(first, 0), alternate(first, 1)
            low, high = lesser(a, b), greater(a, b)
        else:
            second = splat(np.int32(_NO_KEY), _BATCH_LANES)
            for tile in range(first_tile + 1, last_tile):
                keys = view(batch_scores(codes, queue, at, book, tile), np.int32) & score_bits
                keys |= places + (tile - first_tile) * TILE
                first, second = lesser(first, keys), lesser(second, greater(first, keys))
            low, high = _halve(first, second)
        low4, high4 = _halve(low, high)
        low2, high2 = _halve(low4, high4)
        low1, high1 = _halve(low2, high2)
        store(notes, _QUEUED_FIRST * stride + at, low1)
        store(notes, _QUEUED_SECOND * stride + at, high1)
    for at in range(count):
        row = np.uint64(queue[np.uint64(at)] - start)
        notes[_FIRST, row] = notes[_QUEUED_FIRST, np.uint64(at)]
        notes[_SECOND, row] = notes[_QUEUED_SECOND, np.uint64(at)]


@inline
def _note(notes: Array, field: int, offset: int) -> Vec:
    return load(notes, field * notes.shape[1] + offset, TILE)


@inline
def _set_note(notes: Array, field: int, offset: int, value: Vec) -> None:
    store(notes, field * notes.shape[1] + offset, value)


@inline
def _age(book: Codebook, bounds: Bounds, notes: Array, start: int, stop: int, fresh: bool) -> bool:
    """Loosen the bounds by the centres' drift, note each row's home, and say whether any row needs scoring."""
    groups, unsettled = len(book.group_drift), 0
    for i in range(start, stop, TILE):
        upper = (load(bounds.upper, i, TILE) + gather(book.drift, bounds.slots, i, TILE)) * UP
        if fresh:
            upper = splat(np.float32(np.inf), TILE)
        store(bounds.upper, i, upper)
        floor = splat(np.float32(np.inf), TILE)
        for group in range(groups):
            lower = load(bounds.lower, i * groups + group * TILE, TILE) * DOWN - book.group_drift[group]
            if fresh:
                lower = splat(np.float32(-np.inf), TILE)
            store(bounds.lower, i * groups + group * TILE, lower)
            floor = lesser(floor, lower)
        failed = (floor <= upper) & (iota(TILE) < stop - i)
        _set_note(notes, _HOME, i - start, where(failed, load(bounds.slots, i, TILE) >> book.group_bits, -1))
        unsettled |= bits(failed)
    return unsettled != 0


@inline
def _contests(bounds: Bounds, notes: Array, start: int, i: int, group: int, groups: int) -> Vec:
    """Whether a group other than its home may hold a row's nearest centre."""
    home, reach = _note(notes, _HOME, i - start), view(_note(notes, _REACH, i - start), np.float32)
    return (home >= 0) & (home != group) & (load(bounds.lower, i * groups + group * TILE, TILE) <= reach)


@kernel
def screen(
    codes: Codes, book: Codebook, slack: Slack, bounds: Bounds, work: Workspace, n: int, fresh: bool
) -> tuple[int, int]:
    """Give each of n rows its nearest slot and new bounds, or list it as in doubt. Returns (doubts, movers).

    Rows go by in chunks that fit the cache. A row whose bounds fail is scored against its home group, which tightens
    its upper bound, and then against each group that still contests it. With `fresh`, the old bounds are ignored.
    """
    notes, groups = work.chunk, len(book.group_drift)
    queue, chunk = notes[_QUEUE], notes.shape[1] - TILE
    doubts = movers = 0
    for start in range(0, n, chunk):
        stop = min(start + chunk, n)
        if not _age(book, bounds, notes, start, stop, fresh):
            continue

        for turn in range(2 * groups if groups > 1 else 1):
            at_home, group, count = turn < groups, turn % groups, 0
            for i in range(start, stop, TILE):
                if at_home:
                    wanted = _note(notes, _HOME, i - start) == group
                else:
                    wanted = _contests(bounds, notes, start, i, group, groups)
                count = append_lanes(queue, count, i, bits(wanted))
            if count:
                _scan(codes, book, group, notes, count, start, at_home)

            if turn == groups - 1:
                for i in range(start, stop, TILE):
                    first, scale = _note(notes, _FIRST, i - start), load(codes.scale, i, TILE)
                    score = view(first, np.float32)
                    _set_note(notes, _REACH, i - start, view(at_most(score, scale, slack), np.int32))
                    _set_note(notes, _HOME_FLOOR, i - start, view(at_least(score, scale, slack), np.int32))
                    _set_note(notes, _LEAD, i - start, _note(notes, _HOME, i - start))
                    _set_note(notes, _BEST, i - start, first)
                    _set_note(notes, _RUNNER, i - start, _note(notes, _SECOND, i - start))
            elif count and not at_home:
                for i in range(start, stop, TILE):
                    scored = _contests(bounds, notes, start, i, group, groups)
                    first, best = _note(notes, _FIRST, i - start), _note(notes, _BEST, i - start)
                    place = i * groups + group * TILE
                    lower = at_least(view(first, np.float32), load(codes.scale, i, TILE), slack)
                    store(bounds.lower, place, where(scored, lower, load(bounds.lower, place, TILE)))
                    wins = scored & (first < best)
                    runner = where(wins, _note(notes, _SECOND, i - start), _note(notes, _RUNNER, i - start))
                    _set_note(notes, _RUNNER, i - start, runner)
                    _set_note(notes, _BEST, i - start, where(wins, first, best))
                    _set_note(notes, _LEAD, i - start, where(wins, group, _note(notes, _LEAD, i - start)))

        for i in range(start, stop, TILE):
            home, lead, best = (
                _note(notes, _HOME, i - start),
                _note(notes, _LEAD, i - start),
                _note(notes, _BEST, i - start),
            )
            scored, scale = home >= 0, load(codes.scale, i, TILE)
            upper = at_most(view(best, np.float32), scale, slack)
            store(bounds.upper, i, where(scored, upper, load(bounds.upper, i, TILE)))
            runner_floor = at_least(view(_note(notes, _RUNNER, i - start), np.float32), scale, slack)
            home_floor, floor = view(_note(notes, _HOME_FLOOR, i - start), np.float32), runner_floor
            for group in range(groups):
                lower = where(home == group, home_floor, load(bounds.lower, i * groups + group * TILE, TILE))
                lower = where(lead == group, runner_floor, lower)
                store(bounds.lower, i * groups + group * TILE, lower)
                floor = lesser(floor, lower)
            before = load(bounds.slots, i, TILE)
            slots = where(scored, lead << book.group_bits | best & ((1 << book.group_bits) - 1), before)
            store(bounds.slots, i, slots)
            store(work.before, i, before)
            in_doubt = bits(scored & (floor <= upper))
            doubts = append_lanes(work.doubts, doubts, i, in_doubt)
            movers = append_lanes(work.movers, movers, i, in_doubt | bits(slots != before))
    return doubts, movers
