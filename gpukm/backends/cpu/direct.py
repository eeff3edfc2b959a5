"""Reference distances with no screen, from rows to every centre."""

import numpy as np

from gpukm.backends.cpu import blocks
from gpukm.sources import Array
from gpukm_kernels.cpu import pairs
from gpukm_kernels.cpu.records import TILE

WIDE_COLUMNS = 64
"""From here on, a panel of centres outgrows the level-1 cache."""


def all_pairs(rows: Array, centres: Array, roots: Array | None = None) -> Array:
    out = np.empty((len(rows), len(centres))) if roots is None else roots
    if rows.shape[1] >= WIDE_COLUMNS:
        pairs.wide_pairs(
            blocks.frozen(rows),
            blocks.frozen(np.ascontiguousarray(centres, float)),
            roots is not None,
            np.empty(16, out.dtype),
            out,
        )
        return out
    lanes = pairs.LANES if len(centres) > TILE else TILE
    pairs.all_pairs(blocks.frozen(rows), blocks.panels(centres, lanes), roots is not None, out)
    return out
