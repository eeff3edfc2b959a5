"""The assignment pass over a block of coded rows: skip what the bounds rule out, and score the rest."""

import numpy as np

from gpukm_kernels.cpu.coding import radius, recode
from gpukm_kernels.cpu.compiler import Array, inline, kernel
from gpukm_kernels.cpu.memory import (
    append_lanes,
    count_ones,
    gather,
    load,
    prefetch_span,
    store,
    store_where,
    trailing_zeros,
)
from gpukm_kernels.cpu.records import TILE, Bounds, Codebook, Codes, Packed, Workspace
from gpukm_kernels.cpu.scan import FETCH_PACE, SPARE, scan
from gpukm_kernels.cpu.shared import error
from gpukm_kernels.cpu.vector import Vec, bits, greater, iota, lesser, splat, view, where
from gpukm_kernels.scalar.error import DOWN, UP, Slack

# The fields of `Workspace.notes`, each with an entry for every row of a chunk.
_HOME = 0  # The group of the row's centre, or -1 if the bounds already keep the row there.
_REACH = 1  # An upper bound on the distance to the nearest centre, or NaN if there is no home.
_HOME_FLOOR = 2  # A lower bound for the whole home group.
_LEAD, _BEST, _RUNNER = 3, 4, 5  # The group with the least key so far, that key, and the group's second least.
_ANCHOR = 6  # The slot of the centre that the reach is to, or 0.
_FOUND, _PLACES = 7, 8  # Scratch for TILE rows of the queue.
NOTE_FIELDS, NOTE_LENGTH = 9, 1024 + SPARE
"""A fixed length spares each note the arithmetic of its address."""
_TRIAL_LOOKS = 5


@inline
def _note(notes: Array, field: int, offset: int) -> Vec:
    return load(notes, field * NOTE_LENGTH + offset, TILE)


@inline
def _set_note(notes: Array, field: int, offset: int, value: Vec) -> None:
    store(notes, field * NOTE_LENGTH + offset, view(value, np.int32))


@inline
def _age(book: Codebook, bounds: Bounds, work: Workspace, start: int, stop: int, fresh: bool) -> int:
    """Loosen the bounds by the centres' drift, and note each row's home. Queue and count the rows whose bounds fail."""
    groups, count = len(book.group_drift), 0
    for i in range(start, stop, TILE):
        upper = splat(np.float32(np.inf), TILE)
        floor = upper
        if not fresh:
            upper = (load(bounds.upper, i, TILE) + gather(book.drift, bounds.slots, i, TILE)) * UP
        store(bounds.upper, i, upper)
        for group in range(groups):
            lower = splat(np.float32(-np.inf), TILE)
            if not fresh:
                lower = load(bounds.lower, i * groups + group * TILE, TILE) * DOWN - book.group_drift[group]
            store(bounds.lower, i * groups + group * TILE, lower)
            floor = lesser(floor, lower)
        failed = (floor <= upper) & (iota(TILE) < stop - i)
        home = where(failed, load(bounds.slots, i, TILE) >> book.group_bits, -1)
        _set_note(work.notes, _HOME, i - start, home)
        _set_note(work.notes, _LEAD, i - start, home)
        count = append_lanes(work.queue, count, i, bits(failed))
    return count


@inline
def _best_slots(notes: Array, offset: int, group_bits: int) -> Vec:
    return _note(notes, _LEAD, offset) << group_bits | _note(notes, _BEST, offset) & (1 << group_bits) - 1


@inline
def _leave_home(codes: Codes, group_bits: int, slack: Slack, notes: Array, start: int, stop: int) -> None:
    for i in range(start, stop, TILE):
        score, scale = view(_note(notes, _BEST, i - start), np.float32), load(codes.scale, i, TILE)
        is_open = _note(notes, _HOME, i - start) >= 0
        _set_note(notes, _REACH, i - start, where(is_open, error.at_most(score, scale, slack), np.nan))
        _set_note(notes, _ANCHOR, i - start, where(is_open, _best_slots(notes, i - start, group_bits), 0))
        _set_note(notes, _HOME_FLOOR, i - start, error.at_least(score, scale, slack))


@inline
def _queue_residents(work: Workspace, start: int, stop: int, group: int) -> int:
    count = 0
    for i in range(start, stop, TILE):
        count = append_lanes(work.queue, count, i, bits(_note(work.notes, _HOME, i - start) == group))
    return count


@inline
def _queue_contested(book: Codebook, bounds: Bounds, work: Workspace, start: int, stop: int, group: int) -> int:
    """Queue and count the rows for which a group other than their home may hold the nearest centre.

    Its gaps raise their bounds, for as long as each look at them has spared a row on average.
    """
    notes, groups, count, credit = work.notes, bounds.lower.shape[1], 0, _TRIAL_LOOKS * (len(book.gaps) > 0)
    for i in range(start, stop, TILE):
        place, reach = i * groups + group * TILE, view(_note(notes, _REACH, i - start), np.float32)
        prefetch_span(bounds.lower, place + (stop - start) * groups, TILE, 0)
        lower = load(bounds.lower, place, TILE)
        wanted = bits((lower <= reach) & (_note(notes, _HOME, i - start) != group))
        if credit and wanted:
            apart = gather(book.gaps[group], notes[_ANCHOR], i - start, TILE)
            lower = greater((apart - reach) * DOWN, lower)  # A row with no reach keeps its bound.
            store(bounds.lower, place, lower)
            spared = wanted & bits(lower > reach)
            wanted, credit = wanted ^ spared, credit + count_ones(spared) - 1
        count = append_lanes(work.queue, count, i, wanted)
    return count


