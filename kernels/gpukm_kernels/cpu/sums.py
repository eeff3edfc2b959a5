"""Exact sums of float64 terms in integer words, and their correctly rounded quotients.

Word w of a sum counts units of 2 ** (lowest + w·bits). Adding and subtracting `splitters[w]`, which is 1.5·2⁵² such
units, rounds a term to them with no error, and the count is the difference of two bit patterns. Words never carry, so
sums are associative, and taking a term out restores every bit.

Sums of rows are int64 [k][words][padded], where column d holds the weight.
"""

import numpy as np

from gpukm_kernels.compiler import Array, inline, kernel
from gpukm_kernels.cpu.memory import CACHE_LINE, load, prefetch_rows, store, store_until
from gpukm_kernels.cpu.reference import PARTS, columns
from gpukm_kernels.cpu.vector import Vec, bits, cast, fma, iota, magnitude, splat, view, where

_READ_AHEAD = 4096
"""Bytes of rows to have on their way from memory."""


@inline
def _move_word(rest: Vec, word: int, source: int, target: int, splitters: Array, sums: Array) -> Vec:
    splitter, offset = splat(splitters[np.uint64(word)], PARTS), word * sums.shape[2]
    shifted = rest + splitter
    units = view(shifted, np.int64) - view(splitter, np.int64)
    store(sums, target + offset, load(sums, target + offset, PARTS) + units)
    if source >= 0:
        store(sums, source + offset, load(sums, source + offset, PARTS) - units)
    return rest - (shifted - splitter)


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
    ahead = 2 + _READ_AHEAD // (rows.strides[0] + CACHE_LINE)
    moved = 0
    for at in range(len(movers)):
        if at + ahead < len(movers):
            prefetch_rows(rows, picks[np.uint64(at + ahead)], 1)
        row, pick = np.uint32(movers[at]), np.int64(picks[at])
        source, target = labels[np.uint32(before[row])] if len(before) else -1, labels[np.uint32(after[row])]
        if source == target:
            continue
        moved += 1
        weight = weights[row] if len(weights) else 1.0
        for column in range(0, whole, PARTS):
            terms = cast(load(rows, pick * d + column, PARTS), np.float64) * weight
            _move_terms(terms, source * size + column, target * size + column, splitters, sums)
        rest = columns(rows, pick, whole) if whole < d else splat(0.0, PARTS)
        terms = where(iota(PARTS) == d - whole, 1.0, rest) * weight
        _move_terms(terms, source * size + whole, target * size + whole, splitters, sums)
    return moved


@kernel
def add_terms(terms: Array, labels: Array, lowest: int, word_bits: int, splitters: Array, sums: Array) -> None:
    """Add each non-negative term to sums[label], which is int64 [words]."""
    for i in range(len(terms)):
        rest = terms[i]
        exponent = (np.float64(rest).view(np.int64) >> 52) - 1022
        word = int((exponent - lowest - 0.5) * (1 / word_bits))
        label, word = np.uint64(labels[i]), max(word, 0)
        while True:
            for _ in range(3):  # Enough for any term unless words are very short, and it spares a branch.
                splitter = splitters[np.uint64(word)]
                shifted = rest + splitter
                rest -= shifted - splitter
                sums[label, np.uint64(word)] += np.float64(shifted).view(np.int64) - np.float64(splitter).view(np.int64)
                word = max(word - 1, 0)
            if rest == 0:
                break


@inline
def _two_sum(a: Vec, b: Vec) -> tuple[Vec, Vec]:
    """a + b, and what rounding it lost."""
    rounded = a + b
    part = rounded - a
    return rounded, (a - (rounded - part)) + (b - part)


@inline
def _add_word(high: Vec, low: Vec, slop: Vec, word: Vec, unit: float) -> tuple[Vec, Vec, Vec]:
    """Add a word to the sum high + low, which is off by at most `slop`."""
    for half in (word & -(1 << 32), word & ((1 << 32) - 1)):
        high, lost = _two_sum(high, cast(half, np.float64) * unit)
        low, lost = _two_sum(low, lost)
        slop += magnitude(lost)
    high, low = _two_sum(high, low)
    return high, low, slop


@kernel
def divide(sums: Array, splitters: Array, single: bool, out: Array) -> int:
    """out[j] = sum j over its weight, correctly rounded to float32 if `single`, else to float64.

    Works in pairs of floats and tracks the error that is really made, so exact ties are decided too. A quotient that
    is too close to call is left as NaN, and so is a row of no weight. Returns how many rows hold a NaN.
    """
    (k, d), words, padded = out.shape, sums.shape[1], sums.shape[2]
    zeros = splat(0.0, PARTS)
    undecided = 0
    for j in range(k):
        weight, weight_low, weight_slop = zeros, zeros, zeros
        for word in range(words):
            unit = splitters[word] / (1.5 * 2**52)
            count = splat(sums[j, word, d], PARTS)
            weight, weight_low, weight_slop = _add_word(weight, weight_low, weight_slop, count, unit)
        gaps = 0
        for column in range(0, d, PARTS):
            high, low, slop = zeros, zeros, zeros
            for word in range(words):
                unit = splitters[word] / (1.5 * 2**52)
                high, low, slop = _add_word(
                    high, low, slop, load(sums, (j * words + word) * padded + column, PARTS), unit
                )
            quotient = high / weight
            remainder, lost = _two_sum(fma(zeros - quotient, weight, high), low)
            excess = quotient * weight_low
            remainder, lost_again = _two_sum(remainder, zeros - excess)
            tail = remainder / weight
            slop += magnitude(lost) + magnitude(lost_again) + magnitude(fma(zeros - tail, weight, remainder))
            slop += magnitude(excess) * 2.0**-50 + magnitude(tail * weight_low) + magnitude(quotient) * weight_slop
            error = where(slop > 0, 4 * slop / weight + magnitude(tail) * 2.0**-50, 0.0)
            if single:
                error += where((slop > 0) | (tail != 0), magnitude(quotient) * 2.0**-50, 0.0)
            below, above = quotient + (tail - error), quotient + (tail + error)
            if single:
                below, above = cast(cast(below, np.float32), np.float64), cast(cast(above, np.float32), np.float64)
            # The error terms are exact only well clear of underflow.
            tiny = (high != 0) & ((magnitude(high) < 2.0**-700) | (magnitude(quotient) < 2.0**-700))
            rounded = where(tiny, np.nan, where(below == above, above + 0.0, np.nan))
            gaps |= bits(rounded == rounded) ^ 255
            store_until(out, j * d + column, j * d + d, rounded)
        undecided += gaps != 0
    return undecided
