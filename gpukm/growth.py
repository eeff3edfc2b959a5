"""Good solutions for many k at little more than the cost of one, each grown from the last and pruned from the next."""

from collections.abc import Iterable

import numpy as np

from gpukm.dataset import Dataset
from gpukm.partition import Partition, Solution
from gpukm.progress import Progress
from gpukm.randomness import Stream
from gpukm.refinement import breathe, settle, split, thin
from gpukm.seeding import kmeans_plus_plus

OVERSHOOT = 3
"""The centres that a step adds beyond those wanted, to take away the least useful again."""
SMALL_STEP = 2
"""A longer step than this is followed by a fit's whole refinement."""
FEW = 8
"""So is any k up to this, where the best solution least resembles its neighbours'."""
RESTART_SQUARES, RESTART_WORK = 1024, 1 << 22
"""Fresh starts compete too while they are cheap: within these totals of k², and of products in a pass. On iris at k=4,
one in eight ends at the best solution."""
_QUIET = Progress(False)


class Ladder:
    def __init__(self, data: Dataset, stream: Stream, progress: Progress, hasty: bool = False) -> None:
        """If `hasty`, there are no restarts and no refinement, which leaves an SSE a few percent high at times."""
        self.data, self._stream, self._progress, self._hasty = data, stream, progress, hasty
        self.solutions: dict[int, Solution] = {}
        """In rising order of k."""

    def climb(self, ks: Iterable[int]) -> None:
        """Add these k, all above those so far."""
        data, solutions, ks = self.data, self.solutions, sorted(set(ks))
        for k in self._progress.steps("growing", ks):
            solutions[k] = self._grown(k, self._stream.child(k))
        rungs = list(solutions)
        for k, above in zip(rungs[-2::-1], rungs[::-1], strict=False):
            if 1 < k < above <= k + SMALL_STEP and solutions[k].sse:
                pruned = settle(data, thin(Partition(data, solutions[above].centres), k)).solution()
                if pruned.sse < solutions[k].sse:
                    solutions[k] = pruned
                elif k < min(ks, default=above):
                    break

    def surround(self, k: int) -> None:
        """Add k − 1 and k + 1, where the ladder has gaps."""
        data, found = self.data, dict(self.solutions)
        if k - 1 not in found:
            found[k - 1] = settle(data, thin(Partition(data, found[k].centres), k - 1)).solution()
        if k + 1 not in found:
            found[k + 1] = self._from_splits(found[k], k + 1, self._stream.child("above", k))
        self.solutions = dict(sorted(found.items()))

    def _grown(self, k: int, stream: Stream) -> Solution:
        data, last = self.data, next(reversed(self.solutions.values()), None)
        if last is not None and not last.sse:
            return padded(last, k)
        restarts = min(4 * k * k, RESTART_SQUARES // (k * k), RESTART_WORK // (data.n * (data.d + 24) * k)) * (k > 1)
        step = k - len(last.centres) if last else k
        starts = [] if last is None or 2 * step > k else [self._from_splits(last, k, stream.child("split"))]
        for restart in range(max(0 if self._hasty else restarts, not starts)):
            starts.append(settle(data, kmeans_plus_plus(data, k, stream.child("fresh", restart), _QUIET)).solution())
        best = min(starts, key=lambda solution: solution.sse)
        return breathe(data, best, stream, _QUIET) if (step > SMALL_STEP or k <= FEW) and not self._hasty else best

    def _from_splits(self, last: Solution, k: int, stream: Stream) -> Solution:
        centres = split(self.data, last, k - len(last.centres) + OVERSHOOT, stream)
        partition = settle(self.data, centres[np.arange(max(k, len(centres))) % len(centres)])
        return (settle(self.data, thin(partition, k)) if len(centres) > k else partition).solution()


def padded(solution: Solution, k: int) -> Solution:
    """With copies of its centres, which win no rows, up to k."""
    centres, weights, errors, sse = solution
    extra = (0, k - len(centres))
    return Solution(centres[np.arange(k) % len(centres)], np.pad(weights, extra), np.pad(errors, extra), sse)
