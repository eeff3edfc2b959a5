"""Isomap (J. Tenenbaum, V. de Silva and J. Langford, 2000), and with landmarks (de Silva and Tenenbaum, 2003)."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import LinearOperator, eigsh

from gpukm import checks, pairings, resources
from gpukm.backends.cpu import CpuBackend
from gpukm.backends.seam import Backend
from gpukm.distances import nearest_other, neighbours_in, ranked
from gpukm.methods.pca import signed
from gpukm.pairs import Pairs
from gpukm.randomness import Stream, resolve_seed
from gpukm.settings import check_count
from gpukm.sources import Array
from gpukm_kernels.cpu import paths

SEARCHED_SHARE, SLAB_COLUMNS = 8, 64
"""SciPy searches from one row in so many. The others' paths are extended from theirs, in so many columns at a time."""
CHUNK_VALUES, MOST_DENSE = 1 << 21, 300


class Embedding(NamedTuple):
    embedding: Array
    dist_matrix: Array
    """From each row to each landmark, along the graph."""
    landmark_indices: Array
    backend: str
    warning: str | None
    chart: "Chart"


class Chart(NamedTuple):
    """What places a row, given its distances to the landmarks."""

    mean_squares: Array
    axes: Array

    def place(self, distances: Array) -> Array:
        return (self.mean_squares - distances**2) @ self.axes


