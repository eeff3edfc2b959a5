"""The one conversion step, from a user's rows to the few kinds of array that the kernels are compiled for."""

import ctypes
import math
from typing import Any

import numpy as np

from gpukm.sources import Array, Space
from gpukm_kernels.cpu import copying, packing, reference
from gpukm_kernels.cpu.memory import CACHE_LINE
from gpukm_kernels.cpu.records import TILE


def frozen(array: Array) -> Array:
    """A read-only view. Numba compiles apart for writable arrays, so rows and weights always go in as read-only."""
    if array.flags.writeable:
        array = array.view()
        array.setflags(write=False)
    return array


_STORED = {np.dtype(given): np.dtype(read) for given, read in zip("Befd", "Bhfd", strict=True)}
"""The dtypes that kernels convert, and what they read them as. NumPy converts the others."""
_COUNTING = np.arange(1 << 17, dtype=np.int32)
_NO_WEIGHTS = frozen(np.empty(0))


def weighing(weights: Array | None) -> Array:
    return _NO_WEIGHTS if weights is None else frozen(weights)


def float_type(dtype: np.dtype[Any]) -> type[np.floating[Any]]:
    """float32 if it holds every value of this dtype."""
    return np.float32 if dtype.itemsize <= (4 if dtype.kind == "f" else 2) else np.float64


def convert(values: Array, space: Space) -> Array:
    values = np.asarray(values)
    if is_native(values) and not space.changes_rows:
        return frozen(values)
    return pick(values, counting(len(values)), space)[0]


def pick(values: Array, wanted: Array, space: Space) -> tuple[Array, Array]:
    """(rows, picks) such that rows[picks] are the wanted rows, in the space. Only those, in rising order, are read."""
    values = np.asarray(values if len(wanted) or isinstance(values, np.ndarray) else values[:0])
    rows, picks = values, wanted
    if not is_native(values):
        rows = copy(values, np.empty((len(wanted), values.shape[1]), float_type(values.dtype)), wanted)
        picks = counting(len(wanted))
    if space.scaling is not None:
        scaled = np.empty((len(wanted), values.shape[1]))
        packing.map_columns(frozen(rows), picks, frozen(space.scaling), scaled)
        rows, picks = scaled, counting(len(wanted))
    if space.cosine:
        directions = np.empty((len(wanted), values.shape[1]))
        reference.normalise(frozen(rows), picks, directions)
        rows, picks = directions, counting(len(wanted))
    return frozen(rows), picks


def row_major(values: Array) -> Array:
    """uint8 or float16 rows, in their own dtype."""
    return values if values.flags.c_contiguous else copy(values, np.empty(values.shape, values.dtype))


def copy(values: Array, out: Array, wanted: Array | None = None) -> Array:
    """out = values[wanted], or all of them. `out` is row-major, of their `float_type` or, if packed, their own."""
    (n, d), stored = out.shape, _STORED.get(values.dtype)
    wanted = counting(n) if wanted is None else wanted
    if stored is None or not values.flags.aligned or not n:
        out[:] = values if n == len(values) else values[wanted]
        return out
    source, target = frozen(values.view(stored)), out.view(_STORED[out.dtype])
    row_step, step = (stride // values.itemsize for stride in values.strides)
    if values.flags.c_contiguous:
        copying.widen(source, wanted[: n * (n < len(values))], target)
    elif n == len(values) and row_step == 1 and step > 0:
        flat = np.lib.stride_tricks.as_strided(source, ((d - 1) * step + n,), source.strides[:1], writeable=False)
        copying.turn(flat, step, np.empty((TILE, TILE), target.dtype), target)
    elif stored == np.int16 != target.dtype:
        copying.copy_rows(source, wanted, halves := np.empty((n, d), stored))
        copying.widen(frozen(halves), wanted[:0], target)
    else:
        copying.copy_rows(source, wanted, target)
    return out


def is_packed(values: Array) -> bool:
    return isinstance(values, np.ndarray) and values.dtype in (np.uint8, np.float16) and values.flags.aligned


def is_native(values: Array) -> bool:
    return values.dtype == float_type(values.dtype) and values.flags.c_contiguous and values.flags.aligned


def panels(centres: Array, lanes: int) -> Array:
    """[k, d] as [panels, d, lanes], padded with zeros."""
    k, d = centres.shape
    out = aligned_zeros((-(-k // lanes), d, lanes), np.float64)
    panel, lane = np.divmod(np.arange(k), lanes)
    out[panel, :, lane] = centres
    return out


def counting(n: int) -> Array:
    """It may be shared, so it must not be changed."""
    return _COUNTING[:n] if n <= len(_COUNTING) else np.arange(n, dtype=np.int32)


def padded(n: int, multiple: int) -> int:
    return -(-n // multiple) * multiple


def aligned(shape: tuple[int, ...], dtype: type[np.generic]) -> Array:
    """An empty array that starts on a cache line, so that no vector straddles two."""
    count = math.prod(shape)
    if count < 128:
        return np.empty(shape, dtype)
    buffer = np.empty(count + CACHE_LINE, dtype)
    return np.ndarray(shape, dtype, buffer, -ctypes.addressof(ctypes.c_char.from_buffer(buffer)) % CACHE_LINE)


def aligned_zeros(shape: tuple[int, ...], dtype: type[np.generic]) -> Array:
    array = aligned(shape, dtype)
    array.fill(0)
    return array
