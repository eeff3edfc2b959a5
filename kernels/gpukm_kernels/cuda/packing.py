"""Putting rows in the form and the layout that the kernels for pairs read. `cpu/packing.py` has the same."""

from numba_cuda_mlir.types import float64

from gpukm_kernels.cuda.compiler import device
from gpukm_kernels.cuda.primitives import fma, where
from gpukm_kernels.cuda.records import DEPTH, F64, PANEL, Listing, Varied
from gpukm_kernels.cuda.threads import WARP, item, mapping, part, size, team, team_count, team_sum, warp_has_work
from gpukm_kernels.scalar.exact import PARTS
from gpukm_kernels.scalar.mapping import HIGH, LOGGED, LOW, OFFSET, SPREAD
from gpukm_kernels.scalar.metrics import CENTRED_DIRECTION, PRESENCE


def reform(rows: F64, n: int, d: int, form: int, out: F64) -> None:
    """out [n][d + 1] = the rows in a form other than AS_GIVEN, but not yet of unit length."""
    at = team()
    while warp_has_work(at, n):
        i, first, mean, filled = min(at, n - 1), 0.0, 0.0, 0
        if form == CENTRED_DIRECTION:
            first = rows[i * d]
            for column in range(part(), d, PARTS):
                mean += rows[i * d + column] - first
            mean = team_sum(mean, WARP) / d
        for column in range(part(), d, PARTS):
            value = rows[i * d + column] - first - mean
            filled += where(value != 0, 1, 0)
            out[i * (d + 1) + column] = where((form == PRESENCE) & (value != 0), 1.0, value)
        out[i * (d + 1) + d] = where((team_sum(filled, WARP) == 0) & (form != PRESENCE), 1.0, 0.0)
        at += team_count()


@device
def place_of(row: int, d: int) -> int:
    """Where a row's first value lies among the panels."""
    return (row >> 6) * (d + DEPTH - 1 & -DEPTH) * PANEL + (row & 15) * 4 + (row >> 4 & 3)


def pack(rows: F64, n: int, d: int, origin: F64, values: Varied, norms: Varied) -> None:
    """Fill the panels with rows − origin. Their padding must be zeros already."""
    at = team()
    while warp_has_work(at, n):
        i, partial = min(at, n - 1), 0.0
        for column in range(part(), d, PARTS):
            gap = float64(rows[i * d + column]) - origin[column]
            values[place_of(i, d) + column * PANEL] = gap
            partial = fma(gap, gap, partial)
        norms[i] = team_sum(partial, WARP)
        at += team_count()


def map_columns(rows: F64, d: int, listing: Listing, table: F64) -> None:
    """Put the listed rows, in place, through the map that `scalar/mapping.py` describes."""
    at, n = team(), size(listing)
    while at < n:
        start = item(listing, at) * d
        for column in range(part(), d, PARTS):
            value = rows[start + column]
            if table[LOGGED * d + column] > 0:
                value = mapping.logarithm(value, 1.0)
            offset, spread = table[OFFSET * d + column], table[SPREAD * d + column]
            rows[start + column] = mapping.affine(
                value, offset, spread, table[LOW * d + column], table[HIGH * d + column]
            )
        at += team_count()
