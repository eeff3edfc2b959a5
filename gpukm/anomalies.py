"""How far rows lie from the clusters."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpukm import resources, scaling
from gpukm.model import Model
from gpukm.prediction import Predictor
from gpukm.sources import Array, Source

LEAST_SHARE = 0.01
"""Of the average cluster's weight. A lighter cluster may be nothing but outliers, so its centre does not count."""
CHUNK_ROWS, TOP_ROWS = 1 << 20, 20


class Verdicts(NamedTuple):
    """For some rows, on the host."""

    rows: Array
    """Their numbers."""
    labels: Array
    distances: Array
    scores: Array
    nearest: Array
    """The cluster that each score is measured from."""


class Review(NamedTuple):
    sizes: Array
    top: Verdicts
    """The rows with the highest scores, highest first."""


def verdicts(model: Model, source: Source, backend: str) -> Iterator[Verdicts]:
    """For all the rows, a chunk at a time."""
    kept, spreads = counted_clusters(model)
    own = Predictor.of(model, backend)
    strict = Predictor(model.centres[kept], model.settings.metric, backend, scaling.unclipped(model.scaling))
    for block in source.blocks(min(CHUNK_ROWS, max(1, (resources.memory_limit() or 1 << 62) // 256))):
        labels, distances = nearest, reaches = own.assignments(block.values)
        if not kept.all() or scaling.clips(model.scaling):
            nearest, reaches = strict.assignments(block.values)
        with np.errstate(divide="ignore", over="ignore"):
            found = np.divide(reaches, spreads.take(nearest), out=np.zeros_like(reaches), where=reaches > 0)
        yield Verdicts(np.arange(block.start, block.stop), labels, distances, found, np.flatnonzero(kept).take(nearest))


def scores(model: Model, source: Source, backend: str) -> Array:
    return np.concatenate([chunk.scores for chunk in verdicts(model, source, backend)])


def review(model: Model, source: Source, backend: str) -> Review:
    sizes, leaders = np.zeros(len(model.centres), np.int64), []
    for chunk in verdicts(model, source, backend):
        sizes += np.bincount(chunk.labels, minlength=len(sizes))
        leaders.append(_highest(chunk))
    return Review(sizes, _highest(Verdicts(*map(np.concatenate, zip(*leaders, strict=True)))))


def _highest(found: Verdicts) -> Verdicts:
    count = min(TOP_ROWS, len(found.rows))
    high = np.flatnonzero(found.scores >= np.partition(found.scores, -count)[-count])
    order = high[np.argsort(-found.scores[high], kind="stable")[:count]]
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
