"""Copies that NumPy makes several times more slowly."""

import numpy as np

from gpukm_kernels.cpu.compiler import Array, kernel
from gpukm_kernels.cpu.memory import load_until, prefetch_rows, store_until
from gpukm_kernels.cpu.records import TILE
from gpukm_kernels.cpu.vector import cast, splat, view, where

_BATCH = 64
"""Rows copied together, so that a column-major source is read along its columns."""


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


@kernel
def transpose_rows(rows: Array, picks: Array, out: Array) -> None:
    """out[:, :len(picks)] = rows[picks].T, a cache line of each column at a time."""
    for first in range(0, len(picks), 16):
        count = min(16, len(picks) - first)
        for at in range(first + 16, min(first + 32, len(picks))):
            prefetch_rows(rows, picks[at], 1)
        for column in range(rows.shape[1]):
            for at in range(np.uint64(first), np.uint64(first + count)):
                out[column, at] = rows[np.uint64(picks[at]), column]
