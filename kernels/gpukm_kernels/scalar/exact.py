"""Exact sums of float64 terms in integer words, and their correctly rounded quotients.

Word w of a sum counts units of 2 ** (lowest + w·bits). Adding and subtracting `splitters[w]`, which is 1.5·2⁵² such
units, rounds a term to them with no error, and the count is the difference of two bit patterns. Words never carry, so
sums are associative, and taking a term out restores every bit.

Sums of rows are int64 [k][words][padded], where column d holds the weight.
"""

import numpy as np

from gpukm_kernels.scalar.primitives import Lane, double_bits, fma, magnitude, product, to_double, to_single, where

PARTS = 8
"""Partial sums in a reference distance, where column j goes to sum j mod 8. Sums of rows are padded to it too."""

type Estimate = tuple[Lane, Lane, Lane]
"""(high, low, slop): a sum is within `slop` of high + low."""


def split(term: Lane, splitter: Lane) -> tuple[Lane, Lane]:
    """A term's count of one word's units, and what is left for the words below."""
    shifted = term + splitter
    return double_bits(shifted) - double_bits(splitter), term - (shifted - splitter)


def top_word(bits: int, lowest: int, word_bits: int, words: int) -> int:
    """The highest word that a non-negative term with these bits reaches."""
    return min(max(int(((bits >> 52) - 1022 - lowest - 0.5) * (1 / word_bits)), 0), words - 1)


def _two_sum(a: Lane, b: Lane) -> tuple[Lane, Lane]:
    """a + b, and what rounding it lost."""
    rounded = a + b
    part = rounded - a
    return rounded, (a - (rounded - part)) + (b - part)


def add_word(estimate: Estimate, word: Lane, splitter: float) -> Estimate:
    high, low, slop = estimate
    unit = splitter / (1.5 * 2**52)
    high, lost = _two_sum(high, product(to_double(word & -(1 << 32)), unit))
    low, dropped = _two_sum(low, lost)
    high, lost = _two_sum(high, product(to_double(word & ((1 << 32) - 1)), unit))
    low, dropped_too = _two_sum(low, lost)
    high, low = _two_sum(high, low)
    return high, low, slop + magnitude(dropped) + magnitude(dropped_too)


def quotient(total: Estimate, total_weight: Estimate, single: bool) -> Lane:
    """Correctly rounded to float32 if `single`, else to float64. NaN if there is no weight, or it is too close to call.

    The error that is really made is tracked, so exact ties are decided too.
    """
    high, low, slop = total
    weight, weight_low, weight_slop = total_weight
    head = high / weight
    remainder, lost = _two_sum(fma(0.0 - head, weight, high), low)
    excess = product(head, weight_low)
    remainder, lost_again = _two_sum(remainder, 0.0 - excess)
    tail = remainder / weight
    slop = slop + magnitude(lost) + magnitude(lost_again) + magnitude(fma(0.0 - tail, weight, remainder))
    slop = slop + magnitude(excess) * 2.0**-50 + magnitude(product(tail, weight_low)) + magnitude(head) * weight_slop
    error = where(slop > 0, 4 * slop / weight + magnitude(tail) * 2.0**-50, 0.0)
    if single:
        error = error + where((slop > 0) | (tail != 0), product(magnitude(head), 2.0**-50), 0.0)
    below, above = head + (tail - error), head + (tail + error)
    if single:
        below, above = to_double(to_single(below)), to_double(to_single(above))
    # The error terms are exact only well clear of underflow.
    tiny = (high != 0) & ((magnitude(high) < 2.0**-700) | (magnitude(head) < 2.0**-700))
    return where(tiny, np.nan, where(below == above, above + 0.0, np.nan))


def rescaling(squared_length: float) -> float:
    """A power of two, which changes no digit of a row, that brings its squares into range."""
    if 2.0**-600 < squared_length < 2.0**600:
        return 1.0
    return 2.0**700 if squared_length < 1 else 2.0**-700


def gain(nearest: float, distance: float, weight: float, ticks: float) -> np.int64:
    """The ticks of potential that a row would lose to a seed at this squared distance."""
    return np.int64(max(nearest - distance, 0.0) * weight * ticks)
