"""The assignment pass over a block of coded rows: skip what the bounds rule out, and score the rest."""

import numpy as np

from gpukm_kernels.cpu.coding import radius, recode
from gpukm_kernels.cpu.compiler import Array, inline, kernel
from gpukm_kernels.cpu.memory import append_lanes, gather, load, prefetch_span, store, store_where
from gpukm_kernels.cpu.records import TILE, Bounds, Codebook, Codes, Packed, Workspace
from gpukm_kernels.cpu.scan import FETCH_PACE, SPARE, scan
from gpukm_kernels.cpu.shared import error
from gpukm_kernels.cpu.vector import Vec, bits, iota, lesser, splat, view, where
from gpukm_kernels.scalar.error import DOWN, UP, Slack

# The fields of `Workspace.notes`, each with an entry for every row of a chunk.
_HOME = 0  # The group of the row's centre, or -1 if the bounds already keep the row there.
_REACH = 1  # An upper bound on the distance to the nearest centre, or NaN if there is no home.
_HOME_FLOOR = 2  # A lower bound for the whole home group.
_LEAD, _BEST, _RUNNER = 3, 4, 5  # The group with the least key so far, that key, and the group's second least.
_FIRST, _SECOND = 6, 7  # The two least keys in the group just scored.
NOTE_FIELDS, NOTE_LENGTH = 8, 1024 + SPARE
"""A fixed length spares each note the arithmetic of its address."""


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
def _note_reach(codes: Codes, slack: Slack, notes: Array, start: int, stop: int) -> None:
    for i in range(start, stop, TILE):
        score, scale = view(_note(notes, _BEST, i - start), np.float32), load(codes.scale, i, TILE)
        is_open = _note(notes, _HOME, i - start) >= 0
        _set_note(notes, _REACH, i - start, where(is_open, error.at_most(score, scale, slack), np.nan))
        _set_note(notes, _HOME_FLOOR, i - start, error.at_least(score, scale, slack))


@inline
def _contests(lower: Vec, notes: Array, offset: int, group: int) -> Vec:
    """Whether a group other than its home, with this bound, may hold a row's nearest centre."""
    return (lower <= view(_note(notes, _REACH, offset), np.float32)) & (_note(notes, _HOME, offset) != group)


@inline
def _merge(codes: Codes, slack: Slack, bounds: Bounds, notes: Array, start: int, stop: int, group: int) -> None:
    """Take in the keys of a contesting group."""
    groups = bounds.lower.shape[1]
    for offset in range(0, stop - start, TILE):
        place = (start + offset) * groups + group * TILE
        prefetch_span(bounds.lower, place + (stop - start) * groups, TILE, 0)
        scored, first = _contests(load(bounds.lower, place, TILE), notes, offset, group), _note(notes, _FIRST, offset)
        lower = error.at_least(view(first, np.float32), load(codes.scale, start + offset, TILE), slack)
        store_where(bounds.lower, place, scored, lower)
        wins = scored & (first < _note(notes, _BEST, offset))
        store_where(notes, _RUNNER * NOTE_LENGTH + offset, wins, _note(notes, _SECOND, offset))
        store_where(notes, _BEST * NOTE_LENGTH + offset, wins, first)
        store_where(notes, _LEAD * NOTE_LENGTH + offset, wins, splat(np.int32(group), TILE))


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
    slots = where(scored, lead << group_bits | best & ((1 << group_bits) - 1), before)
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
                _note_reach(codes, slack, notes, start, stop)
            if groups > 1:
                count = 0
                for i in range(start, stop, TILE):
                    wanted = (
                        _note(notes, _HOME, i - start) == group
                        if at_home
                        else _contests(load(bounds.lower, i * groups + group * TILE, TILE), notes, i - start, group)
                    )
                    count = append_lanes(queue, count, i, bits(wanted))
            if not count:
                continue
            scan(codes, book, group, work, count, -1 if at_home else upcoming, stop + chunk)
            scored += count
            upcoming += 0 if at_home else count // FETCH_PACE
            firsts, seconds = notes[_BEST if at_home else _FIRST], notes[_RUNNER if at_home else _SECOND]
            for at in range(count):
                offset = np.uint64(queue[at] - start)
                firsts[offset], seconds[offset] = work.firsts[at], work.seconds[at]
            if not at_home:
                _merge(codes, slack, bounds, notes, start, stop, group)
        for i in range(start, stop, TILE):
            for field in (bounds.upper, codes.scale, codes.norm):
                prefetch_span(field, i + chunk, TILE, 0)
            prefetch_span(bounds.slots, i + chunk, TILE, 0)
            prefetch_span(bounds.lower, (i + chunk) * groups, TILE, 0)
            in_doubt, changed = _conclude(codes, book.group_bits, slack, longest, bounds, work, i, i - start)
            doubts = append_lanes(work.doubts, doubts, i, in_doubt)
            movers = append_lanes(work.movers, movers, i, in_doubt | changed)
    return doubts, movers, scored
