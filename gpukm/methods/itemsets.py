"""Frequent itemsets by Apriori (R. Agrawal and R. Srikant, 1994), with a bitset of baskets for each item."""

import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from gpukm import baskets as basket_forms
from gpukm import resources, selection
from gpukm.backends.cpu import blocks
from gpukm.backends.seam import Backend
from gpukm.settings import BACKENDS, check_choice, check_count, check_number
from gpukm.sources import Array, Source
from gpukm_kernels.cpu.baskets import WORDS

ITEMSET_BYTES = 400
"""At least, for one in the result."""
CHUNK_WORDS, CHUNK_CANDIDATES, SAMPLE_CANDIDATES = 1 << 24, 1 << 16, 1 << 12
WORDS_A_PRODUCT = 32
"""A term of a sparse product takes as long as this many words of a bitset."""
_ADVICE = "Raise min_support, or set max_len"


class Itemset(NamedTuple):
    items: frozenset[Hashable]
    support: float
    """The share of the baskets that hold all of them."""
    baskets: int
    """How many those are."""


def apriori(baskets: Any, min_support: float = 0.5, max_len: int | None = None, backend: str = "auto") -> list[Itemset]:
    """Every set of items that at least a share `min_support` of the baskets hold, the shortest first.

    Parameters
    ----------
    baskets : collections of items; or an array, sparse matrix or data frame of 0 and 1, with a column for each item
    min_support : float, default=0.5
    max_len : int, optional
        The most items in a set.
    backend : "auto", "cpu" or "cuda", default="auto"

    Returns
    -------
    A list of `Itemset(items, support, baskets)`, which `pandas.DataFrame` accepts.
    """
    return mine(baskets, min_support, max_len, backend)[0]


def mine(given: Any, min_support: float, max_len: int | None, backend: str) -> tuple[list[Itemset], str]:
    """And where they were counted."""
    check_number("min_support", min_support, above=0, most=1)
    check_choice("backend", backend, BACKENDS)
    if max_len is not None:
        check_count("max_len", max_len, "None or ")
    table, items = basket_forms.of(given)
    n, counts = table.shape[0], np.bincount(table.indices, minlength=len(items))
    least = next(count for count in range(max(1, int(min_support * n) - 1), n + 1) if count / n >= min_support)
    frequent = np.argsort(counts, kind="stable")[np.count_nonzero(counts < least) :]  # The rarest first: fewer joins.
    if not len(frequent):
        return [], "cpu"
    table = table[:, frequent]
    bitsets = _bitsets(table)

    def work(backend: Backend, _: Source) -> tuple[list[tuple[Array, Array]], str]:
        return _Levels(backend, bitsets, least).all(table, max_len or len(frequent)), backend.name

    levels, where = selection.run(backend, Source(bitsets), selection.Job(len(bitsets), 8, 100), work)
    names, found = np.fromiter(items, object, len(items))[frequent], list[Itemset]()
    for sets, counts in levels:
        order = np.argsort(-counts, kind="stable")
        found += map(
            Itemset, map(frozenset, names[sets[order]].tolist()), (counts[order] / n).tolist(), counts[order].tolist()
        )
    return found, where


