"""Turning rows and centres into codes."""

import numpy as np

from gpukm_kernels.cpu.compiler import Array, inline, kernel
from gpukm_kernels.cpu.copying import floats
from gpukm_kernels.cpu.memory import (
    CACHE_LINE,
    load,
    load_rows,
    load_until,
    prefetch_rows,
    prefetch_span,
    store,
    store_rows,
    store_until,
)
from gpukm_kernels.cpu.records import TILE, TOGETHER, Codebook, Codes, Frame, Packed
from gpukm_kernels.cpu.reference import squared_distance
from gpukm_kernels.cpu.shared import error
from gpukm_kernels.cpu.tile import DEPTH, step_place
from gpukm_kernels.cpu.vector import (
    Vec,
    cast,
    greater,
    greatest,
    iota,
    least,
    lesser,
    magnitude,
    multiply_add,
    row_totals,
    splat,
    sqrt,
    transposed,
    view,
    where,
)
from gpukm_kernels.scalar.error import BOX, CODE_LENGTH, SMALLEST_SCALE

_ROUNDER = 1.5 * 2**23
_ROUNDER_BITS = int(np.float32(_ROUNDER).view(np.int32))
"""Adding `_ROUNDER` to a float32 leaves the nearest integer in its low bits."""
_WORD = min(DEPTH, 2)
_SQUARE, _QUADS, _WIDEST_ACROSS = TILE * TILE, 4 * TILE, 12
_READ_AHEAD = 4096
"""Bytes. The processor's own prefetcher stalls while a batch of rows is being rounded."""


def encoding_scratch(frame: Frame) -> int:
    """How many float32 `encode` needs as scratch."""
    return TILE * len(frame.origin) + 2 * _SQUARE


@inline
def framed(values: Vec, origin: Vec, unit: float) -> Vec:
    return lesser(greater(cast((cast(values, np.float64) - origin) * unit, np.float32), -BOX), BOX)


@inline
def _widened(values: Vec, smallest: Vec, largest: Vec) -> tuple[Vec, Vec]:
    sizes = lesser(magnitude(values), np.inf)
    return where(sizes > 0, lesser(sizes, smallest), smallest), greater(sizes, largest)


@inline
def _scale(squares: Vec) -> Vec:
    return greater(sqrt(squares) * (1 / CODE_LENGTH), SMALLEST_SCALE)


@inline
def _rounded(exact: Vec, squares: Vec, lengths: Vec) -> tuple[Vec, Vec, Vec]:
    """The int32 code, and the sums of the squares of its residual and of itself."""
    shifted = exact + _ROUNDER
    residual, code = exact - (shifted - _ROUNDER), view(shifted, np.int32) - _ROUNDER_BITS
    return code, multiply_add(residual, residual, squares), lengths + code * code


@inline
def _encode_across(
    rows: Array, first: int, frame: Frame, codes: Codes, scratch: Array, smallest: Vec, largest: Vec
) -> tuple[Vec, Vec, Vec, Vec, Vec]:
    """For narrow rows, with a lane for each. Returns what `_encode_along` does."""
    d, width, zeros = rows.shape[1], codes.values.shape[1], splat(np.float32(0), TILE)
    turned, squares, lengths = scratch[_SQUARE:].view(rows.dtype), zeros, view(zeros, np.int32)
    for quad in range(0, d, 4):
        store(turned, 0, transposed(load_rows(rows, first * d + quad, d, TILE, 4), TILE))
        for column in range(quad, min(quad + 4, d)):
            values = load(turned, (column - quad) * TILE, TILE)
            smallest, largest = _widened(values, smallest, largest)
            placed = framed(values, frame.origin[column], frame.unit)
            store(scratch, column * TILE, placed)
            squares = multiply_add(placed, placed, squares)
    scale, squares = _scale(squares), zeros
    for column in range(width):
        exact = load(scratch, column * TILE, TILE) * (1 / scale) if column < d else zeros
        code, squares, lengths = _rounded(exact, squares, lengths)
        store(scratch, column * TILE, view(code, np.float32))
    for quad in range(0, width, 4):
        columns = cast(view(load(scratch, quad * TILE, _QUADS), np.int32), np.int16)
        store_rows(codes.values, first * width + quad, width, transposed(columns, 4), 4)
    return scale, squares, lengths, smallest, largest


@inline
def _encode_along(
    rows: Array, first: int, frame: Frame, codes: Codes, scratch: Array, smallest: Vec, largest: Vec
) -> tuple[Vec, Vec, Vec, Vec, Vec]:
    """Returns the rows' scales, their residuals' and codes' squared lengths, and the ends of the magnitudes so far."""
    d, width, stride, count = rows.shape[1], codes.values.shape[1], len(frame.origin), min(TILE, len(rows) - first)
    float_sums, integer_sums = TILE * stride, TILE * stride + _SQUARE  # In the scratch, after the framed rows.
    zeros = splat(np.float32(0), TILE)
    for i in range(count, TILE):
        store(scratch, float_sums + i * TILE, zeros)
        store(scratch, integer_sums + i * TILE, zeros)

    for i in range(count):
        start, squares = (first + i) * d, zeros
        for column in range(0, d, TILE):
            prefetch_span(rows, start + column, TILE, _READ_AHEAD)
            values = load_until(rows, start + column, start + d, TILE)
            smallest, largest = _widened(values, smallest, largest)
            placed = framed(values, load(frame.origin, column, TILE), frame.unit)
            store(scratch, i * stride + column, placed)
            squares = multiply_add(placed, placed, squares)
        store(scratch, float_sums + i * TILE, squares)
    scale = _scale(row_totals(load(scratch, float_sums, _SQUARE), TILE))
    store(codes.norm, first, 1 / scale)  # Borrowed until the norms are known.

    for i in range(count):
        start, inverse = (first + i) * width, codes.norm[np.uint64(first + i)]
        squares, lengths = zeros, view(zeros, np.int32)
        for column in range(0, d, TILE):
            code, squares, lengths = _rounded(load(scratch, i * stride + column, TILE) * inverse, squares, lengths)
            store_until(codes.values, start + column, start + width, cast(code, np.int16))
        store(scratch, float_sums + i * TILE, squares)
        store(scratch, integer_sums + i * TILE, view(lengths, np.float32))
    lengths = row_totals(view(load(scratch, integer_sums, _SQUARE), np.int32), TILE)
    return scale, row_totals(load(scratch, float_sums, _SQUARE), TILE), lengths, smallest, largest


