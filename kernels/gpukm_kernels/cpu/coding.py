"""Turning rows and centres into codes."""

import numpy as np

from gpukm_kernels.cpu.compiler import Array, inline, kernel
from gpukm_kernels.cpu.memory import load, load_until, prefetch_span, store, store_until
from gpukm_kernels.cpu.records import TILE, Codebook, Codes, Frame
from gpukm_kernels.cpu.reference import squared_distance
from gpukm_kernels.cpu.shared import error
from gpukm_kernels.cpu.tile import DEPTH, step_place
from gpukm_kernels.cpu.vector import (
    Vec,
    cast,
    greater,
    greatest,
    lane_part,
    least,
    lesser,
    magnitude,
    multiply_add,
    quad_part,
    splat,
    sqrt,
    view,
    where,
)
from gpukm_kernels.scalar.error import BOX, CODE_LENGTH, SMALLEST_SCALE

_ROUNDER = 1.5 * 2**23
_ROUNDER_BITS = int(np.float32(_ROUNDER).view(np.int32))
"""Adding `_ROUNDER` to a float32 leaves the nearest integer in its low bits."""
_WORD = min(DEPTH, 2)
_SQUARE = TILE * TILE
_READ_AHEAD = 4096
"""Bytes. The processor's own prefetcher stalls while a batch of rows is being rounded."""


def encoding_scratch(frame: Frame) -> int:
    """How many float32 `encode` needs as scratch."""
    return TILE * len(frame.origin) + 2 * _SQUARE


@inline
def _row_totals(matrix: Vec) -> Vec:
    """[TILE][TILE] to [TILE]."""
    eights = lane_part(matrix, 0) + lane_part(matrix, 1)
    fours = lane_part(eights, 0) + lane_part(eights, 1)
    twos = quad_part(fours, 0) + quad_part(fours, 1)
    return quad_part(twos, 0) + quad_part(twos, 1)


@kernel
def encode(rows: Array, frame: Frame, codes: Codes, scratch: Array) -> tuple[float, float, float]:
    """Code the rows, TILE at a time so that their sums, roots and quotients are taken together.

    Returns the length of the longest rounding residual, in units of its row's scale, and the smallest and largest
    magnitude among the non-zero values. The largest is infinite if any value is not finite.
    """
    n, d = rows.shape
    width, stride = codes.values.shape[1], len(frame.origin)
    float_sums, integer_sums = TILE * stride, TILE * stride + _SQUARE  # In the scratch, after the framed rows.
    smallest, largest = cast(splat(np.inf, TILE), rows.dtype), cast(splat(0.0, TILE), rows.dtype)
    zeros = worst = splat(np.float32(0), TILE)
    for first in range(0, n, TILE):
        count = min(TILE, n - first)
        for i in range(count, TILE):
            store(scratch, float_sums + i * TILE, zeros)
            store(scratch, integer_sums + i * TILE, zeros)

        for i in range(count):
            start, squares = (first + i) * d, zeros
            for column in range(0, d, TILE):
                prefetch_span(rows, start + column, TILE, _READ_AHEAD)
                values = load_until(rows, start + column, start + d, TILE)
                sizes = lesser(magnitude(values), np.inf)
                smallest, largest = where(sizes > 0, lesser(sizes, smallest), smallest), greater(sizes, largest)
                framed = cast((cast(values, np.float64) - load(frame.origin, column, TILE)) * frame.unit, np.float32)
                framed = lesser(greater(framed, -BOX), BOX)
                store(scratch, i * stride + column, framed)
                squares = multiply_add(framed, framed, squares)
            store(scratch, float_sums + i * TILE, squares)
        scale = greater(sqrt(_row_totals(load(scratch, float_sums, _SQUARE))) * (1 / CODE_LENGTH), SMALLEST_SCALE)
        store(codes.scale, first, scale)
        store(codes.norm, first, 1 / scale)  # Borrowed until the norms are known.

        for i in range(count):
            start, inverse = (first + i) * width, codes.norm[np.uint64(first + i)]
            squares, lengths = zeros, view(zeros, np.int32)
            for column in range(0, d, TILE):
                exact = load(scratch, i * stride + column, TILE) * inverse
                shifted = exact + _ROUNDER
                residual = exact - (shifted - _ROUNDER)
                squares = multiply_add(residual, residual, squares)
                code = view(shifted, np.int32) - _ROUNDER_BITS
                lengths += code * code
                store_until(codes.values, start + column, start + width, cast(code, np.int16))
            store(scratch, float_sums + i * TILE, squares)
            store(scratch, integer_sums + i * TILE, view(lengths, np.float32))
        worst = greater(worst, _row_totals(load(scratch, float_sums, _SQUARE)))
        lengths = _row_totals(view(load(scratch, integer_sums, _SQUARE), np.int32))
        store(codes.norm, first, cast(lengths, np.float32) * scale * scale)
    return np.sqrt(np.float64(greatest(worst))), np.float64(least(smallest)), np.float64(greatest(largest))


@kernel
def arrange(codes: Codes, centres: Array, previous: Array, unit: float, book: Codebook) -> float:
    """Fill the book from the centres' codes, with their drift since `previous`, and return the largest scale."""
    width = codes.values.shape[1]
    largest = 0.0
    for slot in range(len(book.labels)):
        label, group = book.labels[slot], slot >> book.group_bits
        for column in range(0, DEPTH, _WORD):
            place = slot // TILE * width * TILE + step_place(slot % TILE, column)
            for step in range(0, width, DEPTH):
                store(book.tiles, place + step * TILE, load(codes.values, label * width + step + column, _WORD))
        for column in range(book.points.shape[1]):
            book.points[slot, column] = codes.values[label, column] * codes.scale[label]
        book.scale[slot], book.norm[slot] = -2 * codes.scale[label], codes.norm[label]
        largest = max(largest, codes.scale[label])
        book.drift[slot] = error.reference_at_most(squared_distance(centres, label, previous, label), unit)
        if slot == group << book.group_bits or book.drift[slot] > book.group_drift[group]:
            book.group_drift[group] = book.drift[slot]
    return largest
