"""Kernels for compressed sparse rows.

Their squared distance is ‖x‖² + ‖c‖² − 2x·c in float64. Where that cancels, it is the sum of the squared differences
in every column. Each sum runs over the columns in order, by fma.
"""

from typing import NamedTuple

import numpy as np

from gpukm_kernels.cpu.compiler import Array, inline, kernel
from gpukm_kernels.cpu.memory import load, prefetch_rows, store, store_until, trailing_zeros
from gpukm_kernels.cpu.records import TILE
from gpukm_kernels.cpu.shared import exact
from gpukm_kernels.cpu.vector import bits, fma, fused, iota, splat, to_double, total
from gpukm_kernels.scalar.exact import PARTS

_CANCELLED = 2.0**-20
"""A share of the squared lengths."""
_AHEAD = 12
"""Entries whose columns of the table are on their way from memory."""


class Compressed(NamedTuple):
    data: Array
    """float32 or float64."""
    columns: Array
    """int32."""
    starts: Array
    """int64 [rows + 1]."""


@inline
def _by_differences(rows: Compressed, i: int, centre: Array) -> float:
    squared, entry = 0.0, rows.starts[i]
    for column in range(len(centre)):
        gap = np.float64(centre[column])
        if entry < rows.starts[i + 1] and rows.columns[entry] == column:
            gap, entry = gap - rows.data[entry], entry + 1
        squared = fused(gap, gap, squared)
    return squared


@kernel
def transpose(centres: Array, table: Array, norms: Array) -> bool:
    """table [d][k, padded to TILE] = the centres, with their squared lengths. Returns whether its dtype holds them."""
    (k, d), is_exact = centres.shape, True
    for first in range(0, d, TILE):
        for j in range(k):
            for column in range(first, min(first + TILE, d)):
                value = table[column, j] = centres[j, column]
                norms[j] = fused(value, value, norms[j])
                is_exact &= table[column, j] == value
    return is_exact


@kernel
def distances(rows: Compressed, table: Array, norms: Array, dots: Array, out: Array) -> None:
    """float64 out [rows][k] = the squared distances. `dots` is float64 scratch, as long as a row of the table."""
    k, width, last = out.shape[1], table.shape[1], rows.starts[-1] - 1
    for i in range(len(out)):
        dots[:] = 0
        length = 0.0
        for entry in range(rows.starts[i], rows.starts[i + 1]):
            prefetch_rows(table, rows.columns[min(entry + _AHEAD, last)], 1)
            value, start = np.float64(rows.data[entry]), rows.columns[entry] * width
            length = fused(value, value, length)
            for j in range(0, width, TILE):
                store(dots, j, fma(to_double(load(table, start + j, TILE)), value, load(dots, j, TILE)))
        for j in range(0, k, TILE):
            lengths = load(norms, j, TILE) + length
            squares = lengths - load(dots, j, TILE) * 2.0
            store_until(out, i * k + j, i * k + k, squares)
            lanes = bits((squares < lengths * _CANCELLED) & (iota(TILE) < k - j))
            while lanes:
                centre = j + trailing_zeros(lanes)
                out[i, centre], lanes = _by_differences(rows, i, table[:, centre]), lanes & lanes - 1


@kernel
def residuals(rows: Compressed, centres: Array, norms: Array, labels: Array, out: Array) -> None:
    for i in range(len(out)):
        length = dot = 0.0
        for entry in range(rows.starts[i], rows.starts[i + 1]):
            value = rows.data[entry]
            length, dot = fused(value, value, length), fused(centres[labels[i], rows.columns[entry]], value, dot)
        lengths = norms[labels[i]] + length
        out[i] = lengths - dot * 2.0
        if out[i] < lengths * _CANCELLED:
            out[i] = _by_differences(rows, i, centres[labels[i]])


@inline
def _squared_length(rows: Compressed, i: int, factor: float, parts: Array) -> float:
    parts[:] = 0
    for entry in range(rows.starts[i], rows.starts[i + 1]):
        value, part = rows.data[entry] * factor, rows.columns[entry] % PARTS
        parts[part] = fused(value, value, parts[part])
    return total(load(parts, 0, PARTS))


@kernel
def normalise(rows: Compressed, parts: Array, out: Array) -> None:
    """float64 out = the entries of these rows, with the bits that dense rows get. `parts` is float64 [PARTS]."""
    for i in range(len(rows.starts) - 1):
        squared = _squared_length(rows, i, 1.0, parts)
        factor = exact.rescaling(squared)
        if factor != 1:
            squared = _squared_length(rows, i, factor, parts)
        length = np.sqrt(squared) if squared != 0 else 1.0
        for entry in range(rows.starts[i], rows.starts[i + 1]):
            out[entry - rows.starts[0]] = rows.data[entry] * factor / length


@inline
def _move_term(term: float, column: int, source: int, target: int, splitters: Array, sums: Array) -> None:
    rest = splat(term, 1)
    for word in range(len(splitters) - 1, -1, -1):
        units, rest = exact.split(rest, splat(splitters[word], 1))
        if total(units):
            sums[target, word, column] += total(units)
            if source >= 0:
                sums[source, word, column] -= total(units)


@kernel
def move(rows: Compressed, d: int, weights: Array, before: Array, after: Array, splitters: Array, sums: Array) -> int:
    """Take each row out of sum `before`, unless that is negative, and into sum `after`. Returns how many moved."""
    moved = 0
    for i in range(len(after)):
        if before[i] != after[i]:
            moved += 1
            weight = weights[i] if len(weights) else 1.0
            for entry in range(rows.starts[i], rows.starts[i + 1]):
                _move_term(rows.data[entry] * weight, rows.columns[entry], before[i], after[i], splitters, sums)
            _move_term(weight, d, before[i], after[i], splitters, sums)
    return moved
