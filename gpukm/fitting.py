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
from gpukm.checkpoints import Checkpoint
from gpukm.dataset import Dataset
from gpukm.lloyd import Run, converge
from gpukm.model import Model
from gpukm.partition import Partition, Solution
from gpukm.progress import Progress
from gpukm.randomness import Stream, shared_seed
from gpukm.refinement import refine
from gpukm.sampling import coreset, sample_bytes
from gpukm.seeding import SEEDINGS, density_bytes
from gpukm.settings import Settings
from gpukm.sources import Array, Source, Space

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
    """Of this process's rows."""
    curve: choosing.Curve | None = None
    """The one that k was chosen by, if it was."""

    @property
    def warning(self) -> str | None:
        k, occupied = len(self.model.centres), np.count_nonzero(np.asarray(self.model.weights))
        if occupied == k:
            return None
        cause = "X may have too few distinct rows of positive weight" if self.model.converged else "the fit ended early"
        return f"only {occupied} distinct clusters exist, though n_clusters is {k}: {cause}"


class _Job(NamedTuple):
    space: Space
    settings: Settings
    seed: int
    checkpoint: Checkpoint
    report: Callable[[Step], bool] | None
    """It says whether to stop."""
    verbose: bool


def prepare(source: Source, settings: Settings, seed: Any, checkpoint: Checkpoint, *others: Any) -> tuple[Space, int]:
    """What every process must share before a job. `seed` is any `random_state`."""
    if source.reducer.size > 1:
        ours = (settings.identity(), checkpoint.path is None, others)
        if any(theirs != ours for theirs in source.reducer.gather(ours)):
            raise ValueError("the ranks must all be given the same parameters")
    checkpoint.load(source.reducer)
    return scaling.space_for(source, settings), shared_seed(seed, source.reducer, checkpoint.seed)


def fit(
    source: Source,
    settings: Settings,
    seed: Any,
    callback: Callback | None = None,
    verbose: bool = False,
    checkpoint: Checkpoint | None = None,
    sample: int | None = None,
) -> Fit:
    """Given `sample`, only that many rows are fitted, and all are labelled. May raise `NoClearK` or `Stopped`."""
    checkpoint, verbose = checkpoint or Checkpoint(), verbose and source.reducer.rank == 0
    space, seed = prepare(source, settings, seed, checkpoint, sample, callback is None)
    fitted, curve = source, None
    if sample is not None and sample < source.total:
        fitted = Source(*source.sample(sample, Stream(seed).child("fitted").read)[1:])
    if settings.chooses_k:
        curve = choosing.search(fitted, space, settings.backend, seed, Progress(verbose))
        curve = curve._replace(
            sse=[sse * source.total / fitted.total for sse in curve.sse],
            estimated=curve.estimated or fitted is not source,
        )
        settings = dataclasses.replace(settings, n_clusters=curve.best_k or 0)
    k = int(settings.n_clusters)
    checks.check_clusters(k, fitted.total)
    passes = min(settings.max_iter, USUAL_UPDATES) * settings.restarts
    small_steps = settings.restarts * (k * (not settings.starts_from_array) + USUAL_REFINING_UPDATES * settings.refines)
    job = _Job(space, settings, seed, checkpoint, callback and _once_a_step(callback), verbose)
    result = selection.run(
        settings.backend,
        fitted,
        selection.Job(k, passes, small_steps),
        lambda backend, placed: _fit(backend, placed, job),
    )
    return (result if fitted is source else label_all(source, result.model))._replace(curve=curve)


def label_all(source: Source, model: Model) -> Fit:
    """A model that was found elsewhere, with its labels, SSE and clusters counted on these rows."""
    centres = model.centres.astype(np.float64)

    def work(backend: Backend, placed: Source) -> Fit:
        data = Dataset(placed, model.space, len(centres), backend)
        partition = Partition(data, centres)
        run = Run(centres, model.n_iter, model.converged)
        return Fit(Model.of(data, model.settings, model.seed, partition.outcome(), run), partition.all_labels(None))

    return selection.run(model.settings.backend, source, selection.Job(len(centres), passes=2), work)


def _once_a_step(callback: Callback) -> Callable[[Step], bool]:
    """A job that is begun again repeats its steps exactly. The callback is spared those, but its stop still counts."""
    seen, stopped = (-1, 0), False

    def report(step: Step) -> bool:
        nonlocal seen, stopped
        if step[:2] > seen:
            seen = step[:2]
            try:
                callback(step)
            except StopIteration:
                stopped = True
        return stopped and step[:2] == seen

    return report


def _fit(backend: Backend, source: Source, job: _Job) -> Fit:
    settings, checkpoint, k = job.settings, job.checkpoint, int(job.settings.n_clusters)
    data = Dataset(source, job.space, k, backend, reserved=_start_bytes(source, settings))
    checks.check_scale(data.largest, data.heaviest)
    runs = checkpoint.begin(data, settings, job.seed)
    best: tuple[Solution, Run] | None = None
    leader, labels = "", None

    for restart in range(settings.restarts):
        progress = Progress(job.verbose, f"run {restart + 1} of {settings.restarts}: " * (settings.restarts > 1))
        if is_new := (name := f"restart {restart}") not in runs:
            runs[name] = Run(_start(data, source, settings, Stream(job.seed).child(restart), progress))
        if (run := runs[name]) is None:
            continue
        checkpoint.pause(is_new)
        partition, stopped = Partition(data, run.centres), False
        watched = bool(job.report or checkpoint.path or job.verbose)
        steps = converge({run: partition}, settings.max_iter, float(settings.tol), watched)
        for _ in progress.counted("Lloyd", steps):
            checkpoint.pause(is_new=True)
            if job.report:
                centres = scaling.undo(job.space.scaling, partition.centres.astype(job.space.dtype))
                if stopped := bool(data.reducer.sum(job.report(Step(restart, run.n_iter, centres, partition.n_moved)))):
                    break
        outcome = partition.outcome()
        if best is None or outcome.sse < best[0].sse:
            best, labels, leader, name = (outcome, run), partition.all_labels(labels), name, leader
        del partition  # Its bounds make room for the next one's.
        if stopped:
            break
        if name:
            runs[name] = None

    assert best is not None
    checkpoint.save()
    return Fit(Model.of(data, settings, job.seed, *best), labels)


def _start_bytes(source: Source, settings: Settings) -> int:
    """The memory that `_start` needs. A limit cannot shrink it, as that would change the result."""
    k, name = int(settings.n_clusters), settings.init if isinstance(settings.init, str) else None
    sampled = sample_bytes(source, k) if settings.refines or name == "k-means++" else 0
    return sampled + (density_bytes(source, k) if name == "density" else 0)


def _start(data: Dataset, source: Source, settings: Settings, stream: Stream, progress: Progress) -> Array:
    k, init = int(settings.n_clusters), settings.init
    refines = settings.refines and k > 1
    by_distance = isinstance(init, str) and init == "k-means++"
    sample = coreset(data, k, stream.child("sample")) if refines or (by_distance and k > 1) else data
    if isinstance(init, str):
        name = "random" if by_distance and k == 1 else init
        centres = SEEDINGS[name](sample if by_distance else data, k, stream.child("seeds"), progress)
    else:
        if callable(init):  # It is given the rows of the first process that has any.
            is_first = source.first == 0 and source.shape[0] > 0
            own = (
                [init(source.read_only(), k, random_state=np.random.RandomState(stream.key >> 32))] if is_first else []
            )
            (init,) = data.reducer.merge(own, list.__add__)
        centres = data.given_centres(init, k)
    return refine(sample, centres, stream.child("breaths"), progress) if refines else centres