@inline
def _merge(
    codes: Codes, group_bits: int, slack: Slack, bounds: Bounds, work: Workspace, start: int, count: int, group: int
) -> None:
    """Take in the keys of a contesting group, for the rows in the queue."""
    notes, queue, groups, places = work.notes, work.queue, bounds.lower.shape[1], work.notes[_PLACES]
    lowers, found = bounds.lower.reshape(-1)[start * groups + group * TILE :], notes[_FOUND].view(np.float32)
    for first in range(0, count, TILE):
        keys, scale = load(work.firsts, first, TILE), gather(codes.scale, queue, first, TILE)
        store(found, 0, error.at_least(view(keys, np.float32), scale, slack))
        offsets = load(queue, first, TILE) - start
        store(places, 0, (offsets & -TILE) * groups + (offsets & TILE - 1))
        for at in range(np.uint64(min(TILE, count - first))):
            lowers[np.uint32(places[at])] = found[at]
        store(places, 0, offsets)
        wins = bits((keys < gather(notes[_BEST], places, 0, TILE)) & (iota(TILE) < count - first))
        if wins:
            store(found, 0, error.at_most(view(keys, np.float32), scale, slack))
        while wins:
            lane, wins = np.uint64(trailing_zeros(wins)), wins & wins - 1
            offset, key = np.uint32(places[lane]), work.firsts[np.uint64(first) + lane]
            notes[_BEST, offset], notes[_RUNNER, offset] = key, work.seconds[np.uint64(first) + lane]
            notes[_LEAD, offset], notes[_REACH, offset] = group, notes[_FOUND, lane]
            notes[_ANCHOR, offset] = group << group_bits | key & (1 << group_bits) - 1


@inline
def _conclude(
    codes: Codes, group_bits: int, slack: Slack, longest: float, bounds: Bounds, work: Workspace, i: int, offset: int
) -> tuple[int, int]:
    """Give TILE rows their new slots and bounds. Returns the masks of those in doubt and of those that changed slot."""
    notes, groups = work.notes, bounds.lower.shape[1]
    home, lead, best = _note(notes, _HOME, offset), _note(notes, _LEAD, offset), _note(notes, _BEST, offset)
    scored, scale = home >= 0, load(codes.scale, i, TILE)
    upper = error.at_most(view(best, np.float32), scale, slack)
    store_where(bounds.upper, i, scored, upper)
    floor = runner_floor = error.at_least(view(_note(notes, _RUNNER, offset), np.float32), scale, slack)
    home_floor = view(_note(notes, _HOME_FLOOR, offset), np.float32)
    for group in range(groups):
        place = i * groups + group * TILE
        lower = where(lead == group, runner_floor, where(home == group, home_floor, load(bounds.lower, place, TILE)))
        store(bounds.lower, place, lower)
        floor = lesser(floor, lower)
    before = load(bounds.slots, i, TILE)
    slots = where(scored, _best_slots(notes, offset, group_bits), before)
    store(bounds.slots, i, slots)
    store(work.before, i, before)
    return bits(scored & (floor <= error.rival_limit(upper, scale, slack, longest))), bits(slots != before)


@kernel
def screen(
    codes: Codes, packed: Packed, book: Codebook, slack: Slack, bounds: Bounds, work: Workspace, n: int, fresh: bool
) -> tuple[int, int, int]:
    """Give each of n rows its nearest slot and new bounds, or list it as in doubt.

    Rows go by in chunks that fit the cache. A row whose bounds fail is scored against its home group, which tightens
    its upper bound, and then against each group that still contests it. With `fresh`, the old bounds are ignored.
    Returns the number of doubts, of movers, and of (row, group) pairs scored.
    """
    notes, queue, groups = work.notes, work.queue, len(book.group_drift)
    chunk, longest = len(queue) - SPARE, radius(book)
    doubts = movers = scored = 0
    for start in range(0, n, chunk):
        stop = min(start + chunk, n)
        count = _age(book, bounds, work, start, stop, fresh)
        if not count:
            continue
        recode(packed, codes, queue[:count])
        upcoming = stop
        for turn in range(2 * groups if groups > 1 else 1):
            at_home = turn < groups
            group = turn if at_home else turn - groups
            if turn == groups:
                _leave_home(codes, book.group_bits, slack, notes, start, stop)
            if not at_home:
                count = _queue_contested(book, bounds, work, start, stop, group)
            elif groups > 1:
                count = _queue_residents(work, start, stop, group)
            if not count:
                continue
            scan(codes, book, group, work, count, -1 if at_home else upcoming, stop + chunk)
            scored += count
            upcoming += 0 if at_home else count // FETCH_PACE
            if not at_home:
                _merge(codes, book.group_bits, slack, bounds, work, start, count, group)
                continue
            for at in range(count):
                offset = np.uint64(queue[at] - start)
                notes[_BEST, offset], notes[_RUNNER, offset] = work.firsts[at], work.seconds[at]
        for i in range(start, stop, TILE):
            for field in (bounds.upper, codes.scale, codes.norm):
                prefetch_span(field, i + chunk, TILE, 0)
            prefetch_span(bounds.slots, i + chunk, TILE, 0)
            prefetch_span(bounds.lower, (i + chunk) * groups, TILE, 0)
            in_doubt, changed = _conclude(codes, book.group_bits, slack, longest, bounds, work, i, i - start)
            doubts = append_lanes(work.doubts, doubts, i, in_doubt)
            movers = append_lanes(work.movers, movers, i, in_doubt | changed)
    return doubts, movers, scored
