"""Two sets of rows and a metric, and the walk over their pairs that every method built on distances shares."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpukm import checks, inputs, metrics, selection
from gpukm.backends.cpu.search import search_in
from gpukm.backends.seam import Backend, Measure, Purpose, Search, Strip
from gpukm.settings import BACKENDS, check_choice
from gpukm.sources import PLAIN, Array, ArraySource, Block, is_single
from gpukm_kernels.scalar.metrics import MAGNITUDE, QUOTIENT, SQUARE, Formula

T = TypeVar("T")

PASSES = 4
"""For judging a job's size: a pair's terms cost as much as this many passes of the K-means screen."""
_CHECKED_VALUES = 1 << 22


class Span(NamedTuple):
    """Some rows of Y."""

    first: int
    """The place of the first in the order of the walk."""
    ids: Array
    """Their numbers in Y."""
    values: Array


class Pairs:
    """Checked numeric rows. `x` and `y` are one source if Y is X."""

    def __init__(self, X: Any, Y: Any, metric: str, p: Any, backend: str) -> None:
        check_choice("backend", backend, BACKENDS)
        self._choice = backend
        x, y = self._read(X, None if Y is X else Y, metric, p)
        self.x = ArraySource(x)
        self.y = self.x if y is None else ArraySource(y)
        if self.x.shape[1] != self.y.shape[1]:
            raise ValueError(f"X has {self.x.shape[1]} columns and Y has {self.y.shape[1]}: they must have the same")
        if len({rows.device for rows in (self.x.values, self.y.values) if not isinstance(rows, np.ndarray)}) > 1:
            raise ValueError("X and Y are on different GPUs: move one of them")
        self.shape = self.x.shape[0], self.y.shape[0]
        self.dtype: type[Any] = np.float32 if is_single(self.x.dtype) and is_single(self.y.dtype) else np.float64
        """Of the results."""
        self._checked = False
        self.backend_name = ""
        """Where the last job ran."""

    def _read(self, X: Any, Y: Any, metric: str, p: Any) -> tuple[Array, Array | None]:
        self._metric = metrics.named(metric, p)
        inputs.check_same_columns(X, Y)
        if metric == "hamming":
            return inputs.categories(X, Y)
        return inputs.rows(X), None if Y is None else inputs.rows(Y, "Y")

    def measure(self, ranking: bool = False) -> Measure:
        """For `ranking`, it gives keys that order pairs exactly, and `from_keys` makes distances of those."""
        metric, dtype = self._metric, self.dtype
        if ranking and metric.term == SQUARE:
            metric = metric._replace(ending=QUOTIENT, parameter=1.0)
        elif ranking:
            dtype = np.float64
        return metrics.choose(metric, self.x, self.y, dtype)

    def from_keys(self, keys: Array) -> Array:
        if self._metric.term == SQUARE:
            keys = keys / self._metric.parameter if self._metric.ending == QUOTIENT else np.sqrt(keys)
        with np.errstate(over="ignore"):
            return keys.astype(self.dtype, copy=False)

    def run(self, work: Callable[[Backend], T], returned_bytes: int = 0) -> T:
        """Do a job where the `backend=` argument asks, once the values have been checked."""

        def checked(backend: Backend, _: ArraySource) -> T:
            self.backend_name = backend.name
            if backend.name == "cpu":
                self.x.values, self.y.values = np.asarray(self.x.values), np.asarray(self.y.values)
            if not self._checked:
                self._check(backend)
                self._checked = True
            return work(backend)

        placing, other = (self.x, self.y) if isinstance(self.y.values, np.ndarray) else (self.y, self.x)
        return selection.run(self._choice, placing, selection.Job(other.shape[0], PASSES, 0, returned_bytes), checked)

    def check_place(self, out: Array) -> None:
        """Refuse to write to a device that the job will not run on."""
        if self._choice == "cpu" or getattr(self.x.values, "device", None) is not out.device:
            raise ValueError("out may be on a GPU only if X is on the same one, and the backend is not 'cpu'")

    def _check(self, backend: Backend) -> None:
        for source, name in {self.y: "Y", self.x: "X"}.items():
            for block in source.blocks(max(1, _CHECKED_VALUES // source.shape[1])):
                if isinstance(block.values, np.ndarray):
                    checks.largest_in(block, name)
                else:
                    checks.check_values(block, backend.largest(backend.convert(block.values, PLAIN)), name)

    def strip(self, backend: Backend, span: Span, measure: Measure) -> Strip:
        return backend.strip(span.values, measure)

    def search(self, backend: Backend, span: Span, measure: Measure) -> Search:
        return backend.search(span.values, span.ids, measure)

    def walk(
        self,
        backend: Backend,
        measure: Measure,
        purpose: Purpose,
        visit: Callable[[Block, Span, Any], None],
        rows: slice = slice(None),
        order: Array | None = None,
    ) -> None:
        """Visit each block of these rows of X with each strip of Y, prepared once: a `Strip`, or to search, a `Search`.

        Given an order of Y's rows, strips follow it one after another. Otherwise a lone block may meet several at once.
        """
        x, m = ArraySource(self.x.values[rows]), self.shape[1]
        block_rows, strip_rows = backend.tiling(x.shape[0], m, measure, purpose)
        blocks, prepare = x.blocks(block_rows), self.search if purpose == "search" else self.strip

        def pass_by(first: int) -> None:
            last = min(first + strip_rows, m)
            if order is None and purpose != "search":
                span = Span(first, np.arange(first, last), self.y.values[first:last])
            else:
                ids = first + _shuffled(last - first) if order is None else order[first:last]
                span = Span(first, ids, self.y.values[ids])
            strip = prepare(backend, span, measure)
            backend.each(lambda block: visit(block, span, strip), blocks)

        if order is None and len(blocks) == 1:
            backend.each(pass_by, range(0, m, strip_rows))
        else:
            for first in range(0, m, strip_rows):
                pass_by(first)


def _shuffled(n: int) -> Array:
    """Steps of the golden ratio, which part the rows that lay together."""
    step = next(step for step in range(int(0.618 * n), n + 1) if math.gcd(step, n) == 1)
    return np.arange(n, dtype=np.int64) * step % n


class _HostStrip:
    def __init__(self, distances: Callable[[Array], Array]) -> None:
        self.distances = distances

    def fill(self, values: Array, out: Array, first: int) -> None:
        found = self.distances(values)
        out[:, first : first + found.shape[1]] = found


class _HostPairs(Pairs):
    """Pairs whose float64 distances come from elsewhere than a backend's kernels."""

    def __init__(self, X: Any, Y: Any, metric: str, p: Any, backend: str) -> None:
        if backend == "cuda":
            raise ValueError(f"metric={metric!r} runs only on the CPU: pass backend='cpu' or 'auto'")
        super().__init__(X, Y, metric, p, backend)
        self._choice, self._metric = "cpu", metrics.Metric(MAGNITUDE)

    def measure(self, ranking: bool = False) -> Measure:
        return Measure(0, Formula(MAGNITUDE, QUOTIENT, 1.0, 0.0, 0.0), np.zeros(256), np.float64)

    def search(self, backend: Backend, span: Span, measure: Measure) -> Search:
        return search_in(self.strip(backend, span, measure), span.ids)


