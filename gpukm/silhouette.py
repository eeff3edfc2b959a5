"""The silhouette (P. Rousseeuw, 1987), in memory that is linear in the rows for any number of clusters."""

from typing import Any

import numpy as np

from gpukm import exchange, inputs, pairings, pairs
from gpukm.backends.seam import Backend, Measure
from gpukm.randomness import resolve_seed
from gpukm.settings import check_count
from gpukm.sources import Array
from gpukm_kernels.scalar.silhouette import FIELDS, OTHER, OWN, STOP

BLOCKS_A_THREAD = 4
"""In a round, if their sums may take as much memory as their distances. With few clusters there are more."""


def silhouette_samples(X: Any, labels: Any, *, metric: str = "euclidean", p: float = 2, backend: str = "auto") -> Array:
    """For each row, (b − a) / max(a, b), or 0 if it is alone in its cluster.

    a is its mean distance to the other rows of its cluster, and b its least mean distance to another cluster. `metric`
    is one of `pairwise_distances`, or "precomputed" if X is the matrix of distances.
    """
    job = pairings.within(X, metric, p, backend)
    return exchange.like(X, _samples(job, labels).astype(job.dtype))


def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    sample_size: int | None = None,
    random_state: Any = None,
    p: float = 2,
    backend: str = "auto",
) -> float:
    """The mean of `silhouette_samples`, among all the rows or among `sample_size` of them drawn at random."""
    job = pairings.within(X, metric, p, backend)
    if sample_size is not None:
        check_count("sample_size", sample_size)
        labels = inputs.labels(labels, job.shape[0])[1]
        rows = np.random.RandomState(resolve_seed(random_state) % 2**32).permutation(len(labels))[:sample_size]
        job, labels = job.among(rows, rows), labels[rows]
    return float(_samples(job, labels).mean())


def _samples(job: pairs.Pairs, given: Any) -> Array:
    _, labels = inputs.labels(given, job.shape[0], for_score=True)
    order, measure, notes = np.argsort(labels, kind="stable"), job.measure(), np.empty((len(labels), FIELDS))
    notes[order] = job.run(lambda backend: _Walk(job, backend, measure, labels[order], order).finish())
    own, other = notes[:, OWN], notes[:, OTHER]
    larger = np.maximum(own, other)
    return np.divide(
        other - own, larger, out=np.zeros_like(own), where=(larger > 0) & (np.bincount(labels)[labels] > 1)
    )


class _Walk:
    """Rows go in the order of their clusters. Each pair is measured once, and counts for both of its rows.

    A strip meets its own blocks and then the later ones. A later block's distances, summed along its rows, continue its
    own notes, and summed down their columns, the strip's. So every row sees the clusters go by in order.
    """

    def __init__(self, job: pairs.Pairs, backend: Backend, measure: Measure, labels: Array, order: Array) -> None:
        self._job, self._backend, self._measure, self._labels, self._order = job, backend, measure, labels, order
        self._sizes = np.bincount(labels)
        self._ends = self._sizes.cumsum()
        notes = np.zeros((len(labels), FIELDS))
        notes[:, OTHER] = np.inf
        self._notes, self._own_labels = backend.own(notes), backend.own(labels)

    def finish(self) -> Array:
        n = len(self._order)
        block_rows, strip_rows, _ = self._backend.tiling(n, n, self._measure, "fold")
        for strip in _cut(0, n, strip_rows):
            own = _cut(strip.start, strip.stop, block_rows) if self._job.is_symmetric else _cut(0, n, block_rows)
            self._pass_by(strip, own, _cut(own[-1].stop, n, block_rows))
        return np.asarray(self._notes)

    def _pass_by(self, columns: slice, own: list[slice], later: list[slice]) -> None:
        job, backend, blocks, segments = self._job, self._backend, own + later, self._segments(columns)
        strip = job.strip(backend, job.y.values[self._order[columns]], self._measure)

        def visit(at: int) -> tuple[Array, Array] | None:
            distances = strip.distances(job.x.values[self._order[blocks[at]]])
            self._fold(blocks[at], distances, segments)
            if at < len(own):
                return None
            theirs = self._segments(blocks[at])
            sums = backend.sum_down(distances, theirs)
            theirs[:, STOP] = 1 + np.arange(len(theirs))
            return sums, theirs

        # The strip takes the blocks' sums in order, so they wait for their round to end.
        rows = blocks[0].stop - blocks[0].start
        for blocks_at in _cut(0, len(blocks), BLOCKS_A_THREAD * backend.threads * max(1, rows // len(self._sizes))):
            for sums in filter(None, backend.each(visit, range(len(blocks))[blocks_at])):
                self._fold(columns, *sums)

    def _fold(self, rows: slice, distances: Array, segments: Array) -> None:
        self._backend.fold(distances, segments, self._own_labels[rows], self._notes[rows])

    def _segments(self, rows: slice) -> Array:
        clusters = np.arange(self._labels[rows.start], self._labels[rows.stop - 1] + 1)
        ends, sizes = self._ends[clusters], self._sizes[clusters]
        return np.column_stack([np.minimum(ends, rows.stop) - rows.start, clusters, sizes * (ends <= rows.stop)])


def _cut(start: int, stop: int, size: int) -> list[slice]:
    return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]
