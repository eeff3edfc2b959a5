"""Turning rows and centres into codes."""

import math
from typing import Any

import numpy as np
from numba_cuda_mlir import cuda
from numba_cuda_mlir.cuda import experimental
from numba_cuda_mlir.cuda.experimental import consteval
from numba_cuda_mlir.types import float32, float64, int32, int64, uint32

from gpukm_kernels.cuda.compiler import device, unrolling
from gpukm_kernels.cuda.primitives import (
    double_bits,
    fma,
    greater,
    lesser,
    product,
    raise_single_to,
    where,
    write_single,
)
from gpukm_kernels.cuda.records import (
    DIRECT_TILE,
    EXTENT_LARGEST,
    EXTENT_RESIDUAL,
    EXTENT_SMALLEST,
    F64,
    HALTED,
    I64,
    PEAK_RESIDUAL,
    PEAK_SCALE,
    Codebook,
    Codes,
    Frame,
    Varied,
)
from gpukm_kernels.cuda.reference import squared_distance
from gpukm_kernels.cuda.threads import (
    WARP,
    error,
    part,
    raise_by_warp,
    team,
    team_count,
    team_sum,
    thread,
    thread_count,
    warp_has_work,
)
from gpukm_kernels.scalar.error import BOX, CODE_LENGTH, SMALLEST_SCALE
from gpukm_kernels.scalar.exact import PARTS

_ZERO, _ONE, _BOX, _SHRINK, _SMALLEST = np.array([0, 1, BOX, 1 / CODE_LENGTH, SMALLEST_SCALE], np.float32)
_MAGNITUDE = (1 << 63) - 1
_BATCH, _SPAN = 4, 4 * PARTS
"""The columns that a lane takes at once, and that its team does."""
_WRITE_HALVES = """{
.reg .b16 a, b, c, d;
cvt.rn.f16.f32 a, %5; cvt.rn.f16.f32 b, %6; cvt.rn.f16.f32 c, %7; cvt.rn.f16.f32 d, %8;
st.global.v4.b16 [%4], {a, b, c, d};
cvt.f32.f16 %0, a; cvt.f32.f16 %1, b; cvt.f32.f16 %2, c; cvt.f32.f16 %3, d;
}"""


@device
def _framed(value: float, frame: Frame, column: int) -> float:
    return lesser(greater(float32(product(value - frame.origin[column], frame.unit)), -_BOX), _BOX)


@unrolling
def _read_batch(rows: Varied, start: int, first: int, d: int, frame: Frame, values: Any, framed: Any) -> None:
    """A lane's columns from `first` on. Past the row's end, values repeat the last and framed ones are zero."""
    for b in consteval(range(_BATCH)):
        values[b] = rows[start + uint32(min(int32(first + b), int32(d - 1)))]
    for b in consteval(range(_BATCH)):
        column = uint32(min(int32(first + b), int32(d - 1)))
        framed[b] = where(int32(first + b) < int32(d), _framed(values[b], frame, column), _ZERO)


@unrolling
def _survey(rows: Varied, start: int, d: int, frame: Frame, framed: Any, lanes: int) -> tuple[float, int, int]:
    """A row's scale, and this lane's part of its extent. `lanes` is a team, or 1 for a row of one batch.

    The lane's first batch is left in `framed`.
    """
    values = cuda.local.array(_BATCH, np.float64)
    squares, smallest, largest = _ZERO, int64(0), int64(0)
    first = int32((d - 1 & -_SPAN) + _BATCH * (cuda.threadIdx.x & lanes - 1))
    while True:
        _read_batch(rows, start, first, d, frame, values, framed)
        for b in consteval(range(_BATCH)):
            bits = double_bits(values[b]) & _MAGNITUDE
            smallest, largest = max(smallest, -bits & _MAGNITUDE), max(largest, bits)
            squares = fma(framed[b], framed[b], squares)
        first = int32(first - _SPAN)
        if first < int32(0):
            break
    if lanes > 1:
        squares = team_sum(squares, WARP)
    return greater(float32(math.sqrt(squares)) * _SHRINK, _SMALLEST), smallest, largest


