"""Turning rows and centres into codes."""

import numpy as np

from gpukm_kernels.compiler import Array, kernel
from gpukm_kernels.cpu.error import BOX, CODE_LENGTH, SMALLEST_SCALE, reference_at_most
from gpukm_kernels.cpu.memory import load, load_until, store, store_until
from gpukm_kernels.cpu.records import TILE, Codebook, Codes, Frame
from gpukm_kernels.cpu.reference import squared_distance
from gpukm_kernels.cpu.tile import DEPTH
from gpukm_kernels.cpu.vector import (
    cast,
    greater,
    greatest,
    least,
    lesser,
    magnitude,
    multiply_add,
    splat,
    total,
    view,
    where,
)

_ROUNDER = 1.5 * 2**23
"""Adding this to a float32 leaves the nearest integer in its low bits."""


@kernel
def encode(rows: Array, frame: Frame, codes: Codes, framed: Array) -> tuple[float, float, float]:
    """Code the rows, with `framed` as float32 scratch for TILE padded rows.

    Returns the length of the longest rounding residual, in units of its row's scale, and the smallest and largest
    magnitude among the non-zero values. The largest is infinite if any value is not finite.
    """
    n, d = rows.shape
    width, stride = codes.values.shape[1], len(frame.origin)
    smallest = cast(splat(np.inf, TILE), rows.dtype)
    largest = poison = cast(splat(0.0, TILE), rows.dtype)
    zeros = splat(np.float32(0), TILE)
    worst = np.float32(0)
    for first in range(0, n, TILE):
        last = min(first + TILE, n)
        store(codes.scale, first, zeros)
        store(codes.norm, first, zeros)
        for i in range(first, last):
            squares = zeros
            for column in range(0, d, TILE):
                values = load_until(rows, i * d + column, i * d + d, TILE)
                sizes = magnitude(values)
                smallest = where(sizes > 0, lesser(sizes, smallest), smallest)
                largest = greater(sizes, largest)
                poison = where(sizes <= np.inf, poison, np.inf)
                moved = cast((cast(values, np.float64) - load(frame.origin, column, TILE)) * frame.unit, np.float32)
                moved = lesser(greater(moved, -BOX), BOX)
                store(framed, (i - first) * stride + column, moved)
                squares = multiply_add(moved, moved, squares)
            codes.scale[i] = max(np.sqrt(total(squares)) * np.float32(1 / CODE_LENGTH), np.float32(SMALLEST_SCALE))
        for i in range(first, last):
            scale = codes.scale[i]
            inverse = np.float32(1) / scale
            squares, lengths = zeros, splat(np.int32(0), TILE)
            for column in range(0, d, TILE):
                exact = load(framed, (i - first) * stride + column, TILE) * inverse
                shifted = exact + _ROUNDER
                residual = exact - (shifted - _ROUNDER)
                squares = multiply_add(residual, residual, squares)
                code = view(shifted, np.int32) - 0x4B400000
                lengths += code * code
                store_until(codes.values, i * width + column, i * width + width, cast(code, np.int16))
            codes.norm[i] = np.float64(scale) * scale * total(lengths)
            worst = max(worst, total(squares))
    return np.sqrt(np.float64(worst)), np.float64(least(smallest)), np.float64(greatest(greater(largest, poison)))


@kernel
def arrange(codes: Codes, centres: Array, previous: Array, unit: float, book: Codebook) -> float:
    """Fill the book from the centres' codes, with their drift since `previous`, and return the largest scale."""
    width = codes.values.shape[1]
    largest = 0.0
    for slot in range(len(book.labels)):
        label, group = book.labels[slot], slot >> book.group_bits
        for step in range(width // DEPTH):
            place = (slot // TILE * (width // DEPTH) + step) * TILE + slot % TILE
            store(book.tiles, place * DEPTH, load(codes.values, label * width + step * DEPTH, DEPTH))
        book.scale[slot], book.norm[slot] = -2 * codes.scale[label], codes.norm[label]
        largest = max(largest, codes.scale[label])
        book.drift[slot] = reference_at_most(squared_distance(centres, label, previous, label), unit)
        if slot == group << book.group_bits or book.drift[slot] > book.group_drift[group]:
            book.group_drift[group] = book.drift[slot]
    return largest
