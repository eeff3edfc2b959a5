"""DBSCAN's steps, on the trees of `tree.py`. Arrays with an entry for each row are in the order of the leaves."""

from typing import NamedTuple

import numpy as np

from gpukm_kernels.cpu.compiler import Array, inline, kernel
from gpukm_kernels.cpu.forest import root_of, unite
from gpukm_kernels.cpu.memory import load, load_until, store_until, trailing_zeros
from gpukm_kernels.cpu.pairs import keys_to
from gpukm_kernels.cpu.tree import CHILD, LEAF, START, STOP, Tree, reach
from gpukm_kernels.cpu.vector import bits, greater, where

NO_CORE, SPLIT = -2, -1
"""A node has no core row, or has some in different sets. Otherwise one of them stands for all."""
_SETTLE = -1


class Radius(NamedTuple):
    term: int
    limit: float
    """The greatest key of a neighbour."""


@inline
def _lanes(count: int) -> int:
    return (1 << count) - 1


@kernel
def gather(
    asking: Tree,
    leaves: Array,
    tree: Tree,
    roots: Array,
    radius: Radius,
    values: Array,
    adding: bool,
    enough: float,
    stack: Array,
    out: Array,
) -> None:
    """For the rows of these leaves, add their neighbours' values to `out`, or else raise it to the greatest of them.

    A row that has `enough` may get no more. When the tree is asked about itself, each leaf is tried first.
    """
    width, is_self = asking.columns.shape[1], asking.columns.ctypes.data == tree.columns.ctypes.data
    for leaf in leaves:
        first, last = asking.nodes[leaf, START], asking.nodes[leaf, STOP]
        found, live, depth = load_until(out, first, last, LEAF), _lanes(last - first), len(roots)
        for at in range(depth):
            stack[at] = roots[at]
        stack[depth] = ~leaf
        depth += is_self
        while depth and bits(found < enough) & live:
            depth -= 1
            node = stack[depth]
            if node < 0:
                node = ~node
            elif (is_self and node == leaf) or reach(asking.boxes, leaf, tree.boxes, node, radius.term)[
                0
            ] > radius.limit:
                continue
            child = tree.nodes[node, CHILD]
            if child:
                later = np.int64(first < tree.nodes[child, STOP])
                stack[depth], stack[depth + 1] = child + later, child + 1 - later
                depth += 2
                continue
            for j in range(tree.nodes[node, START], tree.nodes[node, STOP]):
                if values[j]:
                    close = keys_to(tree.columns.T, j, asking.columns, first, width, radius.term) <= radius.limit
                    found = where(close, found + values[j] if adding else greater(found, values[j]), found)
        store_until(out, first, last, found)


@inline
def _join_leaves(tree: Tree, a: int, b: int, radius: Radius, core: Array, parents: Array, solid: Array) -> None:
    first, start = tree.nodes[a, START], tree.nodes[b, START]
    cores = bits(load(core, first, LEAF) != 0) & _lanes(tree.nodes[a, STOP] - first)
    for j in range(start, tree.nodes[b, STOP]):
        if not core[j]:
            continue
        keys = keys_to(tree.columns.T, j, tree.columns, first, tree.columns.shape[1], radius.term)
        lanes, root = bits(keys <= radius.limit) & cores & (_lanes(j - start) if a == b else -1), j
        if lanes and solid[a] >= 0:
            unite(parents, solid[a], j)
            if solid[b] >= 0:
                return
            continue
        while lanes:
            i = first + trailing_zeros(lanes)
            others = bits(load_until(parents, first, tree.nodes[a, STOP], LEAF) != parents[i])
            parents[j] = parents[i] = root = unite(parents, i, root)
            lanes &= others


@inline
def _settle(tree: Tree, node: int, core: Array, parents: Array, solid: Array) -> None:
    child, verdict = tree.nodes[node, CHILD], NO_CORE
    for at in range(child, child + 2) if child else range(tree.nodes[node, START], tree.nodes[node, STOP]):
        member = solid[at] if child else at if core[at] else NO_CORE
        if member >= 0:
            member = root_of(parents, member)
        if member != NO_CORE:
            verdict = member if verdict in (NO_CORE, member) else SPLIT
    solid[node] = verdict


@kernel
def connect(
    tree: Tree, radius: Radius, core: Array, parents: Array, solid: Array, stack: Array, depth: int, steps: int
) -> int:
    """Unite neighbouring core rows, for up to so many steps. Returns the depth that is left.

    `stack` [·][2] has pairs of nodes whose rows are to meet. A node meets itself before any other, and is then settled
    in `solid`, so that two nodes which are known to be one set are passed over whole.
    """
    for _ in range(steps):
        if not depth:
            break
        depth -= 1
        a, b = stack[depth, 0], stack[depth, 1]
        child = tree.nodes[a, CHILD]
        if b == _SETTLE:
            _settle(tree, a, core, parents, solid)
            continue
        if a == b:
            stack[depth, 1], solid[a] = _SETTLE, SPLIT
            depth += 1
            if child:
                for pair in ((child, child + 1), (child + 1, child + 1), (child, child)):
                    stack[depth, 0], stack[depth, 1] = pair
                    depth += 1
                continue
        else:
            if min(solid[a], solid[b]) == NO_CORE:
                continue
            near, far = reach(tree.boxes, a, tree.boxes, b, radius.term)
            are_solid = min(solid[a], solid[b]) >= 0
            if near > radius.limit or (are_solid and root_of(parents, solid[a]) == root_of(parents, solid[b])):
                continue
            if are_solid and far <= radius.limit:
                unite(parents, solid[a], solid[b])
                continue
            if tree.nodes[a, STOP] - tree.nodes[a, START] < tree.nodes[b, STOP] - tree.nodes[b, START]:
                a, b, child = b, a, tree.nodes[b, CHILD]
            if child:
                stack[depth, 0], stack[depth, 1], stack[depth + 1, 0], stack[depth + 1, 1] = child, b, child + 1, b
                depth += 2
                continue
            if solid[a] < 0:
                a, b = b, a
        _join_leaves(tree, a, b, radius, core, parents, solid)
    return depth
