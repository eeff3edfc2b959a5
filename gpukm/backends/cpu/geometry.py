"""The frame that any backend codes rows in, and its groups of centres. Neither changes a result."""

import math

import numpy as np

from gpukm.backends.cpu.blocks import convert, counting, padded
from gpukm.sources import Array, Source, Space
from gpukm_kernels.cpu import grouping
from gpukm_kernels.cpu.records import TILE, Frame

FRAME_ROWS, FRAME_SHARE = 63, 32
"""The rows that the frame is fitted to, whose median lengthens a typical row by about 1%. Small data gives fewer: one
in so many."""
FARTHEST, CACHED_VALUES = 2.0**40, 1 << 15
SHELLS, GROUPS_A_SHELL, SHELL_COLUMNS = 4, 8, 8
"""Many groups are first parted by distance from the middle, which spares a quarter of the work on token embeddings."""


def frame_around(source: Source, space: Space) -> Frame:
    """Centre on the rows' median and scale by their typical spread, neither of which a few sentinels can move."""
    count = source.shape[0]
    wanted = min(FRAME_ROWS, max(FRAME_ROWS // 4, count // FRAME_SHARE))
    rows = convert(source.take(np.arange(0, count, -(-count // wanted))).values, space)
    n, d = rows.shape
    origin = np.zeros(padded(d, TILE))
    origin[:d] = np.sort(rows, axis=0)[n // 2]
    with np.errstate(all="ignore"):  # Values that are not finite are refused as soon as they are coded.
        spreads = np.sort(np.abs(rows - origin[:d]).max(axis=1))
    exponent = math.frexp(spreads[n // 2] or spreads[-1])[1]
    return Frame(origin, 2.0 ** -max(exponent, -400))


def group_size(k: int, smallest: int, most_groups: int) -> int:
    """The least of `smallest` times a power of two that makes no more than so many groups."""
    return smallest << (-(-k // (smallest * most_groups)) - 1).bit_length()


def slot_order(centres: Array, size: int) -> Array:
    """Order the centres for groups of `size`, whose shared bound should be nearly as good as one for each centre."""
    (k, d), labels = centres.shape, counting(len(centres))
    if k <= size:
        return labels
    groups, points = -(-k // size), np.zeros((k, padded(d, TILE)), np.float32)
    unit = np.abs(centres[:: -(-k // FRAME_ROWS)] - centres[0]).max() or 1
    with np.errstate(over="ignore"):
        for first in range(0, k, step := -(-CACHED_VALUES // d)):
            points[first : first + step, :d] = ((centres[first : first + step] - centres[0]) / unit).clip(
                -FARTHEST, FARTHEST
            )
    cuts = np.array([0, groups])
    if groups >= SHELLS * GROUPS_A_SHELL and d > SHELL_COLUMNS:
        # In many dimensions the inner centres are near every row and drift little, and the outer ones are the opposite.
        points -= points.mean(axis=0)
        labels, cuts = (
            labels[np.argsort(np.einsum("ij,ij->i", points, points))],
            groups * np.arange(SHELLS + 1) // SHELLS,
        )
    scratch, along = np.empty((4, points.shape[1]), np.float32), np.empty(k, np.float32)
    while len(cuts) <= groups:  # Each run of groups is cut in two, across its widest direction.
        edges = np.minimum(cuts * size, k)
        grouping.project(points, labels, edges, scratch, along)
        labels = labels[np.lexsort((along, np.arange(len(cuts) - 1).repeat(np.diff(edges))))]
        cuts = np.union1d(cuts, (cuts[:-1] + cuts[1:]) // 2)
    return labels
