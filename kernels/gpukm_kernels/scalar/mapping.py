"""The per-column map that scales a table: perhaps a logarithm, an affine step, and clipping."""

from gpukm_kernels.scalar.elementary import log1p
from gpukm_kernels.scalar.primitives import Lane, greater, lesser, magnitude, where

LOGGED, OFFSET, SPREAD, LOW, HIGH, FIELDS = range(6)
"""The rows of a map's table, which is float64 [FIELDS][d]."""


def logarithm(value: Lane, logged: Lane) -> Lane:
    """Where `logged` is not 0, ln(1 + value). It is mirrored for the negative values that new rows may bring."""
    size = log1p(magnitude(value))
    return where(logged > 0.0, where(value < 0.0, 0.0 - size, size), value)


def affine(value: Lane, offset: Lane, spread: Lane, low: Lane, high: Lane) -> Lane:
    """A value that is not finite becomes NaN, so that clipping cannot hide it."""
    return lesser(high, greater(low, (value - offset) / spread + (value - value)))
