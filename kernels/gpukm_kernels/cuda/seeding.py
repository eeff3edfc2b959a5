"""The steps of greedy k-means++. `cpu/seeding.py` explains potentials and ticks.

A step is `tally`, `draw`, `weigh`, `choose` and `absorb`. Each leaves what the next needs on the device.
"""

from numba_cuda_mlir import cuda
from numba_cuda_mlir.types import float64, int64

from gpukm_kernels.cuda.compiler import device
from gpukm_kernels.cuda.primitives import add_to, double_bits, double_of, lanes_where, lowest_bit, product, where
from gpukm_kernels.cuda.records import CHOSEN, F64, LOTTERY_SPAN, PEAK, STEP, TICKS, Lottery, Varied
from gpukm_kernels.cuda.reference import squared_distance
from gpukm_kernels.cuda.threads import WARP, exact, part, raise_by_warp, team, team_count, thread, warp_has_work
from gpukm_kernels.scalar.exact import PARTS


@device
def _potential(row: int, ticks: float, lottery: Lottery) -> int:
    return int64(product(product(lottery.weights[row], lottery.nearest[row]), ticks)) if row < lottery.n else int64(0)


@device
def _running_total(value: int) -> int:
    """Over the lanes of a warp up to this one."""
    for step in range(5):
        earlier = cuda.shfl_up_sync(WARP, value, 1 << step)
        value += earlier if cuda.threadIdx.x & 31 >= 1 << step else 0
    return value


@device
def _locate(value: int, target: int) -> tuple[int, int]:
    """The first lane whose running total passes the target, or 32, and what the lanes before it leave of the target."""
    total = _running_total(value)
    passed = lanes_where(total > target)
    lane = int64(lowest_bit(passed)) if passed else int64(32)
    return lane, target - cuda.shfl_sync(WARP, total - value if passed else total, min(lane, 31))


def tally(lottery: Lottery) -> None:
    """Set the ticks, which are 0 if no potential is left, and add up each span of rows. A warp takes one."""
    span, peak, total = thread() >> 5, double_of(lottery.state[PEAK]), int64(0)
    ticks = 2.0**62 / lottery.n / peak if peak >= 2.0**-960 else 0.0
    for row in range(span * LOTTERY_SPAN + (thread() & 31), (span + 1) * LOTTERY_SPAN, 32):
        total += _potential(row, ticks, lottery)
    total = _running_total(total)
    if thread() & 31 == 31 and span * LOTTERY_SPAN < lottery.n:
        lottery.totals[span] = total
    if thread() == 0:
        lottery.state[TICKS] = double_bits(ticks)


def draw(lottery: Lottery, lots: F64) -> None:
    """Each block, of one warp, draws a candidate by its lot in this step's row."""
    candidate, lane, ticks = cuda.blockIdx.x, int64(cuda.threadIdx.x), double_of(lottery.state[TICKS])
    spans, total, row = (lottery.n + LOTTERY_SPAN - 1) // LOTTERY_SPAN, int64(0), int64(0)
    for span in range(lane, spans, 32):
        total += lottery.totals[span]
    total = cuda.shfl_sync(WARP, _running_total(total), 31)
    if total:
        lot = lots[lottery.state[STEP] * cuda.gridDim.x + candidate]
        target, span, found = min(int64(product(lot, float64(total))), total - 1), int64(0), int64(32)
        while found == 32:
            found, target = _locate(lottery.totals[span + lane] if span + lane < spans else int64(0), target)
            span += found
        row, found = span * LOTTERY_SPAN, int64(32)
        while found == 32:
            found, target = _locate(_potential(row + lane, ticks, lottery), target)
            row += found
    if lane == 0:
        lottery.picks[candidate] = row
        lottery.gains[candidate] = lottery.state[PEAK] = 0


def weigh(rows: Varied, n: int, d: int, first: int, candidates: F64, count: int, lottery: Lottery) -> None:
    """Add to the gains the potential that each of up to 16 candidates would take from the rows from `first` on.

    A lane keeps the totals of two.
    """
    at, low, high, ticks = team(), int64(0), int64(0), double_of(lottery.state[TICKS])
    while warp_has_work(at, n):
        i = min(at, n - 1)
        nearest, weight = lottery.nearest[first + i], lottery.weights[first + i]
        for candidate in range(count):
            gain = exact.gain(nearest, squared_distance(rows, i, candidates, candidate, d, WARP), weight, ticks)
            low += gain if at < n and candidate == part() else 0
            high += gain if at < n and candidate == part() + PARTS else 0
        at += team_count()
    for step in range(3, 5):
        low, high = low + cuda.shfl_xor_sync(WARP, low, 1 << step), high + cuda.shfl_xor_sync(WARP, high, 1 << step)
    if cuda.threadIdx.x & 31 < 2 * PARTS:
        add_to(lottery.gains, cuda.threadIdx.x & 31, where(cuda.threadIdx.x & PARTS != 0, high, low))


def choose(count: int, lottery: Lottery) -> None:
    """End the step with the first of the best candidates, and note its row, or −1 if none could be drawn."""
    if thread() == 0:
        best, step = int64(0), lottery.state[STEP]
        for candidate in range(1, count):
            best = candidate if lottery.gains[candidate] > lottery.gains[best] else best
        lottery.seeds[step] = lottery.picks[best] if lottery.state[TICKS] else -1
        lottery.state[CHOSEN], lottery.state[STEP] = best, step + 1


def absorb(rows: Varied, n: int, d: int, first: int, candidates: F64, lottery: Lottery) -> None:
    """Make the chosen candidate a seed, and find the greatest potential that is left."""
    at, chosen, peak = team(), lottery.state[CHOSEN], int64(0)
    while warp_has_work(at, n):
        distance = squared_distance(rows, min(at, n - 1), candidates, chosen, d, WARP)
        if at < n and part() == 0:
            lottery.nearest[first + at] = nearest = min(lottery.nearest[first + at], distance)
            peak = max(peak, double_bits(product(lottery.weights[first + at], nearest)))
        at += team_count()
    raise_by_warp(lottery.state, PEAK, peak)
