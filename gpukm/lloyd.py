"""Lloyd's algorithm (S. Lloyd, "Least squares quantization in PCM", 1982), and when to stop it."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np

from gpukm.partition import Partition
from gpukm.sources import Array

_SPACING_BATCH = 32


def lloyd(partition: Partition, max_iter: int) -> Iterator[Array]:
    """Move each centre to its cluster's mean and assign the rows again. Yields each update's squared shifts."""
    for _ in range(max_iter):
        means, shifts = partition.update()
        partition.assign(means)
        yield shifts


def converge_together(partitions: Sequence[Partition], max_iter: int, tol: float) -> list[tuple[int, bool]]:
    """Run partitions of the same rows, sharing each pass. Returns each one's updates, and whether it settled."""
    rules = {partition: StopRule(tol) for partition in partitions}
    ends: dict[Partition, tuple[int, bool]] = {}
    for n_iter in range(1, max_iter + 1):
        updates = {partition: partition.update() for partition in partitions if partition not in ends}
        if not updates:
            break
        Partition.assign_together({partition: update.centres for partition, update in updates.items()})
        ends |= {each: (n_iter, True) for each, update in updates.items() if rules[each].is_met(each, update.shifts)}
    return [ends.get(partition, (max_iter, False)) for partition in partitions]


class StopRule:
    """The centres have settled when they barely move, against both the data's variance and their own spacing.

    The first test alone, which is scikit-learn's, passes at once if one far outlier inflates the variance.
    """

    def __init__(self, tol: float) -> None:
        self._tol = tol
        self._sse: Fraction | float = math.inf

    def is_met(self, partition: Partition, shifts: Array) -> bool:
        if not (self._tol and shifts.any()):
            return not shifts.any()
        if partition.refilled and not partition.weights().all():
            # Weighted copies of a row can have a mean an ulp from it, and empty clusters would trade them for ever.
            before, self._sse = self._sse, partition.sse()
            if self._sse >= before:
                return True
        if math.fsum(shifts.tolist()) > self._tol * partition.variance():
            return False
        backend, centres = partition.data.backend, partition.centres
        movers = np.argsort(-shifts)[: np.count_nonzero(shifts)]
        for start in range(0, len(movers), _SPACING_BATCH):
            batch = movers[start : start + _SPACING_BATCH]
            spacing = np.asarray(backend.distances(centres[batch], centres))
            spacing[np.arange(len(batch)), batch] = np.inf
            if (shifts[batch] > self._tol * spacing.min(axis=1)).any():
                return False
        return True
