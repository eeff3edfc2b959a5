"""DBSCAN (M. Ester, H.-P. Kriegel, J. Sander and X. Xu, 1996), with no list of neighbours.

Core rows are counted, then united, and then the other rows take the lowest label among their core neighbours. Clusters
are numbered by their first core rows. That is the result of the usual row-by-row search.
"""

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpukm import checks, pairings
from gpukm.backends.seam import Backend
from gpukm.methods.guides import Guide
from gpukm.methods.trees import Trees
from gpukm.pairs import Pairs
from gpukm.settings import check_count, check_number
from gpukm.sources import Array, Block
from gpukm_kernels.cpu import forest, radius

MOST_TREE_COLUMNS = 8
STRIP_ROWS, FIRST_STRIP_ROWS = 1 << 13, 1 << 11
SHARED_ROWS = 256
"""A block of more rows is shared among the threads, as here they all meet one strip."""


class Density(NamedTuple):
    labels: Array
    core_sample_indices: Array
    components: Array
    backend: str
    guide: Guide


def fit(
    rows: Array,
    eps: float = 0.5,
    min_samples: int = 5,
    metric: str = "euclidean",
    p: float | None = None,
    backend: str = "auto",
    weights: Array | None = None,
) -> Density:
    check_number("eps", eps, above=0, most=np.inf)
    check_count("min_samples", min_samples)
    checks.check_weighs(1 if weights is None else weights.max())
    job, reach = _pairs(rows, None, eps, metric, p := 2 if p is None else p, backend)

    def work(backend: Backend) -> tuple[Array, Array]:
        near = _neighbourhoods(job, backend, reach)
        return np.flatnonzero(near.cores(weights, float(min_samples))), near.labels()

    cores, labels = job.run(work, others=1 if _suits_trees(job) else None)
    components = np.asarray(rows.take(cores, 0) if isinstance(rows, np.ndarray) else rows[cores], rows.dtype)
    points, marks = cores[:, None] if metric == "precomputed" else components, labels[cores].astype(np.int64)
    guide = Guide("dbscan", {"eps": eps, "metric": metric, "p": p}, points, int(labels.max()) + 1, marks)
    return Density(labels, cores, components, job.backend_name, guide)


def label(guide: Guide, rows: Array, backend: str) -> tuple[Array, str]:
    eps, metric, p = (guide.parameters[name] for name in ("eps", "metric", "p"))
    if not guide.k:
        return np.full(len(rows), -1, np.int32), "cpu"
    job, reach = _pairs(rows, guide.points, eps, metric, p, backend)

    def work(backend: Backend) -> Array:
        return _neighbourhoods(job, backend, reach).lowest(job.x.values, guide.marks, guide.k)

    return job.run(work, others=1 if _suits_trees(job) else None), job.backend_name


def _pairs(rows: Array, points: Array | None, eps: float, metric: str, p: float, backend: str) -> tuple[Pairs, float]:
    """And the radius. Arcs on a sphere are in the same order as their chords."""
    if metric == "haversine":
        rows, points = _on_sphere(rows), None if points is None else _on_sphere(points)
        metric, eps = "euclidean", 2 * np.sin(eps / 2) if eps < np.pi else np.inf
    return pairings.within(rows, metric, p, backend) if points is None else pairings.against(
        rows, points, metric, p, backend
    ), eps


def _on_sphere(rows: Array) -> Array:
    angles = np.asarray(rows, np.float64)
    if checks.largest_in(Block(0, angles, None)) > 2 * np.pi or angles.shape[1] != 2:
        raise ValueError("metric='haversine' needs two columns, latitude and longitude, in radians: see np.radians")
    (up, around), (level, ahead) = np.sin(angles.T), np.cos(angles.T)
    return np.column_stack([level * ahead, level * around, up])


def _suits_trees(job: Pairs) -> bool:
    return job.has_plain_keys and job.y.shape[1] <= MOST_TREE_COLUMNS


def _neighbourhoods(job: Pairs, backend: Backend, eps: float) -> "Trees | Blocks":
    if _suits_trees(job) and backend.name == "cpu":
        return Trees(job.y.values, job.metric, job.to_key(eps))
    return Blocks(job, backend, job.to_key(eps))


