"""Copies that NumPy makes several times more slowly."""

import numpy as np

from gpukm_kernels.cpu.compiler import Array, inline, kernel
from gpukm_kernels.cpu.memory import load_until, prefetch_rows, prefetch_span, store_rows, store_until
from gpukm_kernels.cpu.records import TILE
from gpukm_kernels.cpu.vector import Vec, cast, splat, transposed, view, where

_BATCH = 64
"""Rows copied together, so that a column-major source is read along its columns."""
_AHEAD = 24


@kernel
def copy_rows(source: Array, wanted: Array, out: Array) -> None:
    """out = source[wanted], from a source with any strides."""
    for first in range(0, len(wanted), _BATCH):
        for column in range(source.shape[1]):
            for i in range(np.uint64(first), np.uint64(min(first + _BATCH, len(wanted)))):
                out[i, column] = source[np.uint32(wanted[i]), column]


@kernel
def widen_halves(source: Array, wanted: Array, out: Array) -> None:
    """float32 out = source[wanted], which holds the bits of float16 as int16."""
    d = source.shape[1]
    for i in range(len(wanted)):
        if i + 4 < len(wanted):
            prefetch_rows(source, wanted[i + 4], 1)
        start = wanted[i] * d
        for column in range(0, d, TILE):
            half = cast(load_until(source, start + column, start + d, TILE), np.int32)
            size = half & 0x7FFF
            normal = (size << 13) + where(size < 0x7C00, splat(np.int32(112 << 23), TILE), 224 << 23)
            subnormal = view(cast(size, np.float32) * 2.0**-24, np.int32)
            single = where(size < 0x400, subnormal, normal) | half & -(1 << 31)
            store_until(out, i * d + column, i * d + d, view(single, np.float32))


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
        store_rows(out, at, out.shape[1], transposed((a, b, c, e)), 4)
