"""K-medians: each row goes to its nearest centre by Manhattan distance, and each centre to its rows' medians."""

from typing import Any, NamedTuple

import numpy as np

from gpukm import checks, pairings
from gpukm.backends.cpu import CpuBackend, blocks
from gpukm.backends.seam import Backend
from gpukm.distances import ranked
from gpukm.methods import kmedoids
from gpukm.methods.guides import Guide
from gpukm.randomness import Stream, resolve_seed
from gpukm.settings import check_choice, check_count
from gpukm.sources import PLAIN, Array, Source, is_single
from gpukm_kernels.cpu import copying
from gpukm_kernels.cpu.records import TILE

SAMPLE_ROWS, SAMPLE_ROWS_A_CENTRE = 2048, 8


class Medians(NamedTuple):
    cluster_centers: Array
    labels: Array
    inertia: float
    n_iter: int
    converged: bool
    backend: str
    guide: Guide


def fit(
    rows: Array,
    n_clusters: int,
    init: Any = "k-medoids",
    max_iter: int = 300,
    random_state: Any = None,
    backend: str = "auto",
) -> Medians:
    check_count("n_clusters", n_clusters)
    check_count("max_iter", max_iter)
    job, k = pairings.within(rows, "manhattan", 1, backend), int(n_clusters)
    checks.check_clusters(k, job.shape[0])
    dtype, seed = np.float32 if is_single(rows.dtype) else np.float64, resolve_seed(random_state)

    def work(backend: Backend) -> Medians:
        values, held = np.asarray(job.x.values), job.replaced(backend.hold(job.x.values), job.y.values)
        centres, measure = _start(values, k, init, seed).astype(dtype), job.measure(ranking=True)
        labels, changed, n_iter = np.full(len(values), -1, np.int32), np.ones(k, bool), 0
        while True:
            reaches, found = (
                column[:, 0] for column in ranked(held.replaced(held.x.values, centres), backend, measure, 1)
            )
            moved = np.flatnonzero(found != labels)
            changed[found[moved]] = changed[labels[moved]] = True
            labels[moved] = found[moved]
            if not changed.any() or n_iter == max_iter:
                break
            centres, changed, n_iter = _update(values, centres, labels, reaches, changed), np.zeros(k, bool), n_iter + 1
        guide = Guide("kmedians", {}, centres, k)
        return Medians(centres, labels, float(reaches.sum()), n_iter, not changed.any(), backend.name, guide)

    return job.run(work, others=k * min(max_iter, 30))


def _start(values: Array, k: int, init: Any, seed: int) -> Array:
    if not isinstance(init, str):
        return checks.starting_centres(init, k, values.shape[1])
    check_choice("init", init, ("k-medoids", "random"), " or an array of centres")
    size = k if init == "random" else max(SAMPLE_ROWS, SAMPLE_ROWS_A_CENTRE * k)
    sample = Source(values).sample(size, Stream(seed).child("sample").read).values
    return kmedoids.fit(sample, k, "manhattan", random_state=seed, backend="cpu").cluster_centers


def _update(values: Array, centres: Array, labels: Array, reaches: Array, changed: Array) -> Array:
    """Empty clusters, in order, move to the rows that lie farthest from their centres."""
    centres, sizes = centres.copy(), np.bincount(labels, minlength=len(centres))
    order, ends = np.argsort(labels.astype(np.min_scalar_type(len(centres))), kind="stable"), sizes.cumsum()

    def move(j: int) -> None:
        centres[j] = _medians(values, order[ends[j] - sizes[j] : ends[j]].astype(np.int32))

    CpuBackend().each(move, sorted(np.flatnonzero(changed & (sizes > 0)).tolist(), key=lambda j: -sizes[j]))
    if len(empty := np.flatnonzero(sizes == 0)):
        farthest = np.argsort(-reaches, kind="stable")[: min(len(empty), np.count_nonzero(reaches))]
        centres[empty[: len(farthest)]] = values[farthest]
    return centres


def _medians(values: Array, members: Array) -> Array:
    rows, picks = blocks.pick(values, members, PLAIN)
    count, half, medians = len(picks), len(picks) // 2, np.empty(rows.shape[1])
    scratch = np.empty(
        (TILE, blocks.padded(count, TILE) | TILE), rows.dtype
    )  # An odd length spreads it over the cache.
    for first in range(0, len(medians), TILE):
        copying.transpose_rows(rows, picks, first, scratch)
        (columns := scratch[: len(medians) - first, :count]).partition(half)
        upper = columns[:, half].astype(np.float64)
        medians[first : first + TILE] = upper if count % 2 else (columns[:, :half].max(axis=1) + upper) / 2
    return medians


def label(guide: Guide, rows: Array, backend: str) -> tuple[Array, str]:
    return kmedoids.label(guide._replace(parameters={"metric": "manhattan", "p": 1}), rows, backend)
