"""Moving vectors to and from C-contiguous arrays. Indices are flat, 64-bit and unchecked."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpukm_kernels.cpu.compiler import Array, inline
from gpukm_kernels.cpu.isa import HAS_MASKS
from gpukm_kernels.cpu.vector import (
    I32,
    Lowered,
    Vector,
    address,
    broadcast,
    call,
    cast,
    join,
    primitive,
    read,
    shuffle,
    write,
)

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
        write(builder, address(context, builder, array, args[0], args[1]), args[2])

    return (types.void(array, types.intp, vector), emit) if vector.dtype == array.dtype else None


@intrinsic
def store_where(_: Any, array: Any, index: Any, mask: Any, vector: Any) -> Lowered:
    """Change only the lanes of the mask. The others may be written again as they are."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = address(context, builder, array, args[0], args[1])
        before = read(builder, pointer, args[3].type)
        if not HAS_MASKS:  # Or LLVM would make a masked store of this.
            hiding = ir.FunctionType(pointer.type, [pointer.type])
            pointer = builder.asm(hiding, "", "=r,0", [pointer], side_effect=False)
        write(builder, pointer, builder.select(args[2], args[3], before))

    return (types.void(array, types.intp, mask, vector), emit) if vector.dtype == array.dtype else None


@intrinsic
def item_bytes(_: Any, array: Any) -> Lowered:
    """`itemsize`, as a constant."""
    return types.intp(array), lambda *_: cgutils.intp_t(array.dtype.bitwidth // 8)


@primitive
def load_across(_: Any, array: Any, index: Any, count: Any, lanes: Any) -> Lowered:
    """[count][lanes]: each of array[index:index + count], across the lanes of its row."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = address(context, builder, array, args[0], args[1])
        scalars = [builder.load(builder.gep(first, [I32(row)])) for row in range(count.literal_value)]
        return join(builder, [broadcast(builder, scalar, lanes.literal_value) for scalar in scalars])

    return Vector(array.dtype, count.literal_value * lanes.literal_value)(array, types.intp, count, lanes), emit


@primitive
def load_rows(_: Any, array: Any, index: Any, stride: Any, count: Any, lanes: Any) -> Lowered:
    """[count][lanes], from rows that are `stride` elements apart."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, row = address(context, builder, array, *args[:2]), Vector(array.dtype, lanes.literal_value)
        starts = (builder.gep(pointer, [builder.mul(args[2], cgutils.intp_t(at))]) for at in range(count.literal_value))
        return join(builder, [read(builder, start, context.get_value_type(row)) for start in starts])

    matrix = Vector(array.dtype, count.literal_value * lanes.literal_value)
    return matrix(array, types.intp, types.intp, count, lanes), emit


@primitive
def store_rows(_: Any, array: Any, index: Any, stride: Any, matrix: Any, lanes: Any) -> Lowered:
    """Store the rows of a matrix [rows][lanes], `stride` elements apart."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = address(context, builder, array, args[0], args[1])
        for first in range(0, matrix.lanes, lanes.literal_value):
            write(builder, pointer, shuffle(builder, args[3], args[3], range(first, first + lanes.literal_value)))
            pointer = builder.gep(pointer, [args[2]])

    return (types.void(array, types.intp, types.intp, matrix, lanes), emit) if matrix.dtype == array.dtype else None


def _first_lanes(builder: Any, count: Any, lanes: int) -> Any:
    counts = broadcast(builder, builder.trunc(count, I32), lanes)
    return builder.icmp_signed("<", ir.Constant(counts.type, list(range(lanes))), counts)


def _either(builder: Any, condition: Any, usual: Callable[[], Any], other: Callable[[], Any]) -> Any:
    """The value of one branch or the other."""
    found = []
    with builder.if_else(condition, likely=True) as branches:
        for branch, emit in zip(branches, (usual, other), strict=True):
            with branch:
                found.append((emit(), builder.block))
    result = builder.phi(found[0][0].type)
    for value, block in found:
        result.add_incoming(value, block)
    return result


@primitive
def load_until(_: Any, array: Any, index: Any, end: Any, lanes: Any) -> Lowered:
    """Load the elements before index `end`, which is under 2³¹ away. The other lanes are zero."""
    vector = Vector(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zeros, width = ir.Constant(context.get_value_type(vector), None), cgutils.intp_t(vector.lanes)
        pointer, count = address(context, builder, array, args[0], args[1]), builder.sub(args[2], args[1])

        def masked() -> Any:
            name = f"llvm.masked.load.v{vector.lanes}{zeros.type.element.intrinsic_name}.p0"
            return call(builder, name, zeros.type, pointer, I32(1), _first_lanes(builder, count, vector.lanes), zeros)

        def whole() -> Any:
            return read(builder, pointer, zeros.type)

        def cleared() -> Any:
            return builder.select(_first_lanes(builder, count, vector.lanes), whole(), zeros)

        def part() -> Any:
            left = builder.sub(context.make_array(array)(context, builder, args[0]).nitems, args[1])
            return _either(builder, builder.icmp_signed(">=", left, width), cleared, masked)

        return masked() if HAS_MASKS else _either(builder, builder.icmp_signed(">=", count, width), whole, part)

    return vector(array, types.intp, types.intp, lanes), emit


def _write_by_halves(builder: Any, pointer: Any, value: Any, count: Any) -> None:
    """The first `count` lanes, which are fewer than all: a half, a quarter and so on, as its bits say."""
    while half := value.type.count // 2:
        low, high = (shuffle(builder, value, value, range(first, first + half)) for first in (0, half))
        taken = builder.and_(count, count.type(half))
        with builder.if_then(is_taken := builder.icmp_signed("!=", taken, count.type(0))):
            write(builder, pointer, low)
        pointer, value = builder.gep(pointer, [taken]), builder.select(is_taken, high, low)


@intrinsic
def store_until(_: Any, array: Any, index: Any, end: Any, vector: Any) -> Lowered:
    """Store only the lanes that land before index `end`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer, count = address(context, builder, array, args[0], args[1]), builder.sub(args[2], args[1])
        if HAS_MASKS:
            name = f"llvm.masked.store.v{vector.lanes}{args[3].type.element.intrinsic_name}.p0"
            call(builder, name, ir.VoidType(), args[3], pointer, I32(1), _first_lanes(builder, count, vector.lanes))
            return
        with builder.if_else(builder.icmp_signed(">=", count, count.type(vector.lanes)), likely=True) as (whole, part):
            with whole:
                write(builder, pointer, args[3])
            with part, builder.if_then(builder.icmp_signed(">", count, count.type(0))):
                _write_by_halves(builder, pointer, args[3], count)

    return (types.void(array, types.intp, types.intp, vector), emit) if vector.dtype == array.dtype else None


def listed(context: Any, builder: Any, items_type: Any, items: Any, start: Any, count: int) -> list[Any]:
    """items[start:start + count], as indices."""
    first = address(context, builder, items_type, items, start)
    return [builder.zext(builder.load(builder.gep(first, [I32(i)])), cgutils.intp_t) for i in range(count)]


@primitive
def gather(_: Any, table: Any, indices: Any, start: Any, lanes: Any) -> Lowered:
    """table[indices[start:start + lanes]], by scalar loads, which beat gather instructions on most processors."""
    vector = Vector(table.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = ir.Constant(context.get_value_type(vector), None)
        for lane, index in enumerate(listed(context, builder, indices, args[1], args[2], vector.lanes)):
            item = builder.load(address(context, builder, table, args[0], index))
            result = builder.insert_element(result, item, I32(lane))
        return result

    return vector(table, indices, types.intp, lanes), emit


@primitive
def gather_words(_: Any, matrix: Any, indices: Any, start: Any, count: Any, column: Any, words: Any) -> Lowered:
    """int32 [count][words]: the bytes from a column on, in each of the rows indices[start:start + count]."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        width = builder.extract_value(context.make_array(matrix)(context, builder, args[0]).shape, 1)
        first = address(context, builder, matrix, args[0], args[4])
        rows = listed(context, builder, indices, args[1], args[2], count.literal_value)
        starts = (builder.gep(first, [builder.mul(row, width)]) for row in rows)
        return join(builder, [read(builder, start, ir.VectorType(I32, words.literal_value)) for start in starts])

    gathered = Vector(types.int32, words.literal_value * count.literal_value)
    return gathered(matrix, indices, types.intp, count, types.intp, words), emit


def _prefetch(builder: Any, location: Any) -> None:
    for_reading, keep_close, data = I32(0), I32(3), I32(1)
    pointer = builder.inttoptr(location, cgutils.voidptr_t)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, for_reading, keep_close, data)


@intrinsic
def prefetch_rows(_: Any, matrix: Any, row: Any, count: Any) -> Lowered:
    """Ask for every cache line of some rows, which may lie past the matrix's end."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        array, intp = context.make_array(matrix)(context, builder, args[0]), cgutils.intp_t
        stride = builder.extract_value(array.strides, 0)
        start = builder.add(builder.ptrtoint(array.data, intp), builder.mul(args[1], stride))
        # A masked load waits even for the lanes that it leaves out, so reach to the end of the last eight.
        eight = matrix.dtype.bitwidth
        size = builder.and_(builder.add(builder.mul(stride, args[2]), intp(eight - 1)), intp(-eight))
        # The same number of steps for every row, whichever way it falls on the lines, so that the branch is foreseen.
        with cgutils.for_range_slice(builder, intp(0), size, intp(CACHE_LINE)) as (offset, _):
            _prefetch(builder, builder.add(start, offset))
        _prefetch(builder, builder.add(start, builder.sub(size, intp(1))))

    return types.void(matrix, types.intp, types.intp), emit


@primitive
def prefetch_span(_: Any, array: Any, index: Any, lanes: Any, ahead: Any) -> Lowered:
    """Ask for a vector's worth of memory, `ahead` bytes past an index. That may be past the array's end."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        start = builder.add(builder.ptrtoint(address(context, builder, array, *args[:2]), cgutils.intp_t), args[3])
        for offset in range(0, lanes.literal_value * array.dtype.bitwidth // 8, CACHE_LINE):
            _prefetch(builder, builder.add(start, cgutils.intp_t(offset)))

    return types.void(array, types.intp, lanes, types.intp), emit


@intrinsic
def prefetch_item(_: Any, matrix: Any, row: Any, column: Any) -> Lowered:
    """Of a matrix with any strides. The column may be past its end."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        array = context.make_array(matrix)(context, builder, args[0])
        down, across = (builder.mul(args[1 + axis], builder.extract_value(array.strides, axis)) for axis in (0, 1))
        _prefetch(builder, builder.add(builder.ptrtoint(array.data, cgutils.intp_t), builder.add(down, across)))

    return types.void(matrix, types.intp, types.intp), emit


@intrinsic
def trailing_zeros(_: Any, word: Any) -> Lowered:
    return word(word), lambda context, builder, signature, args: builder.cttz(args[0], cgutils.true_bit)


@intrinsic
def top_bit(_: Any, word: Any) -> Lowered:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.xor(builder.ctlz(args[0], cgutils.true_bit), args[0].type(word.bitwidth - 1))

    return word(word), emit


@intrinsic
def count_ones(_: Any, word: Any) -> Lowered:
    return word(word), lambda context, builder, signature, args: builder.ctpop(args[0])


_SET_BITS = np.array([sorted(range(8), key=lambda bit: not byte >> bit & 1) for byte in range(256)], np.int8)


@inline
def append_lanes(items: Array, count: int, first: int, mask: int) -> int:
    """Append `first + lane` for each of 16 lanes whose bit is set, with no branch, and return the new count.

    `items` is int32, with 16 elements to spare.
    """
    low, high = mask & 255, mask >> 8
    store(items, count, cast(load(_SET_BITS, low * 8, 8), np.int32) + first)
    store(items, count + count_ones(low), cast(load(_SET_BITS, high * 8, 8), np.int32) + (first + 8))
    return count + count_ones(mask)
