"""The rows and memberships that go into products of matrices."""

import numpy as np

from gpukm_kernels.cpu.compiler import Array, kernel
from gpukm_kernels.cpu.memory import load_until, store_until
from gpukm_kernels.cpu.reference import columns
from gpukm_kernels.cpu.shared import fuzzy
from gpukm_kernels.cpu.vector import cast, iota, least, lesser, splat, total, where
from gpukm_kernels.scalar.exact import PARTS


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
        out[i, k] = total(sums)
        squares[i, 0] = least(nearest)
    for i in range(n):  # Apart, so that one row's power need not wait for another's.
        factor = total(fuzzy.scale(splat(out[i, k], 1), m, pulling)) * (weights[i] if len(weights) else 1.0)
        for j in range(0, k, PARTS):
            start = i * (k + 1)
            store_until(out, start + j, start + k, columns(out, i, j) * factor)
        out[i, k] = squares[i, 0] * out[i, k] * factor
