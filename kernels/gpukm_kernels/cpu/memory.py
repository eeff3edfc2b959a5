"""Moving vectors to and from C-contiguous arrays. Indices are flat, 64-bit and unchecked."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from gpukm_kernels.compiler import Array, inline
from gpukm_kernels.cpu.vector import I32, Lowered, Vector, address, broadcast, call, cast, primitive, read

__all__ = ["append_lanes", "gather", "load", "load_until", "prefetch_row", "store", "store_until", "trailing_zeros"]

CACHE_LINE = 64


@primitive
def load(_: Any, array: Any, index: Any, lanes: Any) -> Lowered:
    vector = Vector(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return read(builder, address(context, builder, array, args[0], args[1]), context.get_value_type(vector))

    return vector(array, types.intp, lanes), emit


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Lowered:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = address(context, builder, array, args[0], args[1])
        builder.store(args[2], builder.bitcast(pointer, args[2].type.as_pointer()), align=1)

    return (types.void(array, types.intp, vector), emit) if vector.dtype == array.dtype else None


def _first_lanes(builder: Any, index: Any, end: Any, lanes: int) -> Any:
    count = broadcast(builder, builder.trunc(builder.sub(end, index), I32), lanes)
    return builder.icmp_signed("<", ir.Constant(count.type, list(range(lanes))), count)


@primitive
def load_until(_: Any, array: Any, index: Any, end: Any, lanes: Any) -> Lowered:
    """Load the elements before index `end`, which is under 2³¹ away. The other lanes are zero, and are not read."""
    vector = Vector(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zeros = ir.Constant(context.get_value_type(vector), None)
        pointer = address(context, builder, array, args[0], args[1])
        name = f"llvm.masked.load.v{vector.lanes}{zeros.type.element.intrinsic_name}.p0"
        mask = _first_lanes(builder, args[1], args[2], vector.lanes)
        return call(builder, name, zeros.type, pointer, I32(1), mask, zeros)

    return vector(array, types.intp, types.intp, lanes), emit


@intrinsic
def store_until(_: Any, array: Any, index: Any, end: Any, vector: Any) -> Lowered:
    """Store only the lanes that land before index `end`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = address(context, builder, array, args[0], args[1])
        name = f"llvm.masked.store.v{vector.lanes}{args[3].type.element.intrinsic_name}.p0"
        mask = _first_lanes(builder, args[1], args[2], vector.lanes)
        call(builder, name, ir.VoidType(), args[3], pointer, I32(1), mask)

    return (types.void(array, types.intp, types.intp, vector), emit) if vector.dtype == array.dtype else None


@primitive
def gather(_: Any, table: Any, indices: Any, start: Any, lanes: Any) -> Lowered:
    """table[indices[start:start + lanes]], by scalar loads, which beat gather instructions on most processors."""
    vector = Vector(table.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = ir.Constant(context.get_value_type(vector), None)
        first = address(context, builder, indices, args[1], args[2])
        for lane in range(vector.lanes):
            index = builder.sext(builder.load(builder.gep(first, [I32(lane)])), cgutils.intp_t)
            value = builder.load(address(context, builder, table, args[0], index))
            result = builder.insert_element(result, value, I32(lane))
        return result

    return vector(table, indices, types.intp, lanes), emit


@intrinsic
def _prefetch(_: Any, array: Any, index: Any) -> Lowered:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.bitcast(address(context, builder, array, *args), cgutils.voidptr_t)
        for_reading, keep_close, data = I32(0), I32(3), I32(1)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, for_reading, keep_close, data)

    return types.void(array, types.intp), emit


@inline
def prefetch_row(matrix: Array, row: int) -> None:
    index, last = row * matrix.shape[1], (row + 1) * matrix.shape[1] - 1
    while index < last:
        _prefetch(matrix, index)
        index += CACHE_LINE // matrix.itemsize
    _prefetch(matrix, last)


@intrinsic
def _count_ones(_: Any, word: Any) -> Lowered:
    return word(word), lambda context, builder, signature, args: builder.ctpop(args[0])


_SET_BITS = np.array([sorted(range(8), key=lambda bit: not byte >> bit & 1) for byte in range(256)], np.int8)


@inline
def append_lanes(items: Array, count: int, first: int, mask: int) -> int:
    """Append `first + lane` for each of 16 lanes whose bit is set, with no branch, and return the new count.

    `items` is int32, with 16 elements to spare.
    """
    low, high = mask & 255, mask >> 8
    store(items, count, cast(load(_SET_BITS, low * 8, 8), np.int32) + first)
    store(items, count + _count_ones(low), cast(load(_SET_BITS, high * 8, 8), np.int32) + (first + 8))
    return count + _count_ones(mask)
