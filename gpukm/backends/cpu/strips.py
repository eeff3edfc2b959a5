"""Distances from blocks of X to a strip of Y."""

import numpy as np

from gpukm import resources
from gpukm.backends.cpu import blocks
from gpukm.backends.seam import Measure, Purpose, Tiling
from gpukm.sources import DIRECTIONS, PLAIN, Array
from gpukm_kernels.cpu import measuring, packing
from gpukm_kernels.cpu.measuring import LANES, POWER_LANES, ROWS
from gpukm_kernels.cpu.records import TILE, Panels
from gpukm_kernels.scalar.metrics import AS_GIVEN, POWER, PRESENCE, WEIGHED

STRIP_VALUES, STRIP_ROWS = 1 << 22, 1 << 14
SCRATCH_PAIRS, SCRATCH_ROWS = 1 << 19, 2064
"""Few enough to stay in the level-3 cache, and enough to hide a call's cost. Rows of a power of two would compete for
the same sets of the cache, which took a sixth longer."""
BLOCK_ROWS = 256
"""Enough to hide fetching a strip from memory."""
FEW_ROWS, FEW_ROWS_VALUES = ROWS * ROWS, 1 << 19
"""A search for so few rows needs no screen, and takes strips that stay in the cache."""
LONE_ROWS, LONE_SHARE = 1024, 4
"""For so few, among so many times more, coding the strips is much of the work. So threads share strips and not rows."""
THREAD_WORK = 1 << 23
"""The fewest terms that repay waking a thread."""
POWER_COST = 32
"""A power takes about as long as this many other terms."""


def tiling(n: int, m: int, measure: Measure, purpose: Purpose, threads: int) -> Tiling:
    d = len(measure.origin)
    room = resources.memory_bound() // (4 * threads)
    values = min(STRIP_VALUES // (POWER_COST if measure.formula.term == POWER else 1), room // 40)
    is_screened = purpose == "search" and measure.is_squared
    if is_screened and n <= FEW_ROWS:
        return Tiling(n, max(TILE, min(m, min(values, FEW_ROWS_VALUES) // (d + n))))
    if is_screened and n <= min(LONE_ROWS, m // LONE_SHARE, values // d) and m * d > FEW_ROWS_VALUES:
        strip_rows = min(STRIP_ROWS, max(LONE_ROWS, FEW_ROWS_VALUES // d), values // d, room // 256)
        return Tiling(n, max(TILE, -(-m // blocks.padded(-(-m // max(strip_rows, 1)), threads))), shuffles=True)
    in_scratch = purpose == "fold" or (purpose == "search" and not measure.is_squared)
    strip_rows = min(m, SCRATCH_ROWS if in_scratch else STRIP_ROWS, max(TILE, values // d), max(TILE, room // 256))
    pairs = min(room // 16, SCRATCH_PAIRS if in_scratch else 1 << 22)
    block_rows = min(max(BLOCK_ROWS, THREAD_WORK // (strip_rows * (d + 8))), values // d, pairs // strip_rows)
    if n * strip_rows * (d + 8) > 2 * THREAD_WORK and m == strip_rows:
        block_rows = min(block_rows, -(-n // threads))
    return Tiling(blocks.padded(max(block_rows, 1), TILE), strip_rows, is_screened)


def in_form(values: Array, form: int) -> Array:
    rows = blocks.convert(values, PLAIN)
    if form == AS_GIVEN:
        return rows
    out = np.empty((len(rows), rows.shape[1] + 1))
    packing.reform(rows, form, out)
    return blocks.convert(out, PLAIN if form == PRESENCE else DIRECTIONS)


class CpuStrip:
    """See `gpukm.backends.seam.Strip`."""

    def __init__(self, values: Array, measure: Measure) -> None:
        self._measure, self._rows = measure, in_form(values, measure.form)
        lanes = POWER_LANES if measure.formula.term == POWER else LANES[np.dtype(measure.dtype).itemsize]
        self._panels = self._packed(self._rows, lanes)

    def _packed(self, rows: Array, lanes: int) -> Panels:
        if self._measure.formula.ending == WEIGHED:
            rows, weights = blocks.frozen(np.ascontiguousarray(rows[:, :-1])), rows[:, -1]
        count, dtype = -(-len(rows) // lanes), self._measure.dtype
        panels = Panels(blocks.aligned((count, rows.shape[1], lanes), dtype), np.zeros(count * lanes, dtype))
        panels.values[-1] = 0
        packing.pack(rows, self._measure.origin, panels)
        if self._measure.formula.ending == WEIGHED:
            panels.norms[: len(rows)] = weights
        return panels

    def distances(self, values: Array) -> Array:
        out = blocks.aligned((len(values), len(self._rows)), self._measure.dtype)
        self.fill(values, out, 0)
        return out

    def fill(self, values: Array, out: Array, first: int) -> None:
        formula, m = self._measure.formula, len(self._rows)
        if not (out.dtype == self._measure.dtype and out.flags.carray):
            with np.errstate(over="ignore"):
                out[:, first : first + m] = self.distances(values)
            return
        rows = in_form(values, self._measure.form)
        if formula.term == POWER:
            rows = blocks.frozen(rows.astype(np.float64, copy=False))
            measuring.minkowski(rows, self._panels.values, formula.parameter, out, first, m)
            return
        x, edge = self._packed(rows, ROWS), np.empty(ROWS * self._panels.values.shape[2], out.dtype)
        doubts = np.full((len(x.values), 2), (m, 0))
        measure = measuring.measure_singles if out.dtype == np.float32 else measuring.measure_doubles
        measure(x, self._panels, formula, out, first, m, edge, doubts)
        if self._measure.is_squared and doubts[:, 1].any():
            measuring.remeasure(rows, self._rows, formula, doubts, out, first)
