"""Summing a matrix of distances by the segments that `scalar/silhouette.py` describes."""

from gpukm_kernels.cpu.compiler import Array, kernel
from gpukm_kernels.cpu.memory import load, load_until, store_until
from gpukm_kernels.cpu.shared import silhouette
from gpukm_kernels.cpu.vector import greater, lesser, splat, to_double, total
from gpukm_kernels.scalar.exact import PARTS
from gpukm_kernels.scalar.silhouette import STOP

_WIDE = 4 * PARTS


@kernel
def fold(distances: Array, segments: Array, labels: Array, notes: Array) -> None:
    """Sum along each row, whose columns are in segments, into its notes. `labels` are the rows' own."""
    n, m = distances.shape
    for i in range(n):
        at = i * m
        for segment in range(len(segments) // 3):
            part, sums, end = 0.0, splat(0.0, PARTS), i * m + segments[3 * segment + STOP]
            if at + _WIDE <= end:
                wide = splat(0.0, _WIDE)
                while at + _WIDE <= end:
                    wide += to_double(load(distances, at, _WIDE))
                    at += _WIDE
                part = total(wide)
            for rest in range(at, end, PARTS):
                sums += to_double(load_until(distances, rest, end, PARTS))
            silhouette.note(notes, i, labels[i], part + total(sums), segments, segment)
            at = end


@kernel
def sum_down(distances: Array, segments: Array, bounds: Array, sums: Array, out: Array) -> None:
    """float64 out[j, s] = the sum of column j over segment s of the rows. `sums` is float64 [m], as scratch.

    Unless `bounds` [rows][2] is empty, a term is how far past its row's first bound it goes, up to the second.
    """
    m, first = distances.shape[1], 0
    for segment in range(out.shape[1]):
        sums[:] = 0
        for i in range(first, segments[3 * segment + STOP]):
            for j in range(0, m, _WIDE):
                terms = to_double(load_until(distances, i * m + j, i * m + m, _WIDE))
                if len(bounds):
                    terms = lesser(greater(terms, bounds[i, 0]), bounds[i, 1]) - bounds[i, 0]
                store_until(sums, j, m, load_until(sums, j, m, _WIDE) + terms)
        for j in range(m):
            out[j, segment] = sums[j]
        first = segments[3 * segment + STOP]
