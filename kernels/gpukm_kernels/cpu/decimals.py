"""The usual lines of a table of numbers, straight into rows. It gives up on anything else, which Arrow then reads."""

import numpy as np

from gpukm_kernels.cpu.compiler import Array, inline, kernel
from gpukm_kernels.cpu.vector import fused

SKIPPED, ID, BLANK = -1, -2, -3
"""The roles of a column that is not a feature. A feature's is its place in a row."""
_POWERS: Array = np.array([float(10**power) for power in range(23)])
_ONE, _TEN, _ZERO = np.uint64(1), np.uint64(10), np.uint64(ord("0"))
_LF, _CR, _MINUS, _PLUS, _E = b"\n\r-+e"
_MOST_DIGITS = 19


@inline
def _digits(text: Array, at: np.uint64, number: np.uint64) -> tuple[np.uint64, np.uint64]:
    while np.uint64(text[at]) - _ZERO < _TEN:
        number, at = number * _TEN + (np.uint64(text[at]) - _ZERO), at + _ONE
    return at, number


@inline
def _nearest(number: np.uint64, power: np.int64) -> float:
    """The float64 nearest to number·10^power, or NaN if that takes more than this to tell."""
    if number < np.uint64(1 << 53) and abs(power) <= 22:  # Both are exact, so there is one rounding.
        return np.int64(number) / _POWERS[-power] if power <= 0 else np.int64(number) * _POWERS[power]
    if not -66 <= power <= 0:
        return np.nan
    rest = number & np.uint64(2047 * (number >= np.uint64(1 << 53)))
    high, low = np.float64(number - rest), np.float64(rest)
    while power < 0:
        divisor = _POWERS[min(22, -power)]
        head = high / divisor
        high, low, power = head, (fused(-head, divisor, high) + low) / divisor, power + 22
    error = high * 2.0**-88
    return high + low if high + (low - error) == high + (low + error) else np.nan


@inline
def _number(text: Array, start: np.uint64, decimal: int) -> tuple[np.uint64, float]:
    is_negative = text[start] == _MINUS
    first = start + np.uint64(is_negative)
    at, number = _digits(text, first, np.uint64(0))
    count, power = np.int64(at - first), np.int64(0)
    if text[at] == decimal:
        point = at + _ONE
        at, number = _digits(text, point, number)
        power = -np.int64(at - point)
        count -= power
    is_plain = count > 0
    while count > _MOST_DIGITS and (text[first] == _ZERO or text[first] == decimal):
        count, first = count - (text[first] == _ZERO), first + _ONE
    if text[at] | 32 == _E:
        sign = text[at + _ONE]
        first = at + _ONE + np.uint64(sign in (_MINUS, _PLUS))
        at, exponent = _digits(text, first, np.uint64(0))
        is_plain &= 0 < at - first < 4
        power += -np.int64(exponent) if sign == _MINUS else np.int64(exponent)
    return at, _nearest(number, power) * (1 - 2 * is_negative) if is_plain and count <= _MOST_DIGITS else np.nan


@kernel
def parse(text: Array, delimiter: int, decimal: int, roles: Array, out: Array, ids: Array, ends: Array) -> bool:
    """Read len(out) lines of uint8 text, which has no quote and ends with the last of them. Returns whether it could.

    float64 `out` gets the features, uint8 `ids` the ids end to end, and int32 ends[i + 1] the end of row i's.
    """
    at, length = np.uint64(0), 0
    for i in range(len(out)):
        for column in range(len(roles)):
            role = roles[column]
            if role >= 0:
                at, value = _number(text, at, decimal)
                if value != value:
                    return False
                out[i, np.uint64(role)] = value
            while role in (SKIPPED, ID) and text[at] != delimiter and text[at] != _LF and text[at] != _CR:
                if role == ID:
                    ids[length], length = text[at], length + 1
                at += _ONE
            if column == len(roles) - 1:
                at += np.uint64(text[at] == _CR)
            if text[at] != (_LF if column == len(roles) - 1 else delimiter):
                return False
            at += _ONE
        ends[i + 1] = length
    return True
