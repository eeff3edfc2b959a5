"""Bisecting K-means (M. Steinbach, G. Karypis and V. Kumar, 2000): one cluster at a time is split by 2-means."""

import functools
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpukm import checks, fitting
from gpukm.methods import agglomerative
from gpukm.methods.guides import Guide
from gpukm.prediction import Predictor
from gpukm.randomness import Stream, resolve_seed
from gpukm.settings import INITS, Settings, check_choice, check_count
from gpukm.sources import Array, Source

STRATEGIES = "biggest_gain", "biggest_inertia", "largest_cluster"


class Bisection(NamedTuple):
    cluster_centers: Array
    labels: Array
    inertia: float
    linkage: Array
    n_iter: int
    backend: str
    guide: Guide


@dataclass(eq=False)
class _Node:
    rows: Array
    centre: Array
    sse: float
    seed: int
    halves: list["_Node"] = field(default_factory=list)
    """They may be tried, and never used."""

    @property
    def gain(self) -> float:
        """From splitting it: at most its SSE, until that has been tried."""
        return self.sse - sum(half.sse for half in self.halves)


def fit(
    rows: Array,
    n_clusters: int,
    init: str = "k-means++",
    n_init: int = 1,
    max_iter: int = 300,
    tol: float = 1e-4,
    bisecting_strategy: str = "biggest_gain",
    random_state: Any = None,
    backend: str = "auto",
    weights: Array | None = None,
) -> Bisection:
    check_count("n_clusters", n_clusters)
    check_choice("init", init, INITS)
    check_choice("bisecting_strategy", bisecting_strategy, STRATEGIES)
    source, seed = Source(rows, weights), resolve_seed(random_state)
    checks.check_clusters(n_clusters, source.total)
    settings = Settings(min(2, n_clusters), init, n_init, max_iter, tol, refine=False, backend=backend)
    first = fitting.fit(source, settings, seed)
    root = _Node(np.arange(source.total), first.model.centres[0], first.model.sse, seed)
    if n_clusters > 1:
        root.halves, (a, b), centres = _halves(root, first), np.asarray(first.model.weights), first.model.centres
        root.sse += a / (a + b) * b * float((np.subtract(*centres, dtype=float) ** 2).sum())

    leaves, splits, worth = [root], list[_Node](), functools.partial(_worth, bisecting_strategy)
    n_iter = first.model.n_iter
    while len(leaves) < n_clusters:
        node = max(leaves, key=worth)
        if node.halves:
            at = leaves.index(node)
            leaves[at : at + 1], node.rows = node.halves, node.rows[:0]
            splits.append(node)
        elif node.sse and len(node.rows) > 1:
            part = Source(rows[node.rows], None if weights is None else weights[node.rows])
            found = fitting.fit(part, settings, node.seed)
            node.halves, n_iter = _halves(node, found), max(n_iter, found.model.n_iter)
        else:
            node.halves = [_Node(node.rows, node.centre, node.sse, 0), _Node(node.rows[:0], node.centre, 0.0, 0)]
    return _result(leaves, splits, n_iter, first.model.backend)


def _worth(strategy: str, node: _Node) -> float:
    if strategy == "largest_cluster":
        return len(node.rows) * (node.sse > 0 and len(node.rows) > 1)
    return node.gain if strategy == "biggest_gain" else node.sse


def _halves(node: _Node, found: fitting.Fit) -> list[_Node]:
    labels, errors = np.asarray(found.labels), np.asarray(found.model.errors)
    return [
        _Node(node.rows.compress(labels == j), centre, float(errors[j]), Stream(node.seed).child(j).key)
        for j, centre in enumerate(found.model.centres)
    ]


def _result(leaves: list[_Node], splits: list[_Node], n_iter: int, backend: str) -> Bisection:
    """The guide has two points for each split. A point's mark is its own split, or the complement of its label."""
    labels = np.empty(sum(len(leaf.rows) for leaf in leaves), np.int32)
    for j, leaf in enumerate(leaves):
        labels[leaf.rows] = j
    firsts = {leaf: j for j, leaf in enumerate(leaves)}
    marks = {leaf: ~j for leaf, j in firsts.items()} | {node: at for at, node in enumerate(splits)}
    for node in reversed(splits):
        firsts[node] = firsts[node.halves[0]]
    edges = np.array([[firsts[half] for half in node.halves] for node in splits[::-1]], np.int64).reshape(-1, 2)
    tree = agglomerative.as_matrix(edges, np.array([node.sse for node in splits[::-1]]))
    halves = [half for node in splits for half in node.halves] or leaves
    points, centres = (np.array([node.centre for node in nodes]) for nodes in (halves, leaves))
    guide = Guide("bisecting", {}, points, len(leaves), np.array([marks[half] for half in halves]))
    return Bisection(centres, labels, sum(leaf.sse for leaf in leaves), tree, n_iter, backend, guide)


def label(guide: Guide, rows: Array, backend: str) -> tuple[Array, str]:
    """Each row goes down the tree, to the nearer half at every split."""
    assert guide.marks is not None
    labels, waiting, places = np.empty(len(rows), np.int32), {0: np.arange(len(rows))}, []
    for split in range(max(1, guide.k - 1)):
        if not len(members := waiting.pop(split, labels[:0])):
            continue
        predictor = Predictor(guide.points[2 * split : 2 * split + 2], "euclidean", backend)
        sides = np.asarray(predictor.labels(rows[members] if split else rows))
        places.append(predictor.backend_name)
        for side, mark in enumerate(guide.marks[2 * split : 2 * split + 2].tolist()):
            if mark < 0:
                labels[members.compress(sides == side)] = ~mark
            else:
                waiting[mark] = members.compress(sides == side)
    return labels, places[0]
