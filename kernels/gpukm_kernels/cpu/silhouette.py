"""Summing a matrix of distances by cluster."""

from gpukm_kernels.cpu.compiler import Array, kernel
from gpukm_kernels.cpu.memory import load, load_until
from gpukm_kernels.cpu.shared import silhouette
from gpukm_kernels.cpu.vector import splat, to_double, total
from gpukm_kernels.scalar.exact import PARTS

_WIDE = 4 * PARTS


@kernel
def fold(distances: Array, first: int, edges: Array, cluster: int, labels: Array, notes: Array) -> None:
    """Take in distances [rows][m] to the rows from `first` on, in the order of their clusters.

    Cluster c has rows edges[c] to edges[c + 1] of that order, and `first` is in `cluster`. `labels` are the rows' own.
    """
    n, m = distances.shape
    for i in range(n):
        c, at = cluster, i * m
        while at < i * m + m:
            end = i * m + min(m, edges[c + 1] - first)
            part, sums = 0.0, splat(0.0, PARTS)
            if at + _WIDE <= end:
                wide = splat(0.0, _WIDE)
                while at + _WIDE <= end:
                    wide += to_double(load(distances, at, _WIDE))
                    at += _WIDE
                part = total(wide)
            for rest in range(at, end, PARTS):
                sums += to_double(load_until(distances, rest, end, PARTS))
            silhouette.note(
                notes, i, part + total(sums), edges[c + 1] <= first + m, c == labels[i], edges[c + 1] - edges[c]
            )
            c, at = c + 1, end
