"""Products of tall float64 matrices, and the rows and memberships that go into them."""

import numpy as np
from numba_cuda_mlir import cuda
from numba_cuda_mlir.cuda.experimental import consteval

from gpukm_kernels.cuda.primitives import fma, next_address, product
from gpukm_kernels.cuda.records import F64, PRODUCT_TILE, Factor, Operand
from gpukm_kernels.cuda.threads import fuzzy, part, team, team_count, team_lanes, team_sum, thread
from gpukm_kernels.scalar.exact import PARTS

_SUMS = PRODUCT_TILE * PRODUCT_TILE


def centre(rows: F64, n: int, d: int, origin: F64, out: F64) -> None:
    """out [n][d + 1] = rows − origin, and then a 1."""
    i = team()
    while i < n:
        for column in range(part(), d, PARTS):
            out[i * (d + 1) + column] = rows[i * d + column] - origin[column]
        if part() == 0:
            out[i * (d + 1) + d] = 1.0
        i += team_count()


def multiply(a: Factor, b: Factor, depth: int, slab: int, out: F64) -> None:
    """out [slabs][a.size][b.size] = the products over each `slab` of the `depth` terms.

    A thread keeps a tile in registers. Its columns lie far apart, so that a warp's lie together.
    """
    sums = cuda.local.array(_SUMS, np.float64)
    down, across = (a.size + PRODUCT_TILE - 1) // PRODUCT_TILE, (b.size + PRODUCT_TILE - 1) // PRODUCT_TILE
    j, i, which = thread() % across, thread() // across % down * PRODUCT_TILE, thread() // across // down
    at, stop = which * slab, min(depth, (which + 1) * slab)
    if at < depth:
        for e in consteval(range(_SUMS)):
            sums[e] = 0.0
        while at < stop:
            for r in consteval(range(PRODUCT_TILE)):
                left = a.values[at * a.term_step + min(i + r, a.size - 1) * a.step]
                for e in consteval(range(PRODUCT_TILE)):
                    right = b.values[at * b.term_step + min(j + e * across, b.size - 1) * b.step]
                    sums[r * PRODUCT_TILE + e] = fma(left, right, sums[r * PRODUCT_TILE + e])
            at = next_address(at, 1)
        for r in consteval(range(PRODUCT_TILE)):
            for e in consteval(range(PRODUCT_TILE)):
                if (i + r < a.size) & (j + e * across < b.size):
                    out[(which * a.size + i + r) * b.size + j + e * across] = sums[r * PRODUCT_TILE + e]


def memberships(squares: F64, n: int, k: int, m: float, pulling: int, weights: Operand, out: F64) -> None:
    """See `cpu/algebra.py`."""
    i, lanes = team(), team_lanes()
    while i < n:
        least, total = np.inf, 0.0
        for j in range(part(), k, PARTS):
            least = min(least, squares[i * k + j])
        for step in range(3):
            least = min(least, cuda.shfl_xor_sync(lanes, least, 1 << step))
        j = part()
        while j < k:
            a, share = fuzzy.affinity(squares[i * k + j], least, m, pulling != 0)
            out[i * (k + 1) + j] = share
            total, j = total + a, next_address(j, PARTS)
        total = team_sum(total, lanes)
        factor = product(
            fuzzy.scale(total, m, pulling != 0), weights.values[i] if weights.present else weights.constant
        )
        for j in range(part(), k, PARTS):
            out[i * (k + 1) + j] = product(out[i * (k + 1) + j], factor)
        if part() == 0:
            out[i * (k + 1) + k] = product(product(least, total), factor)
        i += team_count()
