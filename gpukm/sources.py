"""Rows, as the algorithms receive them: in blocks that know their place in the whole."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpukm.lazy import LazyRows
from gpukm.reducers import ALONE, Reducer
from gpukm.sparse import SparseRows

type Array = Any
"""A NumPy array, or a backend's own."""


class Block(NamedTuple):
    start: int
    """The number of the first row, in its process."""
    values: Array
    """[rows, d] as the user gave them, in any dtype and layout."""
    weights: Array | None
    """float64 [rows], or None if all are 1."""

    @property
    def stop(self) -> int:
        return self.start + len(self.values)


class Source:
    """This process's rows, which are never written to or copied whole, and their place among all the processes' rows.

    `values` is an array on the host or a device, `LazyRows` or `SparseRows`. With other processes, making a source is
    collective, as are `fetch` and `sample`, and it may have no rows.
    """

    def __init__(self, values: Array, weights: Array | None = None, reducer: Reducer = ALONE) -> None:
        self.values, self.weights, self.reducer = values, weights, reducer
        self.shape, self.dtype, self.weighted = values.shape, values.dtype, weights is not None
        self.first, self.total = 0, len(values)
        """The number of its first row among all of them, and how many those are."""
        if reducer.size > 1:
            self._join()

    def _join(self) -> None:
        everyone = self.reducer.gather((*self.shape, self.dtype.newbyteorder("="), isinstance(self.values, SparseRows)))
        kinds = {
            f"{d} {'sparse ' * sparse}columns of {dtype}": (d, dtype, sparse) for n, d, dtype, sparse in everyone if n
        }
        if len(kinds) != 1:
            raise ValueError(f"the ranks' rows differ: {' and '.join(kinds)}" if kinds else "no rank has any rows")
        if not len(self.values):
            ((d, self.dtype, sparse),) = kinds.values()
            self.values, self.shape, self.weights = self._zeros(0, d, sparse), (0, d), None
        counts = [n for n, *_ in everyone]
        self.first, self.total = sum(counts[: self.reducer.rank]), sum(counts)

    def _zeros(self, n: int, d: int, sparse: bool) -> Array:
        if sparse:
            return SparseRows(np.empty(0, self.dtype), np.empty(0, np.int32), np.zeros(n + 1, np.int64), d)
        return np.zeros((n, d), self.dtype)

    def for_planning(self) -> "Source":
        """A process with no rows plans for one, which no pass may visit."""
        return self if self.shape[0] else Source(self._zeros(1, self.shape[1], isinstance(self.values, SparseRows)))

    @property
    def on_device(self) -> bool:
        return not isinstance(self.values, np.ndarray | LazyRows | SparseRows)

    @property
    def row_bytes(self) -> int:
        is_sparse = isinstance(self.values, SparseRows)
        return self.values.nbytes // max(1, self.shape[0]) if is_sparse else self.shape[1] * self.dtype.itemsize

    def on_host(self) -> "Source":
        moved = copy.copy(self)
        moved.values = np.asarray(self.values) if self.on_device else self.values
        return moved

    def blocks(self, size: int) -> list[Block]:
        return [self._cut(start, slice(start, start + size)) for start in range(0, self.shape[0], size)]

    def take(self, rows: Array) -> Block:
        """The rows with these numbers in this process, as one block on the host."""
        block = self._cut(0, rows)
        return block._replace(values=np.asarray(block.values)) if self.on_device else block

    def fetch(self, rows: Array) -> Block:
        """The same, for numbers among all the processes' rows."""
        if self.reducer.size == 1:
            return self.take(rows)
        places = np.flatnonzero((rows >= self.first) & (rows < self.first + self.shape[0]))
        shares = self.reducer.gather((places, self.take(rows[places] - self.first)) if len(places) else None)
        every_place, blocks = zip(*filter(None, shares), strict=True)
        order, parts = np.argsort(np.concatenate(every_place)), [block.values for block in blocks]
        if isinstance(parts[0], SparseRows):
            values: Array = SparseRows.joined(parts)[order]
        else:
            values = np.concatenate(parts)[order].astype(self.dtype, copy=False)
        if all(block.weights is None for block in blocks):
            return Block(0, values, None)
        weights = [np.ones(len(block.values)) if block.weights is None else block.weights for block in blocks]
        return Block(0, values, np.concatenate(weights)[order])

    def sample(self, size: int, lots: Callable[[int, int], Array]) -> Block:
        """One row from each of `size` equal runs, or all the rows. lots(start, count) are uniform numbers."""
        if size >= self.total:
            return self.fetch(np.arange(self.total))
        whole, rest = divmod(self.total, size)
        edges = np.arange(size + 1) * whole + np.arange(size + 1) * rest // size
        return self.fetch(edges[:-1] + (lots(0, size) * np.diff(edges)).astype(np.int64))

    def read_only(self) -> Array:
        """The rows, for a user's function."""
        if isinstance(self.values, SparseRows):
            return self.values.matrix().copy()
        view = np.asarray(self.values).view()
        view.flags.writeable = False
        return view

    def _cut(self, start: int, rows: Any) -> Block:
        return Block(start, self.values[rows], None if self.weights is None else self.weights[rows])


class Space(NamedTuple):
    """Where rows are compared with centres."""

    cosine: bool
    """Rows and centres are scaled to unit length."""
    single: bool
    """Centres are rounded to float32."""
    scaling: Array | None = None
    """The table of a map that each column goes through first. See `gpukm.scaling`."""

    @classmethod
    def of(cls, dtype: np.dtype[Any], metric: str, scaling: Array | None = None) -> "Space":
        return cls(metric == "cosine", is_single(dtype), scaling)

    @property
    def changes_rows(self) -> bool:
        return self.cosine or self.scaling is not None

    @property
    def unscaled(self) -> "Space":
        """For points that are scaled already."""
        return self._replace(scaling=None)

    @property
    def dtype(self) -> type[np.floating[Any]]:
        return np.float32 if self.single else np.float64


PLAIN, DIRECTIONS = Space(cosine=False, single=False), Space(cosine=True, single=False)


def is_single(dtype: np.dtype[Any]) -> bool:
    """Whether data of this dtype gets float32 results."""
    return dtype.kind == "f" and dtype.itemsize <= 4


def default_names(d: int) -> list[str]:
    """For columns that have none."""
    return [f"column {at}" for at in range(d)]
