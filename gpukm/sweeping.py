"""A fit for each of many k: all are grown on one sample, and then finished together on all the rows."""

import dataclasses
import itertools
import numbers
from typing import Any, NamedTuple

from gpukm import bends, checks, resources, selection
from gpukm.backends.seam import Backend
from gpukm.checkpoints import Checkpoint
from gpukm.choosing import Curve, climb_and_choose
from gpukm.dataset import Dataset
from gpukm.fitting import USUAL_UPDATES, prepare
from gpukm.growth import Ladder, padded
from gpukm.lloyd import Run, converge
from gpukm.model import Model
from gpukm.partition import Partition, Solution
from gpukm.progress import Progress
from gpukm.randomness import Stream
from gpukm.sampling import coreset, sample_bytes
from gpukm.settings import Settings, check_count
from gpukm.sources import Array, Source

MOST_KS = 4096
MOST_TOGETHER, TOGETHER_BYTES = 8, 1 << 26
"""The k that share a pass. Their labels and bounds may take this much, or the size of X if that is more."""
STEPS_A_K = 100
"""For judging a job's size."""


class Swept(NamedTuple):
    models: dict[int, Model]
    curve: Curve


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


def sweep(
    source: Source, ks: Any, settings: Settings, seed: Any, verbose: bool = False, checkpoint: Checkpoint | None = None
) -> Swept:
    ks, saver = checked_ks(ks, source.total), checkpoint or Checkpoint()
    each = {k: dataclasses.replace(settings, n_clusters=k) for k in ks}
    space, seed = prepare(source, settings, seed, saver, ks)
    progress, (together, their_bytes) = Progress(verbose and source.reducer.rank == 0), _together(source, ks[-1])
    reserved = their_bytes + sample_bytes(source, ks[-1]) + bends.null_bytes(source, 2 * ks[-1])

    def work(backend: Backend, placed: Source) -> Swept:
        data = Dataset(placed, space, ks[-1], backend, reserved + 48 * sum(ks) * source.shape[1])
        checks.check_scale(data.largest, data.heaviest)
        runs, stream = saver.begin(data, each[ks[-1]], seed, ks=ks), Stream(seed)
        ladder = Ladder(coreset(data, ks[-1], stream.child("sweep")), stream, progress)
        best_k = climb_and_choose(ladder, ks, stream)

        def finish(starts: dict[str, Array]) -> list[tuple[Solution, Run]]:
            batch = [runs.get(name) or Run(centres) for name, centres in starts.items()]
            runs.update(zip(starts, batch, strict=True))
            partitions = {run: Partition(data, run.centres) for run in batch}
            for _ in converge(partitions, settings.max_iter, float(settings.tol), watched=bool(saver.path)):
                saver.pause(is_new=True)
            return [(partition.outcome(), run) for run, partition in partitions.items()]

        found: dict[int, tuple[Solution, Run]] = {}
        for batch in progress.counted("Lloyd", [ks[first : first + together] for first in range(0, len(ks), together)]):
            found.update(zip(batch, finish({f"k={k}": ladder.solutions[k].centres for k in batch}), strict=True))

        # More centres can always do as well as fewer. The copies start empty, and so take the farthest rows.
        for before, k in itertools.pairwise(ks):
            if found[k][0].sse > found[before][0].sse:
                fewer = padded(found[before][0], k), found[before][1]
                found[k] = min(*finish({f"k={k} again": fewer[0].centres}), fewer, key=lambda end: end[0].sse)
        saver.save()
        models = {k: Model.of(data, each[k], seed, *found[k]) for k in ks}
        return Swept(models, Curve(ks, [model.sse for model in models.values()], best_k))

    job = selection.Job(sum(ks) // len(ks), len(ks) * min(settings.max_iter, USUAL_UPDATES), STEPS_A_K * len(ks))
    return selection.run(settings.backend, source, job, work)


def _together(source: Source, k: int) -> tuple[int, int]:
    """How many k may share a pass, and the bytes that all but the first of them hold."""
    n, d = source.shape
    limit = resources.memory_limit()
    room = limit // 4 if limit else max(TOGETHER_BYTES, min(n * source.row_bytes, resources.memory_available() // 4))
    each = n * (12 + min(k // 4, source.row_bytes + 32)) + 96 * k * (d + 16)
    count = source.reducer.merge(max(1, min(room // each, MOST_TOGETHER)), min)
    return count, (count - 1) * each