@unrolling
def _write_halves(
    rows: Varied, start: int, d: int, frame: Frame, framed: Any, scale: float, address: int
) -> tuple[float, float]:
    """After `_survey`. Returns the code's norm, and its squared rounding residual in units of its scale."""
    values = cuda.local.array(_BATCH, np.float64)
    inverse, squares, errors, first = _ONE / scale, _ZERO, _ZERO, int32(_BATCH * part())
    while first < int32(d + PARTS - 1 & -PARTS):
        if first >= int32(_SPAN):
            _read_batch(rows, start, first, d, frame, values, framed)
        wanted = framed[0] * inverse, framed[1] * inverse, framed[2] * inverse, framed[3] * inverse
        codes = experimental.inline_ptx(
            _WRITE_HALVES, "=f", 0, "=f", 0, "=f", 0, "=f", 0, "l", address + 2 * first,
            "f", wanted[0], "f", wanted[1], "f", wanted[2], "f", wanted[3],
        )  # fmt: skip
        for b in consteval(range(_BATCH)):
            squares, errors = fma(codes[b], codes[b], squares), fma(wanted[b] - codes[b], wanted[b] - codes[b], errors)
        first = int32(first + _SPAN)
    return team_sum(squares, WARP) * scale * scale, team_sum(errors, WARP)


@device
def _write_singles(rows: Varied, start: int, d: int, frame: Frame, address: int, step: int, lanes: int) -> None:
    for column in range(cuda.threadIdx.x & lanes - 1, d, lanes):
        write_single(address + 4 * step * column, _framed(float64(rows[start + column]), frame, column))


def encode(rows: Varied, n: int, d: int, frame: Frame, codes: Codes, extent: I64) -> None:
    """A team takes each row, or for float32 codes of one batch, a thread does."""
    framed, smallest, largest, worst = cuda.local.array(_BATCH, np.float32), int64(0), int64(0), _ZERO
    bits = 0 if d <= _BATCH and not codes.half else 3
    at = thread()
    while (at & -32) >> bits < n:
        i = min(at >> bits, n - 1)
        scale, row_smallest, row_largest = _survey(rows, i * d, d, frame, framed, 1 << bits)
        smallest, largest = max(smallest, row_smallest), max(largest, row_largest)
        codes.scale[i] = scale
        if codes.half:
            address = codes.values + 2 * i * codes.width
            codes.norm[i], residual = _write_halves(rows, i * d, d, frame, framed, scale, address)
            worst = greater(residual, worst)
        else:
            _write_singles(rows, i * d, d, frame, codes.values + 4 * i * d, 1, 1 << bits)
        at += thread_count()
    raise_by_warp(extent, EXTENT_SMALLEST, smallest)
    raise_by_warp(extent, EXTENT_LARGEST, largest)
    raise_by_warp(extent, EXTENT_RESIDUAL, double_bits(float64(worst)))


def aim(centres: F64, kept: F64, d: int, frame: Frame, width: int, half: int, book: Codebook, counters: I64) -> None:
    """Fill the book with the centres' codes and their drift from `kept`, which they replace. Its peaks must be zero."""
    at, framed = team(), cuda.local.array(_BATCH, np.float32)
    if counters[HALTED]:
        return
    while warp_has_work(at, book.k):
        slot = min(at, book.k - 1)
        label = int64(book.labels[slot])
        scale, norm, residual = _survey(centres, label * d, d, frame, framed, PARTS)[0], _ZERO, _ZERO
        if half:
            norm, residual = _write_halves(centres, label * d, d, frame, framed, scale, book.values + 2 * slot * width)
        else:
            place = (slot & -DIRECT_TILE) * d + (slot & DIRECT_TILE - 1)
            _write_singles(centres, label * d, d, frame, book.values + 4 * place, DIRECT_TILE, PARTS)
        shift = squared_distance(centres, label, kept, label, d, WARP)
        if at < book.k:
            for column in range(label * d + part(), label * d + d, PARTS):
                kept[column] = centres[column]
        if part() == 0:
            book.drift[slot] = drift = float32(error.reference_at_most(shift, frame.unit))
            write_single(book.terms + 8 * slot - 4 * (slot & 1), -(scale + scale))
            write_single(book.terms + 8 * slot - 4 * (slot & 1) + 8, norm)
            raise_single_to(book.peaks, slot >> book.group_bits, drift)
            raise_single_to(book.peaks, PEAK_RESIDUAL, residual)
            raise_single_to(book.peaks, PEAK_SCALE, scale)
        at += team_count()
