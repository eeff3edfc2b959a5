"""Samples that stand for all the rows. Their sizes depend only on n, d and k."""

import math

import numpy as np

from gpukm.dataset import Dataset
from gpukm.partition import Partition
from gpukm.randomness import Stream
from gpukm.sources import Array, Block, Source
from gpukm.sparse import SparseRows

SAMPLE_ROWS, SAMPLE_ROWS_A_CENTRE = 16384, 128
SAMPLE_VALUES, WIDE_SAMPLE_ROWS = 1 << 21, 2048
"""Wide rows make do with fewer, down to the second number."""
FEWEST_ROWS_A_CENTRE = 16
LARGEST_SHARE = 4
"""A sample holds at most one row in this many, so that it fits in the memory that a fit may add."""
_CERTAIN = 1e200
"""An importance that ensures a row's place, and that stays finite as a priority."""


def random_rows(data: Dataset, count: int, stream: Stream) -> Array:
    """The numbers of `count` different rows, or of all that have any weight if those are fewer.

    A row's chance is in proportion to its weight, as long as that is a small share of the total.
    """
    rows, keys = data.top(count, lambda block, _: data.weighted(block, 1 / data.lots(stream, block)))
    if not len(rows):
        raise ValueError("every row of positive weight is all zeros, so none has a direction for metric='cosine'")
    return rows[np.lexsort((rows, -keys))]


def sample_size(source: Source, k: int) -> int:
    n, d = source.total, 1 if isinstance(source.values, SparseRows) else source.shape[1]
    usual = min(SAMPLE_ROWS, max(WIDE_SAMPLE_ROWS, SAMPLE_VALUES // d))
    size = min(max(usual, SAMPLE_ROWS_A_CENTRE * k), n // LARGEST_SHARE)
    return size if size >= max(usual // 4, FEWEST_ROWS_A_CENTRE * k) else n


def sample_bytes(source: Source, k: int) -> int:
    """What a sample holds, with what drawing and seeding it hold for each of its rows."""
    size = sample_size(source, k)
    is_whole = source.reducer.size == 1 and size == source.total
    return size * (96 + (0 if is_whole else source.row_bytes))


def coreset(data: Dataset, k: int, stream: Stream) -> Dataset:
    """A weighted sample whose SSE, for any k centres, estimates that of all the rows. Small data stands for itself.

    This is priority sampling (N. Duffield, C. Lund and M. Thorup, 2007) by each row's importance under a rough
    solution: its squared distance, plus an equal share for each cluster. The first term keeps small far groups, and
    the second keeps one that the rough solution happened to hit.
    """
    size = sample_size(data.source, k)
    if size == data.n:
        return data if data.reducer.size == 1 else _held(data, *data.source.fetch(np.arange(size))[1:], k)
    pilot = Partition(data, data.as_centres(data.points(random_rows(data, k, stream.child("pilot")))))
    weights = pilot.weights()
    occupied = weights > 0
    spreads = pilot.errors().by_cluster()[occupied] / weights[occupied]
    spreads = np.sort(spreads[spreads > 0])
    typical = spreads[len(spreads) // 2] if len(spreads) else 1.0  # A median, which a sentinel cannot move.
    shares = np.zeros_like(weights)
    with np.errstate(over="ignore"):
        shares[occupied] = math.fsum(weights.tolist()) / k / weights[occupied]

    lots = stream.child("lots")

    def priority(block: Block, _: float) -> Array:
        labels = pilot.labels(block)
        with np.errstate(over="ignore"):
            importance = data.residuals(block, pilot.centres, labels) / typical + data.backend.take(shares, labels)
        return data.weighted(block, np.minimum(importance, _CERTAIN)) / data.lots(lots, block)

    rows, priorities = data.top(size + 1, priority)
    threshold = priorities.min() if len(rows) > size else 0.0
    order = np.argsort(rows)
    sample = data.source.fetch(rows[order])
    # A row's chance of being drawn was its priority times its lot, over the threshold, if that is below 1.
    stands_for = np.maximum(1, threshold / (priorities[order] * lots.at(rows[order])))
    stands_for *= (1 if sample.weights is None else sample.weights) / data.heaviest
    return _held(data, sample.values, stands_for, k)


def _held(data: Dataset, values: Array, weights: Array | None, k: int) -> Dataset:
    """Every process has all of a sample, and works on it alone."""
    backend, reserved = data.backend, sample_bytes(data.source, k) + data.index.held
    return Dataset(Source(values, weights), data.space, k, backend, reserved)
