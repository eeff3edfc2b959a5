"""Fuzzy c-means (J. Bezdek, 1981). An update is one pass, which holds memberships for a chunk of rows at a time."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpukm import checks, fitting, selection
from gpukm.backends.seam import Backend
from gpukm.distances import nearest
from gpukm.methods import passes
from gpukm.methods.guides import Guide
from gpukm.prediction import Predictor
from gpukm.settings import Settings, check_count, check_number
from gpukm.sources import Array, Block, Source, is_single

MERGED = 0.1
"""Centres are said to coincide if they have come within this share of the distance that K-means left between them."""


class Fuzzy(NamedTuple):
    cluster_centers: Array
    labels: Array
    inertia: float
    n_iter: int
    converged: bool
    backend: str
    guide: Guide
    warning: str | None


def fit(
    rows: Array,
    n_clusters: int,
    m: float = 2.0,
    init: Any = "k-means++",
    max_iter: int = 300,
    tol: float = 1e-4,
    random_state: Any = None,
    backend: str = "auto",
    weights: Array | None = None,
) -> Fuzzy:
    check_number("m", m, above=1)
    check_count("n_clusters", n_clusters)
    settings, source = Settings(n_clusters, init, max_iter=max_iter, tol=tol, backend=backend), Source(rows, weights)
    checks.check_clusters(n_clusters, source.total)
    checks.check_weighs(1 if weights is None else weights.max())
    if settings.starts_from_array:
        start = checks.starting_centres(init, n_clusters, rows.shape[1])
    else:
        start = fitting.fit(source, Settings(n_clusters, init, backend=backend), random_state).model.centres

    def work(backend: Backend, placed: Source) -> tuple[Array, float, int, bool, str]:
        held, centres, n_iter, converged = Source(backend.hold(placed.values), weights), start.astype(float), 0, False
        while n_iter < max_iter and not converged:
            means, spread, _ = _update(backend, held, centres, float(m))
            converged = bool(((means - centres) ** 2).sum() <= tol * spread)
            centres, n_iter = means, n_iter + 1
        centres = centres.astype(np.float32 if is_single(rows.dtype) else np.float64)
        return centres, _update(backend, held, centres.astype(float), float(m))[2], n_iter, converged, backend.name

    job = selection.Job(n_clusters, 30 * min(max_iter, 30))
    centres, cost, n_iter, converged, where = selection.run(backend, source, job, work)
    guide = Guide("fuzzy", {"m": float(m)}, centres, n_clusters)
    return Fuzzy(
        centres, label(guide, rows, backend)[0], cost, n_iter, converged, where, guide, _merging(start, centres, m)
    )


def _update(backend: Backend, source: Source, centres: Array, m: float) -> tuple[Array, float, float]:
    """The next centres, and for these, the variance of a column within a cluster and the objective."""
    (k, d), origin = centres.shape, np.sort(centres, axis=0)[len(centres) // 2]

    def pulls(block: Block, rows: Array) -> Array:
        shares = backend.memberships(backend.distances(rows, centres), m, True, block.weights)
        return backend.multiply(shares.T, backend.centred(rows, origin, np.float64))

    sums = passes.summed(backend, source, d + 2 * k, pulls)
    pull, cost = sums[:k, d:], float(sums[k, d])
    means = np.where(pull > 0, origin + sums[:k, :d] / np.where(pull > 0, pull, 1), centres)
    return means, cost / (pull.sum() or math.inf) / d, cost


def _merging(start: Array, centres: Array, m: float) -> str | None:
    if len(centres) == 1:
        return None
    before, after = (nearest(points, points, 2, backend="cpu")[0][:, 1] for points in (start, centres))
    if count := np.count_nonzero(after < MERGED * before):
        return (
            f"{count} of the {len(centres)} centres nearly coincide with another. With m={m:g}, fuzzy c-means merges "
            f"groups that are not far apart, the more so in many columns: try m={1 + (m - 1) / 4:.4g}"
        )
    return None


def label(guide: Guide, rows: Array, backend: str) -> tuple[Array, str]:
    predictor = Predictor(guide.points, "euclidean", backend)
    return np.asarray(predictor.labels(rows)), predictor.backend_name


def memberships(guide: Guide, rows: Array, backend: str) -> Array:
    centres, m = guide.points.astype(np.float64), guide.parameters["m"]

    def work(backend: Backend, source: Source) -> Array:
        def shares(block: Block, rows: Array) -> Array:
            checks.check_values(block, backend.largest(rows))
            return np.asarray(backend.memberships(backend.distances(rows, centres), m, False, None))

        return passes.stacked(backend, source, guide.k, np.float64, shares)

    return selection.run(backend, Source(guide.scaled(rows)), selection.Job(guide.k, 30), work)
