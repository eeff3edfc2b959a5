"""Passes whose work is products of matrices, in chunks that depend on neither the threads nor the source."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import threadpoolctl

from gpukm import checks, resources
from gpukm.backends.seam import Backend
from gpukm.sources import PLAIN, Array, Block, Source

ROWS_A_COLUMN, MOST_VALUES = 8, 1 << 22
"""So many rows hide the cost of adding a wide product to its total, if they hold no more than so many values."""
ROUND_VALUES = 1 << 23
"""The results that may wait to be taken in order."""
_limiting = threading.RLock()
_blas = functools.cache(lambda: threadpoolctl.ThreadpoolController().select(user_api="blas"))


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Beside gpukm's own threads, or for small products, after which idle BLAS threads would spin on its cores."""
    with _limiting, _blas().limit(limits=1):
        yield


def each_chunk(
    backend: Backend, source: Source, width: int, function: Callable[[Block, Array], Array]
) -> Iterator[tuple[Block, Array]]:
    """function(block, converted rows), in order. It may hold `width` values for each row, and ends on the host.

    A result that is not finite has its rows checked.
    """

    def visit(block: Block) -> tuple[Block, Array]:
        values = backend.own(block.values if source.on_device else np.asarray(block.values))
        result = function(block, backend.convert(values, PLAIN))
        if not np.isfinite(result).all():
            checks.largest_in(block._replace(values=np.asarray(values)))
        return block, result

    room = resources.memory_bound() // (32 * backend.threads)
    size = max(1, min(max(backend.chunk_values, min(ROWS_A_COLUMN * width * width, MOST_VALUES)), room) // width)
    blocks = source.blocks(size)
    step = backend.threads * max(1, min(ROUND_VALUES, room) // (max(size, width) * width))
    for start in range(0, len(blocks), step):
        if len(blocks) == 1:
            yield visit(blocks[0])
            continue
        with one_blas_thread():
            results = backend.each(visit, blocks[start : start + step])
        yield from results


def summed(backend: Backend, source: Source, width: int, function: Callable[[Block, Array], Array]) -> Array:
    results = (result for _, result in each_chunk(backend, source, width, function))
    total = next(results).astype(np.float64)
    for result in results:
        total += result
    if not np.isfinite(total).all():
        raise ValueError("the sum of squared distances overflows float64: scale the data or the weights down")
    return total


def stacked(
    backend: Backend, source: Source, count: int, dtype: Any, function: Callable[[Block, Array], Array]
) -> Array:
    """The first `count` columns of the results for each row."""
    resources.check_room(
        source.shape[0] * count * np.dtype(dtype).itemsize,
        f"{source.shape[0]:,} x {count:,} results",
        "Pass a part of the rows at a time",
    )
    out = np.empty((source.shape[0], count), dtype)

    def fill(block: Block, rows: Array) -> Array:
        out[block.start : block.stop] = found = function(block, rows)[:, :count]
        return np.array([found.min(), found.max()])

    for _ in each_chunk(backend, source, source.shape[1] + count, fill):
        pass
    return out
