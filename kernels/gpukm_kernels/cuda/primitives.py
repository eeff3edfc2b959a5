"""One thread's operations: those that `scalar/primitives.py` describes, and those on bits and memory.

The compiler widens integers to 64 bits and Python floats to float64, so hot code casts. `inline_ptx` returns its "="
operands and ignores the values given for them; a "+" operand miscompiles.
"""

import math
from typing import Any

from numba_cuda_mlir import cuda
from numba_cuda_mlir.cuda import experimental, libdevice
from numba_cuda_mlir.types import float32, float64, int32, int64

from gpukm_kernels.cuda.compiler import device
from gpukm_kernels.scalar.primitives import Lane


@device
def where(condition: Lane, a: Lane, b: Lane) -> Lane:
    return cuda.selp(condition, a, b)


@device
def lesser(a: Lane, b: Lane) -> Lane:
    return where(a < b, a, b)


@device
def greater(a: Lane, b: Lane) -> Lane:
    return where(a > b, a, b)


@device
def magnitude(a: Lane) -> Lane:
    return abs(a)


@device
def sqrt(a: Lane) -> Lane:
    return math.sqrt(a)


@device
def product(a: Lane, b: Lane) -> Lane:
    return libdevice.dmul_rn(a, b)


@device
def fma(a: Lane, b: Lane, c: Lane) -> Lane:
    return cuda.fma(a, b, c)


multiply_add = fma


@device
def to_double(a: Lane) -> Lane:
    return float64(a)


@device
def to_single(a: Lane) -> Lane:
    return float32(a)


@device
def double_bits(a: Lane) -> Lane:
    return libdevice.double_as_longlong(a)


@device
def double_of(bits: Lane) -> Lane:
    return libdevice.longlong_as_double(bits)


@device
def single_bits(a: Lane) -> Lane:
    return libdevice.float_as_int(a)


@device
def single_of(bits: Lane) -> Lane:
    return libdevice.int_as_float(int32(bits))


@device
def lowest_bit(mask: Lane) -> Lane:
    return libdevice.ffs(int32(mask)) - 1


@device
def count_ones(mask: Lane) -> Lane:
    return int32(libdevice.popc(int32(mask)))


@device
def lanes_where(condition: Lane) -> Lane:
    """The mask of the lanes for which this holds. The whole warp must ask."""
    return int32(cuda.ballot_sync(-1, condition))


@device
def claim(counts: Any, index: int, amount: Lane) -> Lane:
    """Add to an int32 atomically, and return what was there."""
    return cuda.atomic.add(cuda.carray(counts, index + 1), index, int32(amount))


# These atomics return nothing. The compiler's own would wait for the old value even when it is not used.


@device
def _address(pointer: Any, offset: int) -> int:
    return int64(cuda.carray(pointer, 1).ctypes.data) + offset


@device
def add_to(words: Any, index: int, value: Lane) -> None:
    experimental.inline_ptx("red.global.add.u64 [%0], %1;", "l", _address(words, 8 * index), "l", int64(value))


@device
def raise_to(words: Any, index: int, value: Lane) -> None:
    experimental.inline_ptx("red.global.max.s64 [%0], %1;", "l", _address(words, 8 * index), "l", int64(value))


@device
def lower_to(words: Any, index: int, value: Lane) -> None:
    experimental.inline_ptx("red.global.min.s64 [%0], %1;", "l", _address(words, 8 * index), "l", int64(value))


@device
def raise_single_to(peaks: Any, index: int, value: Lane) -> None:
    """For a float32 that is not negative, whose bits are kept as an int32."""
    experimental.inline_ptx("red.global.max.s32 [%0], %1;", "l", _address(peaks, 4 * index), "r", single_bits(value))


@device
def read_single(address: int) -> Lane:
    return experimental.inline_ptx("ld.global.nc.f32 %0, [%1];", "=f", 0, "l", address)


@device
def read_four(address: int) -> tuple[Lane, Lane, Lane, Lane]:
    """float32 that no thread of this kernel writes, aligned to 16 bytes."""
    return experimental.inline_ptx(
        "ld.global.nc.v4.f32 {%0,%1,%2,%3}, [%4];", "=f", 0, "=f", 0, "=f", 0, "=f", 0, "l", address
    )


@device
def read_words(address: int) -> tuple[Lane, Lane, Lane, Lane]:
    """The same, as int32."""
    return experimental.inline_ptx(
        "ld.global.nc.L2::128B.v4.b32 {%0,%1,%2,%3}, [%4];", "=r", 0, "=r", 0, "=r", 0, "=r", 0, "l", address
    )


@device
def shared_address(array: Any) -> Lane:
    return experimental.inline_ptx(
        "{ .reg .u64 t; cvta.to.shared.u64 t, %1; cvt.u32.u64 %0, t; }", "=r", 0, "l", array.ctypes.data
    )


@device
def read_shared_words(address: int) -> tuple[Lane, Lane, Lane, Lane]:
    return experimental.inline_ptx(
        "ld.shared.v4.b32 {%0,%1,%2,%3}, [%4];", "=r", 0, "=r", 0, "=r", 0, "=r", 0, "r", int32(address)
    )


@device
def read_shared_singles(address: int) -> tuple[Lane, Lane, Lane, Lane]:
    return experimental.inline_ptx(
        "ld.shared.v4.f32 {%0,%1,%2,%3}, [%4];", "=f", 0, "=f", 0, "=f", 0, "=f", 0, "r", int32(address)
    )


@device
def start_copy(target: int, source: int, taken: int) -> None:
    """Fill 16 bytes of shared memory with `taken` bytes of global memory, and then zeros. It needs sm_80."""
    experimental.inline_ptx(
        "cp.async.cg.shared.global [%0], [%1], 16, %2;", "r", int32(target), "l", source, "r", int32(taken)
    )


@device
def step_address(base: int, steps: int, pitch: int) -> int:
    """base + steps × pitch in one instruction, where the compiler would multiply in 64 bits."""
    return experimental.inline_ptx(
        "mad.wide.u32 %0, %1, %2, %3;", "=l", 0, "r", int32(steps), "r", int32(pitch), "l", base
    )


@device
def write_single(address: int, value: Lane) -> None:
    experimental.inline_ptx("st.global.f32 [%0], %1;", "l", address, "f", float32(value))


@device
def read_double(address: int) -> Lane:
    return experimental.inline_ptx("ld.global.nc.f64 %0, [%1];", "=d", 0, "l", address)


@device
def read_four_doubles(address: int) -> tuple[Lane, Lane, Lane, Lane]:
    a, b = experimental.inline_ptx("ld.global.nc.v2.f64 {%0,%1}, [%2];", "=d", 0, "=d", 0, "l", address)
    c, d = experimental.inline_ptx("ld.global.nc.v2.f64 {%0,%1}, [%2];", "=d", 0, "=d", 0, "l", address + 16)
    return a, b, c, d


@device
def write_double(address: int, value: Lane) -> None:
    experimental.inline_ptx("st.global.f64 [%0], %1;", "l", address, "d", float64(value))


@device
def next_address(address: int, step: int) -> int:
    """A loop's step, hidden from the compilers, which unroll a loop that they can count until its registers spill."""
    return experimental.inline_ptx('.pragma "nounroll"; add.s64 %0, %1, %2;', "=l", 0, "l", address, "l", int64(step))
