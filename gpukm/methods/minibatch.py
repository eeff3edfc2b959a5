"""Mini-batch K-means (D. Sculley, "Web-scale k-means clustering", 2010), for streams and for quick, rough fits."""

import dataclasses
import math

import numpy as np

from gpukm import fitting, selection
from gpukm.backends.cpu import CpuBackend
from gpukm.backends.seam import Backend
from gpukm.dataset import Dataset
from gpukm.model import Model
from gpukm.partition import Partition
from gpukm.randomness import Stream
from gpukm.settings import Settings
from gpukm.sources import Source

FIRST_ROWS, FIRST_ROWS_A_CENTRE, FIRST_UPDATES = 16384, 10, 6
FIRST_WORK = 1 << 29
"""The first batch, which gets a fit of its own, has fewer rows if a pass would have more products than this."""
REFINED_WORK = 1 << 25
"""That fit is refined if a pass over it has no more products than this."""
ROWS, ROWS_A_CENTRE, MOST_PASSES = 1 << 17, 1024, 2
"""`fit` ends when the centres are the means of this many rows, whose chance errors add 0.1% to the SSE, or after
so many passes' worth."""


def fit(source: Source, settings: Settings, seed: int, batch_size: int, init_size: int | None) -> tuple[Model, int]:
    """And the number of batches."""
    n, k, stream = source.total, int(settings.n_clusters), Stream(seed)
    usual = max(FIRST_ROWS_A_CENTRE * k, min(FIRST_ROWS, FIRST_WORK // (k * (source.row_bytes // 4 + 24))))
    seen = min(n, max(k, init_size or usual))
    fitted, steps = first(_batch(source, seen, stream.child(0)), settings, seed), 1
    enough = min(min(settings.max_iter, MOST_PASSES) * n, max(ROWS, ROWS_A_CENTRE * k)) if seen < n else 0
    while seen < enough:
        batch = _batch(source, min(n, max(batch_size, min(seen, enough - seen))), stream.child(steps))
        fitted, is_settled = take_in(fitted, batch, float(settings.tol))
        seen, steps = enough if is_settled else seen + batch.total, steps + 1
    return fitted._replace(n_iter=-(-seen // n), converged=True), steps


def first(batch: Source, settings: Settings, seed: int) -> Model:
    work = batch.total * (batch.row_bytes // 4 + 24) * int(settings.n_clusters)
    refine = "auto" if work <= REFINED_WORK and batch.shape[1] < 4096 else False
    n_init = 1 if isinstance(settings.n_init, str) else settings.n_init
    settings = dataclasses.replace(settings, max_iter=FIRST_UPDATES, tol=Settings.tol, refine=refine, n_init=n_init)
    return fitting.fit(batch, settings, seed).model


def _batch(source: Source, size: int, stream: Stream) -> Source:
    if size >= source.total:
        return source
    _, values, weights = source.sample(size, stream.read)
    if weights is not None and not weights.any():
        return source
    return Source(values, weights)


def take_in(fitted: Model, batch: Source, tol: float) -> tuple[Model, bool]:
    """Make each centre the mean of its rows so far and in the batch. Also says if they moved by under `tol`."""
    centres = fitted.centres.astype(np.float64)
    before = np.zeros(len(centres)) if fitted.weights is None else fitted.weights

    def work(backend: Backend, placed: Source) -> tuple[Model, bool]:
        data = Dataset(placed, fitted.space, len(centres), backend)
        partition = Partition(data, centres)
        _, weights, errors, _ = partition.solution()
        shares = np.divide(weights, before + weights, out=np.zeros_like(weights), where=weights > 0)
        shifts = (partition.means() - centres) * shares[:, None]
        moved = data.as_centres(centres + shifts).astype(fitted.centres.dtype)
        is_settled = tol > 0 and math.fsum((shifts * shifts).sum(axis=1)) <= tol * partition.variance()
        errors += 0 if fitted.errors is None else fitted.errors
        return fitted._replace(centres=moved, weights=before + weights, errors=errors, backend=backend.name), is_settled

    return selection.run(fitted.settings.backend, batch, selection.Job(len(centres), passes=2), work)


def reassigned(fitted: Model, batch: Source, ratio: float, stream: Stream) -> Model:
    """The lightest centres move to rows of the batch, with the weight of the lightest that stays."""
    if fitted.weights is None or fitted.errors is None:
        return fitted
    rows = np.arange(batch.total) if batch.weights is None else np.flatnonzero(batch.weights)
    light = np.flatnonzero(fitted.weights < ratio * fitted.weights.max())[: len(rows) // 2]
    if not len(light):
        return fitted
    rows = rows[np.argsort(stream.read(0, len(rows)), kind="stable")[: len(light)]]
    points = CpuBackend().convert(batch.take(rows).values, fitted.space)
    usable = np.isfinite(points).all(axis=1) & (points.any(axis=1) | (not fitted.space.cosine))
    centres, weights, errors = fitted.centres.copy(), fitted.weights.copy(), fitted.errors.copy()
    lightest = np.delete(np.arange(len(weights)), light)[np.delete(weights, light).argmin()]
    light = light[usable]
    centres[light], weights[light], errors[light] = points[usable], weights[lightest], errors[lightest]
    return fitted._replace(centres=centres, weights=weights, errors=errors)
