"""Choosing k from a sweep of a sample, which looks past the k that were asked for."""

from collections.abc import Sequence
from typing import NamedTuple

from gpukm import bends, checks, selection
from gpukm.backends.seam import Backend
from gpukm.dataset import Dataset
from gpukm.growth import Ladder
from gpukm.progress import Progress
from gpukm.randomness import Stream
from gpukm.sampling import coreset, sample_bytes
from gpukm.sources import Source, Space

SEARCH_TOPS = (24, 48, 96, 192)
"""A search for k tries sweeps that end here, in turn."""
SKETCH_STEPS = 16
MOST_DISTINCT = 8
"""More distinct rows than this are more likely a coarse measurement than a group each."""


class Curve(NamedTuple):
    ks: list[int]
    sse: list[float]
    best_k: int | None
    estimated: bool = False
    """The SSE is a weighted sample's."""


class NoClearK(ValueError):
    """The SSE has no clear bend. `ks` and `sse` hold the curve, which for large data is estimated from a sample."""

    def __init__(self, ks: list[int], sse: list[float]) -> None:
        super().__init__(ks, sse)
        self.ks, self.sse = ks, sse

    def __str__(self) -> str:
        shown = (f"{k}: {sse:.4g}" for k, sse in zip(self.ks, self.sse, strict=True) if k <= 4 or k.bit_count() == 1)
        return f"there is no clear k from 1 to {self.ks[-1]}, so choose one. The SSE at some k is {', '.join(shown)}"


def search(source: Source, space: Space, backend_name: str, seed: int, progress: Progress) -> Curve:
    """Sweep a sample, and farther while no bend is clear. Raises `NoClearK`."""
    most = min(SEARCH_TOPS[-1], source.total)
    reserved = sample_bytes(source, most) + bends.null_bytes(source, 2 * most)

    def work(backend: Backend, placed: Source) -> Curve:
        data, stream = Dataset(placed, space, most, backend, reserved), Stream(seed)
        checks.check_scale(data.largest, data.heaviest)
        ladder = Ladder(coreset(data, most, stream.child("sweep")), stream, progress)
        for top in SEARCH_TOPS:
            ks = list(range(1, min(top, most) + 1))
            if (k := climb_and_choose(ladder, ks, stream)) or top >= most:
                break
        estimated = ladder.data.n < data.n
        sse = [float(ladder.solutions[k].sse) * (data.heaviest if estimated else 1) for k in ks]
        return Curve(ks, sse, k, estimated)

    curve = selection.run(backend_name, source, selection.Job(most, 2, 100 * SEARCH_TOPS[0]), work)
    if curve.best_k is None:
        raise NoClearK(curve.ks, curve.sse)
    return curve


def climb_and_choose(ladder: Ladder, ks: Sequence[int], stream: Stream) -> int | None:
    """Add these rising k to the ladder, with more on either side to judge them by. Returns the clear one, if any."""
    first, top, n = ks[0], ks[-1], ladder.data.n
    below, step = first - (ks[1] - first if len(ks) > 1 else 1), top - ks[-2] if len(ks) > 1 else 1
    beyond = range(top + step, min(2 * top, n // 2) + 1, step)[: len(ks) + first // step]
    ladder.climb(k for k in (max(below, 1), *ks, *beyond) if k not in ladder.solutions)
    if k := bends.clear_k(ladder, stream.child("gaussian")):
        return k if k in ks else None
    # A few rows, many times over, have no bend but an end.
    k = next((k for k, solution in ladder.solutions.items() if not solution.sse), 0)
    is_few = k in ks and k <= MOST_DISTINCT and bends.FEWEST_ROWS_A_CLUSTER * k <= n
    return k if is_few and 10 * ladder.solutions[k].weights.min() > ladder.solutions[k].weights.mean() else None


def sketch(sample: Source, space: Space, k: int, share: float) -> Curve:
    """A quick curve around a k that was given, from a uniform sample that is this share of the rows."""
    step, (backend, _) = -(-k // SKETCH_STEPS), selection.place("cpu", sample, selection.Job(k))
    ks = sorted({1, k, *range(k % step or step, min(max(2 * k, k + 4), sample.shape[0]) + 1, step)})
    ladder = Ladder(Dataset(sample, space, ks[-1], backend), Stream(0), Progress(False), hasty=True)
    ladder.climb(ks)
    return Curve(ks, [float(solution.sse) / share for solution in ladder.solutions.values()], None, estimated=True)