def _bitsets(table: Any) -> Array:
    (n, count), owners = table.shape, np.repeat(np.arange(table.shape[0]), np.diff(table.indptr))
    words = blocks.padded(-(-n // 64), WORDS)
    resources.check_room(8 * words * count, f"the bitsets of {count:,} frequent items", "Raise min_support")
    bitsets = blocks.aligned_zeros((count, words), np.int64)
    np.add.at(bitsets.reshape(-1), table.indices * np.int64(words) + (owners >> 6), 1 << (owners & 63))
    return bitsets


class _Levels:
    """A level is its itemsets, as int32 rows in order, and their counts."""

    def __init__(self, backend: Backend, bitsets: Array, least: int) -> None:
        self._backend, self._bitsets, self._least = backend, backend.own(bitsets), least
        self._found, self._pairs, self._items = 0, np.empty(0, np.int64), len(bitsets)

    def all(self, table: Any, longest: int) -> list[tuple[Array, Array]]:
        singles = blocks.counting(self._items)[:, None]
        levels, sizes = [(singles, self._counts(singles))], np.diff(table.indptr).astype(np.int64)
        for start in (singles[:, 0], table[[sizes.argmax()]].indices):
            size = self._long_itemset(start)
            self._check_room(sum(math.comb(size, length) for length in range(1, min(size, longest, 64) + 1)))
        is_sparse = WORDS_A_PRODUCT * (sizes @ sizes) < self._items**2 * self._bitsets.shape[1] // 2
        while len(levels) < longest and len(levels[-1][0]):
            self._found += len(levels[-1][0])
            by_product = len(levels) == 1 and is_sparse and resources.has_room(32 * int(sizes @ sizes), 0.5)
            levels.append(self._sparse_pairs(table) if by_product else self._next(levels[-1][0]))
            self._check_room(self._found + len(levels[-1][0]))
            if len(levels) == 2:
                self._pairs = levels[1][0] @ np.array([self._items, 1])
        return levels

    def _check_room(self, count: int) -> None:
        resources.check_room(
            ITEMSET_BYTES * count, f"the frequent itemsets, at least {count:,} of them, would", _ADVICE
        )

    def _counts(self, itemsets: Array) -> Array:
        return self._backend.count_common(self._bitsets, np.ascontiguousarray(itemsets, np.int32))

    def _long_itemset(self, items: Array) -> int:
        """The length of one that is grown greedily. All its subsets are frequent too."""
        chosen: list[int] = []
        while len(items) and len(chosen) < 64:
            counts = self._counts(np.column_stack([np.tile(chosen, (len(items), 1)), items]))
            chosen.append(items[counts.argmax()])
            items = items[(counts >= self._least) & (items != chosen[-1])]
            if counts.max() < self._least:
                return len(chosen) - 1
        return len(chosen)

    def _sparse_pairs(self, table: Any) -> tuple[Array, Array]:
        counts = (table.T.astype(np.int32) @ table.astype(np.int32)).tocoo()
        kept = np.flatnonzero((counts.row < counts.col) & (counts.data >= self._least))
        kept = kept[np.lexsort((counts.col[kept], counts.row[kept]))]
        return np.column_stack([counts.row[kept], counts.col[kept]]).astype(np.int32), counts.data[kept].astype(
            np.int64
        )

    def _next(self, sets: Array) -> tuple[Array, Array]:
        """Each candidate joins two itemsets that differ only in their last items."""
        runs = np.append(np.flatnonzero((sets[1:, :-1] != sets[:-1, :-1]).any(axis=1)) + 1, len(sets))
        later = np.repeat(runs, np.diff(runs, prepend=0)) - np.arange(len(sets)) - 1
        ends = later.cumsum()

        def sift(numbers: Array) -> tuple[Array, Array]:
            first = ends.searchsorted(numbers, "right")
            last = sets[first + 1 + numbers - ends[first] + later[first], -1]
            if len(self._pairs):
                codes = sets[first, -1] * np.int64(self._items) + last
                is_pair = self._pairs.take(self._pairs.searchsorted(codes), mode="clip") == codes
                first, last = first[is_pair], last[is_pair]
            candidates = np.column_stack([sets[first], last])
            counts = self._counts(candidates)
            return candidates[counts >= self._least], counts[counts >= self._least]

        total, size = int(ends[-1]), min(CHUNK_CANDIDATES, max(256, CHUNK_WORDS // self._bitsets.shape[1]))
        if total > 16 * SAMPLE_CANDIDATES:  # Five standard deviations below what a sample suggests.
            hits = len(sift(np.sort(np.random.default_rng(0).integers(total, size=SAMPLE_CANDIDATES)))[0])
            self._check_room(self._found + max(0, int((hits - 5 * hits**0.5) * total / SAMPLE_CANDIDATES)))
        parts, count, step = [sift(np.arange(0))], self._found, 16 * size * self._backend.threads
        for start in range(0, total, step):
            starts = range(start, min(start + step, total), size)
            parts += self._backend.each(lambda at: sift(np.arange(at, min(at + size, total))), starts)
            self._check_room(count := count + sum(len(counts) for _, counts in parts[-len(starts) :]))
        sets, counts = map(np.concatenate, zip(*parts, strict=True))
        return sets, counts
