"""What given labels make of the rows: each cluster's size and spread, and the scores that follow from those."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpukm import distances, inputs, selection
from gpukm.backends.seam import Backend
from gpukm.dataset import Dataset
from gpukm.settings import BACKENDS, check_choice
from gpukm.sources import PLAIN, Array, Block, Source


class Clusters(NamedTuple):
    """NumPy arrays with an entry for each distinct label. Distances are Euclidean, and from a cluster's mean."""

    labels: Array
    sizes: Array
    centers: Array
    distortions: Array
    """The mean squared distance of its rows."""
    mean_distances: Array
    radii: Array
    """The distance of its farthest row."""

    def distances(self) -> Array:
        """From each centre to each, of shape (k, k)."""
        return distances.pairwise_distances(self.centers, backend="cpu")

    def separations(self) -> Array:
        """From each centre to the nearest other, or infinity if there is none."""
        if len(self.centers) == 1:
            return np.array([np.inf])
        return distances.nearest(self.centers, self.centers, 2, backend="cpu")[0][:, 1]


def describe_clusters(X: Any, labels: Any, *, backend: str = "auto") -> Clusters:
    """Each cluster's size, mean, distortion and radius, and its distance to the others."""
    return _describe(X, labels, backend, for_score=False)


def calinski_harabasz_score(X: Any, labels: Any, *, backend: str = "auto") -> float:
    """The variance between the clusters over that within them, as in scikit-learn. Higher is better."""
    found = _describe(X, labels, backend, for_score=True)
    n, k, offsets = found.sizes.sum(), len(found.sizes), found.centers - found.centers[0]
    gaps = offsets - np.average(offsets, axis=0, weights=found.sizes)
    between, within = math.fsum(found.sizes * (gaps * gaps).sum(axis=1)), math.fsum(found.sizes * found.distortions)
    return float(between * (n - k) / (within * (k - 1))) if within else 1.0


def davies_bouldin_score(X: Any, labels: Any, *, backend: str = "auto") -> float:
    """The mean over the clusters of the worst ratio of spread to separation, as in scikit-learn. Lower is better."""
    found = _describe(X, labels, backend, for_score=True)

    def worst_ratios() -> Iterator[float]:
        chunks = distances.pairwise_distances_chunked(found.centers, chunk_rows=64, backend="cpu")
        for start, gaps in zip(range(0, len(found.sizes), 64), chunks, strict=True):
            spreads = found.mean_distances[start : start + 64, None] + found.mean_distances
            yield from np.divide(spreads, gaps, out=gaps, where=gaps > 0).max(axis=1)

    return math.fsum(worst_ratios()) / len(found.sizes)


def _describe(X: Any, given: Any, backend_name: str, for_score: bool) -> Clusters:
    check_choice("backend", backend_name, BACKENDS)
    source = Source(inputs.rows(X))
    names, labels = inputs.labels(given, source.shape[0], for_score)
    k, sizes = len(names), np.bincount(labels)

    def work(backend: Backend, placed: Source) -> Clusters:
        data, own, squares = (
            Dataset(placed, PLAIN, k, backend, 20 * len(labels)),
            backend.own(labels),
            np.empty(len(labels)),
        )
        centres = data.means(data.sums(k, lambda block: own[block.start : block.stop]), np.zeros((k, data.d)))

        def measure(block: Block) -> None:
            squares[block.start : block.stop] = data.residuals(block, centres, own[block.start : block.stop])

        data.each(measure)
        distortions, radii = np.bincount(labels, squares) / sizes, np.zeros(k)
        np.maximum.at(radii, labels, np.sqrt(squares, out=squares))
        return Clusters(names, sizes, centres, distortions, np.bincount(labels, squares) / sizes, radii)

    return selection.run(backend_name, source, selection.Job(1, passes=3), work)
