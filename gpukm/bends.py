"""The SSE's sharpest bend on log-log axes, and whether groups have made it. `docs/choosing-k.md` gives the rule."""

import functools
import math
from decimal import Context
from fractions import Fraction
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from gpukm.dataset import Dataset
from gpukm.growth import Ladder
from gpukm.partition import Partition
from gpukm.progress import Progress
from gpukm.randomness import Stream
from gpukm.refinement import neighbours_of
from gpukm.sources import PLAIN, Array, ArraySource, Block

LEAST_BEND, LEAST_EXCESS = 1.5, 1.5
"""A clear bend is at least this sharp, and this many times as sharp as a Gaussian's at the same k."""
FEWEST_ROWS_A_CLUSTER, CHANCE = 4, 3.0
"""With r rows to a cluster, chance alone bends a curve by up to 1 + CHANCE / √r."""
SURE_BEND, DENSEST_VALLEY = 4.0, 0.6
"""Below this sharpness, the rows must also thin out between the clusters. Between Gaussian groups 3σ apart the valley
is about half as dense as the centres. Uniform and exponential rows, which bend by up to 2.3, give 0.64 or more."""
GAUSSIAN_ROWS, GAUSSIAN_ROWS_A_CENTRE, COVARIANCE_ROWS = 4096, 32, 1024


def clear_k(ladder: Ladder, stream: Stream) -> int | None:
    data, sse = ladder.data, {k: solution.sse for k, solution in ladder.solutions.items()}
    found = (_bend(sse, k) for k in sse if FEWEST_ROWS_A_CLUSTER * k <= data.n)
    sharpness, span = max(filter(None, found), default=_Bend(0, (0, 0, 0)))
    k = span[1]
    is_clear = (
        sharpness >= max(LEAST_BEND, 1 + CHANCE * math.sqrt(k / data.n))
        and (sharpness >= SURE_BEND or _valley(data, ladder.solutions[k].centres) <= min(DENSEST_VALLEY, sharpness / 3))
        and sharpness >= LEAST_EXCESS * _gaussian_bend(data, span, stream)
    )
    return k if is_clear else None


class _Bend(NamedTuple):
    sharpness: float
    span: tuple[int, int, int]
    """The k before it, its own, and the k that its tail reaches."""


def _bend(sse: dict[int, Fraction], k: int) -> _Bend | None:
    before, after = max((j for j in sse if j < k), default=0), max(j for j in sse if j <= 2 * k)
    if not before or 2 * after < 3 * k or not sse[after]:
        return None
    fall, tail = (_ln(sse[a] / sse[b]) / _ln(Fraction(b, a)) for a, b in ((before, k), (k, after)))
    return _Bend(fall / max(tail, 1e-9), (before, k, after))


def _ln(ratio: Fraction) -> float:
    """Correctly rounded, and so the same with any maths library."""
    context = Context(prec=20)
    return float(context.ln(context.divide(ratio.numerator, ratio.denominator)))


def _valley(data: Dataset, centres: Array) -> float:
    """The density midway from each centre to its nearest other, over that at the centre, plus a standard error."""
    backend, partition = data.backend, Partition(data, centres)
    (nearest, *_), (gaps, *_) = neighbours_of(data, centres)

    def weight_between(low: float, high: float) -> Fraction:
        def inside(block: Block, labels: Array) -> Array:
            other, own = (
                data.residuals(block, centres, backend.take(nearest, labels)),
                data.residuals(block, centres, labels),
            )
            gap = backend.take(gaps, labels)
            along = own - other + gap  # Twice the gap, times the share of the way to the other centre.
            return 1.0 * (along > 2 * low * gap) * (2 * high * gap > along)

        return data.pulled_totals(len(centres), partition.labels, inside).total

    row = Fraction(math.fsum(partition.weights().tolist())) / data.n
    midway, central = float(weight_between(3 / 8, 1) / row), float(weight_between(-1 / 8, 1 / 8) / row)
    return 2 * (midway + math.sqrt(midway)) / max(central, 1)


def _gaussian_bend(data: Dataset, span: tuple[int, int, int], stream: Stream) -> float:
    rows = _gaussian_like(data, min(data.n, max(GAUSSIAN_ROWS, GAUSSIAN_ROWS_A_CENTRE * span[2])), stream)
    ladder = Ladder(Dataset(ArraySource(rows), PLAIN, span[2], data.backend), stream, Progress(False))
    ladder.climb(span)
    bend = _bend({k: solution.sse for k, solution in ladder.solutions.items()}, span[1])
    return bend.sharpness if bend else 1.0


def _gaussian_like(data: Dataset, n: int, stream: Stream) -> Array:
    """Rows with the data's covariance, up to a factor: random combinations of the gaps between random pairs of rows.

    Both matrices hold integers, and small enough that their product is exact in any order of adding.
    """
    weights = data.source.take(np.arange(data.n)).weights if data.source.weighted else None
    bounds = np.cumsum(np.ones(data.n) if weights is None else weights)
    picks = np.searchsorted(bounds, stream.child("rows").read(0, 2 * COVARIANCE_ROWS) * bounds[-1])
    gaps = np.subtract(*np.split(data.points(picks), 2))
    gaps = np.rint(np.ldexp(gaps, 24 - np.frexp(np.abs(gaps).max())[1]))
    quantiles, lots, rows = _normal_quantiles(), stream.child("mixtures"), np.empty((n, data.d), np.float32)
    for start in range(0, n, 256):
        part = rows[start : start + 256]
        shares = lots.read(start * len(gaps), len(part) * len(gaps)).reshape(len(part), -1)
        part[:] = quantiles.take((shares * len(quantiles)).astype(np.intp)) @ gaps
    return rows


@functools.cache
def _normal_quantiles() -> Array:
    return np.rint([32 * NormalDist().inv_cdf((step + 0.5) / 256) for step in range(256)])
