"""The methods whose every step measures one row against all that are left: OPTICS and centroid linkage.

Those rows are packed in the first slots of float64 panels [·][d][KEY_LANES], and the last fills any gap.
"""

from typing import Any, NamedTuple

import numpy as np

from gpukm_kernels.cpu.compiler import Array, inline, kernel
from gpukm_kernels.cpu.memory import load, store, trailing_zeros
from gpukm_kernels.cpu.pairs import KEY_LANES, keys_to
from gpukm_kernels.cpu.vector import Vec, bits, greater, least, splat, where
from gpukm_kernels.scalar.metrics import SQUARE


class Left(NamedTuple):
    panels: Array
    ids: Array
    """float64 [slots]: the row in each, or infinity."""
    keys: Array
    """float64 [slots], and infinite in an empty one."""
    slots: Array
    """int64 [rows]."""


@inline
def _remove(left: Left, row: int, last: int) -> None:
    slot, panels = left.slots[row], left.panels
    for column in range(panels.shape[1]):
        panels[slot // KEY_LANES, column, slot % KEY_LANES] = panels[last // KEY_LANES, column, last % KEY_LANES]
    left.slots[np.int64(left.ids[last])] = slot
    left.ids[slot], left.keys[slot] = left.ids[last], left.keys[last]
    left.ids[last] = left.keys[last] = np.inf


@inline
def _lead(keys: Vec, ids: Vec, best: Vec, best_ids: Vec) -> tuple[Vec, Vec]:
    is_better = (keys < best) | ((keys == best) & (ids < best_ids))
    return where(is_better, keys, best), where(is_better, ids, best_ids)


@inline
def _winner(best: Vec, best_ids: Vec) -> Any:
    return np.int64(least(where(best == least(best), best_ids, np.inf)))


@kernel
def order(
    rows: Array,
    term: int,
    given: Array,
    left: Left,
    cores: Array,
    limit: float,
    ordering: Array,
    reach: Array,
    before: Array,
    start: int,
    stop: int,
) -> None:
    """Take steps `start` to `stop` of OPTICS, from the row in ordering[start]. All is in keys.

    `given` is empty, or else has the one step's keys to every row, which are then not measured here.
    """
    n, d = len(ordering), left.panels.shape[1]
    for step in range(start, stop):
        row, count = ordering[step], n - step - 1
        reach[row] = left.keys[left.slots[row]]
        _remove(left, row, count)
        best = best_ids = splat(np.inf, KEY_LANES)
        for at in range(0, count, KEY_LANES):
            keys, ids = load(left.keys, at, KEY_LANES), load(left.ids, at, KEY_LANES)
            if cores[row] < np.inf:
                if len(given):
                    for slot in range(at, min(at + KEY_LANES, count)):
                        left.panels[slot // KEY_LANES, 0, slot % KEY_LANES] = given[np.int64(left.ids[slot])]
                    found = load(left.panels, at * d, KEY_LANES)
                else:
                    found = keys_to(rows, row, left.panels, at * d, np.int64(KEY_LANES), term)
                found = greater(found, cores[row])
                gains = (found < keys) & (found <= limit) & (ids < np.inf)
                lanes = bits(gains)
                while lanes:
                    before[np.int64(left.ids[at + trailing_zeros(lanes)])] = row
                    lanes &= lanes - 1
                keys = where(gains, found, keys)
                store(left.keys, at, keys)
            best, best_ids = _lead(keys, ids, best, best_ids)
        if count:
            ordering[step + 1] = _winner(best, best_ids)


@kernel
def merge_centroids(
    rows: Array, sizes: Array, left: Left, partners: Array, edges: Array, heights: Array, done: int, scans: int
) -> int:
    """Merge the nearest clusters until so many have been measured against the rest. Returns the merges made in all.

    A cluster is named by one of its rows, which holds its mean. Its key is no more than its squared distance to any
    older cluster, and is exact while partners[row], another cluster and its size, still has that size.
    """
    n, d = rows.shape
    while scans and done < n - 1:
        best = best_ids = splat(np.inf, KEY_LANES)
        for at in range(0, n - done, KEY_LANES):
            best, best_ids = _lead(load(left.keys, at, KEY_LANES), load(left.ids, at, KEY_LANES), best, best_ids)
        a = _winner(best, best_ids)
        b = partners[a, 0]
        if sizes[b] == partners[a, 1]:
            edges[done, 0], edges[done, 1], heights[done] = a, b, least(best)
            done += 1
            _remove(left, b, n - done)
            share, slot = sizes[b] / (sizes[a] + sizes[b]), left.slots[a]
            sizes[a], sizes[b] = sizes[a] + sizes[b], 0
            for column in range(d):
                rows[a, column] += share * (rows[b, column] - rows[a, column])
                left.panels[slot // KEY_LANES, column, slot % KEY_LANES] = rows[a, column]
        best = best_ids = splat(np.inf, KEY_LANES)
        for at in range(0, n - done, KEY_LANES):
            keys, ids = (
                keys_to(rows, a, left.panels, at * d, np.int64(KEY_LANES), np.int64(SQUARE)),
                load(left.ids, at, KEY_LANES),
            )
            best, best_ids = _lead(where((ids != a) & (ids < np.inf), keys, np.inf), ids, best, best_ids)
        b, scans = _winner(best, best_ids), scans - 1
        left.keys[left.slots[a]], partners[a, 0], partners[a, 1] = least(best), b, sizes[b]
    return done
