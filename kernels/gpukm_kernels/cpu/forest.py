"""Disjoint sets, as an int64 array of parents. A set's root is its lowest member."""

from gpukm_kernels.cpu.compiler import Array, inline, kernel


@inline
def root_of(parents: Array, i: int) -> int:
    while parents[i] != i:
        parents[i] = parents[parents[i]]
        i = parents[i]
    return i


@inline
def unite(parents: Array, i: int, j: int) -> int:
    """Returns the root."""
    a, b = root_of(parents, i), root_of(parents, j)
    parents[max(a, b)] = min(a, b)
    return min(a, b)


@kernel
def link(parents: Array, edges: Array, joined: Array) -> None:
    """Unite the ends of int64 edges [count][2], say which edges joined two sets, and point every member at its root."""
    for at in range(len(edges)):
        joined[at] = root_of(parents, edges[at, 0]) != root_of(parents, edges[at, 1])
        unite(parents, edges[at, 0], edges[at, 1])
    for i in range(len(parents)):
        parents[i] = parents[parents[i]]


@kernel
def number(edges: Array, parents: Array, nodes: Array, out: Array) -> None:
    """Fill in the children and sizes of a linkage matrix, from merges named by any row of each side.

    `parents` and `nodes` both start as the rows' numbers.
    """
    n = len(parents)
    for at in range(n - 1):
        a, b = nodes[root_of(parents, edges[at, 0])], nodes[root_of(parents, edges[at, 1])]
        nodes[unite(parents, edges[at, 0], edges[at, 1])] = n + at
        out[at, 0], out[at, 1] = min(a, b), max(a, b)
        out[at, 3] = (1 if a < n else out[a - n, 3]) + (1 if b < n else out[b - n, 3])
