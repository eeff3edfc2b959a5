"""Bisecting K-means (M. Steinbach, G. Karypis and V. Kumar, 2000): one cluster at a time is split in two.

The tree is grown on the weighted sample that K-means seeds on, which for small data is all the rows. The backend then
sends every row down it, and the centres are the exact means of what reaches each leaf.
"""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpukm import checks, selection
from gpukm.backends.seam import Backend
from gpukm.dataset import Dataset, collect
from gpukm.methods import agglomerative, halving
from gpukm.methods.guides import Guide
from gpukm.randomness import Stream, resolve_seed
from gpukm.sampling import SAMPLE_ROWS_A_CENTRE, coreset, sample_size
from gpukm.settings import Settings, check_choice, check_count
from gpukm.sources import PLAIN, Array, Block, Source, Space

STRATEGIES = "biggest_gain", "biggest_inertia", "largest_cluster"
SAMPLED_AS = 2
"""The sample is that for this many times the clusters."""


class Bisection(NamedTuple):
    cluster_centers: Array
    labels: Array
    inertia: float
    linkage: Array
    n_iter: int
    backend: str
    guide: Guide
    """Its points are the two halves of each split, and then the centres. A half's mark is its own split, or else the
    complement of its label."""


@dataclass(eq=False)
class _Node:
    part: halving.Part
    halves: list["_Node"] = field(default_factory=list)
    """They may be tried, and never used."""

    def worth(self, strategy: str) -> float:
        """The gain from a split is at most the SSE, until it has been tried."""
        if strategy == "largest_cluster":
            return self.part.weight * (self.part.sse > 0)
        return self.part.sse - sum(half.part.sse for half in self.halves) * (strategy == "biggest_gain")


def fit(
    rows: Array,
    n_clusters: int,
    init: str = "k-means++",
    n_init: int = 8,
    max_iter: int = 300,
    tol: float = 1e-4,
    bisecting_strategy: str = "biggest_gain",
    random_state: Any = None,
    backend: str = "auto",
    weights: Array | None = None,
) -> Bisection:
    check_count("n_clusters", n_clusters)
    check_count("n_init", n_init)
    check_choice("init", init, ("k-means++", "random"))
    check_choice("bisecting_strategy", bisecting_strategy, STRATEGIES)
    settings, k = Settings(2, init, n_init, max_iter, tol, backend=backend), int(n_clusters)
    stream = Stream(resolve_seed(random_state))
    checks.check_clusters(k, len(rows))

    def work(backend: Backend, source: Source) -> Bisection:
        data = Dataset(source, Space.of(rows.dtype, "euclidean"), k, backend)
        checks.check_scale(data.largest, data.heaviest)
        is_sampled = sample_size(data.source, SAMPLED_AS * k) >= SAMPLE_ROWS_A_CENTRE * k
        sample = coreset(data, SAMPLED_AS * k, stream.child("sample")).source if is_sampled else source
        _, values, weights = sample.take(np.arange(sample.total))
        halver = halving.Halver(values, weights, settings, stream)
        leaves, splits = _grow(halver, k, bisecting_strategy)
        return _result(data, leaves, splits, halver.n_iter)

    return selection.run(backend, Source(rows, weights), selection.Job(k, passes=30), work)


def _grow(halver: halving.Halver, k: int, strategy: str) -> tuple[list[_Node], list[_Node]]:
    """The leaves from left to right, and the nodes in the order of their splits."""
    nodes, splits, waiting = [_Node(halver.whole)], dict[_Node, None](), [(0.0, 0)]
    while len(waiting) < k:
        node = nodes[at := heapq.heappop(waiting)[1]]
        if not node.halves:
            node.halves = list(map(_Node, halver.halves(node.part)))
            heapq.heappush(waiting, (-node.worth(strategy), at))
            continue
        splits[node] = None
        for half in node.halves:
            heapq.heappush(waiting, (-half.worth(strategy), len(nodes)))
            nodes.append(half)
    leaves, unvisited = [], nodes[:1]
    while unvisited:
        if (node := unvisited.pop()) in splits:
            unvisited += node.halves[::-1]
        else:
            leaves.append(node)
    return leaves, list(splits)


