"""Exact sums of rows and of terms, and their quotients. `scalar/exact.py` gives the method and the layout.

Integer atomics commute, so their order changes no bit. They are slow on a busy address, though, so a thread adds runs
of terms in registers, in the three highest words that they reach, and makes one atomic for each word of a run.
"""

from typing import Any

import numpy as np
from numba_cuda_mlir import cuda
from numba_cuda_mlir.cuda.experimental import consteval
from numba_cuda_mlir.types import float32, float64, int32, int64, uint32, uint64

from gpukm_kernels.cuda.compiler import device, unrolling
from gpukm_kernels.cuda.primitives import add_to, double_bits, product, where
from gpukm_kernels.cuda.reading import normalise_row
from gpukm_kernels.cuda.records import (
    ACCUMULATED,
    F64,
    HALTED,
    I32,
    I64,
    IRREGULAR,
    MOVED,
    SEGMENT,
    THREADS,
    Listing,
    Operand,
    Sums,
    Varied,
)
from gpukm_kernels.cuda.reference import squared_distance
from gpukm_kernels.cuda.threads import (
    WARP,
    exact,
    item,
    part,
    size,
    thread,
    thread_count,
)
from gpukm_kernels.scalar.exact import PARTS

_BUCKETS, _WIDE, _LONGEST_RUN = 1024, 4 * PARTS, 64
_TEAMS, _HISTOGRAM = THREADS // PARTS, _BUCKETS + 1
_NO_UNITS = np.int64(0)

type Run = tuple[int, int, int]
"""Units of a word and of the two below it."""


@device
def _flush(run: Run, sums: Sums, place: int, top: int) -> None:
    """`place` is that of word 0. Words that do not exist have no units."""
    high, middle, low = run
    if high:
        add_to(sums.words, place + top * sums.padded, high)
    if middle:
        add_to(sums.words, place + (top - 1) * sums.padded, middle)
    if low:
        add_to(sums.words, place + (top - 2) * sums.padded, low)


@device
def _splitters(sums: Sums, top: int) -> tuple[float, float, float]:
    return sums.splitters[top], sums.splitters[max(top - 1, 0)], sums.splitters[max(top - 2, 0)]


@device
def _split_high(term: float, splitters: Any) -> tuple[int, int, float]:
    """A term's units of a run's first two words, and what is left."""
    high, rest = exact.split(term, splitters[0])
    middle, rest = exact.split(rest, splitters[1])
    return high, middle, rest


@device
def _split_low(rest: float, splitters: Any, sums: Sums, place: int, top: int) -> int:
    """The units of its third word. Those of lower words go straight to the sum."""
    low, rest = exact.split(rest, splitters[2])
    word = top - 3
    while rest != 0 and word >= 0:
        units, rest = exact.split(rest, sums.splitters[word])
        if units:
            add_to(sums.words, place + word * sums.padded, units)
        word -= 1
    return low


@device
def _entry(at: int, movers: Listing, before: I32, after: I32) -> tuple[int, int]:
    """(row, slot) to add, (~row, slot) to take out, or a slot of −1. A listed row has two entries."""
    if movers.n >= 0:
        return at, int64(after[at])
    row = item(movers, at >> 1)
    source, target = int64(before[row]), int64(after[row])
    return where(at & 1 != 0, ~row, row), where(source == target, -1, where(at & 1 != 0, source, target))


