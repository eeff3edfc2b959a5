"""Exact sums of rows and of terms, and their quotients. `scalar/exact.py` gives the method and the layout."""

import numpy as np

from gpukm_kernels.cpu.compiler import Array, inline, kernel
from gpukm_kernels.cpu.memory import CACHE_LINE, load, load_until, prefetch_span, store, store_until
from gpukm_kernels.cpu.records import TILE
from gpukm_kernels.cpu.reference import columns
from gpukm_kernels.cpu.shared import exact
from gpukm_kernels.cpu.vector import (
    Vec,
    bits,
    cast,
    first_lane,
    fma,
    greatest,
    iota,
    joined,
    magnitude,
    splat,
    to_double,
    to_single,
    transposed,
    view,
    where,
)
from gpukm_kernels.scalar.exact import PARTS

_READ_AHEAD = 4096
"""Bytes of rows to have on their way from memory."""


@inline
def _move_word(rest: Vec, word: int, source: int, target: int, splitters: Array, sums: Array) -> Vec:
    units, rest = exact.split(rest, splat(splitters[np.uint64(word)], PARTS))
    offset = word * sums.shape[2]
    store(sums, target + offset, load(sums, target + offset, PARTS) + units)
    if source >= 0:
        store(sums, source + offset, load(sums, source + offset, PARTS) - units)
    return rest


@inline
def _move_terms(terms: Vec, source: int, target: int, splitters: Array, sums: Array) -> None:
    """Move eight terms between flat places in word 0 of two sums. Few terms reach below the top two words."""
    word = sums.shape[1] - 1
    rest = _move_word(terms, word, source, target, splitters, sums)
    if word:
        rest = _move_word(rest, word - 1, source, target, splitters, sums)
        word -= 2
        while word >= 0 and bits(rest != 0):
            rest = _move_word(rest, word, source, target, splitters, sums)
            word -= 1


@kernel
def move(
    rows: Array,
    picks: Array,
    movers: Array,
    weights: Array,
    before: Array,
    after: Array,
    labels: Array,
    splitters: Array,
    sums: Array,
) -> int:
    """Take each row in `movers`, whose values are rows[picks], out of labels[before] and into labels[after].

    `before` is empty for rows that are in no sum yet, and `weights` is empty if all are 1. Returns how many moved.
    """
    d, size = rows.shape[1], sums.shape[1] * sums.shape[2]
    whole = d - d % PARTS
    ahead = 1 + _READ_AHEAD // (rows.strides[0] + CACHE_LINE)
    moved = 0
    for at in range(len(movers)):
        upcoming = picks[np.uint64(min(at + ahead, len(movers) - 1))] * d
        row, pick = np.uint32(movers[at]), np.int64(picks[at])
        source, target = labels[np.uint32(before[row])] if len(before) else -1, labels[np.uint32(after[row])]
        if source == target:
            continue
        moved += 1
        weight = weights[row] if len(weights) else 1.0
        for column in range(0, whole, PARTS):
            prefetch_span(rows, upcoming + column, PARTS, 0)
            terms = cast(load(rows, pick * d + column, PARTS), np.float64) * weight
            _move_terms(terms, source * size + column, target * size + column, splitters, sums)
        prefetch_span(rows, upcoming + whole, 1, 0)
        prefetch_span(rows, upcoming + d, 1, 0)
        rest = columns(rows, pick, whole) if whole < d else splat(0.0, PARTS)
        terms = where(iota(PARTS) == d - whole, 1.0, rest) * weight
        _move_terms(terms, source * size + whole, target * size + whole, splitters, sums)
    return moved


