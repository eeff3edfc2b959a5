"""Many Lloyd updates in one call on each thread, with no Python and no waking of threads between their steps.

An update is up to four phases of a crew: finding the means, aiming the search at them, renewing the gaps between them,
and assigning the rows.
"""

from typing import Any, NamedTuple

import numpy as np

from gpukm_kernels.cpu import crew, gaps, narrow, staging
from gpukm_kernels.cpu.atlas import place, surround
from gpukm_kernels.cpu.coding import arrange, encode
from gpukm_kernels.cpu.compiler import Array, inline, kernel
from gpukm_kernels.cpu.records import TILE, Atlas, Bounds, Codebook, Codes, Frame, Sheet, Workspace
from gpukm_kernels.cpu.reference import squared_distance
from gpukm_kernels.cpu.screen import screen
from gpukm_kernels.cpu.shared import error
from gpukm_kernels.cpu.sums import absorb, divide, move
from gpukm_kernels.cpu.verify import verify
from gpukm_kernels.scalar.error import CANCELLATION

_MEANS, _AIM, _GAPS, _ASSIGN = 1, 2, 3, 0
"""A phase's number modulo 4."""
SHIFT, RESIDUAL, SCALE, MOVED, SCORED, UPDATES, FINDINGS = range(7)
"""The columns of `State.findings`."""
_Movers = tuple[Array, Array, Array]
"""(rows, picks, movers), where rows[picks] are the movers."""


class State(NamedTuple):
    n: int
    rows: Array
    """With none, if they have to be staged."""
    weights: Array
    slots: Array
    labels: Array
    centres: Array
    means: Array
    """They begin as the centres, which end in `centres`."""
    sums: Array
    """Each thread's k, end to end. The first thread's end as the whole."""
    splitters: Array
    frame: Frame
    board: Array
    findings: Array
    """float64 [tasks + 1][FINDINGS]: what each task found in its last phase, and then what holds for all."""


class Orders(NamedTuple):
    """See `gpukm.backends.seam.Tracker.hurry`."""

    single: bool
    has_gaps: bool
    most: int
    few_moved: int
    least_shift: float
    task_centres: int
    task_rows: int
    """Both are multiples of TILE, and the first of a group's size too."""


class Coding(NamedTuple):
    codes: Codes
    residual: float
    bounds: Bounds
    panels: Array
    frozen_means: Array
    centre_codes: Codes
    book: Codebook
    relative: float
    scratch: Array
    stage: staging.Stage
    """Those two are the thread's own."""


class Charting(NamedTuple):
    atlas: Atlas
    """Of the state's means."""
    leases: Array
    scratch: Array
    sheet: Sheet
    """Those two are the thread's own."""


@inline
def _some(codes: Codes, start: int, stop: int) -> Codes:
    return Codes(codes.values[start:stop], codes.scale[start:stop], codes.norm[start:stop])


@inline
def _code_means(state: State, way: Coding, start: int, stop: int, found: Array) -> None:
    found[RESIDUAL] = encode(
        way.frozen_means[start:stop], state.frame, _some(way.centre_codes, start, stop), way.scratch
    )[0]


