"""Distances from blocks of X to a strip of Y."""

import numpy as np

from gpukm.backends.budget import TooLittleMemory
from gpukm.backends.cpu.blocks import padded
from gpukm.backends.cuda import arrays, rows
from gpukm.backends.cuda.arrays import DeviceArray
from gpukm.backends.cuda.device import TO_HOST, Device
from gpukm.backends.seam import Measure, Tiling
from gpukm.sources import PLAIN, Array
from gpukm_kernels.cuda.records import DEPTH, PANEL, X_PANELS, Heaps, Matrix, Panels
from gpukm_kernels.scalar.exact import PARTS
from gpukm_kernels.scalar.metrics import AS_GIVEN, POWER, PRESENCE, WEIGHED

STRIP_ROWS, STRIP_VALUES, SCRATCH_PAIRS = 1 << 14, 1 << 25, 1 << 27
"""A block then has 8,192 rows or more, which is enough teams to fill a device when each reduces one."""
_VALUE_BYTES = 32
"""For a row as it was sent, as doubles, in its form, and in a panel."""


def tiling(n: int, m: int, measure: Measure, usable: int) -> Tiling:
    d = len(measure.origin)
    if usable < (least := 8 * PANEL * d * _VALUE_BYTES):
        raise TooLittleMemory(usable, f"distances in {d:,} columns need {least:,}")
    most_rows = max(PANEL, min(STRIP_VALUES, usable // (4 * _VALUE_BYTES)) // d)
    pairs = min(SCRATCH_PAIRS, usable // 32)
    strip_rows = min(m, most_rows, max(STRIP_ROWS, pairs // n), pairs)
    return Tiling(min(most_rows, pairs // strip_rows), strip_rows)


def matrix(out: DeviceArray, first: int = 0, m: int = 0) -> Matrix:
    """All of a contiguous array, or m of its columns."""
    n, stride = out.shape
    return Matrix(out.ptr + first * out.dtype.itemsize, int(out.dtype == np.float32), stride, n, m or stride)


class CudaStrip:
    """See `gpukm.backends.seam.Strip`."""

    def __init__(self, device: Device, values: Array, measure: Measure) -> None:
        self._device, self._measure, self._dtype = device, measure, np.dtype(measure.dtype)
        self._origin = arrays.upload(device, measure.origin)
        self._rows = self._in_form(values)
        self._panels = self._packed(self._rows)

    def _in_form(self, values: Array) -> DeviceArray:
        """Of the same dtype for X and Y."""
        device, form, given = self._device, self._measure.form, arrays.upload(self._device, values)
        if form == AS_GIVEN:
            return rows.convert(given, PLAIN) if self._dtype == np.float32 else rows.as_doubles(given)
        (n, d), blocks = given.shape, device.striding(PARTS * len(given))
        out = arrays.empty(device, (n, d + 1), np.float64)
        device.launch("reform", blocks, rows.as_doubles(given), n, d, form, out)
        if form != PRESENCE:
            device.launch("normalise", blocks, out, d + 1, rows.first(n))
        return out

    def _packed(self, points: DeviceArray) -> Panels:
        device, n, d = self._device, len(points), len(self._origin)
        values, norms = (
            arrays.zeros(device, (padded(n, 2 * PANEL), padded(d, DEPTH)), self._dtype),
            arrays.empty(device, (n,), self._dtype),
        )
        arguments = rows.as_doubles(points.column_span(0, d)), n, d, self._origin, values, norms
        device.launch(f"pack_{self._dtype.name}", device.striding(PARTS * n), *arguments)
        if self._measure.formula.ending == WEIGHED:
            norms = rows.as_doubles(points.column_span(d, 1))
        return Panels(values, norms, n)

    def _measure_into(self, x: DeviceArray, out: Matrix) -> None:
        device, formula, d = self._device, self._measure.formula, len(self._origin)
        if formula.term == POWER:
            device.launch(
                "minkowski", device.striding(out.n * out.m), x, self._panels.values, d, formula.parameter, out
            )
            return
        panels = X_PANELS[self._dtype.name]
        blocks = -(-out.n // (panels * PANEL)) * -(-out.m // PANEL)
        doubts = arrays.zeros(device, (blocks,), np.int32)
        device.launch(
            f"measure_{self._dtype.name}", blocks, self._packed(x), self._panels, padded(d, DEPTH), formula, out, doubts
        )
        if self._measure.is_squared:
            device.launch(f"remeasure_{x.dtype.name}", blocks, x, self._rows, d, formula, panels, out, doubts)

    def _measured(self, x: DeviceArray, dtype: np.dtype) -> DeviceArray:
        out = arrays.empty(self._device, (len(x), len(self._rows)), dtype)
        self._measure_into(x, matrix(out))
        return out

    def distances(self, values: Array) -> DeviceArray:
        return self._measured(self._in_form(values), self._dtype)

    def fill(self, values: Array, out: Array, first: int) -> None:
        x, m = self._in_form(values), len(self._rows)
        if isinstance(out, DeviceArray):
            self._measure_into(x, matrix(out, first, m))
            return
        found, part = self._measured(x, arrays.sent_type(out.dtype)), out[:, first : first + m]
        if part.flags.carray and part.dtype == found.dtype:
            self._device.copy(part.ctypes.data, found.ptr, found.nbytes, TO_HOST)
        else:
            part[:] = found

    def search(self, ids: DeviceArray, values: Array, keys: DeviceArray, heap_ids: DeviceArray) -> None:
        x, device, floor = self._in_form(values), self._device, self._measure.formula.floor
        found, heaps = self._measured(x, self._dtype), Heaps(keys, heap_ids, keys.shape[1])
        arguments = matrix(found), ids, x, self._rows, x.shape[1], floor, heaps
        device.launch(f"keep_{x.dtype.name}", device.striding(PARTS * len(x)), *arguments)

    def mark(self, limit: float, values: Array) -> Array:
        x, device = self._in_form(values), self._device
        found, out = self._measured(x, self._dtype), arrays.empty(device, (len(x), -(-len(self._rows) // 32)), np.int32)
        arguments = matrix(found), x, self._rows, x.shape[1], self._measure.formula.floor, limit, out
        device.launch(f"mark_{x.dtype.name}", device.striding(PARTS * len(x) * out.shape[1]), *arguments)
        return np.asarray(out).view(np.int16)
