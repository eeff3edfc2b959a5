"""Exact sums of rows and of terms, and their quotients. `scalar/exact.py` gives the method and the layout."""

from typing import Any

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
def _move_word(rest: Vec, splitter: float, source: int, target: int, sums: Array, is_new: bool) -> Vec:
    units, rest = exact.split(rest, splat(splitter, PARTS))
    store(sums, target, load(sums, target, PARTS) + units)
    if not is_new:
        store(sums, source, load(sums, source, PARTS) - units)
    return rest


def _mover(words: int, is_new: bool) -> Any:
    """For sums of one word, two or more, and rows that are new or not. A loop for each saves a quarter of the time."""

    @inline
    def move_terms(terms: Vec, source: int, target: int, splitting: Any, sums: Array) -> None:
        """Move eight terms between flat places in the top word of two sums. Few reach below the top two words."""
        high, low, splitters = splitting
        rest, step = _move_word(terms, high, source, target, sums, is_new), sums.shape[2]
        if words > 1:
            rest, word = _move_word(rest, low, source - step, target - step, sums, is_new), len(splitters) - 3
            while words > 2 and word >= 0 and bits(rest != 0):
                source, target = source - step, target - step
                rest = _move_word(rest, splitters[np.uint64(word)], source - step, target - step, sums, is_new)
                word -= 1

    @inline
    def move_rows(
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
        d, size, top = rows.shape[1], sums.shape[1] * sums.shape[2], (sums.shape[1] - 1) * sums.shape[2]
        whole, ahead, moved = d - d % PARTS, 1 + _READ_AHEAD // (rows.strides[0] + CACHE_LINE), 0
        splitting = splitters[-1], splitters[-min(words, 2)], splitters
        for at in range(len(movers)):
            upcoming = picks[np.uint64(min(at + ahead, len(movers) - 1))] * d
            row, pick = np.uint32(movers[at]), np.int64(picks[at])
            target = labels[np.uint32(after[row])] * size + top
            source = -1 if is_new else labels[np.uint32(before[row])] * size + top
            if not is_new and source == target:
                continue
            moved += 1
            weight = weights[row] if len(weights) else 1.0
            for column in range(0, whole, PARTS):
                prefetch_span(rows, upcoming + column, PARTS, 0)
                terms = cast(load(rows, pick * d + column, PARTS), np.float64) * weight
                move_terms(terms, source + column, target + column, splitting, sums)
            prefetch_span(rows, upcoming + whole, 1, 0)
            prefetch_span(rows, upcoming + d, 1, 0)
            rest = columns(rows, pick, whole) if whole < d else splat(0.0, PARTS)
            terms = where(iota(PARTS) == d - whole, 1.0, rest) * weight
            move_terms(terms, source + whole, target + whole, splitting, sums)
        return moved

    return move_rows


_add_one, _add_two, _add_many, _move_one, _move_two, _move_many = (
    _mover(words, is_new) for is_new in (True, False) for words in (1, 2, 3)
)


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
    given, words = (rows, picks, movers, weights, before, after, labels, splitters, sums), len(splitters)
    if len(before):
        return _move_one(*given) if words == 1 else _move_two(*given) if words == 2 else _move_many(*given)
    return _add_one(*given) if words == 1 else _add_two(*given) if words == 2 else _add_many(*given)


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
