"""Applying centres to rows."""

import functools
from collections.abc import Callable

import numpy as np

from gpukm import checks, selection
from gpukm.backends.seam import Backend, Index
from gpukm.dataset import Dataset, Labeller, collect
from gpukm.model import Model
from gpukm.sources import Array, Block, Source, Space, is_single


class Predictor:
    def __init__(self, centres: Array, metric: str, backend: str, scaling: Array | None = None) -> None:
        """Given a map of the columns, the centres are in its units."""
        centres = checks.as_rows(centres, "cluster_centers_")
        self._space, self._choice = Space.of(centres.dtype, metric, scaling), backend
        self._centres = np.array(centres, np.float64, order="C")
        self._largest = checks.largest_in(Block(0, self._centres, None), "cluster_centers_")
        self.backend_name = ""
        """Where the last call ran."""

    @classmethod
    def of(cls, model: Model, backend: str) -> "Predictor":
        return cls(model.centres, model.settings.metric, backend, model.scaling)

    def labels(self, rows: Array) -> Array:
        return self._run(self._labels, Source(rows))

    def distances(self, rows: Array) -> Array:
        return self._run(self._distances, Source(rows))

    def sse(self, source: Source) -> float:
        return self._run(self._sse, source)

    def assignments(self, rows: Array, labels: Array | None = None) -> tuple[Array, Array]:
        """Each row's label, unless those are known, and its distance to that centre. Both are on the host."""
        return self._run(functools.partial(self._assignments, known=labels), Source(rows))

    def _run[T](self, job: Callable[[Backend, Source], T], source: Source) -> T:
        k, d = self._centres.shape
        if source.shape[1] != d:
            raise ValueError(f"X has {source.shape[1]} columns, but the model was fitted on {d}")

        def work(backend: Backend, placed: Source) -> T:
            self.backend_name = backend.name
            return job(backend, placed)

        return selection.run(self._choice, source, selection.Job(k), work)

    def _labels(self, backend: Backend, source: Source) -> Array:
        index = backend.index(source, self._space, len(self._centres))
        return collect(index, self._labeller(backend, index), index.empty(source.shape[:1], np.int32))

    def _labeller(self, backend: Backend, index: Index) -> Labeller:
        nearest = index.nearest(self._centres)

        def label(block: Block) -> Array:
            labels = nearest(block)
            if self._space.cosine:
                labels[backend.blank_rows(block.values, self._space)] = 0
            return labels

        return label

    def _assignments(self, backend: Backend, source: Source, known: Array | None) -> tuple[Array, Array]:
        n = source.shape[0]
        index = backend.index(source, self._space, len(self._centres), reserved=8 * n)
        label, labels = self._labeller(backend, index), np.empty(n, np.int32)

        def measure(block: Block) -> Array:
            own = slice(block.start, block.stop)
            labels[own] = found = label(block) if known is None else backend.own(known[own])
            squares = backend.residuals(backend.convert(block.values, self._space), self._centres, found)
            return np.sqrt(np.asarray(squares))

        return labels, collect(index, measure, np.empty(n))

    def _distances(self, backend: Backend, source: Source) -> Array:
        index = backend.index(source, self._space, len(self._centres))
        single = self._space.single and is_single(source.dtype)
        out = index.empty((source.shape[0], len(self._centres)), np.float32 if single else np.float64)

        def fill(block: Block) -> None:
            points = backend.convert(block.values, self._space)
            checks.check_values(block, backend.largest(points))
            backend.distances(points, self._centres, out[block.start : block.stop])

        index.each(fill)
        return out

    def _sse(self, backend: Backend, source: Source) -> float:
        data = Dataset(source, self._space, len(self._centres), backend)
        checks.check_total(self._largest, data.d, data.n * data.heaviest)
        nearest = data.index.nearest(self._centres)
        return float(data.sse(self._centres, lambda block: data.with_blanks(block, nearest(block))))
