"""Reference distances from rows to every centre. Lanes are centres, so the eight sums join with no shuffle."""

from typing import Any

import numpy as np

from gpukm_kernels.cpu.compiler import Array, inline, kernel
from gpukm_kernels.cpu.isa import ISA
from gpukm_kernels.cpu.memory import load, store_until
from gpukm_kernels.cpu.records import TILE
from gpukm_kernels.cpu.vector import Vec, cast, fma, splat, sqrt

LANES = 4 * ISA.rows
"""Centres in a panel: two sums of this many float64 fit the registers."""
_ROWS_A_PANEL = 64
"""Rows that pass while a panel is in cache."""


def _measurer(lanes: int) -> Any:
    @inline
    def add(sums: Vec, rows: Array, i: int, column: int, panels: Array, panel: int) -> Vec:
        gap = np.float64(rows[i, np.uint64(column)]) - load(panels, (panel * panels.shape[1] + column) * lanes, lanes)
        return fma(gap, gap, sums)

    @inline
    def two_parts(rows: Array, i: int, part: int, panels: Array, panel: int) -> Vec:
        """Partial sum `part` plus partial sum `part + 4`."""
        d = rows.shape[1]
        low = high = splat(0.0, lanes)
        while part + 4 < d:
            low, high = add(low, rows, i, part, panels, panel), add(high, rows, i, part + 4, panels, panel)
            part += 8
        if part < d:
            low = add(low, rows, i, part, panels, panel)
        return low + high

    @inline
    def distances(rows: Array, i: int, panels: Array, panel: int) -> Vec:
        """From rows[i] to each centre of a panel. Panels are float64 [panels][d][lanes]."""
        row, zero = np.uint64(i), np.int64(0)
        even = two_parts(rows, row, zero, panels, panel) + two_parts(rows, row, zero + 2, panels, panel)
        odd = two_parts(rows, row, zero + 1, panels, panel) + two_parts(rows, row, zero + 3, panels, panel)
        return even + odd

    return distances


_panel_distances = _measurer(LANES)
tile_distances = _measurer(TILE)


@kernel
def all_pairs(rows: Array, panels: Array, root: bool, out: Array) -> None:
    """out[i, j] = the squared distance from rows[i] to centre j, or its root."""
    n, k = out.shape
    for first in range(0, n, _ROWS_A_PANEL):
        for panel in range(len(panels)):
            for i in range(first, min(first + _ROWS_A_PANEL, n)):
                squared = _panel_distances(rows, i, panels, panel)
                store_until(out, i * k + panel * LANES, i * k + k, cast(sqrt(squared) if root else squared, out.dtype))
