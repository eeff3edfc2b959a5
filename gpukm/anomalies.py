"""How far rows lie from the clusters."""

import collections
import functools
import operator
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpukm import checks, resources, scaling
from gpukm.model import Model
from gpukm.prediction import Predictor
from gpukm.reading.data import Data
from gpukm.sources import Array, Source

LEAST_SHARE = 0.01
"""Of the average cluster's weight. A lighter cluster may be nothing but outliers, so its centre does not count."""
CHUNK_ROWS, TOP_ROWS = 1 << 18, 20
FAR = 3
"""Of the rows that a model was fitted on, at most one in nine can score more than this."""


class Verdicts(NamedTuple):
    """For some rows, on the host."""

    rows: Array
    """Their numbers."""
    labels: Array
    distances: Array
    scores: Array
    nearest: Array
    """The cluster that each score is measured from."""


def verdicts(model: Model, source: Source, backend: str, known: Array | None = None) -> Iterator[Verdicts]:
    """For all the rows, a chunk at a time. Their labels may be known already, and −1 for noise."""
    kept, spreads = counted_clusters(model)
    own, places = Predictor.of(model, backend), np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1)
    strict = Predictor(model.centres[kept], model.settings.metric, backend, scaling.unclipped(model.scaling))
    for block in source.blocks(min(CHUNK_ROWS, max(1, resources.memory_bound() // 256))):
        given = None if known is None else known[block.start : block.stop]
        with checks.counting_from(block.start):
            labels, distances = own.assignments(block.values, None if given is None else np.maximum(given, 0))
        labels = labels if given is None else given
        nearest, reaches = places.take(labels), distances.copy()
        # A row is measured again if its centre does not count, or if clipping has hidden how far out it lies.
        again = np.flatnonzero((nearest < 0) | scaling.is_clipped(model.scaling, block.values))
        if len(again):
            nearest[again], reaches[again] = strict.assignments(source.take(block.start + again).values)
            distances[again] = np.where(labels[again] < 0, reaches[again], distances[again])
        with np.errstate(divide="ignore", over="ignore"):
            found = np.divide(reaches, spreads.take(nearest), out=np.zeros_like(reaches), where=reaches > 0)
        yield Verdicts(np.arange(block.start, block.stop), labels, distances, found, np.flatnonzero(kept).take(nearest))


def scores(model: Model, source: Source, backend: str) -> Array:
    return np.concatenate([chunk.scores for chunk in verdicts(model, source, backend)])


class Review:
    """A model's verdicts on some data, which are summed up as they are first read."""

    def __init__(self, model: Model, data: Data, source: Source, backend: str, labels: Array | None = None) -> None:
        self.model, self.data, self.source, self._backend, self.labels = model, data, source, backend, labels
        self._sums: tuple[Array, Verdicts, int] | None = None

    def __iter__(self) -> Iterator[Verdicts]:
        sizes, far = np.zeros(len(self.model.centres), np.int64), 0
        top = Verdicts(*(np.empty(0, dtype) for dtype in (np.int64, np.int32, float, float, np.int64)))
        for chunk in verdicts(self.model, self.source, self._backend, self.labels):
            sizes += np.bincount(chunk.labels + 1, minlength=len(sizes) + 1)[1:]
            top, far = _highest(top, _highest(chunk)), far + int(np.count_nonzero(chunk.scores > FAR))
            yield chunk
        self._sums = sizes, top, far

    @functools.cached_property
    def totals(self) -> "Totals":
        """Over all the processes."""
        if self._sums is None:
            collections.deque(self, 0)
        assert self._sums is not None
        (sizes, top, far), reducer = self._sums, self.source.reducer
        ours = top._replace(rows=self.source.first + top.rows)
        numbers = reducer.merge(
            dict(zip(ours.rows.tolist(), self.data.numbers(top.rows).tolist(), strict=True)), operator.or_
        )
        top = reducer.merge(ours, _highest)
        return Totals(reducer.sum(sizes), top, [numbers[row] for row in top.rows.tolist()], int(reducer.sum(far)))


class Totals(NamedTuple):
    sizes: Array
    top: Verdicts
    """The rows with the highest scores, highest first."""
    top_numbers: list[int]
    """Those that they have in the files."""
    far: int
    """The rows that score above FAR."""


def _highest(*lists: Verdicts) -> Verdicts:
    found = lists[0] if len(lists) == 1 else Verdicts(*map(np.concatenate, zip(*lists, strict=True)))
    floor = np.partition(found.scores, -TOP_ROWS)[-TOP_ROWS] if len(found.rows) > TOP_ROWS else 0
    high = np.flatnonzero(found.scores >= floor)
    order = high[np.lexsort((found.rows[high], -found.scores[high]))[:TOP_ROWS]]
    return Verdicts(*(field[order] for field in found))


def counted_clusters(model: Model) -> tuple[Array, Array]:
    """Which clusters count, and the RMS distance of each that does."""
    if model.weights is None or model.errors is None:
        raise ValueError(
            "anomaly scores need the clusters' spreads, which this model lacks because its centres were set by hand or "
            "its file has format version 1: fit it again, with init= its centres"
        )
    kept = (model.weights >= LEAST_SHARE * model.weights.mean()) & (model.weights > 0)
    # Among few rows, one row is more than that share.
    kept &= (model.errors > 0) | (model.weights > min(1, model.weights.mean() / 2))
    return kept, np.sqrt(model.errors[kept] / model.weights[kept])
