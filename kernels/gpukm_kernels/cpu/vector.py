"""LLVM vectors as Numba values.

Numba's auto-vectoriser does not block a loop nest into registers, so kernels spell their vectors out. A vector has
a fixed number of lanes on every processor, and LLVM splits it into the registers that exist: that is why results do
not depend on the instruction set. Operators work lane by lane, and a scalar operand is cast to the lanes' type.
Integer lanes are signed. This module also supplies the primitives that `scalar/primitives.py` describes.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from gpukm_kernels.cpu.compiler import inline
from gpukm_kernels.cpu.isa import ISA
from gpukm_kernels.scalar.primitives import greater, lesser, product

type Vec = Any
"""A vector, as kernels see it."""
type Lowered = Any
"""What an intrinsic's typing function returns: a signature and the function that emits its code."""

I32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector[{lanes} x {dtype}]")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


def primitive(typer: Callable[..., Lowered]) -> Any:
    """Declare an intrinsic whose constant arguments, such as a lane count, arrive as literals."""
    return intrinsic(prefer_literal=True)(typer)


def shuffle(builder: Any, first: Any, second: Any, picks: Iterable[int]) -> Any:
    picks = list(picks)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(picks)), picks))


def join(builder: Any, parts: list[Any]) -> Any:
    """A power of two of vectors, end to end."""
    while len(parts) > 1:
        parts = [shuffle(builder, a, b, range(2 * a.type.count)) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def broadcast(builder: Any, scalar: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), None), scalar, I32(0))
    return shuffle(builder, single, single, [0] * lanes)


def address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    """The element at a flat index of a C-contiguous array."""
    assert array_type.layout == "C"
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def read(builder: Any, pointer: Any, value_type: Any) -> Any:
    return builder.load(builder.bitcast(pointer, value_type.as_pointer()), align=1)


def write(builder: Any, pointer: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)


def call(builder: Any, name: str, result_type: Any, *operands: Any) -> Any:
    prototype = ir.FunctionType(result_type, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), operands)


def _suffix(vector_type: Any) -> str:
    return f"v{vector_type.count}{vector_type.element.intrinsic_name}"


def _is_float(vector: Vector) -> bool:
    return isinstance(vector.dtype, types.Float)


def _common(*operands: Any) -> Any:
    """The one vector type among operands that are otherwise scalars."""
    vectors = {operand for operand in operands if isinstance(operand, Vector)}
    scalars = all(isinstance(operand, Vector | types.Number) for operand in operands)
    return vectors.pop() if len(vectors) == 1 and scalars else None


def _lift(context: Any, builder: Any, vector: Vector, kinds: Iterable[Any], values: Iterable[Any]) -> list[Any]:
    return [
        value if kind == vector else broadcast(builder, context.cast(builder, value, kind, vector.dtype), vector.lanes)
        for kind, value in zip(kinds, values, strict=True)
    ]


def _compare(builder: Any, vector: Vector, symbol: str, a: Any, b: Any) -> Any:
    return (builder.fcmp_ordered if _is_float(vector) else builder.icmp_signed)(symbol, a, b)


