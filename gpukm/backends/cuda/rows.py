"""The one conversion step: rows of any dtype and layout, as the contiguous floats that kernels are compiled for."""

from typing import Any

import numpy as np

from gpukm.backends.cpu.blocks import float_type
from gpukm.backends.cuda import arrays
from gpukm.backends.cuda.arrays import DeviceArray
from gpukm.sources import Space
from gpukm_kernels.cuda.records import Listing
from gpukm_kernels.scalar.exact import PARTS


def first(n: int) -> Listing:
    return Listing(0, 0, n)


def converted_type(dtype: np.dtype[Any], space: Space) -> np.dtype[Any]:
    return np.dtype(np.float64 if space.changes_rows else float_type(dtype))


def needs_converting(dtype: np.dtype[Any], contiguous: bool, space: Space) -> bool:
    return space.changes_rows or not contiguous or dtype != float_type(dtype)


def convert(
    values: DeviceArray, space: Space, out: DeviceArray | None = None, wanted: Listing | None = None
) -> DeviceArray:
    """Given `wanted`, the result's other rows are undefined."""
    if not needs_converting(values.dtype, values.contiguous, space):
        return values
    device, (n, d) = values.device, values.shape
    out = arrays.empty(device, (n, d), converted_type(values.dtype, space)) if out is None else out[:n]
    blocks, wanted = device.striding(PARTS * n), wanted or first(n)
    device.launch(f"convert_{out.dtype.name}", blocks, values.strided(), wanted, out)
    if space.scaling is not None:
        device.launch("map_columns", blocks, out, d, wanted, arrays.upload(device, space.scaling))
    if space.cosine:
        device.launch("normalise", blocks, out, d, wanted)
    return out


def as_doubles(values: DeviceArray) -> DeviceArray:
    if values.dtype == np.float64 and values.contiguous:
        return values
    device, n = values.device, len(values)
    out = arrays.empty(device, values.shape, np.float64)
    device.launch("convert_float64", device.striding(PARTS * n), values.strided(), first(n), out)
    return out
