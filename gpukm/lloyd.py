"""Lloyd's algorithm (S. Lloyd, "Least squares quantization in PCM", 1982), and when to stop it."""

import math
from collections.abc import Iterator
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


class StopRule:
    """The centres have settled when they barely move, against both the data's variance and their own spacing.

    The first test alone, which is scikit-learn's, passes at once if one far outlier inflates the variance.
    """

    def __init__(self, tol: float) -> None:
        self._tol = tol
        self._variance: float | None = None
        self._sse: Fraction | float = math.inf

    def is_met(self, partition: Partition, shifts: Array) -> bool:
        if not (self._tol and shifts.any()):
            return not shifts.any()
        if partition.refilled and not partition.weights().all():
            # Weighted copies of a row can have a mean an ulp from it, and empty clusters would trade them for ever.
            before, self._sse = self._sse, partition.sse()
            if self._sse >= before:
                return True
        if self._variance is None:
            self._variance = partition.variance()
        if math.fsum(shifts.tolist()) > self._tol * self._variance:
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