def fit(
    rows: Array,
    n_neighbors: int = 5,
    n_components: int = 2,
    n_landmarks: int | None = None,
    metric: str = "minkowski",
    p: float = 2,
    random_state: Any = 0,
    backend: str = "auto",
) -> Embedding:
    check_count("n_neighbors", n_neighbors)
    check_count("n_components", n_components)
    if n_landmarks is not None:
        check_count("n_landmarks", n_landmarks, "None or ")
    job, seed = pairings.within(rows, metric, p, backend), resolve_seed(random_state)
    dtype, job.dtype, n = job.dtype, np.float64, job.shape[0]
    if n_neighbors >= n:
        raise ValueError(f"n_neighbors={n_neighbors} must be less than the number of rows, n_samples={n}")
    count = min(n, n_landmarks or n)
    checks.check_clusters(n_components, count, "n_components")
    advice = (
        f"Pass n_landmarks={max(n_components + 1, min(1000, resources.memory_available() // (16 * n)))}, or use PCA"
    )
    resources.check_room(9 * n * count, f"the {n:,} x {count:,} path lengths", advice)

    graph, parts = job.run(lambda backend: _graph(job, backend, int(n_neighbors)))
    landmarks = np.sort(np.argsort(Stream(seed).read(0, n))[:count])
    lengths = _all_paths(graph) if count == n else _paths_to(graph, landmarks)
    checks.check_total(lengths.max(), 1, n)
    chart = _chart(lengths if count == n else lengths[landmarks], int(n_components))
    step = max(1, CHUNK_VALUES // 16 // count)
    embedding = np.concatenate([chart.place(lengths[at : at + step]) for at in range(0, n, step)], dtype=dtype)
    warning = (
        f"the neighbours' graph falls into {parts} parts, which were bridged by their nearest rows. "
        "A larger n_neighbors may join them"
    )
    return Embedding(embedding, lengths, landmarks, job.backend_name, warning if parts > 1 else None, chart)


def _graph(job: Pairs, backend: Backend, count: int) -> tuple[Any, int]:
    """And the number of parts that it had before every two were bridged."""
    n, measure = job.shape[0], job.measure(ranking=True)
    keys, ends = nearest_other(job, backend, measure, count)
    edges = [(np.repeat(np.arange(n), count), ends.ravel(), keys.ravel())]
    parts, labels = csgraph.connected_components(_both_ways(*edges[0], n), directed=False)
    resources.check_room(64 * parts * parts, f"the bridges among {parts:,} parts", "Pass a larger n_neighbors")
    for part in range(1, parts):
        earlier, members = np.flatnonzero(labels < part), np.flatnonzero(labels == part)
        keys, places = (found[:, 0] for found in ranked(job.among(earlier, members), backend, measure, 1))
        order = np.argsort(keys, kind="stable")
        nearest = order[np.unique(labels[earlier[order]], return_index=True)[1]]
        edges.append((earlier[nearest], members[places[nearest]], keys[nearest]))
    starts, ends, keys = map(np.concatenate, zip(*edges, strict=True))
    return _both_ways(starts, ends, job.from_keys(keys), n), parts


def _both_ways(starts: Array, ends: Array, lengths: Array, n: int) -> Any:
    """Built from its arrays, as SciPy's arithmetic would drop the edges of length 0 between copies of a row."""
    codes, firsts = np.unique(np.concatenate([starts * n + ends, ends * n + starts]), return_index=True)
    places = codes.searchsorted(np.arange(n + 1) * n).astype(np.int32)
    return scipy.sparse.csr_array((np.tile(lengths, 2)[firsts], (codes % n).astype(np.int32), places), (n, n))


def _searches(graph: Any, sources: Array) -> Any:
    step = max(1, CHUNK_VALUES // graph.shape[0])
    return (
        (part, csgraph.dijkstra(graph, indices=sources[part]))
        for part in (slice(at, at + step) for at in range(0, len(sources), step))
    )


def _paths_to(graph: Any, landmarks: Array) -> Array:
    lengths = np.empty((graph.shape[0], len(landmarks)))
    for part, found in _searches(graph, landmarks):
        lengths[:, part] = found.T
    return lengths


def _all_paths(graph: Any) -> Array:
    n = graph.shape[0]
    order = csgraph.reverse_cuthill_mckee(graph, symmetric_mode=True).astype(np.int64)
    searched, others = order[::SEARCHED_SHARE], np.delete(order, slice(None, None, SEARCHED_SHARE))
    lengths, sweeps = np.full((n, n), np.inf), (others, others[::-1].copy())
    np.fill_diagonal(lengths, 0)
    for part, found in _searches(graph, searched):
        lengths[searched[part]] = found

    def settle(first: int) -> None:
        slab, sweep = lengths[:, first : first + SLAB_COLUMNS].copy(), 0
        while paths.extend(graph.indptr, graph.indices, graph.data, slab, sweeps[sweep % 2], slab):
            sweep += 1
        lengths[:, first : first + SLAB_COLUMNS] = slab

    CpuBackend().each(settle, range(0, n, SLAB_COLUMNS))
    return lengths


def _chart(lengths: Array, count: int) -> Chart:
    """Classical scaling. The lengths are squared in place for a while."""
    squares, n = np.square(lengths, out=lengths), len(lengths)
    means = squares.mean(axis=0)

    def times(columns: Array) -> Array:
        found = squares @ (columns - columns.mean(axis=0))
        return (found.mean(axis=0) - found) / 2

    if n <= MOST_DENSE or 10 * count > n or not means.any():
        values, vectors = np.linalg.eigh(times(np.eye(n)))
    else:
        start = np.random.default_rng(0).standard_normal(n)
        values, vectors = eigsh(LinearOperator((n, n), times, dtype=float), count, which="LA", v0=start, tol=1e-10)
    np.sqrt(squares, out=lengths)
    values, vectors = values[: -count - 1 : -1], signed(vectors.T[: -count - 1 : -1]).T
    return Chart(means, vectors / (2 * np.sqrt(np.where(values > max(1e-12 * values[0], 0), values, np.inf))))


def place(job: Pairs, count: int, lengths: Array, chart: Chart) -> Array:
    """The rows of X, by the paths through their nearest rows of Y, which were fitted."""
    dtype, job.dtype = job.dtype, np.float64
    distances, ends = neighbours_in(job, count)
    step, ends = max(1, CHUNK_VALUES // 16 // lengths.shape[1]), ends.astype(np.int32)

    def visit(at: int) -> Array:
        rows = np.arange(len(ends[at : at + step]))
        found, starts = np.full((len(rows), lengths.shape[1]), np.inf), np.arange(len(rows) + 1, dtype=np.int32) * count
        paths.extend(starts, ends[at : at + step].ravel(), distances[at : at + step].ravel(), lengths, rows, found)
        return chart.place(found)

    return np.concatenate(CpuBackend().each(visit, range(0, len(ends), step)), dtype=dtype)
