"""Copies that NumPy makes several times more slowly."""

import numpy as np

from gpukm_kernels.compiler import Array, kernel

_BATCH = 64
"""Rows copied together, so that a column-major source is read along its columns."""


@kernel
def copy_rows(source: Array, wanted: Array, out: Array) -> None:
    """out = source[wanted], from a source with any strides."""
    for first in range(0, len(wanted), _BATCH):
        for column in range(source.shape[1]):
            for i in range(np.uint64(first), np.uint64(min(first + _BATCH, len(wanted)))):
                out[i, column] = source[np.uint32(wanted[i]), column]


@kernel
def look_up(table: Array, indices: Array, out: Array) -> None:
    """out = table[indices]."""
    for i in range(len(out)):
        out[i] = table[np.uint32(indices[i])]
