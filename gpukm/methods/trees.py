"""Neighbourhoods in few columns, by k-d trees on the host. The rows are cut into parts, with a tree for each."""

import functools

import numpy as np

from gpukm.backends.cpu import CpuBackend
from gpukm.backends.cpu.strips import in_form
from gpukm.metrics import Metric
from gpukm.sources import Array
from gpukm_kernels.cpu import density, forest, tree
from gpukm_kernels.cpu.tree import CHILD, LEAF, NODE_FIELDS

FEWEST_ROWS, MOST_ROWS, PARTS_A_THREAD = 1 << 13, 1 << 21, 3
LEAVES_A_CALL, STEPS_A_CALL = 256, 1 << 15
"""Few enough to hear Ctrl-C. Each column past the third halves the leaves, as it doubles what one must meet."""


class Trees:
    """It has the methods of `dbscan.Blocks`."""

    def __init__(self, values: Array, metric: Metric, limit: float) -> None:
        self._host, self._metric, self._radius = CpuBackend(), metric, density.Radius(metric.term, limit)
        rows = in_form(np.asarray(values), metric.form)
        (n, d), self.n = rows.shape, len(rows)
        # Room for the most nodes that there can be. Few are used, and the others' pages are never touched.
        nodes, boxes = np.empty((4 * n, NODE_FIELDS), np.int64), np.empty((4 * n, 2, d))
        self._tree = tree.Tree(np.zeros((d, n + LEAF)), np.arange(n), nodes, boxes)
        self._tree.columns[:, :n] = rows.T
        scratch = np.empty(n, np.uint32), np.empty(n + LEAF)
        most = min(max(FEWEST_ROWS, n // (PARTS_A_THREAD * self._host.threads)), MOST_ROWS)
        top = tree.grow(self._tree, 0, 0, n, most, *scratch)
        parts = sorted(nodes[:top][nodes[:top, CHILD] == 0, :CHILD].tolist(), key=lambda part: part[0] - part[1])
        self._roots = np.array([top + 2 * start for start, _ in parts])
        ends = self._host.each(lambda part: tree.grow(self._tree, top + 2 * part[0], *part, LEAF, *scratch), parts)
        used = np.concatenate([np.arange(root, end) for root, end in zip(self._roots, ends, strict=True)])
        self._leaves, self._most_waiting = used[nodes[used, CHILD] == 0], 3 * len(used) + 8

    def _gather(self, asking: "Trees", values: Array, found: Array, adding: bool, enough: float) -> Array:
        """All is in the order of the leaves."""

        def visit(leaves: Array) -> None:
            arguments = self._radius, values, adding, enough, np.empty(self._most_waiting, np.int64), found
            density.gather(asking._tree, leaves, self._tree, self._roots, *arguments)

        count = max(1, LEAVES_A_CALL >> max(0, len(self._tree.columns) - 3))
        self._host.each(visit, np.array_split(asking._leaves, -(-len(asking._leaves) // count)))
        return found

    def _in_row_order(self, values: Array) -> Array:
        out = np.empty_like(values)
        out[self._tree.order] = values
        return out

    def cores(self, weights: Array | None, least: float) -> Array:
        weights = np.ones(self.n) if weights is None else weights[self._tree.order]
        self._is_core = self._gather(self, weights, np.zeros(self.n), True, least) >= least
        return self._in_row_order(self._is_core)

    def labels(self) -> Array:
        order, is_core, parents = self._tree.order, self._is_core, np.arange(self.n)
        core, solid = np.append(is_core, np.zeros(LEAF, bool)).view(np.int8), np.empty(len(self._tree.nodes), np.int64)
        advance = functools.partial(density.connect, self._tree, self._radius, core, parents, solid)
        stacks = [self._stack(np.array([[root, root]])) for root in self._roots]
        while stacks := [stack for stack in stacks if stack[1]]:
            stacks = self._host.each(lambda stack: (stack[0], advance(*stack, STEPS_A_CALL)), stacks)
        stack, depth = self._stack(self._roots[np.column_stack(np.triu_indices(len(self._roots), 1))])
        while depth:
            depth = advance(stack, depth, STEPS_A_CALL)
        forest.link(parents, stack[:0], np.empty(0, bool))

        firsts, roots = np.full(self.n, self.n), np.flatnonzero(is_core & (parents == np.arange(self.n)))
        np.minimum.at(firsts, parents, order)
        ranks = np.zeros(self.n)  # The highest goes to the lowest label.
        ranks[roots[np.argsort(firsts[roots])]] = np.arange(len(roots), 0, -1)
        ranks = ranks[parents]
        found = self._gather(self, ranks, np.where(is_core, np.inf, 0), False, len(roots))
        return self._in_row_order(_as_labels(np.where(is_core, ranks, found), len(roots)))

    def _stack(self, pairs: Array) -> tuple[Array, int]:
        stack = np.empty((len(pairs) + self._most_waiting, 2), np.int64)
        stack[: len(pairs)] = pairs
        return stack, len(pairs)

    def lowest(self, values: Array, labels: Array, k: int) -> Array:
        """For other rows, the lowest of their neighbours' labels, or −1."""
        asking, ranks = Trees(values, self._metric, 0.0), k - labels[self._tree.order].astype(np.float64)
        return asking._in_row_order(_as_labels(self._gather(asking, ranks, np.zeros(asking.n), False, k), k))


def _as_labels(ranks: Array, k: int) -> Array:
    return np.where(ranks > 0, k - ranks, -1).astype(np.int32)
