"""Leaving local optima, after B. Fritzke's breathing k-means (2020).

A breath adds centres where the error is largest and lets them settle, then takes as many away where they do least
good and lets the rest settle. Here they are taken away by Ward's merges, which need no pass over the rows.
"""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from gpukm.dataset import Dataset
from gpukm.lloyd import lloyd
from gpukm.partition import Partition
from gpukm.progress import Progress
from gpukm.randomness import Stream
from gpukm.sources import Array

MOST_BREATHS = 12
FIRST_DEPTH, CENTRES_A_SPLIT = 5, 8
"""The first breath adds this many centres, or one for every so many if that is more."""
LEAST_GAIN = Fraction(1, 1000)
"""A breath that lowers the SSE by less than this share makes the next one shallower."""
SETTLING_UPDATES = 10
SETTLED_SHARE = 500
"""Centres count as settled when an update moves at most one row in this many."""
NUDGE = 0.1
"""A new centre starts about this many RMS distances from its parent."""
_MERGE_BATCH = 1 << 17
"""Merge costs held at once."""


class _Solution(NamedTuple):
    centres: Array
    weights: Array
    errors: Array
    sse: Fraction


def refine(data: Dataset, centres: Array, stream: Stream, progress: Progress) -> Array:
    k = len(centres)
    best, depth = _measure(_settle(data, centres)), min(k - 1, max(FIRST_DEPTH, k // CENTRES_A_SPLIT))
    for breath in progress.steps("refining", range(MOST_BREATHS)):
        if not depth or not best.sse:
            break
        trial = _measure(_settle(data, _merge(_settle(data, _split(data, best, depth, stream.child(breath))), k)))
        if trial.sse > best.sse * (1 - LEAST_GAIN):
            depth = depth * 2 // 3
        if trial.sse < best.sse:
            best = trial
    return best.centres


def _settle(data: Dataset, centres: Array) -> Partition:
    partition = Partition(data, centres)
    for _ in lloyd(partition, SETTLING_UPDATES):
        if partition.n_moved <= data.n // SETTLED_SHARE:
            break
    return partition


def _measure(partition: Partition) -> _Solution:
    errors = partition.errors()
    return _Solution(partition.centres, partition.weights(), errors.by_cluster(), errors.total)


def _split(data: Dataset, solution: _Solution, count: int, stream: Stream) -> Array:
    """Add a centre beside each of the `count` with the largest errors."""
    parents = np.argsort(-solution.errors, kind="stable")[: min(count, np.count_nonzero(solution.errors))]
    spreads = np.sqrt(solution.errors[parents] / np.maximum(solution.weights[parents], 5e-324) * (12 / data.d))
    nudges = (stream.read(0, len(parents) * data.d).reshape(-1, data.d) - 0.5) * (NUDGE * spreads[:, None])
    return np.concatenate([solution.centres, data.as_centres(solution.centres[parents] + nudges)])


def _merge(partition: Partition, k: int) -> Array:
    """Join the clusters whose union adds least to the SSE, until k are left."""
    data, centres, weights = partition.data, partition.centres.copy(), partition.weights()
    weights = np.maximum(weights / weights.max(), 1e-300)
    while excess := len(centres) - k:
        partners, costs = _cheapest_merges(data, centres, weights)
        pairs = dict.fromkeys(
            frozenset((a, partners[a])) for a in np.argsort(costs, kind="stable")[: 2 * excess].tolist()
        )
        touched: set[int] = set()
        kept = np.ones(len(centres), bool)
        for pair in list(pairs)[:excess]:
            if touched.isdisjoint(pair):
                touched |= pair
                a, b = sorted(pair)
                weights[a] += weights[b]
                centres[a] += (centres[b] - centres[a]) * (weights[b] / weights[a])
                kept[b] = False
        centres, weights = centres[kept], weights[kept]
    return data.as_centres(centres)


def _cheapest_merges(data: Dataset, centres: Array, weights: Array) -> tuple[list[int], Array]:
    partners, costs, lightness = [], [], 1 / weights
    batch = max(1, _MERGE_BATCH // len(centres))
    for start in range(0, len(centres), batch):
        cost = data.backend.distances(centres[start : start + batch], centres)
        cost /= lightness[start : start + batch, None] + lightness
        np.fill_diagonal(cost[:, start:], np.inf)
        partners += cost.argmin(axis=1).tolist()
        costs.append(cost.min(axis=1))
    return partners, np.concatenate(costs)
