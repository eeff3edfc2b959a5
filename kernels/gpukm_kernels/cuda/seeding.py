"""The distance passes of greedy k-means++. `cpu/seeding.py` explains potentials and ticks."""

from numba_cuda_mlir.types import int64

from gpukm_kernels.cuda.primitives import add_to
from gpukm_kernels.cuda.records import F64, I64, Varied
from gpukm_kernels.cuda.reference import squared_distance
from gpukm_kernels.cuda.threads import WARP, exact, part, team, team_count, warp_has_work
from gpukm_kernels.scalar.exact import PARTS


def weigh(
    rows: Varied, n: int, d: int, candidates: F64, count: int, weights: F64, nearest: F64, ticks: float, gains: I64
) -> None:
    """Add to gains[c] the potential that each of up to 16 candidates would take. A lane keeps the totals of two."""
    at, low, high = team(), int64(0), int64(0)
    while warp_has_work(at, n):
        i = min(at, n - 1)
        for candidate in range(count):
            gain = exact.gain(nearest[i], squared_distance(rows, i, candidates, candidate, d, WARP), weights[i], ticks)
            low += gain if at < n and candidate == part() else 0
            high += gain if at < n and candidate == part() + PARTS else 0
        at += team_count()
    if low:
        add_to(gains, part(), low)
    if high:
        add_to(gains, part() + PARTS, high)


def absorb(rows: Varied, n: int, d: int, candidates: F64, chosen: int, nearest: F64) -> None:
    """Make one candidate a seed."""
    at = team()
    while warp_has_work(at, n):
        distance = squared_distance(rows, min(at, n - 1), candidates, chosen, d, WARP)
        if at < n and part() == 0:
            nearest[at] = min(nearest[at], distance)
        at += team_count()