def _result(data: Dataset, leaves: list[_Node], splits: list[_Node], n_iter: int) -> Bisection:
    k, backend, halves = len(leaves), data.backend, [half for node in splits for half in node.halves]
    places = {leaf: ~j for j, leaf in enumerate(leaves)} | {node: at for at, node in enumerate(splits)}
    points = data.as_centres(np.array([node.part.centre for node in halves + leaves]))
    marks = np.array([places[node] for node in halves + leaves])
    labels = collect(data.index, _descent(backend, points, marks), np.empty(data.n, np.int32))

    def label(block: Block) -> Array:
        return backend.own(labels[block.start : block.stop])

    words = data.sums(k, label)
    points[-k:] = centres = data.means(words, points[-k:])
    errors = data.pulled_totals(k, label, lambda block, own: data.residuals(block, centres, own))
    weights = data.grid.floats(words[:, :, data.d])
    tree = _tree(leaves, splits, list(zip(range(k), weights, centres, errors.by_cluster(), strict=True)))
    guide = Guide("bisecting", {}, points.astype(data.space.dtype), k, marks)
    return Bisection(guide.centres.copy(), labels, float(errors.total), tree, n_iter, backend.name, guide)


def _tree(leaves: list[_Node], splits: list[_Node], figures: list[Any]) -> Array:
    """From each leaf's label, weight, mean and SSE."""
    known, edges, heights = dict(zip(leaves, figures, strict=True)), [], []
    for node in reversed(splits):
        (first, a, mean, sse), (other, b, other_mean, other_sse) = (known[half] for half in node.halves)
        share, gap = b / (a + b or 1), other_mean - mean
        heights.append(sse + other_sse + a * share * (gap @ gap))
        edges.append((first, other))
        known[node] = first, a + b, mean + share * gap, heights[-1]
    order = np.argsort(heights, kind="stable")
    return agglomerative.as_matrix(np.array(edges, np.int64).reshape(-1, 2)[order], np.array(heights)[order])


def _descent(backend: Backend, points: Array, marks: Array) -> Callable[[Block], Array]:
    """Each row goes to the nearer half at every split, or on a tie to the first."""

    def descend(rows: Array, places: Array) -> Array:
        while 2 * np.count_nonzero(places >= 0) > len(places):
            firsts = 2 * np.maximum(places, 0)
            left, right = (backend.residuals(rows, points, backend.own(firsts + side)) for side in (0, 1))
            places = np.where(places < 0, places, codes.take(firsts + np.asarray(left > right, bool)))
        if len(waiting := np.flatnonzero(places >= 0)):
            places[waiting] = descend(backend.convert(rows[waiting], PLAIN), places[waiting])
        return places

    def label(block: Block) -> Array:
        rows, size = backend.convert(block.values, PLAIN), max(2048, backend.chunk_values // points.shape[1])
        checks.check_values(block, backend.largest(rows))
        parts = (rows[at : at + size] for at in range(0, len(rows), size))
        return ~np.concatenate(
            [descend(part, np.full(len(part), 0 if len(marks) > 1 else -1, np.int32)) for part in parts]
        )

    codes = marks.astype(np.int32)
    return label


def label(guide: Guide, rows: Array, backend: str) -> tuple[Array, str]:
    def work(backend: Backend, source: Source) -> tuple[Array, str]:
        descent = _descent(backend, guide.points.astype(np.float64), guide.marks)
        return collect(backend.index(source, PLAIN, guide.k), descent, np.empty(len(rows), np.int32)), backend.name

    return selection.run(backend, Source(rows), selection.Job(guide.k, passes=8), work)
