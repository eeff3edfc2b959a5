"""Rows, as the algorithms receive them: in blocks that know their place in the whole."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy array, or a backend's own."""


class Block(NamedTuple):
    start: int
    """The global number of the first row."""
    values: Array
    """[rows, d] as the user gave them, in any dtype and layout."""
    weights: Array | None
    """float64 [rows], or None if all are 1."""

    @property
    def stop(self) -> int:
        return self.start + len(self.values)


class Source(Protocol):
    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    @property
    def weighted(self) -> bool: ...

    weights: Array

    def blocks(self, size: int) -> Sequence[Block]:
        """This process's rows, at most `size` to a block."""

    def take(self, rows: Array) -> Block:
        """The rows with these global numbers, as one block on the host that starts at 0."""


class ArraySource:
    """An array, a memory map or a device's array, which is never written to or copied whole."""

    def __init__(self, values: Array, weights: Array | None = None) -> None:
        self.values, self.weights = values, weights
        self.shape, self.dtype, self.weighted = values.shape, values.dtype, weights is not None

    def blocks(self, size: int) -> list[Block]:
        return [self._cut(start, slice(start, start + size)) for start in range(0, self.shape[0], size)]

    def take(self, rows: Array) -> Block:
        block = self._cut(0, rows)
        return block._replace(values=np.asarray(block.values))

    def read_only(self) -> Array:
        """The rows, for a user's function."""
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
