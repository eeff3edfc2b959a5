"""K-medoids by FasterPAM (E. Schubert and P. Rousseeuw, 2021), with no large matrix of distances.

The backend prices every swap for a strip of candidates at once. The host then prices the best few again, one by one,
and makes each swap that still pays. It ends where FasterPAM does: when no single swap lowers the loss.
"""

from typing import Any, NamedTuple

import numpy as np

from gpukm import checks, pairings, resources
from gpukm.backends.seam import Backend
from gpukm.distances import neighbours_in
from gpukm.methods.guides import Guide
from gpukm.pairs import Pairs
from gpukm.randomness import Stream, resolve_seed
from gpukm.settings import check_choice, check_count
from gpukm.sources import Array

SAMPLE_ROWS, SAMPLE_ROWS_A_MEDOID = 20_000, 40
CANDIDATES, TRIED_TOGETHER, SEGMENT_ROWS = 528, 32, 256
HELD_ROWS = 2500
"""The distances among so few are measured once, and kept as scratch."""
ROUNDING = 1e-10
"""A swap must save more than this share of the sums that price it."""


class Medoids(NamedTuple):
    cluster_centers: Array | None
    medoid_indices: Array
    labels: Array
    inertia: float
    n_iter: int
    converged: bool
    backend: str
    guide: Guide


