"""A minimum spanning tree, by Borůvka's rounds: each component takes its shortest edge to another.

A list of each row's nearest neighbours settles the first rounds. After that, only a row whose next edge could be its
component's shortest is searched for again.
"""

import numpy as np

from gpukm.backends.seam import Backend, Measure
from gpukm.distances import ranked
from gpukm.pairs import Pairs
from gpukm.sources import Array
from gpukm_kernels.cpu import forest

LISTED = 16


def spanning_tree(job: Pairs, backend: Backend) -> tuple[Array, Array]:
    """The n − 1 edges, and their keys."""
    n, measure = job.shape[0], job.measure(ranking=True)
    listed_keys, listed = ranked(job, backend, measure, min(n, LISTED))
    # While a row's partner is in its own component, its key is only a lower bound.
    keys, partners, roots, listing = np.zeros(n), np.arange(n), np.arange(n), np.arange(n)
    edges, lengths = [np.empty((0, 2), np.int64)], [np.empty(0)]
    while roots.any():
        is_foreign = roots[listed[listing]] != roots[listing, None]
        has_one = is_foreign.any(axis=1)
        rank = np.where(has_one, is_foreign.argmax(axis=1), -1)
        keys[listing], partners[listing] = listed_keys[listing, rank], listed[listing, rank]
        listing = listing[has_one]

        leaders = _leaders(roots, keys, partners)
        is_known = roots[partners] != roots
        if 4 * np.count_nonzero(is_known[leaders]) < len(leaders) or not is_known[leaders].any():
            best = np.full(n, np.inf)
            np.minimum.at(best, roots[is_known], keys[is_known])
            asking = ~is_known & (keys < best[roots]) & (roots != np.bincount(roots).argmax())
            order = np.argsort(roots, kind="stable")
            keys[asking] = np.inf
            _search_across(job, backend, measure, order, roots, asking, keys, partners)
            leaders = _leaders(roots, keys, partners)

        leaders = leaders[roots[partners[leaders]] != roots[leaders]]
        offered, joined = np.column_stack([leaders, partners[leaders]]), np.empty(len(leaders), bool)
        forest.link(roots, offered, joined)
        edges.append(offered[joined])
        lengths.append(keys[leaders[joined]])
    return np.concatenate(edges), np.concatenate(lengths)


def _leaders(roots: Array, keys: Array, partners: Array) -> Array:
    """Each component's row with the least key, and a known edge if there is a tie."""
    least, leaders = np.full(len(roots), np.inf), np.full(len(roots), -1)
    np.minimum.at(least, roots, keys)
    tied = np.flatnonzero(keys == least[roots])
    for rows in (tied, tied[roots[partners[tied]] != roots[tied]]):
        np.maximum.at(leaders, roots[rows], rows + len(roots) * (rows is not tied))
    return leaders[leaders >= 0] % len(roots)


def _search_across(
    job: Pairs,
    backend: Backend,
    measure: Measure,
    rows: Array,
    roots: Array,
    asking: Array,
    keys: Array,
    partners: Array,
) -> None:
    """Find the asking rows' nearest in other components. `rows` is in their order, and is cut in two between them."""
    cuts = np.flatnonzero(np.diff(roots[rows])) + 1
    if not len(cuts):
        return
    halves = np.split(rows, [cuts[np.abs(cuts - len(rows) // 2).argmin()]])
    for own, others in (halves, halves[::-1]):
        if len(queries := own[asking[own]]):
            found, places = (column[:, 0] for column in ranked(job.among(queries, others), backend, measure, 1))
            gains = found < keys[queries]
            keys[queries[gains]], partners[queries[gains]] = found[gains], others[places[gains]]
            _search_across(job, backend, measure, own, roots, asking, keys, partners)
