"""The distance passes of greedy k-means++, which tries one tile of candidates at each step.

`nearest` is each row's squared reference distance to the seeds so far, and its *potential* is that times its weight.
Potentials are added as integers, in ticks of a size that the largest one sets, so their totals do not depend on order.
"""

from typing import NamedTuple

import numpy as np

from gpukm_kernels.cpu.coding import arrange, encode
from gpukm_kernels.cpu.compiler import Array, kernel
from gpukm_kernels.cpu.memory import append_lanes, load, load_until, prefetch_rows, store, trailing_zeros
from gpukm_kernels.cpu.records import TILE, Codebook, Codes, Frame
from gpukm_kernels.cpu.reference import squared_distance
from gpukm_kernels.cpu.shared import error, exact
from gpukm_kernels.cpu.tile import ROWS, batch_scores, spread, store_mask
from gpukm_kernels.cpu.vector import bits, cast, greater, greatest, iota, splat, sqrt, total
from gpukm_kernels.scalar.error import CANCELLATION, SMALLEST_SCALE, UP, Slack


@kernel
def shortlist(
    codes: Codes, book: Codebook, slack: Slack, unit: float, nearest: Array, hopes: Array, hopeful: Array, notes: Array
) -> int:
    """Set bit c of hopes[i] (int16) if candidate c may be nearer to row i than its seed, and list the rows with any.

    `notes` is int32 [3][TILE or more], as scratch. Returns the length of the list.
    """
    n, count = len(nearest), 0
    queue, places, limits = notes[0], notes[1], notes[2].view(np.float32)
    store(places, 0, iota(TILE))
    for i in range(0, n, TILE):
        reach = sqrt(cast(load_until(nearest, i, n, TILE) * unit * unit, np.float32)) * UP + SMALLEST_SCALE
        store(limits, 0, error.score_limit(reach, load(codes.scale, i, TILE), slack))
        store(queue, 0, iota(TILE) + i)
        for at in range(0, TILE, ROWS):
            store_mask(hopes, i + at, batch_scores(codes, queue, at, book, 0) <= spread(limits, places, at, ROWS))
        lanes = cast(load(hopes, i, TILE), np.int32) & (1 << len(book.labels)) - 1
        count = append_lanes(hopeful, count, i, bits((lanes != 0) & (iota(TILE) < n - i)))
    return count


@kernel
def weigh(
    rows: Array,
    picks: Array,
    hopeful: Array,
    hopes: Array,
    candidates: Array,
    weights: Array,
    nearest: Array,
    ticks: float,
    gains: Array,
) -> None:
    """Add to gains[c] the potential that candidate c would take from the hopeful rows, which are rows[picks]."""
    for at in range(len(hopeful)):
        if at + 4 < len(hopeful):
            prefetch_rows(rows, picks[at + 4], 1)
        row = hopeful[at]
        lanes = hopes[row] & (1 << len(candidates)) - 1
        while lanes:
            candidate = trailing_zeros(lanes)
            lanes &= lanes - 1
            distance = squared_distance(rows, picks[at], candidates, candidate)
            gains[candidate] += exact.gain(nearest[row], distance, weights[row], ticks)


@kernel
def absorb(
    rows: Array, picks: Array, hopeful: Array, hopes: Array, candidates: Array, chosen: int, nearest: Array
) -> None:
    """Make one candidate a seed."""
    for at in range(len(hopeful)):
        row = hopeful[at]
        if hopes[row] >> chosen & 1:
            nearest[row] = min(nearest[row], squared_distance(rows, picks[at], candidates, chosen))


@kernel
def draw(weights: Array, nearest: Array, uniforms: Array, totals: Array, out: Array) -> float:
    """Draw rows in proportion to their potential, one for each uniform number. Returns the ticks in a unit of it.

    `totals` is int64 scratch, with an entry for every TILE rows. With no potential left, returns 0 and draws nothing.
    """
    n = len(nearest)
    peaks = splat(0.0, TILE)
    for i in range(0, n, TILE):
        peaks = greater(peaks, load_until(weights, i, n, TILE) * load_until(nearest, i, n, TILE))
    peak = greatest(peaks)
    if peak < 2.0**-960:
        return 0.0
    ticks = 2.0**62 / n / peak
    running = 0
    for i in range(0, n, TILE):
        running += total(cast(load_until(weights, i, n, TILE) * load_until(nearest, i, n, TILE) * ticks, np.int64))
        totals[i // TILE] = running
    for which in range(len(out)):
        target = min(int(uniforms[which] * running), running - 1)
        low, high = 0, (n - 1) // TILE
        while low < high:
            middle = (low + high) // 2
            low, high = (low, middle) if totals[middle] > target else (middle + 1, high)
        row, passed = low * TILE - 1, totals[low - 1] if low else 0
        while passed <= target:
            row += 1
            passed += np.int64(weights[row] * nearest[row] * ticks)
        out[which] = row
    return ticks


class Contest(NamedTuple):
    """What `hurry` needs for the candidates of a step."""

    picks: Array
    gains: Array
    """Both int64 [candidates]."""
    values: Array
    frozen_values: Array
    """The same memory: float64 [candidates][d]."""
    frame: Frame
    codes: Codes
    scratch: Array
    book: Codebook
    relative: float


@kernel
def hurry(
    rows: Array,
    codes: Codes,
    residual: float,
    weights: Array,
    nearest: Array,
    lots: Array,
    contest: Contest,
    scratch: tuple[Array, Array, Array, Array],
    out: Array,
) -> int:
    """Take a step for each row of lots, while any potential is left. Puts the seeds' rows in `out`, and counts them."""
    picks, gains, values, frozen_values, frame, own_codes, framed, book, relative = contest
    hopes, listed, notes, totals = scratch
    for step in range(len(lots)):
        ticks = draw(weights, nearest, lots[step], totals, picks)
        if ticks == 0:
            return step
        for candidate in range(len(picks)):
            gains[candidate] = 0
            for column in range(rows.shape[1]):
                values[candidate, column] = rows[picks[candidate], column]
        own_residual = encode(frozen_values, frame, own_codes, framed)[0]
        scale = arrange(own_codes, values, values, frame.unit, book, np.int64(0), len(values))
        slack = error.slack(residual, own_residual, scale, CANCELLATION, relative)
        hopeful = listed[: shortlist(codes, book, slack, frame.unit, nearest, hopes, listed, notes)]
        weigh(rows, hopeful, hopeful, hopes, values, weights, nearest, ticks, gains)
        best = 0
        for candidate in range(len(picks)):
            best = candidate if gains[candidate] > gains[best] else best
        absorb(rows, hopeful, hopeful, hopes, values, np.int64(best), nearest)
        out[step] = picks[best]
    return len(lots)