def _define_operator(function: Any, emit: Callable[..., Any], compares: bool = False) -> None:
    @type_callable(function)
    def _(context: Any) -> Any:
        def typer(a: Any, b: Any) -> Any:
            vector = _common(a, b)
            return Vector(types.boolean, vector.lanes) if vector and compares else vector

        return typer

    @lower_builtin(function, Vector, Vector)
    @lower_builtin(function, Vector, types.Number)
    @lower_builtin(function, types.Number, Vector)
    def _(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = _common(*signature.args)
        return emit(builder, vector, *_lift(context, builder, vector, signature.args, args))


def _define_arithmetic(name: str, for_floats: str, for_integers: str) -> None:
    def emit(builder: Any, vector: Vector, a: Any, b: Any) -> Any:
        return getattr(builder, for_floats if _is_float(vector) else for_integers)(a, b)

    _define_operator(getattr(operator, f"__{name}__"), emit)
    _define_operator(getattr(operator, f"__i{name}__"), emit)


def _define_comparison(name: str, symbol: str) -> None:
    _define_operator(getattr(operator, name), lambda builder, v, a, b: _compare(builder, v, symbol, a, b), True)


def _define_extreme(function: Any, symbol: str) -> None:
    _define_operator(function, lambda builder, v, a, b: builder.select(_compare(builder, v, symbol, a, b), a, b))


_define_arithmetic("add", "fadd", "add")
_define_arithmetic("sub", "fsub", "sub")
_define_arithmetic("mul", "fmul", "mul")
_define_operator(product, lambda builder, vector, a, b: builder.fmul(a, b))
_define_arithmetic("truediv", "fdiv", "")
_define_arithmetic("and", "", "and_")
_define_arithmetic("or", "", "or_")
_define_arithmetic("lshift", "", "shl")
_define_arithmetic("rshift", "", "ashr")
_define_comparison("lt", "<")
_define_comparison("le", "<=")
_define_comparison("gt", ">")
_define_comparison("ge", ">=")
_define_comparison("eq", "==")
_define_comparison("ne", "!=")
_define_extreme(lesser, "<")
_define_extreme(greater, ">")


def _llvm_function(name: str, *operands: Any) -> Lowered:
    vector = _common(*operands)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = _lift(context, builder, vector, signature.args, args)
        return call(builder, f"llvm.{name}.{_suffix(values[0].type)}", values[0].type, *values)

    return vector(*operands), emit


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Lowered:
    return _llvm_function("fma", a, b, c)


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Lowered:
    return _llvm_function("fmuladd", a, b, c)


@intrinsic
def sqrt(_: Any, a: Any) -> Lowered:
    return _llvm_function("sqrt", a)


@intrinsic
def magnitude(_: Any, a: Any) -> Lowered:
    return _llvm_function("fabs", a)


@intrinsic
def ones_in(_: Any, a: Any) -> Lowered:
    return _llvm_function("ctpop", a)


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Lowered:
    vector = _common(a, b)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(args[0], *_lift(context, builder, vector, signature.args[1:], args[1:]))

    return vector(mask, a, b), emit


@primitive
def splat(_: Any, scalar: Any, lanes: Any) -> Lowered:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return broadcast(builder, args[0], lanes.literal_value)

    return Vector(types.unliteral(scalar), lanes.literal_value)(scalar, lanes), emit


@primitive
def iota(_: Any, lanes: Any) -> Lowered:
    """int32 0, 1, 2 and so on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return ir.Constant(ir.VectorType(I32, lanes.literal_value), list(range(lanes.literal_value)))

    return Vector(types.int32, lanes.literal_value)(lanes), emit


@intrinsic
def cast(_: Any, vector: Any, dtype: Any) -> Lowered:
    """Convert each lane's value, to a NumPy scalar type or an array's `dtype`."""
    result = Vector(dtype.dtype, vector.lanes)
    narrows = result.dtype.bitwidth < vector.dtype.bitwidth
    if _is_float(vector):
        method = ("fptrunc" if narrows else "fpext") if _is_float(result) else "fptosi"
    else:
        method = "sitofp" if _is_float(result) else "trunc" if narrows else "sext"

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return args[0] if result == vector else getattr(builder, method)(args[0], context.get_value_type(result))

    return result(vector, dtype), emit


@intrinsic
def view(_: Any, vector: Any, dtype: Any) -> Lowered:
    """Reinterpret each lane's bits."""
    result = Vector(dtype.dtype, vector.lanes)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(result))

    return result(vector, dtype), emit


