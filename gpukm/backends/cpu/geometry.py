"""The frame that any backend codes rows in, and its groups of centres. Neither changes a result."""

import math

import numpy as np

from gpukm.backends.cpu.blocks import convert, counting, padded
from gpukm.sources import Array, Source, Space
from gpukm_kernels.cpu.records import TILE, Frame

FRAME_ROWS = 63
"""The rows that the frame is fitted to. Their median lengthens a typical row by about 1%."""
SHELLS, GROUPS_A_SHELL = 4, 8
"""Many groups are first parted by distance from the middle, which spares a quarter of the work on token embeddings."""


def frame_around(source: Source, space: Space) -> Frame:
    """Centre on the rows' median and scale by their typical spread, neither of which a few sentinels can move."""
    count = source.shape[0]
    rows = convert(source.take(np.arange(0, count, -(-count // FRAME_ROWS))).values, space)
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
    labels, groups = counting(len(centres)), len(centres) // size
    if groups < SHELLS * GROUPS_A_SHELL:
        return _grouped(centres, labels, size)
    # In many dimensions the inner centres are near every row and drift little, and the outer ones are the opposite.
    points = _centred(centres)
    labels = labels[np.argsort(np.einsum("ij,ij->i", points, points))]
    shells = np.split(labels, [groups * shell // SHELLS * size for shell in range(1, SHELLS)])
    return np.concatenate([_grouped(centres, shell, size) for shell in shells])


def _centred(centres: Array) -> Array:
    points = centres - centres.mean(axis=0)
    return points / (np.abs(points).max() or 1)


def _grouped(centres: Array, labels: Array, size: int) -> Array:
    """Order centres so that each run of `size` lies close together, by cutting across the widest direction."""
    if len(labels) <= size:
        return labels
    # No BLAS here: its idle threads would spin on the cores that the next pass needs.
    points = _centred(centres[labels])
    along = np.einsum("ij,j->i", points, points[np.einsum("ij,ij->i", points, points).argmax()])
    along = np.einsum("ij,j->i", points, np.einsum("ij,i->j", points, along))
    labels = labels[np.argsort(along)]
    half = padded(len(labels), size) // size // 2 * size
    return np.concatenate([_grouped(centres, labels[:half], size), _grouped(centres, labels[half:], size)])