@kernel
def encode(rows: Array, frame: Frame, codes: Codes, scratch: Array) -> tuple[float, float, float]:
    """Code the rows, TILE at a time so that their sums, roots and quotients are taken together.

    Returns the length of the longest rounding residual, in units of its row's scale, and the smallest and largest
    magnitude among the non-zero values. The largest is infinite if any value is not finite.
    """
    smallest, largest = cast(splat(np.inf, TILE), rows.dtype), cast(splat(0.0, TILE), rows.dtype)
    worst, width = splat(np.float32(0), TILE), codes.values.shape[1]
    for first in range(0, len(rows), TILE):
        if width <= _WIDEST_ACROSS and not width % 4 and first + TILE + 3 <= len(rows):  # It reads past its rows.
            found = _encode_across(rows, first, frame, codes, scratch, smallest, largest)
        else:
            found = _encode_along(rows, first, frame, codes, scratch, smallest, largest)
        scale, squares, lengths, smallest, largest = found
        worst = greater(worst, squares)
        store(codes.scale, first, scale)
        store(codes.norm, first, cast(lengths, np.float32) * scale * scale)
    return np.sqrt(np.float64(greatest(worst))), np.float64(least(smallest)), np.float64(greatest(largest))


@inline
def _recode(source: Array, packed: Packed, codes: Codes, wanted: Array) -> None:
    d, width, unit = source.shape[1], codes.values.shape[1], np.float32(packed.unit)
    ahead = 2 + _READ_AHEAD // (source.strides[0] + CACHE_LINE)
    for at in range(len(wanted)):
        if at + ahead < len(wanted):
            prefetch_rows(source, wanted[np.uint64(at + ahead)], 1)
        row = np.uint32(wanted[at])
        factor = np.float32(1) / codes.scale[row] * unit
        for column in range(0, width, TILE):
            values = floats(source, row * d + column, row * d + d, packed.origin)
            exact = where(iota(TILE) < d - column, (values - load(packed.origin, column, TILE)) * factor, 0)
            store(codes.values, row * width + column, cast(view(exact + _ROUNDER, np.int32), np.int16))


@kernel
def recode(packed: Packed, codes: Codes, wanted: Array) -> None:
    """Give these rows, in rising order, the values that `encode` gave them. It may spoil the TILE after each."""
    if len(packed.bytes):
        _recode(packed.bytes, packed, codes, wanted)
    elif len(packed.halves):
        _recode(packed.halves, packed, codes, wanted)


@kernel
def survey(rows: Array) -> tuple[float, float]:
    """The ends of the magnitudes, as `encode` gives them."""
    smallest, largest = cast(splat(np.inf, TILE), rows.dtype), cast(splat(0.0, TILE), rows.dtype)
    whole = rows.size - rows.size % TILE
    for at in range(0, whole, TILE):
        smallest, largest = _widened(load(rows, at, TILE), smallest, largest)
    smallest, largest = _widened(load_until(rows, whole, rows.size, TILE), smallest, largest)
    return np.float64(least(smallest)), np.float64(greatest(largest))


@inline
def radius(book: Codebook) -> float:
    """No less than the length of any centre in the frame."""
    scales = load(book.scale, 0, TILE)
    for slot in range(TILE, len(book.scale), TILE):
        scales = lesser(scales, load(book.scale, slot, TILE))
    return greatest(scales * (-0.51 * CODE_LENGTH))


@kernel
def arrange(codes: Codes, centres: Array, previous: Array, unit: float, book: Codebook, start: int, stop: int) -> float:
    """Fill whole groups of slots from the centres' codes and drift since `previous`. Returns the largest scale."""
    width = codes.values.shape[1]
    largest = 0.0
    for slot in range(start, stop):
        label, group = book.labels[slot], slot >> book.group_bits
        for column in range(0, DEPTH, _WORD):
            place = slot // TILE * width * TILE + step_place(slot % TILE, column)
            for step in range(0, width, DEPTH):
                store(book.tiles, place + step * TILE, load(codes.values, label * width + step + column, _WORD))
        for pair in range(book.pairs.shape[1]):
            low, high = codes.values[label, 2 * pair], codes.values[label, 2 * pair + 1]
            book.pairs[slot // TOGETHER, pair, slot % TOGETHER] = high << 16 | low & 0xFFFF
        line = slot - len(book.labels) + len(book.lines)
        for column in range(width if line >= 0 else 0):
            book.lines[line, column] = codes.values[label, column]
        book.scale[slot], book.norm[slot] = -2 * codes.scale[label], codes.norm[label]
        largest = max(largest, codes.scale[label])
        book.drift[slot] = error.reference_at_most(squared_distance(centres, label, previous, label), unit)
        if slot == group << book.group_bits or book.drift[slot] > book.group_drift[group]:
            book.group_drift[group] = book.drift[slot]
    return largest