@intrinsic
def words_of(_: Any, vector: Any) -> Lowered:
    """The same bits, as int32."""
    result = Vector(types.int32, vector.lanes * vector.dtype.bitwidth // 32)
    return result(vector), lambda context, builder, _, args: builder.bitcast(args[0], context.get_value_type(result))


@intrinsic
def from_halves(_: Any, vector: Any) -> Lowered:
    """float32, from the bits of float16."""
    result = Vector(types.float32, vector.lanes)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        halves = builder.bitcast(args[0], ir.VectorType(ir.HalfType(), vector.lanes))
        return builder.fpext(halves, context.get_value_type(result))

    return result(vector), emit


@inline
def to_double(a: Vec) -> Vec:
    return cast(a, np.float64)


@inline
def to_single(a: Vec) -> Vec:
    return cast(a, np.float32)


@inline
def double_bits(a: Vec) -> Vec:
    return view(a, np.int64)


@inline
def double_of(bits: Vec) -> Vec:
    return view(bits, np.float64)


# Folding a matrix [rows][16] to one value a row takes four steps, each of which joins two parts of it lane by lane.
# The parts are chosen so that every shuffle is one cheap instruction on quads of lanes.


@primitive
def lane_part(_: Any, matrix: Any, part: Any) -> Lowered:
    """Steps one and two: part 0 or 1 has the even or odd lanes of each pair of rows, interleaved within each quad."""
    picks = [
        pair + row + quad + lane + part.literal_value
        for pair in range(0, matrix.lanes, 32)
        for quad in range(0, 16, 4)
        for row in (0, 16)
        for lane in (0, 2)
    ]
    return _picking(matrix, part, picks)


@primitive
def quad_part(_: Any, matrix: Any, part: Any) -> Lowered:
    """Steps three and four: part 0 or 1 has the even or odd quads."""
    return _picking(matrix, part, [lane for lane in range(matrix.lanes) if lane // 4 % 2 == part.literal_value])


def _picking(vector: Vector, part: Any, picks: list[int]) -> Lowered:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return shuffle(builder, args[0], args[0], picks)

    return Vector(vector.dtype, len(picks))(vector, part), emit


@intrinsic
def joined(_: Any, parts: Any) -> Lowered:
    """A tuple of a power of two of vectors, end to end."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return join(builder, cgutils.unpack_tuple(builder, args[0]))

    return Vector(parts.dtype.dtype, parts.count * parts.dtype.lanes)(parts), emit


def _transposed_in_squares(builder: Any, matrix: Any, height: int, side: int) -> Any:
    """AVX2 shuffles cheaply only within each 128-bit half of a register. So each half takes a square that wide."""
    width, pieces = matrix.type.count // height, {}
    corners = [(row, column) for column in range(0, width, side) for row in range(0, height, side)]
    for pair in zip(corners[::2], corners[1::2], strict=True):
        lines = [
            join(builder, [shuffle(builder, matrix, matrix, range(at, at + side)) for at in starts])
            for starts in ([(row + i) * width + column for row, column in pair] for i in range(side))
        ]
        for _ in range(side.bit_length() - 1):
            lines = [
                shuffle(
                    builder, a, b, (half + at + i // 2 + i % 2 * 2 * side for half in (0, side) for i in range(side))
                )
                for a, b in zip(lines[: side // 2], lines[side // 2 :], strict=True)
                for at in (0, side // 2)
            ]
        for i, line in enumerate(lines):
            for half, (row, column) in zip((0, side), pair, strict=True):
                pieces[column + i, row] = shuffle(builder, line, line, range(half, half + side))
    return join(builder, [pieces[place] for place in sorted(pieces)])


@primitive
def transposed(_: Any, matrix: Any, rows: Any) -> Lowered:
    """Of a matrix with a power of two of rows."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, half, height = args[0], matrix.lanes // 2, rows.literal_value
        side = 128 // matrix.dtype.bitwidth
        if ISA.name == "AVX2" and min(height, matrix.lanes // height) >= side and matrix.lanes >= 2 * side * side:
            return _transposed_in_squares(builder, value, height, side)
        for _ in range(height.bit_length() - 1):
            value = shuffle(builder, value, value, (lane // 2 + lane % 2 * half for lane in range(2 * half)))
        return value

    return matrix(matrix, rows), emit


@primitive
def row_totals(_: Any, matrix: Any, lanes: Any) -> Lowered:
    """The `total` of each row of a matrix [rows][lanes]."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, half, add = args[0], lanes.literal_value, builder.fadd if _is_float(matrix) else builder.add
        while half := half // 2:
            lows = [lane for lane in range(value.type.count) if not lane & half]
            value = add(*(shuffle(builder, value, value, (lane + up for lane in lows)) for up in (0, half)))
        return value

    return Vector(matrix.dtype, matrix.lanes // lanes.literal_value)(matrix, lanes), emit


@primitive
def repeat(_: Any, vector: Any, times: Any) -> Lowered:
    """The whole vector, `times` times over."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return shuffle(builder, args[0], args[0], list(range(vector.lanes)) * times.literal_value)

    return Vector(vector.dtype, vector.lanes * times.literal_value)(vector, times), emit


@intrinsic
def first_lane(_: Any, vector: Any) -> Lowered:
    return vector.dtype(vector), lambda context, builder, signature, args: builder.extract_element(args[0], I32(0))


@intrinsic
def bits(_: Any, mask: Any) -> Lowered:
    """A mask as an integer, with lane 0 in the lowest bit."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.int64(mask), emit


def _fold(vector: Vector, combine: Callable[..., Any]) -> Lowered:
    """Join the upper half of the lanes with the lower half, until one is left."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[0]
        while half := value.type.count // 2:
            low, high = (shuffle(builder, value, value, range(start, start + half)) for start in (0, half))
            value = combine(builder, low, high)
        return builder.extract_element(value, I32(0))

    return vector.dtype(vector), emit


@intrinsic
def total(_: Any, vector: Any) -> Lowered:
    return _fold(vector, lambda builder, a, b: builder.fadd(a, b) if _is_float(vector) else builder.add(a, b))


@inline
def fused(a: float, b: float, c: float) -> float:
    """`fma` for single numbers, in float64."""
    return total(fma(splat(np.float64(a), 1), np.float64(b), c))


@intrinsic
def least(_: Any, vector: Any) -> Lowered:
    return _fold(vector, lambda builder, a, b: builder.select(_compare(builder, vector, "<", a, b), a, b))


@intrinsic
def greatest(_: Any, vector: Any) -> Lowered:
    return _fold(vector, lambda builder, a, b: builder.select(_compare(builder, vector, ">", a, b), a, b))
