"""Choosing the kind of `Pairs` for a metric, and the two kinds whose distances no kernel computes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpukm import checks, inputs, metrics, texts
from gpukm.backends.cpu.search import marker_in, search_in
from gpukm.backends.seam import Backend, Marker, Measure, Search, Strip
from gpukm.pairs import Pairs
from gpukm.sources import Array, Block
from gpukm_kernels.scalar.metrics import MAGNITUDE, QUOTIENT, Formula


class _HostStrip:
    def __init__(self, distances: Callable[[Array], Array]) -> None:
        self.distances = distances

    def fill(self, values: Array, out: Array, first: int) -> None:
        found = self.distances(values)
        out[:, first : first + found.shape[1]] = found


class _HostPairs(Pairs):
    """Pairs whose float64 distances come from elsewhere than a backend's kernels."""

    has_plain_keys = False

    def __init__(self, X: Any, Y: Any, metric: str, p: Any, backend: str) -> None:
        if backend == "cuda":
            raise ValueError(f"metric={metric!r} runs only on the CPU: pass backend='cpu' or 'auto'")
        super().__init__(X, Y, metric, p, backend)
        self._choice, self.metric = "cpu", metrics.Metric(MAGNITUDE)

    def measure(self, ranking: bool = False) -> Measure:
        return Measure(0, Formula(MAGNITUDE, QUOTIENT, 1.0, 0.0, 0.0), np.zeros(256), np.float64)

    def search(self, backend: Backend, strip_values: Array, ids: Array, measure: Measure) -> Search:
        return search_in(self.strip(backend, strip_values, measure), ids)

    def marker(self, backend: Backend, strip_values: Array, measure: Measure, limit: float) -> Marker:
        return marker_in(self.strip(backend, strip_values, measure), limit)


class _Strings(_HostPairs):
    def _read(self, X: Any, Y: Any, metric: str, p: Any) -> tuple[Array, Array | None]:
        return texts.strings(X, "X"), None if Y is None else texts.strings(Y, "Y")

    def _check(self, backend: Backend) -> None:
        pass

    def strip(self, backend: Backend, strip_values: Array, measure: Measure) -> Strip:
        from rapidfuzz import distance, process

        others = strip_values[:, 0].tolist()
        return _HostStrip(
            lambda values: process.cdist(
                values[:, 0].tolist(), others, scorer=distance.Levenshtein.distance, dtype=np.float64
            )
        )


class _Precomputed(_HostPairs):
    """The rows are only their numbers, in a square matrix of distances."""

    is_symmetric = False

    def _read(self, X: Any, Y: Any, metric: str, p: Any) -> tuple[Array, Array | None]:
        """Y may have the numbers of some columns, and X then any rows."""
        self.given = matrix = np.asarray(inputs.rows(X))
        largest, is_square = checks.largest_in(Block(0, matrix, None)), Y is None
        if is_square and matrix.shape[0] != matrix.shape[1]:
            raise ValueError(f"with metric='precomputed', X must be a square matrix, not of shape {matrix.shape}")
        if not is_square and not 0 <= Y.min() <= Y.max() < matrix.shape[1]:
            raise ValueError("with metric='precomputed', X must have a column for each row that was fitted")
        if max(-float(matrix.min()), matrix.diagonal().max() * is_square) > 1e-5 * largest:  # Past rounding.
            raise ValueError("with metric='precomputed', X must have no negative value, and zeros on its diagonal")
        return np.arange(len(matrix))[:, None], Y

    def strip(self, backend: Backend, strip_values: Array, measure: Measure) -> Strip:
        def distances(values: Array) -> Array:
            rows, columns = _as_index(values[:, 0]), _as_index(strip_values[:, 0])
            are_lists = not isinstance(rows, slice) and not isinstance(columns, slice)
            return np.maximum(self.given[values if are_lists else rows, columns], 0, dtype=np.float64, order="C")

        return _HostStrip(distances)

    def matrix(self, backend: Backend, measure: Measure, out: Array | None = None, rows: slice = slice(None)) -> Array:
        if out is None and rows == slice(None):
            return self.strip(backend, self.y.values, measure).distances(self.x.values)
        return super().matrix(backend, measure, out, rows)


class _Measured(_Precomputed):
    def _read(self, X: Any, Y: Any, metric: str, p: Any) -> tuple[Array, Array | None]:
        self.given = X
        return np.arange(len(X))[:, None], None


def measured(job: Pairs, backend: Backend) -> Pairs:
    """Within a job on one set that is running on the CPU: the same pairs, all measured now."""
    return _Measured(job.matrix(backend, job.measure()), None, "precomputed", None, "cpu")


def _as_index(numbers: Array) -> Any:
    is_run = numbers[-1] - numbers[0] == len(numbers) - 1 and (np.diff(numbers) == 1).all()
    return slice(numbers[0], numbers[-1] + 1) if is_run else numbers


def between(X: Any, Y: Any, metric: str, p: Any, backend: str) -> Pairs:
    """Y is None for X against itself."""
    return (_Strings if metric == "levenshtein" else Pairs)(X, Y, metric, p, backend)


def against(X: Any, points: Array, metric: str, p: Any, backend: str) -> Pairs:
    """New rows and some fitted ones, which for precomputed distances are the numbers of their columns."""
    return (_Precomputed if metric == "precomputed" else between)(X, points, metric, p, backend)


def within(X: Any, metric: str, p: Any, backend: str, symmetric: bool = False) -> Pairs:
    """The pairs of one set, which may be given by its distances. If `symmetric`, those above the diagonal count."""
    if metric != "precomputed":
        return between(X, None, metric, p, backend)
    job = _Precomputed(X, None, metric, p, backend)
    if symmetric and not np.array_equal(job.given, job.given.T):
        upper = np.triu(job.given, 1)
        job.given = upper + upper.T
    return job
