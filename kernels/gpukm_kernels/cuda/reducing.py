"""Reducing a matrix of distances: to each row's nearest neighbours, to those within a radius, or to sums by cluster."""

import numpy as np
from numba_cuda_mlir.cuda.experimental import consteval
from numba_cuda_mlir.types import int32, int64

from gpukm_kernels.cuda.measuring import entry
from gpukm_kernels.cuda.primitives import fma, lowest_bit, where
from gpukm_kernels.cuda.records import F64, I32, I64, Heaps, Matrix, Varied
from gpukm_kernels.cuda.reference import squared_distance
from gpukm_kernels.cuda.threads import heap, part, silhouette, team, team_count, team_lanes, team_sum, thread
from gpukm_kernels.scalar.exact import PARTS
from gpukm_kernels.scalar.silhouette import STOP

_MARGIN = 1 + 2e-5
"""Covers the error of a squared distance in the matrix."""


def keep(distances: Matrix, ids: I64, x: Varied, y: Varied, d: int, floor: float, heaps: Heaps) -> None:
    """Offer each row's heap its distances, to the rows that have these ids. Only a team's first lane touches the heap.

    If `floor` is not 0 they are squared, and only say which pairs of x and y to give the reference distance.
    """
    i, lanes = team(), team_lanes()
    while i < distances.n:
        start, first = i * heaps.size, int64(0)
        worst = team_sum(where(part() == 0, heaps.keys[start], 0.0), lanes)
        while first < distances.m:
            mask, limit = int32(0), fma(worst, _MARGIN, floor)
            for e in consteval(range(4)):
                j = first + e * PARTS + part()
                value = entry(distances, i, min(j, distances.m - 1))
                close = ((value <= limit) | (value == np.inf)) & (j < distances.m)
                mask = int32(mask | where(close, 1 << e * PARTS + part(), 0))
            mask = int32(team_sum(mask, lanes))
            while mask:
                j = first + lowest_bit(mask)
                mask, key, worst = int32(mask & mask - 1), entry(distances, i, j), 0.0
                if floor != 0:
                    key = squared_distance(x, i, y, j, d, lanes)
                if part() == 0:
                    heap.offer(heaps.keys, heaps.ids, start, heaps.size, key, ids[j])
                    worst = heaps.keys[start]
                worst = team_sum(worst, lanes)
            first += 4 * PARTS
        i += team_count()


def mark(distances: Matrix, x: Varied, y: Varied, d: int, floor: float, limit: float, out: I32) -> None:
    """Set the bits [rows][words] of the pairs whose keys are at most `limit`. `floor` is as for `keep`."""
    at, lanes, words = team(), team_lanes(), (distances.m + 31) >> 5
    outer, inner = (
        where(floor != 0, fma(limit, _MARGIN, floor), limit),
        where(floor != 0, limit / _MARGIN - floor, limit),
    )
    while at < distances.n * words:
        i, first, word, doubts = at // words, at % words * 32, int32(0), int32(0)
        for e in consteval(range(4)):
            j = first + e * PARTS + part()
            value, bit = entry(distances, i, min(j, distances.m - 1)), where(j < distances.m, 1 << j - first, 0)
            word = int32(word | where(value <= inner, bit, 0))
            doubts = int32(doubts | where((value > inner) & ((value <= outer) | (value == np.inf)), bit, 0))
        word, doubts = int32(team_sum(word, lanes)), int32(team_sum(doubts, lanes))
        while (doubts != 0) & (floor != 0):
            lane = lowest_bit(doubts)
            doubts = int32(doubts & doubts - 1)
            word = int32(word | where(squared_distance(x, i, y, first + lane, d, lanes) <= limit, 1 << lane, 0))
        if part() == 0:
            out[at] = word
        at += team_count()


def fold(distances: Matrix, segments: I64, count: int, labels: I32, notes: F64) -> None:
    """See `cpu/silhouette.py`."""
    i, lanes = team(), team_lanes()
    while i < distances.n:
        first = int64(0)
        for segment in range(count):
            partial = 0.0
            for j in range(first + part(), segments[3 * segment + STOP], PARTS):
                partial += entry(distances, i, j)
            first, partial = segments[3 * segment + STOP], team_sum(partial, lanes)
            if part() == 0:
                silhouette.note(notes, i, labels[i], partial, segments, segment)
        i += team_count()


def sum_down(distances: Matrix, segments: I64, count: int, bounds: F64, bounded: int, out: F64) -> None:
    """The same, with a thread for each column and segment."""
    segment, j, total = thread() // distances.m, thread() % distances.m, 0.0
    if segment < count:
        first = where(segment > 0, segments[3 * max(segment - 1, 0) + STOP], 0)
        for i in range(first, segments[3 * segment + STOP]):
            term = entry(distances, i, j)
            total += min(max(term, bounds[2 * i]), bounds[2 * i + 1]) - bounds[2 * i] if bounded else term
        out[j * count + segment] = total
