"""What the machine can do at best, and how much of that a fit uses."""

import functools
import timeit
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numba
import numpy as np

from gpukm import resources
from gpukm.backends.cpu import codes, index
from gpukm_kernels.cpu.memory import load
from gpukm_kernels.cpu.records import TILE, Frame
from gpukm_kernels.cpu.tile import ROWS, batch_scores
from gpukm_kernels.cpu.vector import total

READS_OF_X = 3
"""To code it, to form the first sums and to count the SSE."""


@numba.njit(nogil=True)
def _multiply(rows, book, items, repeats):
    scores = batch_scores(rows, items, 0, book, 0)
    for repeat in range(1, repeats):
        scores += batch_scores(rows, items, repeat & 1, book, 0)
    return total(scores)


@numba.njit(nogil=True)
def _read(words):
    sums = load(words, 0, 32)
    for i in range(32, len(words), 32):
        sums += load(words, i, 32)
    return total(sums)


def _best_time(function, arguments):
    with ThreadPoolExecutor(len(arguments)) as pool:
        return min(timeit.repeat(lambda: list(pool.map(function, arguments)), number=1, repeat=7))


@functools.cache
def products_a_second():
    """int16 multiply-adds on all threads, from the level-1 cache, in rows so long that nothing else counts."""
    d, repeats, threads = 640, 200_000, resources.thread_count()
    centres = np.random.default_rng(0).standard_normal((TILE, d))
    book = codes.Book(centres, Frame(np.zeros(d), 1.0), most_groups=1)
    book.aim(centres)
    rows, items = codes.empty_codes(TILE, d), np.arange(TILE, dtype=np.int32)
    for field in rows:
        field.fill(1)
    seconds = _best_time(lambda _: _multiply(rows, book.codebook, items, repeats), range(threads))
    return threads * repeats * ROWS * TILE * d / seconds


@functools.cache
def bytes_a_second():
    """Reading a gigabyte on all threads."""
    parts = [np.ones((1 << 22) // resources.thread_count() * 32, np.int64) for _ in range(resources.thread_count())]
    return sum(part.nbytes for part in parts) / _best_time(_read, parts)


def least_seconds(fit, rows):
    """The time that a fit's products alone would take at the ceiling, and that its traffic with memory would."""
    screen, passes = index.screen, []

    def counted(coded, book, slack, bounds, work, n, fresh):
        doubts, movers, scored = screen(coded, book, slack, bounds, work, n, fresh)
        products = scored * min(len(book.labels), 1 << book.group_bits) * rows.shape[1]
        code_bytes = min(n, scored) * sum(field[0].nbytes for field in coded)
        passes.append((products, code_bytes + 2 * sum(field.nbytes for field in bounds) + movers * rows[0].nbytes))
        return doubts, movers, scored

    with mock.patch.object(index, "screen", counted):
        fit()
    products, traffic = map(sum, zip(*passes, strict=True))
    return products / products_a_second(), (traffic + READS_OF_X * rows.nbytes) / bytes_a_second()