def fit(
    rows: Array,
    n_clusters: int,
    metric: str = "euclidean",
    p: float = 2,
    init: Any = "random",
    max_iter: int = 300,
    max_samples: int | str | None = "auto",
    random_state: Any = None,
    backend: str = "auto",
) -> Medoids:
    check_count("n_clusters", n_clusters)
    check_count("max_iter", max_iter)
    job, k = pairings.within(rows, metric, p, backend), int(n_clusters)
    checks.check_clusters(k, n := job.shape[0])
    if metric == "sqeuclidean":
        job.dtype = np.float64  # Its squares may overflow float32.
    if isinstance(max_samples, str) and max_samples == "auto":
        max_samples = None if metric == "precomputed" else max(SAMPLE_ROWS, SAMPLE_ROWS_A_MEDOID * k)
    elif max_samples is not None:
        check_count("max_samples", max_samples, "'auto', None or ")
        checks.check_clusters(k, int(max_samples))
    stream, size = Stream(resolve_seed(random_state)), min(n, int(max_samples or n))
    drawn = np.argpartition(stream.child("rows").read(0, n), [k - 1, size - 1])[:size]
    start = np.sort(drawn[:k]) if _is_random(init) else _checked_start(init, k, n)
    sample = np.union1d(drawn, start)

    def work(backend: Backend) -> tuple[Array, int, bool]:
        pairs = job if len(sample) == n else job.among(sample, sample)
        has_room = len(sample) <= HELD_ROWS and not resources.memory_limit()
        if backend.name == "cpu" and has_room and metric != "precomputed":
            pairs = pairings.measured(pairs, backend)
        # The order of a price's sum settles ties, so it must depend on neither the threads nor the memory.
        block_rows = max(1, 4 * backend.chunk_values // max(job.x.shape[1], 4 * CANDIDATES))
        swaps = _Swaps(pairs, backend, sample.searchsorted(start), block_rows)
        n_iter, converged = swaps.settle(max_iter, stream.child("strips"))
        return sample[np.sort(swaps.medoids)], n_iter, converged

    medoids, n_iter, converged = job.run(work)
    job.dtype = np.float64
    distances, labels = neighbours_in(job.among(None, medoids), 1)
    points = medoids[:, None] if metric == "precomputed" else np.asarray(rows[medoids], rows.dtype)
    guide, centres = (
        Guide("kmedoids", {"metric": metric, "p": p}, points, k),
        None if metric == "precomputed" else points,
    )
    loss = float(distances.sum())
    return Medoids(centres, medoids, labels[:, 0].astype(np.int32), loss, n_iter, converged, job.backend_name, guide)


def _is_random(init: Any) -> bool:
    if isinstance(init, str):
        check_choice("init", init, ["random"], " or the numbers of n_clusters rows")
    return isinstance(init, str)


def _checked_start(init: Any, k: int, n: int) -> Array:
    start = np.asarray(init)
    if start.dtype.kind not in "iu" or start.shape != (k,) or len(set(start.tolist()) & {*range(n)}) < k:
        raise ValueError(f"init must be 'random', or the numbers of {k} different rows below {n}")
    return start.astype(np.int64)


def label(guide: Guide, rows: Array, backend: str) -> tuple[Array, str]:
    job = pairings.against(rows, guide.points, guide.parameters["metric"], guide.parameters["p"], backend)
    return neighbours_in(job, 1)[1][:, 0].astype(np.int32), job.backend_name


class _Swaps:
    """The medoids, with each row's two nearest."""

    def __init__(self, job: Pairs, backend: Backend, medoids: Array, block_rows: int) -> None:
        self._job, self._backend, self._measure, self.medoids = job, backend, job.measure(), medoids
        self._n, self._k, self._block_rows = job.shape[0], len(medoids), block_rows
        self._slots, self._reaches = np.empty((2, self._n), np.int64), np.empty((2, self._n))
        self._rank(np.arange(self._n))

    def settle(self, max_iter: int, stream: Stream) -> tuple[int, bool]:
        """Returns the passes over the candidates, and whether the last found no swap."""
        starts = np.arange(0, self._n, CANDIDATES)
        starts, quiet = starts[np.argsort(stream.read(0, len(starts)))], 0
        for n_iter in range(1, max_iter + 1):
            for start in starts.tolist():
                quiet = 0 if self._try(np.arange(start, min(start + CANDIDATES, self._n))) else quiet + 1
                if quiet == len(starts):
                    return n_iter, True
        return max_iter, False

    def _try(self, candidates: Array) -> bool:
        prices, swapped = self._prices(candidates), False
        hopeful = candidates[np.argsort(prices, kind="stable")[: np.count_nonzero(prices < 0)]]
        for at in range(0, len(hopeful), TRIED_TOGETHER):
            tried = hopeful[at : at + TRIED_TOGETHER]
            columns = np.array(self._job.among(None, tried).matrix(self._backend, self._measure).T, float, order="C")
            if not sum(map(self._swap, tried.tolist(), columns)):
                break
            swapped = True
        return swapped

    def _prices(self, candidates: Array) -> Array:
        """For each, the change in the loss if it replaces the medoid that suits it best."""
        job, backend, measure, size = self._job, self._backend, self._measure, self._block_rows
        order, strip = np.argsort(self._slots[0], kind="stable"), job.strip(backend, job.y.values[candidates], measure)

        def price(rows: Array) -> tuple[Array, Array, Array]:
            distances, slots, (first, second) = (
                strip.distances(job.x.values[rows]),
                self._slots[0, rows],
                self._reaches[:, rows],
            )
            is_end = np.append(slots[1:] != slots[:-1], True)
            is_end[SEGMENT_ROWS - 1 :: SEGMENT_ROWS] = True
            segments = np.repeat(np.flatnonzero(is_end) + 1, 3).reshape(-1, 3)
            kept, lost = (
                np.asarray(backend.sum_down(distances, segments, np.column_stack(bounds)))
                for bounds in ((np.zeros_like(first), first), (first, second))
            )
            return slots[is_end], kept.sum(axis=1) - first.sum(), lost.T

        gains, losses = np.zeros(len(candidates)), np.zeros((self._k, len(candidates)))
        for slots, gain, lost in backend.each(price, [order[at : at + size] for at in range(0, self._n, size)]):
            gains += gain
            firsts = np.flatnonzero(np.diff(slots, prepend=-1))
            losses[slots[firsts]] += np.add.reduceat(lost, firsts)
        return gains + losses.min(axis=0)

    def _swap(self, candidate: int, column: Array) -> bool:
        slots, (first, second) = self._slots, self._reaches
        capped = np.minimum(column, first)
        gain, losses = (first - capped).sum(), np.bincount(slots[0], np.minimum(column, second) - capped, self._k)
        slot = int(losses.argmin())
        if not losses[slot] < gain * (1 - ROUNDING):
            return False
        self.medoids[slot] = candidate
        self._rank(np.flatnonzero((slots[0] == slot) | (slots[1] == slot) | (column < second)))
        return True

    def _rank(self, rows: Array) -> None:
        size = max(1, (1 << 20) // self._k)
        for part in (rows[at : at + size] for at in range(0, len(rows), size)):
            found = self._job.among(part, self.medoids).matrix(self._backend, self._measure)
            for rank in range(2):
                self._slots[rank, part] = slots = found.argmin(axis=1)
                self._reaches[rank, part] = found[np.arange(len(part)), slots]
                found[np.arange(len(part)), slots] = np.inf
