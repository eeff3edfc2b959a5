"""Logarithms and powers in float64, good to a few ulps and with the same bits on every processor."""

import numpy as np

from gpukm_kernels.scalar.primitives import Lane, double_bits, double_of, fma, greater, product, to_double, where

_ROOT_HALF = int(np.sqrt(0.5).view(np.int64))
_LN2, _LN2_REST = 0.6931471805599453, 2.3190468138462996e-17
_ROUNDER = 1.5 * 2**52
"""Adding this leaves the nearest integer in a float64's low bits."""


def log(x: Lane) -> Lane:
    """For a normal, positive x = m·2ᵉ with m near 1, by the series ln m = 2·(s + s³/3 + ...), s = (m − 1)/(m + 1)."""
    exponent = double_bits(x) - _ROOT_HALF >> 52
    m = double_of(double_bits(x) - (exponent << 52))
    s = (m - 1.0) / (m + 1.0)
    square = product(s, s)
    series = fma(square, 2 / 21, 2 / 19)
    for step in range(9):
        series = fma(series, square, 2 / (17 - 2 * step))
    return fma(to_double(exponent), _LN2, product(series, s))


def log1p(x: Lane) -> Lane:
    """ln(1 + x), for x of at least 0."""
    rounded = x + 1.0
    return log(rounded) + (x - (rounded - 1.0)) / rounded


def exp(y: Lane) -> Lane:
    """Infinite above 709, and no less than e⁻⁷⁰⁰."""
    clamped = greater(y, -700.0)
    shifted = fma(clamped, 1 / _LN2, _ROUNDER)
    halvings = _ROUNDER - shifted
    rest = fma(halvings, _LN2_REST, fma(halvings, _LN2, clamped))
    coefficient = 1 / 479001600
    series = fma(rest, coefficient / 13, coefficient)
    for step in range(12):
        coefficient = coefficient * (12 - step)
        series = fma(series, rest, coefficient)
    return where(y > 709.0, np.inf, double_of(double_bits(series) + (double_bits(shifted) << 52)))


def power(x: Lane, p: float) -> Lane:
    """xᵖ, for x of at least 0 and p above 0."""
    if p > 16 or p != int(p):
        return where(x > 0.0, exp(product(log(x), p)), x)
    result = x
    for _ in range(int(p) - 1):
        result = product(result, x)
    return result
