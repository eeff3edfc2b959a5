"""Reducing each row of a matrix of distances, by a team: to its nearest neighbours, or to its sums by cluster."""

import numpy as np
from numba_cuda_mlir.cuda.experimental import consteval
from numba_cuda_mlir.types import int32, int64

from gpukm_kernels.cuda.measuring import entry
from gpukm_kernels.cuda.primitives import fma, lowest_bit, where
from gpukm_kernels.cuda.records import F64, I32, I64, Heaps, Matrix, Varied
from gpukm_kernels.cuda.reference import squared_distance
from gpukm_kernels.cuda.threads import heap, part, silhouette, team, team_count, team_lanes, team_sum
from gpukm_kernels.scalar.exact import PARTS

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


def fold(distances: Matrix, first: int, edges: I64, cluster: int, labels: I32, notes: F64) -> None:
    """See `cpu/silhouette.py`."""
    i, lanes = team(), team_lanes()
    while i < distances.n:
        c, at = cluster, int64(0)
        while at < distances.m:
            end, partial = min(distances.m, edges[c + 1] - first), 0.0
            for j in range(at + part(), end, PARTS):
                partial += entry(distances, i, j)
            partial = team_sum(partial, lanes)
            if part() == 0:
                silhouette.note(
                    notes, i, partial, edges[c + 1] <= first + distances.m, c == labels[i], edges[c + 1] - edges[c]
                )
            c, at = c + 1, end
        i += team_count()