class _Strings(_HostPairs):
    def _read(self, X: Any, Y: Any, metric: str, p: Any) -> tuple[Array, Array | None]:
        return inputs.strings(X, "X"), None if Y is None else inputs.strings(Y, "Y")

    def _check(self, backend: Backend) -> None:
        pass

    def strip(self, backend: Backend, span: Span, measure: Measure) -> Strip:
        from rapidfuzz import distance, process

        others = span.values[:, 0].tolist()
        return _HostStrip(
            lambda values: process.cdist(
                values[:, 0].tolist(), others, scorer=distance.Levenshtein.distance, dtype=np.float64
            )
        )


class _Precomputed(_HostPairs):
    """X is the square matrix of distances. Y is only the numbers of its columns."""

    def __init__(self, X: Any, Y: Any, metric: str, p: Any, backend: str) -> None:
        super().__init__(X, None, metric, p, backend)
        self.y = ArraySource(np.arange(self.shape[0])[:, None])

    def _read(self, X: Any, Y: Any, metric: str, p: Any) -> tuple[Array, None]:
        matrix = np.asarray(inputs.rows(X))
        if matrix.shape[0] != matrix.shape[1]:
            raise ValueError(f"with metric='precomputed', X must be a square matrix, not of shape {matrix.shape}")
        if matrix.min() < 0 or np.abs(matrix.diagonal()).max() > 1e-5 * matrix.max():
            raise ValueError("with metric='precomputed', X must have no negative value, and zeros on its diagonal")
        return matrix, None

    def strip(self, backend: Backend, span: Span, measure: Measure) -> Strip:
        return _HostStrip(lambda values: values.take(span.ids, axis=1).astype(np.float64, copy=False))


def between(X: Any, Y: Any, metric: str, p: Any, backend: str) -> Pairs:
    """Y is None for X against itself."""
    return (_Strings if metric == "levenshtein" else Pairs)(X, Y, metric, p, backend)


def within(X: Any, metric: str, p: Any, backend: str) -> Pairs:
    """The pairs of one set, which may be given by its distances."""
    return (_Precomputed if metric == "precomputed" else between)(X, None, metric, p, backend)
