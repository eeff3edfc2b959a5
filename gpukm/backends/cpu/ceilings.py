"""What this machine's cores and memory can do at best."""

import functools
import timeit
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpukm import pool
from gpukm.backends.cpu import blocks, codes
from gpukm.backends.seam import Effort
from gpukm_kernels.cpu import peaks
from gpukm_kernels.cpu.records import TILE, Frame
from gpukm_kernels.cpu.tile import ROWS


def _best_time(function: Callable[[Any], object], items: Sequence[Any]) -> float:
    return min(timeit.repeat(lambda: pool.each(function, items, len(items)), number=1, repeat=7))


@functools.cache
def ceilings(threads: int) -> Effort:
    """int16 products from the level-1 cache, in rows so long that nothing else counts; and reading a gigabyte."""
    d, repeats = 640, 200_000
    centres = np.random.default_rng(0).standard_normal((TILE, d))
    book, rows = codes.Book(centres, Frame(np.zeros(d), 1.0), most_groups=1), codes.empty_codes(TILE, d)
    book.aim(centres)
    for field in rows:
        field.fill(1)
    multiplying = _best_time(
        lambda _: peaks.multiply(rows, book.codebook, blocks.counting(TILE), repeats), range(threads)
    )
    parts = [np.ones((1 << 22) // threads * 32, np.int64) for _ in range(threads)]
    return Effort(
        threads * repeats * ROWS * TILE * d / multiplying, threads * parts[0].nbytes / _best_time(peaks.read, parts)
    )
