"""Finding the direction in which each run of centres is widest, to cut it there."""

import numpy as np

from gpukm_kernels.cpu.compiler import Array, inline, kernel
from gpukm_kernels.cpu.memory import load, store
from gpukm_kernels.cpu.records import TILE
from gpukm_kernels.cpu.vector import Vec, multiply_add, splat, total


@inline
def _centred(points: Array, label: int, middle: Array, column: int) -> Vec:
    return load(points, label * points.shape[1] + column, TILE) - load(middle, column, TILE)


@inline
def _product(points: Array, label: int, middle: Array, direction: Array) -> float:
    sums = splat(np.float32(0), TILE)
    for column in range(0, len(middle), TILE):
        sums = multiply_add(_centred(points, label, middle, column), load(direction, column, TILE), sums)
    return total(sums)


@inline
def _add(points: Array, label: int, middle: Array, share: float, out: Array) -> None:
    for column in range(0, len(middle), TILE):
        store(out, column, multiply_add(_centred(points, label, middle, column), share, load(out, column, TILE)))


@kernel
def project(points: Array, labels: Array, edges: Array, scratch: Array, out: Array) -> None:
    """out = where each of points[labels] lies along its run, by one power iteration from the run's farthest point.

    `points` is float32 [k][width], padded to TILE, and `scratch` is [4][width].
    """
    nothing, middle, start, direction = scratch[0], scratch[1], scratch[2], scratch[3]
    for run in range(len(edges) - 1):
        members, farthest, reach = labels[edges[run] : edges[run + 1]], 0, np.float32(0)
        for at in range(0, scratch.size, TILE):
            store(scratch, at, splat(np.float32(0), TILE))
        for label in members:
            _add(points, label, nothing, 1 / len(members), middle)
        for label in members:
            squares = splat(np.float32(0), TILE)
            for column in range(0, len(middle), TILE):
                gap = _centred(points, label, middle, column)
                squares = multiply_add(gap, gap, squares)
            if total(squares) >= reach:
                farthest, reach = label, total(squares)
        _add(points, farthest, middle, 1 / np.sqrt(reach) if reach else 0.0, start)
        for label in members:
            _add(points, label, middle, _product(points, label, middle, start) / reach if reach else 0.0, direction)
        for at in range(edges[run], edges[run + 1]):
            out[at] = _product(points, labels[at], middle, direction)
