"""The silhouette (P. Rousseeuw, 1987), in memory that is linear in the rows for any number of clusters."""

from typing import Any

import numpy as np

from gpukm import exchange, inputs, pairs
from gpukm.backends.seam import Backend, Strip
from gpukm.pairs import Span
from gpukm.randomness import resolve_seed
from gpukm.settings import check_count
from gpukm.sources import Array, Block
from gpukm_kernels.scalar.silhouette import FIELDS, OTHER, OWN


def silhouette_samples(X: Any, labels: Any, *, metric: str = "euclidean", p: float = 2, backend: str = "auto") -> Array:
    """For each row, (b − a) / max(a, b), or 0 if it is alone in its cluster.

    a is its mean distance to the other rows of its cluster, and b its least mean distance to another cluster. `metric`
    is one of `pairwise_distances`, or "precomputed" if X is the matrix of distances.
    """
    job = pairs.within(X, metric, p, backend)
    return exchange.like(X, _samples(job, labels).astype(job.dtype))


def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    sample_size: int | None = None,
    random_state: Any = None,
    p: float = 2,
    backend: str = "auto",
) -> float:
    """The mean of `silhouette_samples`, among all the rows or among `sample_size` of them drawn at random."""
    job = pairs.within(X, metric, p, backend)
    if sample_size is not None:
        check_count("sample_size", sample_size)
        labels = inputs.labels(labels, job.shape[0])[1]
        rows = np.random.RandomState(resolve_seed(random_state) % 2**32).permutation(len(labels))[:sample_size]
        sample, labels = job.x.take(rows).values, labels[rows]
        job = pairs.within(sample[:, rows] if metric == "precomputed" else sample, metric, p, backend)
    return float(_samples(job, labels).mean())


def _samples(job: pairs.Pairs, given: Any) -> Array:
    _, labels = inputs.labels(given, job.shape[0], for_score=True)
    sizes, measure = np.bincount(labels), job.measure()
    edges, order = np.concatenate([[0], sizes.cumsum()]), np.argsort(labels, kind="stable")

    def work(backend: Backend) -> Array:
        notes = np.zeros((len(labels), FIELDS))
        notes[:, OTHER] = np.inf
        notes, own_edges, own_labels = backend.own(notes), backend.own(edges), backend.own(labels)

        def visit(block: Block, span: Span, strip: Strip) -> None:
            rows, cluster = slice(block.start, block.stop), int(labels[span.ids[0]])
            backend.fold(strip.distances(block.values), span.first, own_edges, cluster, own_labels[rows], notes[rows])

        job.walk(backend, measure, "fold", visit, order=order)
        return np.asarray(notes)

    notes = job.run(work)
    own, other = notes[:, OWN], notes[:, OTHER]
    larger = np.maximum(own, other)
    return np.divide(other - own, larger, out=np.zeros_like(own), where=(larger > 0) & (sizes[labels] > 1))
