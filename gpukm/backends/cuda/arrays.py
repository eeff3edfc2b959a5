"""Arrays on the device.

Their little arithmetic is gpukm's own kernel and not CuPy's, which are compiled at first use, are not in the kernel
cache, and flush subnormal float32 to zero.
"""

import math
from typing import Any

import numpy as np

from gpukm.backends.cpu.blocks import float_type
from gpukm.backends.cuda.device import ON_DEVICE, TO_DEVICE, TO_HOST, Device, covering
from gpukm_kernels.cuda.records import KINDS, OPERATIONS, Operand, Strided
from gpukm_kernels.scalar.exact import PARTS


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    """Only a user's rows and views of columns can have gaps between their elements; any other is C-contiguous."""

    def __init__(
        self, device: Device, owner: Any, ptr: int, shape: tuple[int, ...], dtype: Any, strides: tuple[int, ...] = ()
    ) -> None:
        self.device, self.owner, self.ptr, self.shape, self.dtype = device, owner, ptr, shape, np.dtype(dtype)
        self.ndim, self.nbytes = len(shape), math.prod(shape) * self.dtype.itemsize
        packed: tuple[int, ...] = (self.dtype.itemsize,) * bool(shape)
        for size in shape[:0:-1]:
            packed = (size * packed[0], *packed)
        self.strides = strides or packed
        self.contiguous = self.strides == packed or all(
            size == 1 or a == b for size, a, b in zip(shape, strides, packed, strict=True)
        )

    def __len__(self) -> int:
        return self.shape[0]

    def byte_bounds(self) -> tuple[int, int]:
        """The addresses of its first and last byte."""
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        first, last = (self.ptr + sum(limit(reach, 0) for reach in reaches) for limit in (min, max))
        return first, last + self.dtype.itemsize - 1

    def strided(self) -> Strided:
        return Strided(self, KINDS.index(self.dtype.str[1:]), self.strides[0], self.strides[1], self.shape[1])

    @property
    def T(self) -> "DeviceArray":
        return DeviceArray(self.device, self.owner, self.ptr, self.shape[::-1], self.dtype, self.strides[::-1])

    def column_span(self, first: int, count: int) -> "DeviceArray":
        start = self.ptr + first * self.strides[1]
        return DeviceArray(self.device, self.owner, start, (len(self), count), self.dtype, self.strides)

    def __getitem__(self, rows: Any) -> "DeviceArray":
        """A view of a slice of the rows; a copy, as floats, of rows by number; or one of [..., j] of 64-bit values."""
        if isinstance(rows, tuple):
            places = np.arange(rows[1], math.prod(self.shape), self.shape[-1], dtype=np.int32)
            bits = take(DeviceArray(self.device, self.owner, self.ptr, self.shape, float), upload(self.device, places))
            return DeviceArray(self.device, bits.owner, bits.ptr, self.shape[:-1], self.dtype)
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(len(self))
            shape = (stop - start, *self.shape[1:])
            return DeviceArray(
                self.device, self.owner, self.ptr + start * self.strides[0], shape, self.dtype, self.strides
            )
        device, out = self.device, empty(self.device, (len(rows), self.shape[1]), float_type(self.dtype))
        picks = upload(device, np.asarray(rows, np.int64))
        device.launch(
            f"gather_{out.dtype.name}", device.striding(PARTS * len(rows)), self.strided(), picks, len(rows), out
        )
        return out

    def __setitem__(self, rows: Any, value: Any) -> None:
        """Copy an array into a slice, or put a whole number at some places."""
        if isinstance(rows, slice):
            self[rows].fill_from(value)
        else:
            places = upload(self.device, np.asarray(rows, np.int64))
            self.device.launch(f"put_{self.dtype.name}", covering(len(rows)), len(rows), places, int(value), self)

    def fill_from(self, values: Any) -> None:
        if isinstance(values, DeviceArray):
            self.device.copy(self.ptr, values.ptr, self.nbytes, ON_DEVICE)
        else:
            values = np.ascontiguousarray(values, self.dtype)
            self.device.copy(self.ptr, values.ctypes.data, self.nbytes, TO_DEVICE)

    def copy(self) -> "DeviceArray":
        out = empty(self.device, self.shape, self.dtype)
        out.fill_from(self)
        return out

    def astype(self, dtype: type[np.int32]) -> "DeviceArray":
        out = empty(self.device, self.shape, dtype)
        self.device.launch("truncate", covering(len(self)), len(self), self, out)
        return out

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        out = np.empty(self.shape, self.dtype)
        with self.device.current():
            if self.contiguous:
                self.device.copy(out.ctypes.data, self.ptr, self.nbytes, TO_HOST)
            elif self.ndim == 1:
                column = DeviceArray(self.device, self.owner, self.ptr, (len(self), 1), self.dtype, (*self.strides, 0))
                out[:] = np.asarray(column)[:, 0]
            else:
                step = max(1, (1 << 24) // self.shape[1])
                for start in range(0, len(self), step):
                    out[start : start + step] = self[np.arange(start, min(start + step, len(self)))]
        return out.astype(dtype or self.dtype, copy=False)

    def __array_ufunc__(self, function: np.ufunc, method: str, a: Any, b: Any) -> "DeviceArray":
        """Elementwise, in float64, with another such array or a number."""
        return combine(self.device, len(self), function.__name__, a, b)


def sent_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """What host rows are on the device."""
    return np.dtype(np.float64) if dtype.itemsize > 8 else dtype.newbyteorder("=")


def operand(value: Any) -> Operand:
    return Operand(value, 1, 0.0) if isinstance(value, DeviceArray) else Operand(0, 0, float(value))


def combine(device: Device, n: int, operation: str, a: Any, b: Any) -> DeviceArray:
    out = empty(device, (n,), np.float64)
    device.launch("combine", covering(n), n, OPERATIONS.index(operation), operand(a), operand(b), out)
    return out


def empty(device: Device, shape: tuple[int, ...], dtype: Any) -> DeviceArray:
    memory = device.allocate(math.prod(shape) * np.dtype(dtype).itemsize)
    return DeviceArray(device, memory, memory.ptr, shape, dtype)


def zeros(device: Device, shape: tuple[int, ...], dtype: Any) -> DeviceArray:
    out = empty(device, shape, dtype)
    device.clear(out.ptr, out.nbytes)
    return out


def upload(device: Device, values: Any) -> DeviceArray:
    """The values on the device, where they may be already."""
    if isinstance(values, DeviceArray):
        return values
    out = empty(device, values.shape, sent_type(values.dtype))
    out.fill_from(values)
    return out


def take(table: DeviceArray, indices: DeviceArray) -> DeviceArray:
    out = empty(table.device, indices.shape, table.dtype)
    table.device.launch(f"take_{table.dtype.name}", covering(len(out)), len(out), table, indices, out)
    return out
