"""Applying centres to rows."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from gpukm import checks, selection
from gpukm.backends.seam import Backend
from gpukm.dataset import Dataset, collect
from gpukm.sources import Array, ArraySource, Block, Space

T = TypeVar("T")


class Predictor:
    def __init__(self, centres: Array, metric: str, backend: str) -> None:
        centres = checks.as_rows(centres, "cluster_centers_")
        self._space, self._choice = Space.of(centres.dtype, metric), backend
        self._centres = np.array(centres, np.float64, order="C")
        self._largest = checks.largest_in(Block(0, self._centres, None), "cluster_centers_")
        self.backend_name = ""
        """Where the last call ran."""

    def labels(self, rows: Array) -> Array:
        return self._run(self._labels, ArraySource(rows))

    def distances(self, rows: Array) -> Array:
        return self._run(self._distances, ArraySource(rows))

    def sse(self, rows: Array, weights: Array | None) -> float:
        return self._run(self._sse, ArraySource(rows, weights))

    def _run(self, job: Callable[[Backend, ArraySource], T], source: ArraySource) -> T:
        k, d = self._centres.shape
        if source.shape[1] != d:
            raise ValueError(f"X has {source.shape[1]} columns, but the model was fitted on {d}")

        def work(backend: Backend, placed: ArraySource) -> T:
            self.backend_name = backend.name
            return job(backend, placed)

        return selection.run(self._choice, source, selection.Job(k), work)

    def _labels(self, backend: Backend, source: ArraySource) -> Array:
        index = backend.index(source, self._space, len(self._centres))
        nearest = index.nearest(self._centres)

        def label(block: Block) -> Array:
            labels = nearest(block)
            if self._space.cosine:
                labels[backend.blank_rows(block.values)] = 0
            return labels

        return collect(index, label, index.empty(source.shape[:1], np.int32))

    def _distances(self, backend: Backend, source: ArraySource) -> Array:
        index = backend.index(source, self._space, len(self._centres))
        single = self._space.single and Space.of(source.dtype, "euclidean").single
        out = index.empty((source.shape[0], len(self._centres)), np.float32 if single else np.float64)

        def fill(block: Block) -> None:
            points = backend.convert(block.values, self._space)
            checks.check_values(block, backend.largest(points))
            backend.distances(points, self._centres, out[block.start : block.stop])

        index.each(fill)
        return out

    def _sse(self, backend: Backend, source: ArraySource) -> float:
        data = Dataset(source, self._space, len(self._centres), backend)
        checks.check_total(self._largest, data.d, data.n * data.heaviest)
        nearest = data.index.nearest(self._centres)
        return float(data.sse(self._centres, lambda block: data.with_blanks(block, nearest(block))))
