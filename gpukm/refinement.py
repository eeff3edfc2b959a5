"""Leaving local optima, after B. Fritzke's breathing k-means (2020).

A breath splits the clusters with the largest errors and lets the centres settle, then takes away as many as it added,
where they are least missed, and lets the rest settle. The result is kept if its SSE is lower.
"""

import functools
from fractions import Fraction

import numpy as np

from gpukm.backends.seam import Stops
from gpukm.dataset import Dataset
from gpukm.partition import Partition, Solution
from gpukm.progress import Progress
from gpukm.randomness import Stream
from gpukm.sources import Array, Block

# Chosen on 20 sets of overlapping blobs with 25 seeds each: more effort than this left as many fits in local optima.
MOST_BREATHS = 12
FIRST_DEPTH, CENTRES_A_SPLIT = 8, 8
"""The first breath adds this many centres, or one for every so many if that is more."""
LEAST_GAIN = Fraction(1, 1000)
"""A breath that lowers the SSE by less than this share makes the next one shallower."""
SETTLING_UPDATES, COSTLY_SETTLING_UPDATES, COSTLY_PRODUCTS = 20, 8, 1 << 28
"""The most updates after each half of a breath. Where a pass is costly, the smaller number ends within 0.1%."""
SETTLED_SHARE = 500
"""Centres count as settled when an update moves at most one row in this many."""
NUDGE = 0.02
"""A split moves two centres this many RMS distances apart. In many dimensions, more hands their rows to others."""
NEIGHBOURS = 4
"""The nearest centres that may take over a centre's rows."""
MERGE_PENALTY = 1.6
"""A merge's cost counts the gain from moving the mean and a deletion's does not, so this evens them out."""
_NEIGHBOUR_BATCH = 64
"""Centres whose distances to all the others are held at once."""


def refine(data: Dataset, centres: Array, stream: Stream, progress: Progress) -> Array:
    return breathe(data, settle(data, centres).solution(), stream, progress).centres


def breathe(data: Dataset, best: Solution, stream: Stream, progress: Progress) -> Solution:
    k = len(best.centres)
    depth = min(k - 1, max(FIRST_DEPTH, k // CENTRES_A_SPLIT))
    for breath in progress.steps("refining", range(MOST_BREATHS)):
        if not depth or not best.sse:
            break
        trial = settle(data, thin(settle(data, split(data, best, depth, stream.child(breath))), k)).solution()
        if trial.sse > best.sse * (1 - LEAST_GAIN):
            depth = depth * 3 // 4
        if trial.sse < best.sse:
            best = trial
    return best


def settle(data: Dataset, centres: Array) -> Partition:
    partition = Partition(data, centres)
    costly = data.n * data.d * len(centres) > COSTLY_PRODUCTS
    left, few = COSTLY_SETTLING_UPDATES if costly else SETTLING_UPDATES, data.n // SETTLED_SHARE
    while left:
        if not (made := partition.hurry(Stops(left, few))):
            partition.assign(partition.update().centres)
        left -= made or 1
        if partition.n_moved <= few:
            break
    return partition


def split(data: Dataset, solution: Solution, count: int, stream: Stream) -> Array:
    """Split the `count` clusters with the largest errors, which are shuffled a little so that breaths differ."""
    claims = solution.errors * (1 + stream.child("claims").read(0, len(solution.errors)))
    parents = np.argsort(-claims, kind="stable")[: min(count, np.count_nonzero(solution.errors))]
    spreads = np.sqrt(solution.errors[parents] / solution.weights[parents] * (3 / data.d))
    nudges = (stream.read(0, len(parents) * data.d).reshape(-1, data.d) - 0.5) * (NUDGE * spreads[:, None])
    centres = np.concatenate([solution.centres, solution.centres[parents] + nudges])
    centres[parents] -= nudges
    return data.as_centres(centres)


def thin(partition: Partition, k: int) -> Array:
    """Take away all but k centres, each by deleting it or by Ward's merge with a neighbour, whichever costs less."""
    data, centres, weights = partition.data, partition.centres.copy(), partition.weights()
    heaviest, every = weights.max(), np.arange(len(centres))
    weights = np.maximum(weights / heaviest, 1e-300)
    neighbours, gaps = neighbours_of(data, centres)
    merges = gaps / (1 / weights + 1 / weights[neighbours]) * (heaviest * MERGE_PENALTY)
    deletions = _deletion_costs(partition, neighbours)
    merging = merges.min(axis=0) < deletions
    heirs = neighbours[np.where(merging, merges.argmin(axis=0), 0), every].tolist()

    # A centre that inherits rows has become more useful than its cost says, so it goes only if nothing else can.
    order = np.argsort(np.minimum(merges.min(axis=0), deletions), kind="stable").tolist()
    gone: set[int] = set()
    inheriting: set[int] = set()
    for j in order:
        heir = heirs[j]
        if len(gone) < len(centres) - k and j not in inheriting and heir not in gone:
            gone.add(j)
            inheriting.add(heir)
            if merging[j]:
                weights[heir] += weights[j]
                centres[heir] += (centres[j] - centres[heir]) * (weights[j] / weights[heir])
    return data.as_centres(centres[sorted([j for j in order if j not in gone][-k:])])


def neighbours_of(data: Dataset, centres: Array) -> tuple[Array, Array]:
    """Each centre's nearest others, nearest first, and their squared distances: both [NEIGHBOURS, k]."""
    k = len(centres)
    gaps = np.empty((min(NEIGHBOURS, k - 1), k))
    neighbours = np.empty_like(gaps, np.int32)
    for start in range(0, k, _NEIGHBOUR_BATCH):
        batch = slice(start, start + _NEIGHBOUR_BATCH)
        distances = np.asarray(data.backend.distances(centres[batch], centres))
        np.fill_diagonal(distances[:, batch], np.inf)
        for rank in range(len(gaps)):
            nearest = np.arange(len(distances)), distances.argmin(axis=1)
            neighbours[rank, batch], gaps[rank, batch] = nearest[1], distances[nearest]
            distances[nearest] = np.inf
    return neighbours, gaps


def _deletion_costs(partition: Partition, neighbours: Array) -> Array:
    """How much the SSE would rise if each centre's rows went to its neighbours."""
    data, backend, centres = partition.data, partition.data.backend, partition.centres

    def detours(block: Block, labels: Array) -> Array:
        rows = data.rows(block)
        others = (backend.residuals(rows, centres, backend.take(neighbour, labels)) for neighbour in neighbours)
        return np.maximum(functools.reduce(np.minimum, others) - backend.residuals(rows, centres, labels), 0)

    return data.pulled_totals(len(centres), partition.labels, detours).by_cluster()
