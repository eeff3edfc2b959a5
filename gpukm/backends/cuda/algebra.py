"""Products of matrices, by a kernel of gpukm's own, so that no cuBLAS need be installed."""

import numpy as np

from gpukm.backends.cuda import arrays
from gpukm.backends.cuda.arrays import DeviceArray
from gpukm.backends.cuda.device import covering
from gpukm.sources import Array
from gpukm_kernels.cuda.records import PRODUCT_TILE, Factor

THREADS_WANTED, SHORTEST_SLAB = 1 << 16, 128
"""A small product of many terms is cut into slabs of them, which the host adds, to make this many threads."""


def multiply(a: DeviceArray, b: DeviceArray) -> Array:
    """Of float64 matrices with any strides. The result is on the host."""
    (n, depth), m = a.shape, b.shape[1]
    tiles = -(-n // PRODUCT_TILE) * -(-m // PRODUCT_TILE)
    slab = max(SHORTEST_SLAB, -(-depth // max(1, THREADS_WANTED // tiles)))
    out = arrays.empty(a.device, (-(-depth // slab), n, m), np.float64)
    left, right = Factor(a, n, a.strides[0] // 8, a.strides[1] // 8), Factor(b, m, b.strides[1] // 8, b.strides[0] // 8)
    a.device.launch("multiply", covering(len(out) * tiles), left, right, depth, slab, out)
    with np.errstate(all="ignore"):
        return np.asarray(out).sum(axis=0)
