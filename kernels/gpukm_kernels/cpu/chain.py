"""Linkage on a square matrix of distances, by chains of nearest neighbours (D. Müllner, 2011).

A merge changes a row and a column. Writing the column would miss the cache at every entry, so a row instead catches up
with the merges when it is next read. It does the same arithmetic in the same order, so the matrix stays symmetric.
"""

from typing import NamedTuple

import numpy as np

from gpukm_kernels.cpu.compiler import Array, inline, kernel
from gpukm_kernels.cpu.memory import load, load_until, store_until, trailing_zeros
from gpukm_kernels.cpu.vector import Vec, bits, greater, iota, least, lesser, splat, sqrt, total, where

SINGLE, COMPLETE, AVERAGE, WARD = range(4)
_LANES = 32


class Merges(NamedTuple):
    edges: Array
    """int64 [n − 1][2]: the cluster that ends, and the one that takes it in."""
    sizes: Array
    """float64 [n − 1][2]: theirs before."""
    heights: Array


@inline
def _merged(method: int, to_a: Vec, to_b: Vec, merges: Merges, at: int, size: Vec) -> Vec:
    """From a cluster of this size to the one that merge `at` makes (G. Lance and W. Williams, 1967)."""
    a, b, between = merges.sizes[at, 0], merges.sizes[at, 1], merges.heights[at]
    if method == SINGLE:
        return where(greater(to_a, to_b) < np.inf, lesser(to_a, to_b), np.inf)
    if method == COMPLETE:
        return greater(to_a, to_b)
    if method == AVERAGE:
        return (to_a * a + to_b * b) / (a + b)
    return sqrt(((size + a) * to_a * to_a + (size + b) * to_b * to_b - size * between * between) / (size + (a + b)))


@inline
def _catch_up(matrix: Array, i: int, method: int, sizes: Array, merges: Merges, seen: Array, done: int) -> None:
    row, size = matrix[i], splat(sizes[i], 1)
    for at in range(seen[i], done):
        a, b = np.uint64(merges.edges[at, 0]), np.uint64(merges.edges[at, 1])
        row[a], row[b] = np.inf, total(_merged(method, splat(row[a], 1), splat(row[b], 1), merges, at, size))
    row[i], seen[i] = np.inf, done


@inline
def _nearest(row: Array) -> int:
    """The first of the least."""
    n, best = len(row), splat(np.inf, _LANES)
    for at in range(0, n - _LANES, _LANES):
        best = lesser(best, load(row, at, _LANES))
    last = max(0, n - _LANES)
    lowest = least(lesser(best, where(iota(_LANES) < n, load_until(row, last, n, _LANES), np.inf)))
    for at in range(0, n, _LANES):
        lanes = bits(load_until(row, at, n, _LANES) == lowest)
        if lanes:
            return at + trailing_zeros(lanes)
    return 0


@kernel
def merge(
    matrix: Array, method: int, sizes: Array, seen: Array, chain: Array, merges: Merges, done: int, stop: int
) -> None:
    """Make merges `done` to `stop`. Row i has caught up with seen[i] of them, and chain[n] is the chain's length."""
    n = len(matrix)
    while done < stop:
        if not chain[n]:
            while not sizes[chain[0]]:
                chain[0] = (chain[0] + 1) % n
            chain[n] = 1
        a = chain[chain[n] - 1]
        _catch_up(matrix, a, method, sizes, merges, seen, done)
        b = _nearest(matrix[a])
        if chain[n] == 1 or matrix[a, b] < matrix[a, chain[chain[n] - 2]]:
            chain[chain[n]] = b
            chain[n] += 1
            continue
        b = chain[chain[n] - 2]
        _catch_up(matrix, b, method, sizes, merges, seen, done)
        a, b = min(a, b), max(a, b)
        merges.edges[done, 0], merges.edges[done, 1], merges.heights[done] = a, b, matrix[a, b]
        merges.sizes[done, 0], merges.sizes[done, 1] = sizes[a], sizes[b]
        for at in range(0, n, _LANES):
            to_a, to_b = load_until(matrix[a], at, n, _LANES), load_until(matrix[b], at, n, _LANES)
            store_until(matrix[b], at, n, _merged(method, to_a, to_b, merges, done, load_until(sizes, at, n, _LANES)))
        sizes[a], sizes[b] = 0, sizes[a] + sizes[b]
        done += 1
        seen[b], chain[n] = done, chain[n] - 2
        if not chain[n]:
            chain[0] = 0