@device
def _sort(
    first: int, last: int, movers: Listing, before: I32, after: I32, labels: I32, buckets: Any, rows: Any, found: Any
) -> int:
    """Put entries and their labels in shared memory, so that those of a slot lie together. Returns their count."""
    cuda.syncthreads()
    for bucket in range(cuda.threadIdx.x, _HISTOGRAM, THREADS):
        buckets[bucket] = 0
    cuda.syncthreads()
    for at in range(first + cuda.threadIdx.x, last, THREADS):
        slot = _entry(at, movers, before, after)[1]
        if slot >= 0:
            cuda.atomic.add(buckets, slot & _BUCKETS - 1, int32(1))
    cuda.syncthreads()
    for bucket in range(cuda.threadIdx.x, _BUCKETS, THREADS):
        if buckets[bucket]:
            buckets[bucket] = cuda.atomic.add(buckets, _BUCKETS, buckets[bucket])
    cuda.syncthreads()
    for at in range(first + cuda.threadIdx.x, last, THREADS):
        row, slot = _entry(at, movers, before, after)
        if slot >= 0:
            place = cuda.atomic.add(buckets, slot & _BUCKETS - 1, int32(1))
            rows[place], found[place] = int32(row), labels[slot]
    cuda.syncthreads()
    return buckets[_BUCKETS]


