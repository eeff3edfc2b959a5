"""Finding the identifiers that no name gives away, by their values."""

import itertools
from typing import NamedTuple

import numpy as np

from gpukm.lazy import chunks
from gpukm.reading import columns, storage
from gpukm.reducers import Reducer
from gpukm.sources import Array

FIRST_ROWS, FEWEST_ROWS = 2000, 10
"""A column is read whole only if so many of its first values are distinct whole numbers. Few may be so by chance."""


class _Run(NamedTuple):
    """One process's values that are not missing, all whole."""

    n: int
    first: float
    last: float
    low: float
    high: float
    counts: bool
    """They count up by ones, perhaps afresh in each file."""
    start: float
    stop: float
    """If so, the numbers of its first row and of the row after its last, whether or not their cells are missing."""
    direction: int
    """1 if they rise, -1 if they fall, and otherwise 0."""


class Candidates:
    """In full precision, the columns that may be identifiers, for rows that are kept rounded."""

    def __init__(self, d: int) -> None:
        self._d, self._n, self._places = d, 0, np.empty(0, np.int64)
        self._spool: storage.Spool | None = None

    def add(self, chunk: Array) -> None:
        if len(chunk) and not self._n:
            self._places = np.flatnonzero(_may_identify(chunk[:FIRST_ROWS]))
            self._spool = storage.Spool(len(self._places), np.float64) if len(self._places) else None
        if self._spool:
            self._spool.add(chunk[:, self._places])
        self._n += len(chunk)

    def rows(self) -> Array:
        """With a fraction in every other column."""

        def widened(chunk: Array) -> Array:
            out = np.full((len(chunk), self._d), 0.5)
            out[:, self._places] = chunk
            return out

        return storage.edited(self._spool.rows() if self._spool else np.empty((self._n, 0)), widened, self._d)


def row_numbers(rows: Array, names: list[str], file_starts: list[int], reducer: Reducer) -> list[str]:
    """The columns that only number the rows. Raises if another may be an identifier."""
    head = np.asarray(rows[: min(FIRST_ROWS, *file_starts[1:2], len(rows))])
    is_plain = reducer.sum(~_may_identify(head))
    numbering = []
    for at in np.flatnonzero(is_plain == 0) if reducer.sum(len(rows)) >= FEWEST_ROWS else ():
        values = np.concatenate([np.empty(0), *(np.asarray(rows[chunk])[:, at].copy() for chunk in chunks(rows))])
        fractions, n = reducer.sum(np.array([_has_fractions(values), np.count_nonzero(~np.isnan(values))]))
        if not fractions and n >= FEWEST_ROWS and _numbers_rows(values, names[at], file_starts, reducer):
            numbering.append(names[at])
    return numbering


def _has_fractions(values: Array) -> Array:
    """For each column. A missing value is no fraction."""
    return (values > np.floor(values)).any(axis=0)


def _may_identify(head: Array) -> Array:
    ordered = np.sort(head, axis=0)
    return ~_has_fractions(head) & (ordered[1:] != ordered[:-1]).all(axis=0)


def _numbers_rows(column: Array, name: str, file_starts: list[int], reducer: Reducer) -> bool:
    values = column[places := np.flatnonzero(~np.isnan(column))]
    runs = [run for run in reducer.gather(_run(values, places, file_starts) if len(values) else None) if run]
    seams = list(itertools.pairwise(runs))
    if runs[0].start in (0, 1) and all(run.counts for run in runs) and all(b.start in (0, 1, a.stop) for a, b in seams):
        return True
    directions = {run.direction for run in runs if run.n > 1} | {int(np.sign(b.first - a.last)) for a, b in seams}
    if directions in ({1}, {-1}):
        raise columns.suspect(name, "its whole numbers all differ and are in order")
    n, low = sum(run.n for run in runs), min(run.low for run in runs)
    if low > 2**53:
        raise columns.suspect(name, "its whole numbers are very long")
    span = int(max(run.high for run in runs) - low) + 1
    if n <= span < 2 * n and reducer.sum(np.bincount((values - low).astype(np.int64), minlength=span)).max() == 1:
        raise columns.suspect(name, "its whole numbers all differ and fill most of their range")
    return False


def _run(values: Array, places: Array, file_starts: list[int]) -> _Run:
    """`places` are the values' rows, and `file_starts` ends with the number of rows."""
    steps = np.diff(values)
    after = np.flatnonzero(steps != np.diff(places)) + 1
    starts = np.take(file_starts, np.searchsorted(file_starts, places[after], "right") - 1)
    counts = (starts > places[after - 1]).all() and np.isin(values[after] - (places[after] - starts), (0, 1)).all()
    start, stop = values[0] - places[0], values[-1] + (file_starts[-1] - places[-1])
    direction = int((steps > 0).all()) - int((steps < 0).all())
    return _Run(len(values), values[0], values[-1], values.min(), values.max(), bool(counts), start, stop, direction)
