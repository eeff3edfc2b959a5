"""Two sets of rows and a metric, and the walk over their pairs that every method built on distances shares."""

import copy
import functools
import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from gpukm import checks, inputs, metrics, selection, texts
from gpukm.backends.seam import Backend, Marker, Measure, Purpose, Search, Strip
from gpukm.settings import BACKENDS, check_choice
from gpukm.sources import PLAIN, Array, Block, Source, is_single
from gpukm_kernels.scalar.metrics import AS_GIVEN, GREATEST, MAGNITUDE, QUOTIENT, SQUARE

PASSES = 4
"""For judging a job's size: a pair's terms cost as much as this many passes of the K-means screen."""


class Pairs:
    """Checked numeric rows. `x` and `y` are one source if Y is X."""

    is_symmetric = True
    """The metric is."""

    def __init__(self, X: Any, Y: Any, metric: str, p: Any, backend: str) -> None:
        check_choice("backend", backend, BACKENDS)
        self._choice = backend
        x, y = self._read(X, None if Y is X else Y, metric, p)
        self.x = Source(x)
        self.y = self.x if y is None else Source(y)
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
        self.metric = metrics.named(metric, p)
        inputs.check_same_columns(X, Y)
        if metric == "hamming":
            return texts.categories(X, Y)
        return inputs.rows(X), None if Y is None else inputs.rows(Y, "Y")

    def measure(self, ranking: bool = False) -> Measure:
        """For `ranking`, it gives keys that order pairs exactly, and `from_keys` makes distances of those."""
        metric, dtype = self.metric, self.dtype
        if ranking and metric.term == SQUARE:
            metric = metric._replace(ending=QUOTIENT, parameter=1.0)
        elif ranking:
            dtype = np.float64
        return metrics.choose(metric, self.x, self.y, dtype)

    def from_keys(self, keys: Array) -> Array:
        if self.metric.term == SQUARE:
            keys = keys / self.metric.parameter if self.metric.ending == QUOTIENT else np.sqrt(keys)
        with np.errstate(over="ignore"):
            return keys.astype(self.dtype, copy=False)

    def to_key(self, distance: float) -> float:
        distance = float(distance)
        if self.metric.term != SQUARE:
            return distance
        return distance * (self.metric.parameter if self.metric.ending == QUOTIENT else distance)

    @property
    def has_plain_keys(self) -> bool:
        """Whether `cpu/pairs.py` has them for one row at a time."""
        return self.metric.term in (SQUARE, MAGNITUDE, GREATEST)

    def replaced(self, x: Array, y: Array) -> Self:
        """The same metric between other rows, which are checked only if these have yet to be."""
        other = copy.copy(self)
        other.x, other.shape = Source(x), (len(x), len(y))
        other.y = other.x if y is x else Source(y)
        return other

    def among(self, rows: Array | None, columns: Array | None) -> Self:
        """These rows of X against these of Y. None stands for all."""
        x = self.x.values if rows is None else self.x.values[rows]
        if rows is columns and self.x is self.y:
            return self.replaced(x, x)
        return self.replaced(x, self.y.values if columns is None else self.y.values[columns])

    def run[T](self, work: Callable[[Backend], T], returned_bytes: int = 0, others: int | None = None) -> T:
        """Do a job where the `backend=` argument asks, once the values have been checked.

        Each row meets so many `others`: by default, all those of the other set.
        """

        def checked(backend: Backend, _: Source) -> T:
            self.backend_name = backend.name
            if backend.name == "cpu":
                self.x.values, self.y.values = np.asarray(self.x.values), np.asarray(self.y.values)
            if not self._checked:
                self._check(backend)
                self._checked = True
            return work(backend)

        placing, other = (self.x, self.y) if isinstance(self.y.values, np.ndarray) else (self.y, self.x)
        size = selection.Job(others or other.shape[0], PASSES, 0, returned_bytes)
        return selection.run(self._choice, placing, size, checked)

    def check_place(self, out: Array) -> None:
        """Refuse to write to a device that the job will not run on."""
        if self._choice == "cpu" or getattr(self.x.values, "device", None) is not out.device:
            raise ValueError("out may be on a GPU only if X is on the same one, and the backend is not 'cpu'")

    def _check(self, backend: Backend) -> None:
        def check(name: str, block: Block) -> float:
            if isinstance(block.values, np.ndarray):
                return checks.largest_in(block, name)
            checks.check_values(block, size := backend.largest(backend.convert(block.values, PLAIN)), name)
            return size

        size = max(1, 2 * backend.chunk_values // self.x.shape[1])
        largest = max(
            max(backend.each(functools.partial(check, name), source.blocks(size)))
            for source, name in {self.y: "Y", self.x: "X"}.items()
        )
        if self.metric.term == SQUARE and self.metric.form == AS_GIVEN:
            checks.check_scale(largest, 1)

    def strip(self, backend: Backend, strip_values: Array, measure: Measure) -> Strip:
        return backend.strip(strip_values, measure)

    def search(self, backend: Backend, strip_values: Array, ids: Array, measure: Measure) -> Search:
        return backend.search(strip_values, ids, measure, self.shape[0])

    def marker(self, backend: Backend, strip_values: Array, measure: Measure, limit: float) -> Marker:
        return backend.marker(strip_values, measure, limit)

    def matrix(self, backend: Backend, measure: Measure, out: Array | None = None, rows: slice = slice(None)) -> Array:
        """Within a job that is running: the distances of these rows of X, in `out` or else on the host."""
        target = np.empty(self.shape, measure.dtype) if out is None else out

        def visit(block: Block, first: int, strip: Strip) -> None:
            strip.fill(block.values, target[block.start : block.stop], first)

        self.walk(backend, measure, "fill", visit, rows)
        return target

    def walk(
        self,
        backend: Backend,
        measure: Measure,
        purpose: Purpose,
        visit: Callable[[Block, int, Any], None],
        rows: slice = slice(None),
    ) -> None:
        """Visit each block of these rows of X with each strip of Y. A lone block may meet several strips at once.

        A visit is given the strip's first row, and the strip, prepared once: a `Strip`, or to search, a `Search`.
        """
        x, m = Source(self.x.values[rows]), self.shape[1]
        block_rows, strip_rows, shuffles = backend.tiling(x.shape[0], m, measure, purpose)
        blocks = x.blocks(block_rows)

        def pass_by(first: int) -> None:
            last = min(first + strip_rows, m)
            strip: Strip | Search
            if purpose == "search":
                order, values = (
                    _shuffled(last - first) if shuffles else np.arange(last - first),
                    self.y.values[first:last],
                )
                strip = self.search(
                    backend, backend.convert(values, PLAIN)[order] if shuffles else values, first + order, measure
                )
            else:
                strip = self.strip(backend, self.y.values[first:last], measure)
            backend.each(lambda block: visit(block, first, strip), blocks)

        if len(blocks) == 1:
            backend.each(pass_by, range(0, m, strip_rows))
        else:
            for first in range(0, m, strip_rows):
                pass_by(first)


def _shuffled(n: int) -> Array:
    """Steps of the golden ratio, which part the rows that lay together."""
    step = next(step for step in range(int(0.618 * n), n + 1) if math.gcd(step, n) == 1)
    return np.arange(n, dtype=np.int64) * step % n
