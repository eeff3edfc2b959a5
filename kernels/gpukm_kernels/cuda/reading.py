"""The one conversion step, from a user's rows to contiguous floats in the space."""

import math

from numba_cuda_mlir.cuda import experimental
from numba_cuda_mlir.types import float64, int64

from gpukm_kernels.cuda.compiler import device
from gpukm_kernels.cuda.primitives import double_bits, fma, product, read_double, read_single
from gpukm_kernels.cuda.records import F64, I64, KINDS, Listing, Strided, Varied
from gpukm_kernels.cuda.threads import (
    WARP,
    exact,
    item,
    part,
    raise_by_warp,
    size,
    team,
    team_count,
    team_sum,
    thread,
    thread_count,
    warp_has_work,
)
from gpukm_kernels.scalar.exact import PARTS

_U1, _I1, _U2, _I2, _U4, _I4, _U8, _I8, _F2, _F4, _F8, _B1 = range(len(KINDS))


@device
def _read_integer(kind: int, address: int) -> int:
    if kind == _U1:
        return experimental.inline_ptx("ld.global.nc.u8 %0, [%1];", "=l", 0, "l", address)
    if kind == _I1:
        return experimental.inline_ptx("ld.global.nc.s8 %0, [%1];", "=l", 0, "l", address)
    if kind == _U2:
        return experimental.inline_ptx("ld.global.nc.u16 %0, [%1];", "=l", 0, "l", address)
    if kind == _I2:
        return experimental.inline_ptx("ld.global.nc.s16 %0, [%1];", "=l", 0, "l", address)
    if kind == _U4:
        return experimental.inline_ptx("ld.global.nc.u32 %0, [%1];", "=l", 0, "l", address)
    if kind == _I4:
        return experimental.inline_ptx("ld.global.nc.s32 %0, [%1];", "=l", 0, "l", address)
    return experimental.inline_ptx("ld.global.nc.s64 %0, [%1];", "=l", 0, "l", address)


@device
def _read(source: Strided, row: int, column: int) -> float:
    address = source.values + row * source.row_stride + column * source.column_stride
    if source.kind == _F2:
        return experimental.inline_ptx(
            "{ .reg .b16 h; ld.global.nc.b16 h, [%1]; cvt.f64.f16 %0, h; }", "=d", 0, "l", address
        )
    if source.kind == _F4:
        return float64(read_single(address))
    if source.kind == _F8:
        return read_double(address)
    if source.kind == _B1:  # Any byte but 0 is true, and Pillow writes 255.
        return float64(min(_read_integer(_U1, address), 1))
    if source.kind == _U8:
        return experimental.inline_ptx("cvt.rn.f64.u64 %0, %1;", "=d", 0, "l", _read_integer(source.kind, address))
    return float64(_read_integer(source.kind, address))


@device
def _copy_row(source: Strided, row: int, out: Varied, place: int) -> None:
    for column in range(part(), source.d, PARTS):
        out[place * source.d + column] = _read(source, row, column)


def convert(source: Strided, listing: Listing, out: Varied) -> None:
    """Copy the listed rows to the same places in `out`, and leave the others as they are."""
    at, n = team(), size(listing)
    while at < n:
        _copy_row(source, item(listing, at), out, item(listing, at))
        at += team_count()


def gather(source: Strided, picks: I64, n: int, out: Varied) -> None:
    """out = source[picks]."""
    at = team()
    while at < n:
        _copy_row(source, picks[at], out, at)
        at += team_count()


@device
def squared_length(rows: F64, start: int, d: int, factor: float) -> float:
    partial = 0.0
    for column in range(part(), d, PARTS):
        value = product(rows[start + column], factor)
        partial = fma(value, value, partial)
    return team_sum(partial, WARP)


@device
def normalise_row(rows: F64, start: int, d: int, live: bool) -> bool:
    """Divide a row by its reference length, and return whether it has one."""
    factor = exact.rescaling(squared_length(rows, start, d, 1.0))
    squared = squared_length(rows, start, d, factor)
    length = math.sqrt(squared)
    if live and squared != 0:
        for column in range(part(), d, PARTS):
            rows[start + column] = product(rows[start + column], factor) / length
    return squared != 0


def normalise(rows: F64, d: int, listing: Listing) -> None:
    at, n = team(), size(listing)
    while warp_has_work(at, n):
        normalise_row(rows, item(listing, min(at, n - 1)) * d, d, at < n)
        at += team_count()


def largest(values: Varied, n: int, out: I64) -> None:
    """Raise out[0] to the bits of the largest magnitude. Those of NaN are the greatest."""
    at, peak = thread(), int64(0)
    while at < n:
        peak = max(peak, double_bits(float64(values[at])) & (1 << 63) - 1)
        at += thread_count()
    raise_by_warp(out, 0, peak)
