"""Turning rows and centres into codes."""

import math

import numpy as np
from numba_cuda_mlir.cuda import experimental
from numba_cuda_mlir.types import float32, float64, int64

from gpukm_kernels.cuda.compiler import device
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
from gpukm_kernels.cuda.threads import WARP, error, part, raise_by_warp, team, team_count, team_sum, warp_has_work
from gpukm_kernels.scalar.error import BOX, CODE_LENGTH, SMALLEST_SCALE
from gpukm_kernels.scalar.exact import PARTS

_ZERO, _ONE, _BOX, _SHRINK, _SMALLEST = np.array([0, 1, BOX, 1 / CODE_LENGTH, SMALLEST_SCALE], np.float32)
_MAGNITUDE = (1 << 63) - 1


@device
def _framed(value: float, frame: Frame, column: int) -> float:
    return lesser(greater(float32(product(value - frame.origin[column], frame.unit)), -_BOX), _BOX)


@device
def _survey(rows: Varied, start: int, d: int, frame: Frame) -> tuple[float, int, int]:
    """A row's scale, and this lane's part of its extent."""
    squares, smallest, largest = _ZERO, int64(0), int64(0)
    for column in range(part(), d, PARTS):
        value = float64(rows[start + column])
        bits, framed = double_bits(value) & _MAGNITUDE, _framed(value, frame, column)
        smallest, largest = max(smallest, -bits & _MAGNITUDE), max(largest, bits)
        squares = fma(framed, framed, squares)
    return greater(float32(math.sqrt(team_sum(squares, WARP))) * _SHRINK, _SMALLEST), smallest, largest


@device
def _write_halves(rows: Varied, start: int, d: int, frame: Frame, scale: float, address: int) -> tuple[float, float]:
    """Returns the code's norm, and its squared rounding residual in units of its scale."""
    inverse, squares, errors = _ONE / scale, _ZERO, _ZERO
    for first in range(0, d, PARTS):
        column = min(first + part(), d - 1)
        wanted = where(first + part() < d, _framed(float64(rows[start + column]), frame, column) * inverse, _ZERO)
        code = experimental.inline_ptx(
            "{ .reg .b16 h; cvt.rn.f16.f32 h, %2; st.global.b16 [%1], h; cvt.f32.f16 %0, h; }",
            "=f", 0, "l", address + 2 * (first + part()), "f", wanted,
        )  # fmt: skip
        squares, errors = fma(code, code, squares), fma(wanted - code, wanted - code, errors)
    return team_sum(squares, WARP) * scale * scale, team_sum(errors, WARP)


@device
def _write_singles(rows: Varied, start: int, d: int, frame: Frame, address: int, step: int) -> None:
    for column in range(part(), d, PARTS):
        write_single(address + 4 * step * column, _framed(float64(rows[start + column]), frame, column))


def encode(rows: Varied, n: int, d: int, frame: Frame, codes: Codes, extent: I64) -> None:
    at, smallest, largest, worst = team(), int64(0), int64(0), _ZERO
    while warp_has_work(at, n):
        i = min(at, n - 1)
        scale, row_smallest, row_largest = _survey(rows, i * d, d, frame)
        smallest, largest = max(smallest, row_smallest), max(largest, row_largest)
        codes.scale[i] = scale
        if codes.half:
            codes.norm[i], residual = _write_halves(rows, i * d, d, frame, scale, codes.values + 2 * i * codes.width)
            worst = greater(residual, worst)
        else:
            _write_singles(rows, i * d, d, frame, codes.values + 4 * i * d, 1)
        at += team_count()
    raise_by_warp(extent, EXTENT_SMALLEST, smallest)
    raise_by_warp(extent, EXTENT_LARGEST, largest)
    raise_by_warp(extent, EXTENT_RESIDUAL, double_bits(float64(worst)))


def aim(centres: F64, kept: F64, d: int, frame: Frame, width: int, half: int, book: Codebook, counters: I64) -> None:
    """Fill the book with the centres' codes and their drift from `kept`, which they replace. Its peaks must be zero."""
    at = team()
    if counters[HALTED]:
        return
    while warp_has_work(at, book.k):
        slot = min(at, book.k - 1)
        label = int64(book.labels[slot])
        scale, norm, residual = _survey(centres, label * d, d, frame)[0], _ZERO, _ZERO
        if half:
            norm, residual = _write_halves(centres, label * d, d, frame, scale, book.values + 2 * slot * width)
        else:
            place = (slot & -DIRECT_TILE) * d + (slot & DIRECT_TILE - 1)
            _write_singles(centres, label * d, d, frame, book.values + 4 * place, DIRECT_TILE)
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