def _adder(width: int, batch: int) -> Any:
    """For lanes that each take `width` columns, 8 apart, of `batch` rows at once. Only a lone one is the weight."""
    terms_shape, runs_shape = (batch, width), (width, 3)

    @unrolling
    def flush(runs: Any, sums: Sums, place: int) -> None:
        for c in consteval(range(width)):
            _flush((runs[c, 0], runs[c, 1], runs[c, 2]), sums, place + c * PARTS, sums.length - 1)
            runs[c, 0] = runs[c, 1] = runs[c, 2] = _NO_UNITS

    @unrolling
    def add(
        values: Varied, d: int, column: int, weights: Operand, sums: Sums, rows: Any, labels: Any, first: int, last: int
    ) -> None:
        terms, runs = cuda.local.array(terms_shape, np.float64), cuda.local.array(runs_shape, np.int64)
        pulls, top = cuda.local.array(batch, np.float64), sums.length - 1
        splitters, current, at = _splitters(sums, top), labels[uint32(first)], int32(first)
        for c in consteval(range(width)):
            runs[c, 0] = runs[c, 1] = runs[c, 2] = _NO_UNITS
        place = current * sums.length * sums.padded + column
        while at < int32(last):
            for b in consteval(range(batch)):
                signed = rows[uint32(min(int32(at + b), int32(last - 1)))]
                row = uint32(signed ^ signed >> 31)
                start = uint64(row) * uint32(d) + uint32(min(column, d - 1))
                for c in consteval(range(width)):
                    terms[b, c] = values[int64(start) + c * PARTS]
                weight = weights.values[row] if weights.present else 1.0
                pulls[b] = where(signed < 0, -weight, weight)
            for b in consteval(range(batch)):
                if int32(at + b) < int32(last):
                    if labels[uint32(at + b)] != current:
                        flush(runs, sums, place)
                        current = labels[uint32(at + b)]
                        place = current * sums.length * sums.padded + column
                    for c in consteval(range(width)):
                        term = product(where((width > 1) | (column < d), terms[b, c], 1.0), pulls[b])
                        high, middle, terms[b, c] = _split_high(term, splitters)
                        runs[c, 0], runs[c, 1] = runs[c, 0] + high, runs[c, 1] + middle
                    if top > 1:
                        for c in consteval(range(width)):
                            runs[c, 2] += _split_low(terms[b, c], splitters, sums, place + c * PARTS, top)
            at = int32(at + batch)
        flush(runs, sums, place)

    @device
    def add_slabs(
        values: Varied, d: int, start: int, slabs: int, weights: Operand, sums: Sums, rows: Any, labels: Any, count: int
    ) -> None:
        """Each team walks a stretch of the entries, for one slab of the columns from `start` on."""
        stretch = min(count * slabs // _TEAMS + 1, _LONGEST_RUN)
        for task in range(cuda.threadIdx.x >> 3, (count + stretch - 1) // stretch * slabs, _TEAMS):
            first, column = task // slabs * stretch, start + task % slabs * width * PARTS + part()
            if column <= d:
                add(values, d, column, weights, sums, rows, labels, first, min(first + stretch, count))

    return add_slabs


_add_wide_slabs, _add_narrow_slabs = _adder(_WIDE // PARTS, 3), _adder(1, 8)


def move(
    values: Varied,
    d: int,
    weights: Operand,
    movers: Listing,
    before: I32,
    after: I32,
    labels: I32,
    sums: Sums,
    counters: I64,
) -> None:
    """Take each listed row out of sum labels[before] and into labels[after]. Rows that are not listed are only added.

    A block first sorts a chunk of entries by slot, which makes the runs long.
    """
    buckets = cuda.shared.array(_HISTOGRAM, np.int32)
    rows, sorted_labels = cuda.shared.array(SEGMENT, np.int32), cuda.shared.array(SEGMENT, np.int32)
    listed = int64(movers.n < 0)
    entries = size(movers) << listed
    chunk = min(entries // cuda.gridDim.x + _TEAMS & -_TEAMS, SEGMENT)
    first = cuda.blockIdx.x * chunk
    while first < entries:
        count = _sort(first, min(first + chunk, entries), movers, before, after, labels, buckets, rows, sorted_labels)
        if count and cuda.threadIdx.x == 0:
            add_to(counters, MOVED, int64(count >> listed))
            add_to(counters, ACCUMULATED, int64(count))
        _add_wide_slabs(values, d, 0, d // _WIDE, weights, sums, rows, sorted_labels, count)
        _add_narrow_slabs(values, d, d & -_WIDE, d % _WIDE // PARTS + 1, weights, sums, rows, sorted_labels, count)
        first += cuda.gridDim.x * chunk


def add_terms(terms: F64, labels: I32, n: int, k: int, copies: int, lowest: int, word_bits: int, sums: Sums) -> None:
    """Add each non-negative term to its label's total, in one of the copies: int64 [copies][k][words]."""
    at, copy = thread(), (thread() >> 5) % copies
    run, place, top = (_NO_UNITS, _NO_UNITS, _NO_UNITS), int64(0), int64(0)
    while at < n:
        term, own = terms[at], (copy * k + labels[at]) * sums.length
        word = int64(exact.top_word(double_bits(term), lowest, word_bits, sums.length))
        if own != place or word != top:
            _flush(run, sums, place, top)
            run, place, top = (_NO_UNITS, _NO_UNITS, _NO_UNITS), own, word
        high, middle, rest = _split_high(term, _splitters(sums, top))
        run = run[0] + high, run[1] + middle, run[2] + _split_low(rest, _splitters(sums, top), sums, place, top)
        at += thread_count()
    _flush(run, sums, place, top)


@device
def _estimate(sums: Sums, j: int, column: int) -> tuple[float, float, float]:
    estimate = 0.0, 0.0, 0.0
    for word in range(sums.length):
        estimate = exact.add_word(
            estimate, sums.words[(j * sums.length + word) * sums.padded + column], sums.splitters[word]
        )
    return estimate


def average(
    sums: Sums, centres: F64, k: int, d: int, single: int, cosine: int, means: F64, shifts: F64, counters: I64
) -> None:
    """The next centres, and their squared shifts. One with no weight, direction or sure rounding is irregular.

    A warp divides one centre's sums, and its first team does the rest.
    """
    j, lane = thread() >> 5, cuda.threadIdx.x & 31
    if counters[HALTED]:
        return
    while j < k:
        weight, regular = _estimate(sums, j, d), True
        for column in range(lane, d, 32):
            means[j * d + column] = exact.quotient(_estimate(sums, j, column), weight, single != 0 and cosine == 0)
        cuda.syncwarp()
        if cosine:
            regular = normalise_row(means, j * d, d, lane < PARTS)
            if single and lane < PARTS:
                for column in range(lane, d, PARTS):
                    means[j * d + column] = float64(float32(means[j * d + column]))
        shift = squared_distance(means, j, centres, j, d, WARP)
        if lane == 0:
            shifts[j] = shift
            if not regular or shift != shift:
                add_to(counters, IRREGULAR, int64(1))
        j += thread_count() >> 5
