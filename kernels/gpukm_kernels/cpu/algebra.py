"""The rows and memberships that go into products of matrices."""

import numpy as np

from gpukm_kernels.cpu.compiler import Array, kernel
from gpukm_kernels.cpu.memory import load, load_until, store, store_until
from gpukm_kernels.cpu.reference import columns
from gpukm_kernels.cpu.shared import fuzzy
from gpukm_kernels.cpu.vector import cast, greater, iota, least, lesser, splat, total, where
from gpukm_kernels.scalar.exact import PARTS

_FACTORS = 32


@kernel
def centre(rows: Array, origin: Array, out: Array) -> None:
    """out [n][d + 1] = rows − origin, and then a 1."""
    n, d = rows.shape
    for i in range(n):
        start = i * (d + 1)
        for column in range(0, d, PARTS):
            gaps = columns(rows, i, column) - load_until(origin, column, d, PARTS)
            store_until(out, start + column, start + d, cast(gaps, out.dtype))
        out[i, d] = 1


@kernel
def memberships(squares: Array, m: float, pulling: bool, weights: Array, out: Array) -> None:
    """out [n][k + 1] = each row's memberships, from its squared distances. `weights` is empty if all are 1.

    If `pulling`, they are raised to the m-th power and weighted, and the last column is the row's cost.
    """
    n, k = squares.shape
    for i in range(n):
        nearest, sums, start = splat(np.inf, PARTS), splat(0.0, PARTS), i * (k + 1)
        for j in range(0, k, PARTS):
            nearest = lesser(nearest, where(iota(PARTS) < k - j, columns(squares, i, j), np.inf))
        nearest = splat(least(nearest), PARTS)
        for j in range(0, k, PARTS):
            a, share = fuzzy.affinity(columns(squares, i, j), nearest, m, pulling)
            sums += where(iota(PARTS) < k - j, a, 0.0)
            store_until(out, start + j, start + k, share)
        out[i, k] = least(nearest) * total(sums)
        store(squares, i, splat(total(sums), 1))  # Where squares that have been read were.
    for i in range(0, n, _FACTORS):
        factors = fuzzy.scale(greater(load_until(squares, i, n, _FACTORS), 1.0), m, pulling)
        store_until(squares, i, n, factors * load_until(weights, i, n, _FACTORS) if len(weights) else factors)
    for i in range(n):
        factor, end = total(load(squares, i, 1)), (i + 1) * (k + 1)
        for at in range(end - k - 1, end, PARTS):
            store_until(out, at, end, load_until(out, at, end, PARTS) * factor)
