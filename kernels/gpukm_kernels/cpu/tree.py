"""A k-d tree, whose nodes are cut across the middle of their widest column. A leaf's rows fit one vector."""

from typing import NamedTuple

import numpy as np

from gpukm_kernels.cpu.compiler import Array, inline, kernel
from gpukm_kernels.cpu.memory import load, store_until
from gpukm_kernels.cpu.vector import greater, greatest, iota, least, lesser, splat, where
from gpukm_kernels.scalar.metrics import MAGNITUDE, SQUARE

LEAF = 32
START, STOP, CHILD, NODE_FIELDS = range(4)
"""A node's rows, and the first of its two adjacent children, or 0 in a leaf."""
_MARGIN = 2.0**-40
"""Covers the different order in which a pair's own terms are added."""
_LANES = 8


class Tree(NamedTuple):
    columns: Array
    """float64 [d][rows + LEAF], in the order of the leaves."""
    order: Array
    """int64 [rows]: the number that each had."""
    nodes: Array
    """int64 [nodes][NODE_FIELDS]."""
    boxes: Array
    """float64 [nodes][2][d]: the least and greatest values."""


@inline
def _place(tree: Tree, node: int, start: int, stop: int, column: int, values: Array, offset: int) -> None:
    """Take a node's values in one column from values[offset + start:offset + stop], and note their ends."""
    low, high, first = splat(np.inf, _LANES), splat(-np.inf, _LANES), column * tree.columns.shape[1]
    for at in range(start, stop, _LANES):
        found, live = load(values, offset + at, _LANES), iota(_LANES) < stop - at
        low, high = lesser(low, where(live, found, np.inf)), greater(high, where(live, found, -np.inf))
        store_until(tree.columns, first + at, first + stop, found)
    tree.boxes[node, 0, column], tree.boxes[node, 1, column] = least(low), greatest(high)
    tree.nodes[node, START], tree.nodes[node, STOP], tree.nodes[node, CHILD] = start, stop, 0


@kernel
def grow(tree: Tree, root: int, start: int, stop: int, most: int, places: Array, spare: Array) -> int:
    """Make a tree of rows start to stop, with up to `most` in a leaf, in the nodes from `root`. Returns their end.

    Children come after their parents. `places` is uint32 [rows] and `spare` float64 [rows + LEAF], as scratch.
    """
    columns, numbers, node, end = tree.columns, spare.view(np.int64), root, root + 1
    for column in range(len(columns)):
        _place(tree, root, start, stop, column, columns, column * columns.shape[1])
    while node < end:
        start, stop, box, widest = tree.nodes[node, START], tree.nodes[node, STOP], tree.boxes[node], 0
        node += 1
        if stop - start <= most:
            continue
        for column in range(len(columns)):
            if box[1, column] - box[0, column] > box[1, widest] - box[0, widest]:
                widest = column
        low, high = box[0, widest], box[1, widest]
        cut, front, back = low + (high - low) / 2, start, stop - 1
        cut, rows = cut if cut < high else low, range(np.uint64(start), np.uint64(stop))
        for at in rows:
            is_low = np.int64(columns[widest, at] <= cut)
            places[at] = back + ((front - back) & -is_low)
            front, back = front + is_low, back - 1 + is_low
        middle = front if front < stop else (start + stop) // 2  # Copies of one row.
        for column in range(len(columns)):
            values = columns[column]
            for at in rows:
                spare[places[at]] = values[at]
            _place(tree, end, start, middle, column, spare, np.int64(0))
            _place(tree, end + 1, middle, stop, column, spare, np.int64(0))
        for at in rows:
            numbers[places[at]] = tree.order[at]
        for at in rows:
            tree.order[at] = numbers[at]
        tree.nodes[node - 1, CHILD] = end
        end += 2
    return end


@inline
def reach(a: Array, i: int, b: Array, j: int, term: int) -> tuple[float, float]:
    """Bounds on the keys between the rows in boxes a[i] and b[j]."""
    near = far = 0.0
    for column in range(a.shape[2]):
        up, down = b[j, 0, column] - a[i, 1, column], a[i, 0, column] - b[j, 1, column]
        gap, span = max(max(up, down), 0.0), -min(up, down)
        if term == SQUARE:
            near, far = near + gap * gap, far + span * span
        elif term == MAGNITUDE:
            near, far = near + gap, far + span
        else:
            near, far = max(near, gap), max(far, span)
    return near * (1 - _MARGIN), far * (1 + _MARGIN)
