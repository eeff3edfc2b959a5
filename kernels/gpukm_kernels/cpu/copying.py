"""Copies that NumPy makes several times more slowly."""

import numpy as np

from gpukm_kernels.cpu.compiler import Array, inline, kernel
from gpukm_kernels.cpu.isa import READS_HALVES
from gpukm_kernels.cpu.memory import (
    CACHE_LINE,
    item_bytes,
    load,
    load_until,
    prefetch_item,
    prefetch_rows,
    prefetch_span,
    store,
    store_rows,
    store_until,
)
from gpukm_kernels.cpu.records import TILE
from gpukm_kernels.cpu.vector import Vec, cast, from_halves, joined, splat, transposed, view, where

_BATCH = 256
"""Rows copied together, so that a column-major source is read along its columns."""
_RUN, _RUN_AHEAD = 2048, 64
"""Rows of a column that are read in one go, and that are on their way from memory."""
_AHEAD, _SQUARE, _READ_AHEAD = 24, TILE * TILE, 2048


@kernel
def copy_rows(source: Array, wanted: Array, out: Array) -> None:
    """out = source[wanted], from a source with any strides."""
    lead = 2 + 64 // (len(wanted) + 1)
    for first in range(0, len(wanted), _BATCH):
        for column in range(source.shape[1]):
            for i in range(np.uint64(first), np.uint64(min(first + _BATCH, len(wanted)))):
                prefetch_item(source, wanted[i], column + lead)
                out[i, column] = source[np.uint32(wanted[i]), column]


@inline
def floats(source: Array, start: int, end: int, out: Array) -> Vec:
    """TILE values, in the dtype of `out`. The source holds floats, uint8, or the bits of float16 as int16.

    The last two may also be kept as they are.
    """
    values = load(source, start, TILE) if start + TILE <= source.size else load_until(source, start, end, TILE)
    if item_bytes(source) > 2 or item_bytes(out) <= 2:
        return cast(values, out.dtype)
    whole = cast(values, np.int32)
    if item_bytes(source) == 1:
        return cast(whole & 255, out.dtype)
    if READS_HALVES:
        return cast(from_halves(cast(whole, np.int16)), out.dtype)
    size = whole & 0x7FFF
    normal = (size << 13) + where(size < 0x7C00, splat(np.int32(112 << 23), TILE), 224 << 23)
    subnormal = view(cast(size, np.float32) * 2.0**-24, np.int32)
    return cast(view(where(size < 0x400, subnormal, normal) | whole & -(1 << 31), np.float32), out.dtype)


@kernel
def widen(source: Array, wanted: Array, out: Array) -> None:
    """out = source[wanted], or all of it if that is empty."""
    d, ahead = source.shape[1], 2 + _READ_AHEAD // (source.strides[0] + CACHE_LINE)
    for at in range(0, 0 if len(wanted) else source.size, TILE):
        prefetch_span(source, at, 1, _READ_AHEAD)
        store_until(out, at, out.size, floats(source, at, source.size, out))
    for i in range(len(wanted)):
        if i + ahead < len(wanted):
            prefetch_rows(source, wanted[i + ahead], 1)
        start = wanted[i] * d
        for column in range(0, d, TILE):
            store_until(out, i * d + column, out.size, floats(source, start + column, start + d, out))


@inline
def _four_columns(source: Array, n: int, d: int, step: int, i: int, column: int, out: Array) -> Vec:
    a, b, c, e = (
        min(column, d - 1) * step,
        min(column + 1, d - 1) * step,
        min(column + 2, d - 1) * step,
        min(column + 3, d - 1) * step,
    )
    first, second = floats(source, a + i, a + n, out), floats(source, b + i, b + n, out)
    return joined((first, second, floats(source, c + i, c + n, out), floats(source, e + i, e + n, out)))


@kernel
def turn(source: Array, step: int, square: Array, out: Array) -> None:
    """out = the rows of a flat source whose columns begin `step` apart.

    Several columns are written at a time. The last go first, as they may run over into the next row. `square` is
    [TILE][TILE], as scratch.
    """
    n, d = out.shape
    width = TILE if d > 8 else 4
    for first in range(0, n, _RUN):
        for column in range((d - 1) // width * width, -1, -width):
            last = min(first + _RUN, n)
            for i in range(first, last, TILE):
                upcoming = i + _RUN_AHEAD - (width * step + last - first if i + _RUN_AHEAD >= last and column else 0)
                for ahead in range(column, min(column + width, d)):
                    prefetch_span(source, ahead * step + upcoming, TILE, 0)
                for row in range(i, i + TILE if width == TILE and column else i):
                    prefetch_span(out, row * d + column - TILE, TILE, 0)
                has_room = (i + TILE - 1) * d + column + width <= out.size
                if width == 4 and has_room:
                    store_rows(
                        out, i * d + column, d, transposed(_four_columns(source, n, d, step, i, column, out), 4), 4
                    )
                    continue
                for at in range(0, TILE, 4):
                    store(square, at * TILE, _four_columns(source, n, d, step, i, column + at, out))
                turned = transposed(load(square, 0, _SQUARE), TILE)
                if has_room:
                    store_rows(out, i * d + column, d, turned, TILE)
                    continue
                store(square, 0, turned)
                for row in range(i, min(i + TILE, n)):
                    store_until(out, row * d + column, row * d + d, load(square, (row - i) * TILE, TILE))


@kernel
def look_up(table: Array, indices: Array, out: Array) -> None:
    """out = table[indices]."""
    for i in range(len(out)):
        out[i] = table[np.uint32(indices[i])]


@inline
def _span(rows: Array, i: int, first: int) -> Vec:
    return load_until(rows, i * rows.shape[1] + first, (i + 1) * rows.shape[1], TILE)


@kernel
def transpose_rows(rows: Array, picks: Array, first: int, out: Array) -> None:
    """out = rows[picks, first:first + TILE].T. `out` is [TILE][picks, padded to four], with zeros past the columns."""
    d, last = rows.shape[1], len(picks) - 1
    for at in range(0, len(picks), 4):
        for ahead in range(at + _AHEAD, min(at + _AHEAD + 4, last)):
            prefetch_span(rows, picks[ahead] * d + first, TILE, 0)
            prefetch_span(rows, picks[ahead] * d + first + TILE - 1, 1, 0)
        a, b = _span(rows, picks[at], first), _span(rows, picks[min(at + 1, last)], first)
        c, e = _span(rows, picks[min(at + 2, last)], first), _span(rows, picks[min(at + 3, last)], first)
        store_rows(out, at, out.shape[1], transposed(joined((a, b, c, e)), 4), 4)
