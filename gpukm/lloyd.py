"""Lloyd's algorithm (S. Lloyd, "Least squares quantization in PCM", 1982), and when to stop it."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from gpukm.backends.seam import Stops
from gpukm.partition import Partition
from gpukm.sources import Array

_SPACING_BATCH = 32


def lloyd(partition: Partition, max_iter: int) -> Iterator[Array]:
    """Move each centre to its cluster's mean and assign the rows again. Yields each update's squared shifts."""
    for _ in range(max_iter):
        means, shifts = partition.update()
        partition.assign(means)
        yield shifts


@dataclass(eq=False)
class Run:
    """All that decides how a run of Lloyd's algorithm goes on."""

    centres: Array
    n_iter: int = 0
    converged: bool = False
    refilled_sse: Fraction | None = None
    """The SSE after the last update that left clusters empty in spite of refilling them."""


def converge(runs: dict[Run, Partition], max_iter: int, tol: float, watched: bool = False) -> Iterator[None]:
    """Update partitions of the same rows until each has settled, sharing each pass.

    Yields after each update if `watched`, and otherwise after some.
    """
    while True:
        for run, partition in () if watched else runs.items():
            if not run.converged and run.n_iter < max_iter:
                # A summed shift above this cannot pass the first test, however it is rounded.
                least_shift = tol and 1.001 * tol * partition.variance()
                most = min(int(max_iter) - run.n_iter, sys.maxsize)
                run.n_iter += partition.hurry(Stops(most, least_shift=least_shift))
        if not (updates := {run: runs[run].update() for run in runs if not run.converged and run.n_iter < max_iter}):
            break
        if aims := {runs[run]: update.centres for run, update in updates.items() if not runs[run].stays(update)}:
            Partition.assign_together(aims)
        for run, (centres, shifts) in updates.items():
            run.centres, run.n_iter, run.converged = centres, run.n_iter + 1, _has_settled(run, runs[run], shifts, tol)
        yield
    for run, partition in runs.items():
        run.centres = partition.centres  # On the host, where they outlast the partition.


def _has_settled(run: Run, partition: Partition, shifts: Array, tol: float) -> bool:
    """The centres have settled when they barely move, against both the data's variance and their own spacing.

    The first test alone, which is scikit-learn's, passes at once if one far outlier inflates the variance.
    """
    if not (tol and shifts.any()):
        return not shifts.any()
    if partition.refilled and not partition.weights().all():
        # Weighted copies of a row can have a mean an ulp from it, and empty clusters would trade them for ever.
        before, run.refilled_sse = run.refilled_sse, partition.sse()
        if before is not None and run.refilled_sse >= before:
            return True
    if math.fsum(shifts.tolist()) > tol * partition.variance():
        return False
    backend, centres = partition.data.backend, partition.centres
    movers = np.argsort(-shifts)[: np.count_nonzero(shifts)]
    for start in range(0, len(movers), _SPACING_BATCH):
        batch = movers[start : start + _SPACING_BATCH]
        spacing = np.asarray(backend.distances(centres[batch], centres))
        spacing[np.arange(len(batch)), batch] = np.inf
        if (shifts[batch] > tol * spacing.min(axis=1)).any():
            return False
    return True