@inline
def _aim_codes(state: State, way: Coding, start: int, stop: int, found: Array) -> None:
    found[SCALE] = arrange(way.centre_codes, state.means, state.centres, state.frame.unit, way.book, start, stop)
    for slot in range(start, stop if len(way.panels) else 0):
        for column in range(state.means.shape[1]):
            way.panels[slot // TILE, column, slot % TILE] = state.means[state.labels[slot], column]


@inline
def _renew_gaps(state: State, way: Coding, work: Workspace, start: int, stop: int) -> None:
    whole = state.findings[-1]
    slack = error.slack(whole[RESIDUAL], whole[RESIDUAL], whole[SCALE], CANCELLATION, way.relative)
    gaps.renew(way.centre_codes, way.book, slack, work, start, stop, state.n, whole[SCORED])


@inline
def _assign_codes(state: State, way: Coding, work: Workspace, start: int, stop: int, found: Array) -> _Movers:
    codes, book, whole, stage = _some(way.codes, start, stop), way.book, state.findings[-1], way.stage
    if staging.is_packed(stage):
        codes = Codes(stage.values, codes.scale, codes.norm)
    bounds = Bounds(way.bounds.slots[start:], way.bounds.upper[start:], way.bounds.lower[start // TILE :])
    slack = error.slack(way.residual, whole[RESIDUAL], whole[SCALE], CANCELLATION, way.relative)
    packed = staging.packed_rows(stage, start, stop)
    doubted, moved, found[SCORED] = screen(codes, packed, book, slack, bounds, work, stop - start, start < 0)
    doubts, movers = work.doubts[:doubted], work.movers[:moved]
    rows, picks, doubt_picks = staging.fetch(stage, state.rows, start, stop, movers, doubts)
    verify(rows, doubt_picks, doubts, state.means, way.panels, state.frame.unit, codes, book, slack, bounds)
    return rows, picks, movers


@inline
def _place_means(state: State, way: Charting) -> None:
    place(state.frame, way.atlas, state.centres, way.scratch)


@inline
def _aim_atlas(state: State, way: Charting, start: int, stop: int, found: Array) -> None:
    surround(way.atlas, way.scratch, start, stop)


@inline
def _assign_atlas(state: State, way: Charting, work: Workspace, start: int, stop: int, found: Array) -> _Movers:
    rows, slots, leases = state.rows[start:stop], state.slots[start:], way.leases[start:]
    moved = narrow.assign(rows, state.frame, way.atlas, slots, leases, work, way.sheet, np.int64(found[MOVED]))
    return rows, work.movers[:moved], work.movers[:moved]


@inline
def _nothing(*_: Any) -> None:
    pass


@inline
def _find_means(state: State, orders: Orders, start: int, stop: int) -> float:
    """Returns their summed squared shift, or NaN if they need care or are not wanted."""
    centres, means, k, whole = state.centres, state.means, len(state.centres), state.findings[-1]
    for j in range(start, stop):
        for column in range(means.shape[1]):
            centres[j, column] = means[j, column]
    for first in range(k, len(state.sums), k):
        absorb(state.sums[start:stop], state.sums[first + start : first + stop])
    if whole[UPDATES] == orders.most or (whole[UPDATES] > 0 and whole[MOVED] <= orders.few_moved):
        return np.nan
    if divide(state.sums[start:stop], state.splitters, orders.single, means[start:stop]):
        return np.nan
    shift = 0.0
    for j in range(start, stop):
        shift += squared_distance(means, j, centres, j)
    return shift


@inline
def _sum_up(findings: Array, tasks: int, column: int, is_greatest: bool) -> float:
    result = 0.0
    for task in range(tasks):
        result = max(result, findings[task, column]) if is_greatest else result + findings[task, column]
    findings[-1, column] = result
    return result


def _hurrier(name: str, take_means: Any, take_all_means: Any, aim: Any, renew_gaps: Any, assign: Any) -> Any:
    def hurry(state: State, orders: Orders, way: Any, work: Workspace, thread: int, patience: int) -> bool:
        """Do tasks until the updates are over, which is then returned, or until `patience` rows have been scored."""
        board, findings, k, phase = state.board, state.findings, len(state.centres), 0
        own_sums = state.sums[thread * k : thread * k + k]
        while True:
            phase = crew.phase_after(board, phase)
            if phase == crew.OVER:
                return True
            step = phase % 4
            size, end = (orders.task_rows, state.n) if step == _ASSIGN else (orders.task_centres, k)
            tasks = -(-end // size)
            first = tasks * thread * k // len(state.sums)  # A thread begins with the same ones, which are in its cache.
            for turn in range(tasks):
                task = (first + turn) % tasks
                if patience <= 0:
                    return False
                if not crew.claims(board, phase, task):
                    continue
                start, stop, found = task * size, min(task * size + size, end), findings[task]
                if step == _MEANS:
                    found[SHIFT] = _find_means(state, orders, start, stop)
                    if found[SHIFT] >= 0:
                        take_means(state, way, start, stop, found)
                elif step == _AIM:
                    aim(state, way, start, stop, found)
                elif step == _GAPS:
                    renew_gaps(state, way, work, start, stop)
                    patience -= stop - start
                else:
                    rows, picks, movers = assign(state, way, work, start, stop, found)
                    weights, slots = state.weights[start:stop], state.slots[start:]
                    found[MOVED] = move(
                        rows, picks, movers, weights, work.before, slots, state.labels, state.splitters, own_sums
                    )
                    patience -= stop - start
                if not crew.is_last_to_finish(board, tasks):
                    continue
                if step == _MEANS:
                    if not _sum_up(findings, tasks, SHIFT, False) > orders.least_shift:
                        crew.begin(board, crew.OVER)
                        return True
                    _sum_up(findings, tasks, RESIDUAL, True)
                    take_all_means(state, way)
                elif step == _AIM:
                    _sum_up(findings, tasks, SCALE, True)
                elif step == _ASSIGN:
                    _sum_up(findings, tasks, MOVED, False)
                    _sum_up(findings, tasks, SCORED, False)
                    findings[-1, UPDATES] += 1
                crew.begin(board, phase + 1 + (step == _AIM and not orders.has_gaps))

    hurry.__name__ = hurry.__qualname__ = name
    return kernel(hurry)


hurry_by_codes = _hurrier("hurry_by_codes", _code_means, _nothing, _aim_codes, _renew_gaps, _assign_codes)
hurry_by_atlas = _hurrier("hurry_by_atlas", _nothing, _place_means, _aim_atlas, _nothing, _assign_atlas)
