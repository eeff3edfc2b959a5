"""Lloyd's algorithm (S. Lloyd, "Least squares quantization in PCM", 1982), and when to stop it."""

import math
from collections.abc import Iterator

import numpy as np

from gpukm.partition import Partition
from gpukm.sources import Array

_SPACING_BATCH = 32


def lloyd(partition: Partition, max_iter: int) -> Iterator[Array]:
    """Move each centre to its cluster's mean and assign the rows again. Yields the centres from before each update."""
    for _ in range(max_iter):
        previous = partition.centres
        partition.assign(partition.means())
        yield previous


class StopRule:
    """The centres have settled when they barely move, against both the data's variance and their own spacing.

    The first test alone, which is scikit-learn's, passes at once if one far outlier inflates the variance.
    """

    def __init__(self, tol: float) -> None:
        self._tol = tol
        self._variance: float | None = None

    def is_met(self, partition: Partition, previous: Array) -> bool:
        backend, centres = partition.data.backend, partition.centres
        if not self._tol:
            return bool((centres == previous).all())
        shifts = backend.residuals(centres, previous, backend.xp.arange(len(centres), dtype=np.int32))
        shift = math.fsum(shifts.tolist())
        if not shift:
            return True
        if self._variance is None:
            self._variance = partition.variance()
        if shift > self._tol * self._variance:
            return False
        movers = np.argsort(-shifts)[: np.count_nonzero(shifts)]
        for start in range(0, len(movers), _SPACING_BATCH):
            batch = movers[start : start + _SPACING_BATCH]
            spacing = backend.distances(centres[batch], centres)
            spacing[np.arange(len(batch)), batch] = np.inf
            if (shifts[batch] > self._tol * spacing.min(axis=1)).any():
                return False
        return True
