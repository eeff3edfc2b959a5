"""One K-means fit: seed and refine on a sample, finish on all the rows, and keep the best restart.

Each phase is a function of the seed, the restart and the centres before it, so those and the best result so far are a
fit's whole state.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpukm import checks, choosing, scaling, selection
from gpukm.backends.seam import Backend
from gpukm.dataset import Dataset
from gpukm.lloyd import StopRule, lloyd
from gpukm.model import Model
from gpukm.partition import Partition
from gpukm.progress import Progress
from gpukm.randomness import Stream
from gpukm.refinement import refine
from gpukm.sampling import coreset, sample_bytes
from gpukm.seeding import SEEDINGS, density_bytes
from gpukm.settings import Settings
from gpukm.sources import Array, ArraySource, Space

USUAL_UPDATES, USUAL_REFINING_UPDATES = 30, 300
"""For judging a job's size."""


class Step(NamedTuple):
    """What a callback is given after each Lloyd update over all the rows."""

    restart: int
    """Counted from 0."""
    iteration: int
    """Counted from 1."""
    centers: Array
    """A copy of the updated centres, in the data's own units."""
    n_moved: int
    """The rows that have changed cluster with this update."""


Callback = Callable[[Step], Any]


class Fit(NamedTuple):
    model: Model
    labels: Array
    curve: choosing.Curve | None = None
    """The one that k was chosen by, if it was."""

    @property
    def warning(self) -> str | None:
        k, occupied = len(self.model.centres), np.count_nonzero(np.asarray(self.model.weights))
        if occupied == k:
            return None
        cause = "X may have too few distinct rows of positive weight" if self.model.converged else "the fit ended early"
        return f"only {occupied} distinct clusters exist, though n_clusters is {k}: {cause}"


def fit(
    source: ArraySource, settings: Settings, seed: int, callback: Callback | None = None, verbose: bool = False
) -> Fit:
    """Raises `NoClearK` if the settings leave k to be chosen, and it cannot be."""
    space, curve = scaling.space_for(source, settings), None
    if settings.chooses_k:
        curve = choosing.search(source, space, settings.backend, seed, Progress(verbose))
        settings = dataclasses.replace(settings, n_clusters=curve.best_k or 0)
    k = int(settings.n_clusters)
    checks.check_clusters(k, source.shape[0])
    passes = min(settings.max_iter, USUAL_UPDATES) * settings.restarts
    small_steps = settings.restarts * (k * (not settings.starts_from_array) + USUAL_REFINING_UPDATES * settings.refines)
    report = callback and _once_a_step(callback)

    def work(backend: Backend, placed: ArraySource) -> Fit:
        return _fit(placed, space, settings, seed, backend, report, verbose)

    return selection.run(settings.backend, source, selection.Job(k, passes, small_steps), work)._replace(curve=curve)


def _once_a_step(callback: Callback) -> Callback:
    """A job that is begun again repeats its steps exactly. The callback is spared those, but its stop still counts."""
    seen, stopped = (-1, 0), False

    def report(step: Step) -> None:
        nonlocal seen, stopped
        if step[:2] > seen:
            seen = step[:2]
            try:
                callback(step)
            except StopIteration:
                stopped = True
        if stopped and step[:2] == seen:
            raise StopIteration

    return report


def _fit(
    source: ArraySource,
    space: Space,
    settings: Settings,
    seed: int,
    backend: Backend,
    callback: Callback | None,
    verbose: bool,
) -> Fit:
    k = int(settings.n_clusters)
    data = Dataset(source, space, k, backend, reserved=_start_bytes(source, settings))
    checks.check_scale(data.largest, data.heaviest)
    best = labels = None

    for restart in range(settings.restarts):
        progress = Progress(verbose, f"run {restart + 1} of {settings.restarts}: " if settings.restarts > 1 else "")
        partition = Partition(data, _start(data, source, settings, Stream(backend, seed).child(restart), progress))
        rule, n_iter, converged, stopped = StopRule(float(settings.tol)), 0, False, False
        for shifts in progress.steps("Lloyd", lloyd(partition, settings.max_iter), settings.max_iter):
            n_iter += 1
            converged = rule.is_met(partition, shifts)
            try:
                if callback:
                    centres = scaling.undo(space.scaling, partition.centres.astype(space.dtype))
                    callback(Step(restart, n_iter, centres, partition.n_moved))
            except StopIteration:
                stopped = True
            if converged or stopped:
                break
        outcome = partition.outcome()
        if best is None or outcome.sse < best[0].sse:
            best, labels = (outcome, n_iter, converged), partition.all_labels(labels)
        del partition  # Its bounds make room for the next one's.
        if stopped:
            break

    assert best is not None
    return Fit(Model.of(data, settings, seed, *best), labels)


def _start_bytes(source: ArraySource, settings: Settings) -> int:
    """The memory that `_start` needs. A limit cannot shrink it, as that would change the result."""
    k, name = int(settings.n_clusters), settings.init if isinstance(settings.init, str) else None
    sampled = sample_bytes(source, k) if settings.refines or name == "k-means++" else 0
    return sampled + (density_bytes(source, k) if name == "density" else 0)


def _start(data: Dataset, source: ArraySource, settings: Settings, stream: Stream, progress: Progress) -> Array:
    k, init = int(settings.n_clusters), settings.init
    refines = settings.refines and k > 1
    by_distance = isinstance(init, str) and init == "k-means++" and k > 1
    sample = coreset(data, k, stream.child("sample")) if refines or by_distance else data
    if isinstance(init, str):
        centres = SEEDINGS[init](sample if by_distance else data, k, stream.child("seeds"), progress)
    else:
        if callable(init):
            init = init(source.read_only(), k, random_state=np.random.RandomState(stream.key >> 32))
        centres = data.given_centres(init, k)
    return refine(sample, centres, stream.child("breaths"), progress) if refines else centres
