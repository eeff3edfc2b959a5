"""The linkages that need only each cluster's mean and size: Ward's and centroid.

Each returns its merges, as a row from either side, with their squared heights.
"""

import numpy as np

from gpukm import checks
from gpukm.backends.seam import Backend, Measure
from gpukm.distances import nearest_other
from gpukm.methods import optics
from gpukm.pairs import Pairs
from gpukm.sources import Array
from gpukm_kernels.cpu import walks
from gpukm_kernels.scalar.metrics import AS_GIVEN, SQUARE, WEIGHED, Formula

FEWEST_SEARCHED, SEARCHED_A_MERGE = 64, 4


def link(job: Pairs, backend: Backend, method: str) -> tuple[Array, Array]:
    """Copies of a row are merged first, as they would all have the same nearest neighbour."""
    rows = np.array(job.x.values, np.float64, order="C") + 0.0
    checks.check_total(checks.largest_magnitude(rows), rows.shape[1], len(rows))
    whole = rows.view(np.dtype((np.void, rows.strides[0])))[:, 0]
    _, firsts, groups, counts = np.unique(whole, return_index=True, return_inverse=True, return_counts=True)
    copies, order = np.flatnonzero(firsts[groups] != np.arange(len(rows))), np.argsort(firsts)
    edges, keys = np.column_stack([firsts[groups[copies]], copies]), np.zeros(len(copies))
    if len(firsts) == 1:
        return edges, keys
    means = rows[firsts[order]]
    means -= np.median(means[:: -(-len(means) // 255)], axis=0)
    found = (_ward if method == "ward" else _centroid)(job.replaced(means, means), backend, counts[order])
    return np.concatenate([edges, firsts[order][found[0]]]), np.concatenate([keys, found[1]])


def _ward(job: Pairs, backend: Backend, sizes: Array) -> tuple[Array, Array]:
    """Merge, round by round, all the pairs that are each other's nearest.

    No merge brings a cluster nearer to a third than both its parts were. So a key stays a lower bound when the partner
    that it was found with changes size, and a round searches again only for the lowest of those.
    """
    n, d = job.x.shape
    table, measure = np.column_stack([job.x.values, 0.5 / sizes]), _weighed(d)
    keys, partners, their_sizes = np.zeros(n), np.zeros(n, np.int64), np.full(n, -1)
    alive, searched, edges, heights = np.arange(n), n, [], []
    while len(alive) > 1:
        stale = alive[sizes[partners[alive]] != their_sizes[alive]]
        if len(stale := stale[np.argsort(keys[stale], kind="stable")[:searched]]):
            found, places = nearest_other(
                job.replaced(table[stale], table[alive]), backend, measure, 1, alive.searchsorted(stale)
            )
            keys[stale], partners[stale] = found[:, 0], alive[places[:, 0]]
            their_sizes[stale] = sizes[partners[stale]]
        ready = alive[(sizes[partners[alive]] == their_sizes[alive]) & (keys[partners[alive]] >= keys[alive])]
        a, b = _matched(ready, partners[ready], n)
        edges.append(np.column_stack([a, b]))
        heights.append(keys[a])
        table[a] += (sizes[b] / (sizes[a] + sizes[b]))[:, None] * (table[b] - table[a])
        sizes[a], sizes[b] = sizes[a] + sizes[b], 0
        table[a, d], alive = 0.5 / sizes[a], alive[sizes[alive] > 0]
        searched = max(FEWEST_SEARCHED, SEARCHED_A_MERGE * len(a))
    return np.concatenate(edges), np.concatenate(heights)


def _weighed(d: int) -> Measure:
    """With 1/(2·size) in each row's last column, it gives the square of Ward's distance."""
    return Measure(AS_GIVEN, Formula(SQUARE, WEIGHED, 1.0, 0.0, 0.0), np.zeros(d), np.float64)


def _matched(a: Array, b: Array, n: int) -> tuple[Array, Array]:
    """Some pairs, with no cluster in two. A scrambled rank decides, so that a long chain of ties yields many."""
    ranks, firsts = a * 2654435761 % (1 << 32), np.full(n, 1 << 32)
    np.minimum.at(firsts, np.concatenate([a, b]), np.tile(ranks, 2))
    kept = (firsts[a] == ranks) & (firsts[b] == ranks)
    return a[kept], b[kept]


def _centroid(job: Pairs, backend: Backend, sizes: Array) -> tuple[Array, Array]:
    """A merge can bring clusters nearer, so they go one at a time, on the host."""
    n, means = job.x.shape[0], job.x.values
    keys, places = nearest_other(job, backend, job.measure(ranking=True), 1)
    left, partners = optics.all_left(means), np.column_stack([places, sizes[places]])
    left.keys[:n] = keys[:, 0]
    edges, heights, done = np.empty((n - 1, 2), np.int64), np.empty(n - 1), 0
    while done < n - 1:
        done = walks.merge_centroids(means, sizes, left, partners, edges, heights, done, optics.steps_a_call(means))
    return edges, heights
