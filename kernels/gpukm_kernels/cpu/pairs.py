"""Reference distances from rows to every centre. Lanes are centres, so the eight sums join with no shuffle."""

import numpy as np

from gpukm_kernels.compiler import Array, inline, kernel
from gpukm_kernels.cpu.isa import ISA
from gpukm_kernels.cpu.memory import load, store_until
from gpukm_kernels.cpu.vector import Vec, cast, fma, splat, sqrt

LANES = 4 * ISA.rows
"""Centres in a panel: two sums of this many float64 fit the registers."""
_ROWS_A_PANEL = 64
"""Rows that pass while a panel is in cache."""


@inline
def _add_column(sums: Vec, rows: Array, i: int, column: int, panels: Array, panel: int) -> Vec:
    gap = np.float64(rows[i, np.uint64(column)]) - load(panels, (panel * panels.shape[1] + column) * LANES, LANES)
    return fma(gap, gap, sums)


@inline
def _two_parts(rows: Array, i: int, part: int, panels: Array, panel: int) -> Vec:
    """Partial sum `part` plus partial sum `part + 4`."""
    d = rows.shape[1]
    low = high = splat(0.0, LANES)
    while part + 4 < d:
        low, high = _add_column(low, rows, i, part, panels, panel), _add_column(high, rows, i, part + 4, panels, panel)
        part += 8
    if part < d:
        low = _add_column(low, rows, i, part, panels, panel)
    return low + high


@kernel
def all_pairs(rows: Array, panels: Array, root: bool, out: Array) -> None:
    """out[i, j] = the squared distance from rows[i] to centre j, or its root. Panels are float64 [panels][d][LANES]."""
    n, k = out.shape
    for first in range(0, n, _ROWS_A_PANEL):
        for panel in range(len(panels)):
            for i in range(first, min(first + _ROWS_A_PANEL, n)):
                row = np.uint64(i)
                even = _two_parts(rows, row, np.int64(0), panels, panel) + _two_parts(
                    rows, row, np.int64(2), panels, panel
                )
                odd = _two_parts(rows, row, np.int64(1), panels, panel) + _two_parts(
                    rows, row, np.int64(3), panels, panel
                )
                squared = even + odd
                store_until(out, i * k + panel * LANES, i * k + k, cast(sqrt(squared) if root else squared, out.dtype))
