"""Fuzzy memberships. They are built from each squared distance's ratio to the row's least, so no power overflows.

With a = ratio^(1/(m − 1)) and S the row's sum of those, a membership is a/S, and its m-th power is a·ratio/Sᵐ.
"""

from gpukm_kernels.scalar.elementary import power
from gpukm_kernels.scalar.primitives import Lane, product, where


def affinity(squared: Lane, least: Lane, m: float, pulling: bool) -> tuple[Lane, Lane]:
    """a, and what `scale` turns into the membership, or if `pulling`, into its m-th power."""
    ratio = where(squared > least, least / squared, 1.0)
    a = power(ratio, 1 / (m - 1))
    return a, product(a, ratio) if pulling else a


def scale(total: Lane, m: float, pulling: bool) -> Lane:
    return power(1.0 / total, m) if pulling else 1.0 / total
