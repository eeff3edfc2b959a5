"""Exact sums: integer words that cover the terms' exponents, so that no order of adding can change a bit."""

import functools
import math
import queue
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from gpukm.sources import Array

LOWEST_UNIT, HIGHEST_UNIT = -1074, 970
"""The exponents of the finest and coarsest word for which float64 has a splitter."""
USUAL_WORDS = 3
"""The words in a sum that a backend's plan leaves room for. Data with a wide range of exponents needs more."""
_COPIES_BYTES = 64 << 20
"""Threads add into copies of their own, up to this much in all. Past it, adding is too small a part to matter."""


class Grid(NamedTuple):
    """Word w of a sum counts units of 2 ** units[w]."""

    units: tuple[int, ...]
    bits: int
    splitters: Array
    """1.5·2⁵² units of each word: adding and subtracting one rounds a float64 to those units."""

    def value(self, words: Array) -> Fraction:
        lowest = self.units[0]
        count = sum(word << unit - lowest for word, unit in zip(words.tolist(), self.units, strict=True) if word)
        return Fraction(count, 1 << -lowest) if lowest < 0 else Fraction(count << lowest)

    def floats(self, words: Array) -> Array:
        """Sums [k, words] of non-negative terms, within a few ulps and the same on every machine."""
        return (words * (self.splitters / (1.5 * 2**52)))[:, ::-1].cumsum(axis=1)[:, -1].copy()


@functools.lru_cache(maxsize=64)
def covering(lowest: int, highest: int, n: int) -> Grid:
    """The grid for up to n terms that are multiples of 2 ** lowest, and below 2 ** highest."""
    bits = min(51, 62 - n.bit_length())
    units = tuple(min(unit, HIGHEST_UNIT) for unit in range(max(lowest, LOWEST_UNIT), highest, bits))
    return Grid(units, bits, np.array([math.ldexp(1.5, 52 + unit) for unit in units]))


def rounded(value: Fraction, single: bool) -> float:
    """The nearest float64 to a value, or the nearest float32 if `single`, ties to even."""
    nearest = float(value)
    if not single:
        return nearest
    if nearest != value and not np.float64(nearest).view(np.int64) & 1:
        # Rounding to odd first keeps the second rounding from meeting a tie that the value does not have.
        nearest = math.nextafter(nearest, math.inf if value > nearest else -math.inf)
    return float(np.float32(nearest))


def _absorb(words: Array, others: Array) -> None:
    words += others
    others.fill(0)


class Tally:
    """An int64 array that several threads add into."""

    def __init__(
        self, zeros: Callable[..., Array], shape: tuple[int, ...], threads: int, absorb: Callable[..., None] = _absorb
    ) -> None:
        self._absorb = absorb
        self.copies, size = max(1, min(threads, _COPIES_BYTES // (8 * math.prod(shape)))), shape[0]
        self.stack = zeros((self.copies * size, *shape[1:]), np.int64)
        """The copies, end to end."""
        self._copies = [self.stack[first : first + size] for first in range(0, self.copies * size, size)]
        self._free: queue.SimpleQueue[Array] = queue.SimpleQueue()
        for copy in self._copies:
            self._free.put(copy)

    def add[T](self, adder: Callable[..., T], *args: Any) -> T:
        """Call adder(*args, words) with words that no other thread is adding into."""
        words = self._free.get()
        try:
            return adder(*args, words)
        finally:
            self._free.put(words)

    def total(self) -> Array:
        """The words so far, which the next `add` may change."""
        first, *others = self._copies
        for other in others:
            self._absorb(first, other)
        return first
