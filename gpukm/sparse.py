"""Rows in compressed sparse form."""

import sys
from typing import Any

import numpy as np


def is_sparse(X: Any) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(X)


class SparseRows:
    """Row i has data[starts[i]:starts[i + 1]] in those of the columns, which rise. A slice is a view.

    `np.asarray` makes the rows dense, which only a few at a time ever are.
    """

    ndim = 2

    def __init__(self, data: np.ndarray, columns: np.ndarray, starts: np.ndarray, d: int) -> None:
        self.data, self.columns, self.starts = data, columns, starts
        self.shape, self.dtype = (len(starts) - 1, d), data.dtype

    @classmethod
    def of(cls, matrix: Any) -> "SparseRows":
        """With no copy of the values of a canonical CSR matrix with 32-bit indices."""
        matrix = matrix.tocsr()
        columns, starts, d = matrix.indices, matrix.indptr.astype(np.int64), matrix.shape[1]
        is_whole = starts[0] == 0 and starts[-1] <= min(len(columns), len(matrix.data)) and (np.diff(starts) >= 0).all()
        if not is_whole or columns.min(initial=0) < 0 or columns.max(initial=-1) >= d:
            raise ValueError("the sparse matrix is damaged: its indices point outside it")
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
            return cls.of(matrix)
        return cls(np.ascontiguousarray(matrix.data), np.ascontiguousarray(columns, np.int32), starts, d)

    @classmethod
    def joined(cls, parts: list["SparseRows"]) -> "SparseRows":
        import scipy.sparse

        return parts[0] if len(parts) == 1 else cls.of(scipy.sparse.vstack([part.matrix() for part in parts]))

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def entries(self) -> slice:
        return slice(self.starts[0], self.starts[-1])

    @property
    def nbytes(self) -> int:
        return int(self.starts[-1] - self.starts[0]) * (self.dtype.itemsize + 4)

    def __getitem__(self, rows: Any) -> "SparseRows":
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(len(self))
            return SparseRows(self.data, self.columns, self.starts[start : stop + 1], self.shape[1])
        lengths = self.starts[rows + 1] - self.starts[rows]
        starts = np.concatenate([[0], lengths.cumsum()])
        entries = np.arange(starts[-1]) + np.repeat(self.starts[rows] - starts[:-1], lengths)
        return SparseRows(self.data[entries], self.columns[entries], starts, self.shape[1])

    def matrix(self) -> Any:
        import scipy.sparse

        own = self.entries
        return scipy.sparse.csr_array((self.data[own], self.columns[own], self.starts - own.start), self.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        dense, own = np.zeros(self.shape, dtype or self.dtype), self.entries
        dense[np.repeat(np.arange(len(self)), np.diff(self.starts)), self.columns[own]] = self.data[own]
        return dense