@kernel
def add_terms(
    terms: Array, labels: Array, lowest: int, word_bits: int, splitters: Array, parts: Array, sums: Array
) -> None:
    """Add each non-negative term to sums[label], which is int64 [words]. There are at least four words.

    `parts` is int64 [TILE][4], as scratch.
    """
    for first in range(0, len(terms), TILE):
        rest = load_until(terms, first, len(terms), TILE)
        word = exact.top_word(greatest(view(rest, np.int64)), lowest, word_bits, len(splitters))
        while word >= 0 and bits(magnitude(rest) > 0):
            word = max(word, 3)
            e, rest = exact.split(rest, splat(splitters[word], TILE))
            c, rest = exact.split(rest, splat(splitters[word - 1], TILE))
            b, rest = exact.split(rest, splat(splitters[word - 2], TILE))
            a, rest = exact.split(rest, splat(splitters[word - 3], TILE))
            store(parts, 0, transposed(joined((a, b, c, e)), 4))
            for lane in range(min(TILE, len(terms) - first)):
                place = labels[np.uint64(first + lane)] * sums.shape[1] + word - 3
                store(sums, place, load(sums, place, 4) + load(parts, 4 * lane, 4))
            word -= 4


@kernel
def absorb(sums: Array, others: Array) -> None:
    """Add `others` to `sums`, and clear them. Late in a fit most are clear already."""
    for at in range(0, sums.size, PARTS):
        counts = load(others, at, PARTS)
        if bits(counts != 0):
            store(sums, at, load(sums, at, PARTS) + counts)
            store(others, at, counts & 0)


@inline
def _plain_sums(sums: Array, j: int, column: int, splitters: Array) -> tuple[Vec, int]:
    """Eight sums as float64, and the mask of those that it may not hold exactly."""
    plain, inexact = splat(0.0, PARTS), 0
    for word in range(sums.shape[1]):
        counts = cast(load(sums, (j * sums.shape[1] + word) * sums.shape[2] + column, PARTS), np.float64)
        before, term = plain, counts * (splitters[word] / (1.5 * 2**52))
        plain = before + term
        inexact |= bits((magnitude(counts) >= 2.0**53) | (plain - before != term) | (plain - term != before))
    return plain, inexact


@inline
def _plain_quotients(sums: Array, j: int, weight: float, splitters: Array, single: bool, out: Array) -> int:
    """Fill out[j] while one division is enough, as it mostly is in small clusters. Returns the columns filled."""
    d = out.shape[1]
    for column in range(0, d, PARTS):
        plain, inexact = _plain_sums(sums, j, column, splitters)
        means = plain / weight
        if single:
            below, above = to_single(means * (1 - 2.0**-51)), to_single(means * (1 + 2.0**-51))
            inexact |= bits(below != above) & bits(fma(means, -weight, plain) != 0)
            means = to_double(to_single(means))
        if inexact:
            return column
        store_until(out, j * d + column, j * d + d, means + 0.0)
    return d


@kernel
def divide(sums: Array, splitters: Array, single: bool, out: Array) -> int:
    """out[j] = sum j over its weight, as `exact.quotient` gives it. Returns how many rows hold a NaN."""
    (k, d), words, padded = out.shape, sums.shape[1], sums.shape[2]
    zeros = splat(0.0, PARTS)
    undecided = 0
    for j in range(k):
        weight, gaps = (zeros, zeros, zeros), 0
        for word in range(words):
            weight = exact.add_word(weight, splat(sums[j, word, d], PARTS), splitters[word])
        is_plain = first_lane(weight[0]) >= 1 and not bits((weight[1] != 0) | (weight[2] != 0))
        done = _plain_quotients(sums, j, first_lane(weight[0]), splitters, single, out) if is_plain else 0
        for column in range(done, d, PARTS):
            estimate = zeros, zeros, zeros
            for word in range(words):
                counts = load(sums, (j * words + word) * padded + column, PARTS)
                estimate = exact.add_word(estimate, counts, splitters[word])
            means = exact.quotient(estimate, weight, single)
            gaps |= bits(means == means) ^ 255
            store_until(out, j * d + column, j * d + d, means)
        undecided += gaps != 0
    return undecided
