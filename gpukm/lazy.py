"""Rows that are read when they are needed, from parts that lie end to end."""

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpukm import resources

CHUNK_BYTES = 4 << 20


def chunk_bytes() -> int:
    return min(CHUNK_BYTES, resources.memory_bound() // (16 * resources.thread_count()) + 1)


def chunks(rows: Any) -> Iterator[slice]:
    """Of any rows, each small enough to be worked on whole."""
    step = max(1, chunk_bytes() // (rows.shape[1] * rows.dtype.itemsize))
    return (slice(start, min(start + step, len(rows))) for start in range(0, len(rows), step))


class Part(NamedTuple):
    n: int
    read: Callable[[int, int], np.ndarray]
    """read(start, stop) gives those rows. Several threads may call it at once."""
    seek_bytes: int = 1 << 15
    """A call costs about as much as reading this much more."""
    fill: Callable[[int, np.ndarray], bool] = lambda start, out: False
    """fill(start, out) reads rows straight into place, or says that it cannot."""


class LazyRows:
    """Like an array, as far as the algorithms go: a slice is a view, and `np.asarray` or a list of rows reads."""

    ndim = 2

    def __init__(self, parts: Sequence[Part], d: int, dtype: Any) -> None:
        self._parts, self.dtype, self._start = parts, np.dtype(dtype), 0
        self._edges = [0, *itertools.accumulate(part.n for part in parts)]
        self.shape = self._edges[-1], d
        self._kept: list[np.ndarray] | None = None

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def nbytes(self) -> int:
        return self.shape[0] * self.shape[1] * self.dtype.itemsize

    def __getitem__(self, rows: Any) -> Any:
        if not isinstance(rows, slice):
            return self._take(rows)
        start, stop, _ = rows.indices(len(self))
        view = object.__new__(LazyRows)
        vars(view).update(vars(self), _start=self._start + start, shape=(stop - start, self.shape[1]), _kept=None)
        return view

    def read_once(self) -> "LazyRows":
        """A view that keeps its rows after their first reading."""
        view = self[:]
        view._kept = []
        return view

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        rows = self._kept[0] if self._kept else self._read(0, len(self))
        if self._kept is not None:
            self._kept[:] = [rows]
        return np.array(rows, dtype, copy=copy or None)

    def _spans(self, start: int, stop: int) -> Iterator[tuple[Part, int, int]]:
        start, stop = start + self._start, stop + self._start
        while start < stop:
            at = bisect.bisect_right(self._edges, start) - 1
            first, end = self._edges[at], min(stop, self._edges[at + 1])
            yield self._parts[at], start - first, end - first
            start = end

    def copy_to(self, out: np.ndarray) -> None:
        """`out` is row-major."""
        for part, start, stop in self._spans(0, len(self)):
            if not part.fill(start, out[: stop - start]):
                out[: stop - start] = part.read(start, stop)
            out = out[stop - start :]

    def _read(self, start: int, stop: int) -> np.ndarray:
        pieces = [part.read(first, last) for part, first, last in self._spans(start, stop)]
        if len(pieces) == 1:
            return pieces[0].astype(self.dtype, copy=False)
        return np.concatenate([np.empty((0, self.shape[1]), self.dtype), *pieces], dtype=self.dtype, casting="unsafe")

    def _take(self, rows: np.ndarray) -> np.ndarray:
        """Rows that lie close together are read together."""
        out, order = np.empty((len(rows), self.shape[1]), self.dtype), np.argsort(rows, kind="stable")
        rows, size = rows[order], self.shape[1] * self.dtype.itemsize
        apart = np.diff(rows) * size > max(part.seek_bytes for part in self._parts)
        cuts = np.flatnonzero(apart | (np.diff(rows * size // chunk_bytes()) > 0)) + 1
        for first, last in itertools.pairwise([0, *cuts.tolist(), len(rows)] if len(rows) else []):
            start = int(rows[first])
            out[order[first:last]] = self._read(start, int(rows[last - 1]) + 1)[rows[first:last] - start]
        return out
