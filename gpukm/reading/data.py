"""Rows, with all that is known of where they came from."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpukm import checks
from gpukm.reading.storage import File
from gpukm.reducers import ALONE, Reducer
from gpukm.sources import Array, Source


@dataclass
class Data:
    """What `gpukm.read` returns. With other processes, it has this one's rows."""

    values: Array
    files: list[File] = field(default_factory=list)
    sizes: list[int] | None = None
    """The rows of each file, if they are arrays."""
    first: int = 0
    """The number that the first row has in the files."""
    columns: list[str] | None = None
    has_units: bool = False
    """The columns are a table's own, so each may have its own unit."""
    ids: Any = None
    dropped: Array = field(default_factory=lambda: np.empty(0, np.int64))
    """The numbers, from `first`, of the rows that are not in `values`."""
    fills: Array | None = None
    notes: list[str] = field(default_factory=list)
    """What was used, left out, dropped and filled."""

    @property
    def shape(self) -> tuple[int, int]:
        """With the dropped rows."""
        return len(self.values) + len(self.dropped), self.values.shape[1]

    def __repr__(self) -> str:
        return "\n".join([f"<Data of {self.shape[0]:,} rows and {self.shape[1]:,} columns>", *self.notes])

    def source(self, sample_weight: Any = None, reducer: Reducer = ALONE) -> Source:
        """Weights are for this process's rows, or for all the files' rows."""
        total = reducer.sum(self.shape[0])
        if self.files and np.ndim(sample_weight) == 1 and len(sample_weight) == total:
            sample_weight = sample_weight[self.first : self.first + self.shape[0]]
        weights = checks.as_weights(sample_weight, self.shape[0])
        if weights is not None and len(self.dropped):
            weights = np.delete(weights, self.dropped)
        return Source(self.values, weights, reducer)

    def line_up(self, results: Array, blank: float) -> Array:
        """Results for `values`, with a blank for each dropped row."""
        if not len(self.dropped):
            return results
        return np.insert(results, self.dropped - np.arange(len(self.dropped)), blank, axis=0)

    def numbers(self, rows: Array) -> Array:
        """Those in the files, of these rows of `values`."""
        return self.first + rows + np.searchsorted(self.dropped - np.arange(len(self.dropped)), rows, "right")

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Name the file of a bad value, and refuse results from files that have changed."""
        try:
            yield
        except checks.BadValue as error:
            name, value, row, column = error.args
            if name != "X" or not self.files:
                raise
            row, name = int(self.numbers(row)), "the data"
            if self.sizes:
                at = int(np.searchsorted(np.cumsum(self.sizes), row, "right"))
                name, row = str(self.files[at]), row - sum(self.sizes[:at])
            raise checks.BadValue(name, value, row, repr(self.columns[column]) if self.columns else column) from None
        for file in self.files:
            file.check()
