"""A fit for each of many k: all are grown on one sample, and then finished together on all the rows."""

import dataclasses
import itertools
import numbers
from typing import Any, NamedTuple

import numpy as np

from gpukm import bends, checks, resources, scaling, selection
from gpukm.backends.seam import Backend
from gpukm.choosing import Curve, climb_and_choose
from gpukm.dataset import Dataset
from gpukm.fitting import USUAL_UPDATES
from gpukm.growth import Ladder, padded
from gpukm.lloyd import converge_together
from gpukm.model import Model
from gpukm.partition import Partition, Solution
from gpukm.progress import Progress
from gpukm.randomness import Stream
from gpukm.sampling import coreset, sample_bytes
from gpukm.settings import Settings, check_count
from gpukm.sources import Array, ArraySource, Source, Space

MOST_KS = 4096
MOST_TOGETHER, TOGETHER_BYTES = 8, 1 << 26
"""The k that share a pass. Their labels and bounds may take this much, or the size of X if that is more."""
STEPS_A_K = 100
"""For judging a job's size."""


class Swept(NamedTuple):
    models: dict[int, Model]
    curve: Curve


class _Run(NamedTuple):
    found: Solution
    n_iter: int
    converged: bool


def checked_ks(ks: Any, n: int) -> list[int]:
    """In rising order, each once."""
    if isinstance(ks, numbers.Number | str) or not hasattr(ks, "__len__") or not len(ks):
        raise ValueError(f"ks must be one or more numbers of clusters, such as range(1, 21), not {ks!r}")
    if len(ks) > MOST_KS:
        raise ValueError(f"ks has {len(ks):,} values, and the limit is {MOST_KS:,}")
    for k in ks:
        check_count("each k", k)
    checks.check_clusters(max(ks), n, "k")
    return sorted({int(k) for k in ks})


def sweep(source: ArraySource, ks: Any, settings: Settings, seed: int, verbose: bool = False) -> Swept:
    ks = checked_ks(ks, source.shape[0])
    each = {k: dataclasses.replace(settings, n_clusters=k) for k in ks}
    space, progress = scaling.space_for(source, settings), Progress(verbose)

    def work(backend: Backend, placed: ArraySource) -> Swept:
        data, runs, best_k = _sweep(placed, space, ks, settings, Stream(backend, seed), progress)
        models = {k: Model.of(data, each[k], seed, *run) for k, run in runs.items()}
        return Swept(models, Curve(ks, [model.sse for model in models.values()], best_k))

    job = selection.Job(sum(ks) // len(ks), len(ks) * min(settings.max_iter, USUAL_UPDATES), STEPS_A_K * len(ks))
    return selection.run(settings.backend, source, job, work)


def _sweep(
    source: ArraySource, space: Space, ks: list[int], settings: Settings, stream: Stream, progress: Progress
) -> tuple[Dataset, dict[int, _Run], int | None]:
    together, their_bytes = _together(source, ks[-1])
    reserved = their_bytes + sample_bytes(source, ks[-1]) + bends.null_bytes(source, 2 * ks[-1])
    reserved += 48 * sum(ks) * source.shape[1]
    data = Dataset(source, space, ks[-1], stream.backend, reserved)
    checks.check_scale(data.largest, data.heaviest)
    ladder = Ladder(coreset(data, ks[-1], stream.child("sweep")), stream, progress)
    best_k = climb_and_choose(ladder, ks, stream)

    def finish(starts: list[Array]) -> list[_Run]:
        partitions = [Partition(data, centres) for centres in starts]
        ends = converge_together(partitions, settings.max_iter, float(settings.tol))
        return [_Run(partition.outcome(), *end) for partition, end in zip(partitions, ends, strict=True)]

    runs: dict[int, _Run] = {}
    for first in progress.steps("Lloyd", range(0, len(ks), together)):
        batch = ks[first : first + together]
        runs.update(zip(batch, finish([ladder.solutions[k].centres for k in batch]), strict=True))

    # More centres can always do as well as fewer. The copies start empty, and so take the farthest rows.
    for before, k in itertools.pairwise(ks):
        if runs[k].found.sse > runs[before].found.sse:
            fewer = runs[before]._replace(found=padded(runs[before].found, k))
            runs[k] = min(*finish([fewer.found.centres]), fewer, key=lambda run: run.found.sse)
    return data, runs, best_k


def _together(source: Source, k: int) -> tuple[int, int]:
    """How many k may share a pass, and the bytes that all but the first of them hold."""
    n, d = source.shape
    limit = resources.memory_limit()
    room = limit // 4 if limit else max(TOGETHER_BYTES, n * d * source.dtype.itemsize)
    each = n * (12 + min(k // 4, d * source.dtype.itemsize + 32)) + 96 * k * (d + 16)
    count = int(np.clip(room // each, 1, MOST_TOGETHER))
    return count, (count - 1) * each