class Blocks:
    """The neighbourhoods among the rows of Y, by blocks of distances."""

    def __init__(self, job: Pairs, backend: Backend, limit: float) -> None:
        self._job, self._backend, self._limit, self._measure = job, backend, limit, job.measure(ranking=True)
        self._strip_rows = min(STRIP_ROWS, backend.tiling(*job.shape, self._measure, "search").strip_rows)

    def _visit(self, rows: Array, columns: Array, visit: Callable[[slice, Array], None]) -> None:
        """visit(places among the rows, their marks)."""
        job, backend, measure = self._job, self._backend, self._measure
        if len(rows):
            mark = job.marker(backend, job.y.values[columns], measure, self._limit)
            size = backend.tiling(len(rows), len(columns), measure, "search").block_rows
            size = min(size, max(SHARED_ROWS, -(-len(rows) // backend.threads)))
            parts = [slice(start, start + size) for start in range(0, len(rows), size)]
            backend.each(lambda part: visit(part, mark(job.x.values[rows[part]])), parts)

    def cores(self, weights: Array | None, least: float) -> Array:
        """Which rows have neighbours of this weight. A row is dropped as soon as it has."""
        n = self._job.shape[0]
        self._totals, count = np.zeros(n), -(-n // min(self._strip_rows, FIRST_STRIP_ROWS))
        for first in range(count):
            columns, rows = np.arange(first, n, count), np.flatnonzero(self._totals < least)
            self._totals[rows] += self._weights_near(rows, columns, weights)
        self._is_core = self._totals >= least
        self._may_border = ~self._is_core & (self._totals > 1 if weights is None else True)
        return self._is_core

    def _weights_near(self, rows: Array, columns: Array, weights: Array | None) -> Array:
        totals, theirs = np.zeros(len(rows)), None if weights is None else weights[columns]

        def add(part: slice, marks: Array) -> None:
            if theirs is None:
                totals[part] = np.bitwise_count(marks.view(np.uint16)).sum(axis=1, dtype=np.uint16)
            else:
                radius.weigh(marks, theirs, totals[part])

        self._visit(rows, columns, add)
        return totals

    def labels(self) -> Array:
        """Of the rows whose cores have been found."""
        cores, labels = np.flatnonzero(self._is_core), np.full(len(self._is_core), -1, np.int32)
        parents, size = np.arange(len(cores)), min(self._strip_rows, FIRST_STRIP_ROWS)
        for first in range(0, len(cores), size):
            self._join(cores, first * self._job.is_symmetric, slice(first, first + size), parents)
        forest.link(parents, np.empty((0, 2), np.int64), np.empty(0, bool))
        labels[cores] = np.unique(parents, return_inverse=True)[1]
        others = np.flatnonzero(self._may_border)
        labels[others] = self._lowest(others, cores, labels[cores])
        return labels

    def _join(self, cores: Array, first: int, columns: slice, parents: Array) -> None:
        lock = threading.Lock()

        def join(part: slice, marks: Array) -> None:
            with lock:
                radius.join(marks, first + part.start, columns.start, parents)

        self._visit(cores[first:], cores[columns], join)

    def lowest(self, values: Array, labels: Array, k: int) -> Array:
        """For the rows of X, the lowest of their neighbours' labels, or −1."""
        return self._lowest(np.arange(len(values)), np.arange(len(labels)), labels)

    def _lowest(self, rows: Array, columns: Array, labels: Array) -> Array:
        """Columns go by in the order of their labels, so a row's first mark settles it."""
        found, order = np.full(len(rows), -1, np.int32), np.argsort(labels, kind="stable")
        for first in range(0, len(order), self._strip_rows):
            waiting, strip = np.flatnonzero(found < 0), order[first : first + self._strip_rows]
            found[waiting] = np.append(labels[strip], -1)[self._first_marks(rows[waiting], columns[strip])]
        return found

    def _first_marks(self, rows: Array, columns: Array) -> Array:
        places = np.empty(len(rows), np.int64)

        def note(part: slice, marks: Array) -> None:
            at = (marks != 0).argmax(axis=1)
            words = marks.view(np.uint16)[np.arange(len(at)), at].astype(np.int64)
            places[part] = np.where(words, 16 * at + np.bitwise_count((words & -words) - 1), -1)

        self._visit(rows, columns, note)
        return places
