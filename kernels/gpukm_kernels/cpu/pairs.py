"""Reference distances from rows to every centre. For narrow rows lanes are centres, so sums join with no shuffle."""

from typing import Any

import numpy as np

from gpukm_kernels.cpu.compiler import Array, inline, kernel
from gpukm_kernels.cpu.isa import ISA
from gpukm_kernels.cpu.memory import load, prefetch_span, store_until
from gpukm_kernels.cpu.records import TILE
from gpukm_kernels.cpu.reference import columns
from gpukm_kernels.cpu.shared import metrics
from gpukm_kernels.cpu.vector import Vec, cast, fma, greater, joined, repeat, row_totals, splat, sqrt, transposed
from gpukm_kernels.scalar.exact import PARTS
from gpukm_kernels.scalar.metrics import MAGNITUDE, RUN, SQUARE

LANES = 4 * ISA.rows
"""Centres in a panel: two sums of this many float64 fit the registers."""
_ROWS_A_PANEL = 64
"""Rows that pass while a panel is in cache."""
KEY_LANES = 32
_ROWS = 4 if ISA.name == "AVX-512" else 1
"""Wide rows that meet four centres at once: as many as leave the sums in registers."""
_ROWS_LANES, _EDGE, _BATCH_BYTES = _ROWS * PARTS, 4 * _ROWS, 1 << 17


def _squarer(lanes: int) -> Any:
    @inline
    def add(sums: Vec, rows: Array, i: int, column: int, others: Array, start: int, step: int) -> Vec:
        gap = np.float64(rows[i, np.uint64(column)]) - load(others, start + column * step, lanes)
        return fma(gap, gap, sums)

    @inline
    def two_parts(rows: Array, i: int, part: int, others: Array, start: int, step: int) -> Vec:
        """Partial sum `part` plus partial sum `part + 4`."""
        d = rows.shape[1]
        low = high = splat(0.0, lanes)
        while part + 4 < d:
            low, high = add(low, rows, i, part, others, start, step), add(high, rows, i, part + 4, others, start, step)
            part += 8
        if part < d:
            low = add(low, rows, i, part, others, start, step)
        return low + high

    @inline
    def squares(rows: Array, i: int, others: Array, start: int, step: int) -> Vec:
        """From rows[i] to float64 rows that lie side by side from others[start], with their columns `step` apart."""
        row, zero, none = np.uint64(i), np.int64(0), splat(0.0, lanes)
        if 2 <= rows.shape[1] <= 3:  # The same sum, without its zeros.
            even = add(none, rows, row, zero, others, start, step)
            if rows.shape[1] == 3:
                even += add(none, rows, row, zero + 2, others, start, step)
            return even + add(none, rows, row, zero + 1, others, start, step)
        even = two_parts(rows, row, zero, others, start, step) + two_parts(rows, row, zero + 2, others, start, step)
        odd = two_parts(rows, row, zero + 1, others, start, step) + two_parts(rows, row, zero + 3, others, start, step)
        return even + odd

    return squares


_SQUARERS = {lanes: _squarer(lanes) for lanes in {LANES, TILE, KEY_LANES}}
_key_squares = _SQUARERS[KEY_LANES]


def _measurer(lanes: int) -> Any:
    squares = _SQUARERS[lanes]

    @inline
    def distances(rows: Array, i: int, panels: Array, panel: int) -> Vec:
        """From rows[i] to each centre of a panel. Panels are float64 [panels][d][lanes]."""
        return squares(rows, i, panels, panel * panels.shape[1] * lanes, np.int64(lanes))

    return distances


@inline
def keys_to(rows: Array, i: int, others: Array, start: int, step: int, term: int) -> Vec:
    """The same keys that a search ranks by, for SQUARE, MAGNITUDE or GREATEST. See `squares` for the layout."""
    if term == SQUARE:
        return _key_squares(rows, i, others, start, step)
    keys = splat(0.0, KEY_LANES)
    for first in range(0, rows.shape[1], RUN):
        run = splat(0.0, KEY_LANES)
        for column in range(first, min(first + RUN, rows.shape[1])):
            own, theirs = np.float64(rows[i, column]), load(others, start + column * step, KEY_LANES)
            run = (
                metrics.add_magnitude(run, own, theirs)
                if term == MAGNITUDE
                else metrics.keep_greatest(run, own, theirs)
            )
        keys = keys + run if term == MAGNITUDE else greater(keys, run)
    return keys


_panel_distances = _measurer(LANES)
tile_distances = _measurer(TILE)


@inline
def _put(squared: Vec, root: bool, out: Array, start: int, end: int) -> None:
    store_until(out, start, end, cast(sqrt(squared) if root else squared, out.dtype))


@kernel
def all_pairs(rows: Array, panels: Array, root: bool, out: Array) -> None:
    """out[i, j] = the squared distance from rows[i] to centre j, or its root. Panels have LANES or TILE."""
    n, k = out.shape
    for first in range(0, n, _ROWS_A_PANEL):
        for panel in range(len(panels)):
            for i in range(first, min(first + _ROWS_A_PANEL, n)):
                if panels.shape[2] == LANES:
                    _put(_panel_distances(rows, i, panels, panel), root, out, i * k + panel * LANES, i * k + k)
                else:
                    _put(tile_distances(rows, i, panels, panel), root, out, i * k + panel * TILE, i * k + k)


@inline
def _four_rows(rows: Array, first: int, column: int) -> Vec:
    last = len(rows) - 1
    a, b = columns(rows, first, column), columns(rows, min(first + 1, last), column)
    return joined((a, b, columns(rows, min(first + 2, last), column), columns(rows, min(first + 3, last), column)))


_some_rows = _four_rows if _ROWS == 4 else columns


@inline
def _added(sums: Vec, own: Vec, centres: Array, j: int, column: int) -> Vec:
    gap = own - repeat(columns(centres, min(j, len(centres) - 1), column), _ROWS)
    return fma(gap, gap, sums)


@kernel
def wide_pairs(rows: Array, centres: Array, root: bool, edge: Array, out: Array) -> None:
    """The same for wide rows, by four centres, with a lane for each partial sum and the centres as they are.

    `edge` is [16] of the dtype of `out`, as scratch.
    """
    (n, k), d = out.shape, rows.shape[1]
    batch = max(4, _BATCH_BYTES // rows.strides[0] & -4)
    for first in range(0, n, batch):
        for j in range(0, k, 4):
            for i in range(first, min(first + batch, n), _ROWS):
                a = b = c = e = splat(0.0, _ROWS_LANES)
                for column in range(0, d, PARTS):
                    if not j:
                        prefetch_span(rows, (i + 4) * d + _ROWS * column, _ROWS_LANES, 0)
                    own = _some_rows(rows, i, column)
                    a, b = _added(a, own, centres, j, column), _added(b, own, centres, j + 1, column)
                    c, e = _added(c, own, centres, j + 2, column), _added(e, own, centres, j + 3, column)
                squared = transposed(row_totals(joined((a, b, c, e)), PARTS), 4)
                _put(squared, root, edge, 0, _EDGE)
                for row in range(min(_ROWS, n - i)):
                    store_until(out, (i + row) * k + j, (i + row + 1) * k, load(edge, 4 * row, 4))
