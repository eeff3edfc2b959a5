"""Extending shortest paths by one edge."""

import numpy as np

from gpukm_kernels.cpu.compiler import Array, kernel
from gpukm_kernels.cpu.memory import load_until, store_until
from gpukm_kernels.cpu.vector import bits, lesser

_LANES = 32


@kernel
def extend(starts: Array, ends: Array, lengths: Array, known: Array, rows: Array, out: Array) -> bool:
    """Lower out[rows] to the least of known[end] + length over each row's edges, which are in CSR form.

    `out` may be `known`. Returns whether anything changed.
    """
    width, changes = out.shape[1], 0
    for row in rows:
        for at in range(0, width, _LANES):
            before = best = load_until(out, row * width + at, row * width + width, _LANES)
            for edge in range(starts[row], starts[row + 1]):
                start = np.int64(ends[edge]) * width
                best = lesser(best, load_until(known, start + at, start + width, _LANES) + lengths[edge])
            changes |= bits(best < before)
            store_until(out, row * width + at, row * width + width, best)
    return changes != 0
