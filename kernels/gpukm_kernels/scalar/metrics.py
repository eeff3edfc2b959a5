"""Distances between rows, as a term for each column and an ending. `docs/distances.md` derives the error bounds."""

from typing import NamedTuple

import numpy as np

from gpukm_kernels.scalar.elementary import power
from gpukm_kernels.scalar.primitives import Lane, greater, magnitude, multiply_add, product, sqrt, where

PRODUCT, SQUARE, MAGNITUDE, GREATEST, UNEQUAL, POWER = range(6)
"""The terms. PRODUCT stands for the expansion ‖x‖² + ‖y‖² − 2x·y."""
ROOT, QUOTIENT, JACCARD, WEIGHED = range(4)
"""The endings. For WEIGHED, each row comes with a last column, which takes the place of its squared length."""
AS_GIVEN, DIRECTION, CENTRED_DIRECTION, PRESENCE = range(4)
"""The forms in which rows are compared. All but the first have one more column, which is 1 in a row with no direction.
That puts such a row at a right angle to every row that has one."""
RUN = 64
"""Terms are added in runs of this many, and then the runs are added, which keeps the rounding of wide rows small."""

_ONE = np.float32(1)


class Formula(NamedTuple):
    term: int
    ending: int
    parameter: float
    """What QUOTIENT divides by, or the POWER."""
    share: float
    floor: float
    """A total below `share` times the rows' squared lengths, plus this, is measured again by the reference distance."""


def add_product(total: Lane, x: Lane, y: Lane) -> Lane:
    return multiply_add(x, y, total)


def add_square(total: Lane, x: Lane, y: Lane) -> Lane:
    return multiply_add(x - y, x - y, total)


def add_magnitude(total: Lane, x: Lane, y: Lane) -> Lane:
    return total + magnitude(x - y)


def keep_greatest(total: Lane, x: Lane, y: Lane) -> Lane:
    return greater(total, magnitude(x - y))


def count_unequal(total: Lane, x: Lane, y: Lane) -> Lane:
    return where(x == y, total, total + _ONE)


def add_power(total: Lane, x: Lane, y: Lane, greatest: Lane, p: float) -> Lane:
    """Gaps count as shares of the pair's greatest, so that no power overflows or vanishes."""
    return total + power(magnitude(x - y) / greatest, p)


def minkowski(total: Lane, greatest: Lane, p: float) -> Lane:
    return where(greatest > 0.0, product(greatest, power(total, 1 / p)), greatest)


def finish(total: Lane, norms: Lane, ending: int, divisor: Lane) -> Lane:
    """`norms` is the sum of the two rows' squared lengths."""
    if ending == ROOT:
        return sqrt(total)
    if ending == JACCARD:
        return where(total > 0, (total + total) / (total + norms), total)
    if ending == WEIGHED:
        return total / norms
    return total if divisor == 1 else total / divisor


def is_sure(total: Lane, norms: Lane, share: Lane, floor: Lane) -> Lane:
    """Whether a squared distance is clear of cancellation and underflow."""
    return total >= multiply_add(norms, share, floor)
