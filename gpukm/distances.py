"""Pairwise distances and nearest neighbours."""

import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpukm import exchange, pairings, resources
from gpukm.backends.cpu.search import heaps_of
from gpukm.backends.seam import Backend, Measure, Search
from gpukm.pairs import Pairs
from gpukm.settings import check_count
from gpukm.sources import Array, Block
from gpukm_kernels.cpu import neighbours

CHUNK_BYTES = 1 << 28


def pairwise_distances(
    X: Any, Y: Any = None, metric: str = "euclidean", p: float = 2, out: Any = None, backend: str = "auto"
) -> Array:
    """The distance from each row of X to each row of Y, within a relative 1e-5 in float32 and 1e-12 in float64.

    Parameters
    ----------
    X : array of shape (n, d), or a list of strings for "levenshtein"
    Y : array of shape (m, d), optional
        By default X, which gives a symmetric matrix with a diagonal of zeros.
    metric : str, default="euclidean"
        "euclidean" or "l2", "sqeuclidean", "manhattan" or "cityblock" or "l1", "minkowski", "chebyshev", "cosine",
        "correlation", "hamming" (whose columns may hold any categories), "jaccard" or "levenshtein".
    p : float, default=2
        The power for "minkowski".
    out : float32 or float64 array of shape (n, m), optional
        Where to write, such as a memory map for a result that is larger than memory.
    backend : "auto", "cpu" or "cuda", default="auto"

    Returns
    -------
    Array of shape (n, m): float32 if X and Y are float32 or float16, otherwise float64. It is where X is.
    """
    job = pairings.between(X, Y, metric, p, backend)
    if out is None:
        return exchange.like(X, fill(job, job.measure(), slice(0, job.shape[0])))
    target = _checked_target(job, out)
    if target.dtype == np.float64:
        job.dtype = np.float64
    fill(job, job.measure(), slice(0, job.shape[0]), target)
    return out


def pairwise_distances_chunked(
    X: Any, Y: Any = None, metric: str = "euclidean", p: float = 2, chunk_rows: int | None = None, backend: str = "auto"
) -> Iterator[Array]:
    """The rows of `pairwise_distances`, in order, `chunk_rows` at a time. By default a chunk takes up to 256 MiB."""
    job = pairings.between(X, Y, metric, p, backend)
    if chunk_rows is not None:
        check_count("chunk_rows", chunk_rows)
    return (exchange.like(X, chunk) for chunk in chunks(job, chunk_rows))


def chunks(job: Pairs, size: int | None = None) -> Iterator[Array]:
    (n, m), measure = job.shape, job.measure()
    size = size or max(1, min(CHUNK_BYTES, resources.memory_available() // 4) // (m * np.dtype(job.dtype).itemsize))
    for start in range(0, n, size):
        yield fill(job, measure, slice(start, min(start + size, n)))


def fill(job: Pairs, measure: Measure, rows: slice, out: Array | None = None) -> Array:
    """The distances of these rows of X, in `out` or else in a new array where X is."""
    shape, on_host = (rows.stop - rows.start, job.shape[1]), isinstance(job.x.values, np.ndarray)
    size = shape[0] * shape[1] * np.dtype(job.dtype).itemsize
    if out is None and on_host:
        resources.check_room(size, f"{shape[0]:,} x {shape[1]:,} distances", _ALTERNATIVES)

    def work(backend: Backend) -> Array:
        target = (np.empty if on_host else backend.empty)(shape, job.dtype) if out is None else out
        return job.matrix(backend, measure, target, rows)

    try:
        return job.run(work, size * on_host)
    except MemoryError as error:
        raise MemoryError(f"{error}. {_ALTERNATIVES}") if out is None else error from None


_ALTERNATIVES = "Pass a memory map as out=, or use pairwise_distances_chunked or nearest"


def _checked_target(job: Pairs, out: Any) -> Array:
    target = exchange.adopt(out, "out")
    if getattr(target, "shape", None) != job.shape or target.dtype.kind != "f" or target.dtype.itemsize not in (4, 8):
        found = f"{target.dtype} of shape {target.shape}" if hasattr(target, "dtype") else type(out).__name__
        raise ValueError(f"out must be a float32 or float64 array of shape {job.shape}, not {found}")
    if exchange.on_device(out):
        job.check_place(target)
        if not target.contiguous:
            raise ValueError("out must be C-contiguous when it is on a GPU")
    elif not (target := np.asarray(target)).flags.writeable:
        raise ValueError("out is read-only")
    if any(exchange.may_overlap(target, source.values) for source in (job.x, job.y)):
        raise ValueError("out shares memory with X or Y, which it would overwrite")
    return target


def nearest(
    X: Any, Y: Any, n_neighbors: int = 1, metric: str = "euclidean", p: float = 2, backend: str = "auto"
) -> tuple[Array, Array]:
    """Each row of X's exact nearest neighbours among the rows of Y, with no full matrix.

    Neighbours are ranked in float64, nearest first, and ties go to the lowest index. The other parameters are those of
    `pairwise_distances`. Returns their distances and their int64 indices, both of shape (n, n_neighbors).
    """
    check_count("n_neighbors", n_neighbors)
    job = pairings.between(X, Y, metric, p, backend)
    distances, ids = neighbours_in(job, int(n_neighbors))
    return exchange.like(X, distances), exchange.like(X, ids)


def neighbours_in(job: Pairs, count: int) -> tuple[Array, Array]:
    n, m = job.shape
    if count > m:
        raise ValueError(f"n_neighbors={count} is more than the {m} rows of Y")
    resources.check_room(
        24 * n * count, f"{count:,} neighbours for each of {n:,} rows", "Search for a part of X at a time"
    )
    keys, ids = job.run(lambda backend: ranked(job, backend, job.measure(ranking=True), count))
    return job.from_keys(keys), ids


def ranked(job: Pairs, backend: Backend, measure: Measure, count: int) -> tuple[Array, Array]:
    """Within a job that is running: the keys and numbers of each row's nearest neighbours, on the host."""
    n, m = job.shape
    keys, ids = backend.own(np.full((n, count), np.inf)), backend.own(np.full((n, count), m, np.int64))
    lock, is_one_strip = threading.Lock(), backend.tiling(n, m, measure, "search").strip_rows >= m

    def visit(block: Block, first: int, search: Search) -> None:
        own = slice(block.start, block.stop)
        if backend.threads == 1 or block.stop - block.start < n or is_one_strip:
            return search(block.values, keys[own], ids[own])
        # A lone block meets several strips at once, each with heaps of its own that start at the worst key so far.
        with lock:
            found = keys[:, :1].repeat(count, axis=1), np.full((n, count), m, np.int64)
        search(block.values, *found)
        with lock:
            neighbours.merge(heaps_of(*found), m, heaps_of(keys, ids))
        return None

    job.walk(backend, measure, "search", visit)
    keys, ids = np.asarray(keys), np.asarray(ids)
    if count > 1:
        neighbours.sort(heaps_of(keys, ids))
    return keys, ids


def nearest_other(
    job: Pairs, backend: Backend, measure: Measure, count: int, selves: Array | None = None
) -> tuple[Array, Array]:
    """The same, leaving out each row's own place in Y, which by default is its number."""
    keys, ids = ranked(job, backend, measure, count + 1)
    is_other = ids != (np.arange(len(ids)) if selves is None else selves)[:, None]
    is_other[is_other.all(axis=1), -1] = False
    return keys[is_other].reshape(-1, count), ids[is_other].reshape(-1, count)
