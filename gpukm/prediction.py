"""Applying centres to rows."""

import numpy as np

from gpukm import backends, checks
from gpukm.dataset import Dataset, collect
from gpukm.sources import Array, ArraySource, Block, Space


class Predictor:
    def __init__(self, centres: Array, metric: str, backend: str) -> None:
        centres = checks.as_rows(centres, "cluster_centers_")
        self._space, self.backend = Space.of(centres.dtype, metric), backends.select(backend)
        self._centres = np.array(centres, np.float64, order="C")
        self._largest = checks.largest_in(Block(0, self._centres, None), "cluster_centers_")

    def _source(self, rows: Array, weights: Array | None = None) -> ArraySource:
        if rows.shape[1] != self._centres.shape[1]:
            raise ValueError(f"X has {rows.shape[1]} columns, but the model was fitted on {self._centres.shape[1]}")
        return ArraySource(rows, weights)

    def labels(self, rows: Array) -> Array:
        index = self.backend.index(self._source(rows), self._space, len(self._centres))
        nearest = index.nearest(self._centres)

        def label(block: Block) -> Array:
            labels = nearest(block)
            if self._space.cosine:
                labels[self.backend.blank_rows(block.values)] = 0
            return labels

        return collect(index, label, index.empty((len(rows),), np.int32))

    def distances(self, rows: Array) -> Array:
        backend, k = self.backend, len(self._centres)
        index = backend.index(self._source(rows), self._space, k)
        single = self._space.single and Space.of(rows.dtype, "euclidean").single
        out = index.empty((len(rows), k), np.float32 if single else np.float64)

        def fill(block: Block) -> None:
            points = backend.convert(block.values, self._space)
            checks.check_values(block, backend.largest(points))
            backend.distances(points, self._centres, out[block.start : block.stop])

        index.each(fill)
        return out

    def sse(self, rows: Array, weights: Array | None) -> float:
        data = Dataset(self._source(rows, weights), self._space, len(self._centres), self.backend)
        checks.check_total(self._largest, data.d, data.n * data.heaviest)
        nearest = data.index.nearest(self._centres)
        return float(data.sse(self._centres, lambda block: data.with_blanks(block, nearest(block))))
