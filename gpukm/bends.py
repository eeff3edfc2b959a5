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
from gpukm.sources import PLAIN, Array, Block, Source

LEAST_BEND, LEAST_EXCESS = 1.5, 1.5
"""A clear bend is at least this sharp, and this many times as sharp as a Gaussian's at the same k."""
FEWEST_ROWS_A_CLUSTER, CHANCE = 4, 3.0
"""With r rows to a cluster, chance alone bends a curve by up to 1 + CHANCE / √r."""
SURE_BEND, DENSEST_VALLEY = 8.0, 0.56
"""Below this sharpness, the rows must also thin out between the clusters. Between Gaussian groups 3σ apart the valley
is about half as dense as the centres. Uniform and exponential rows give 0.57 or more."""
SURE_VALLEY = 0.4
"""Above this, the bend must also exceed that of the same columns shuffled apart, as skewed ones bend by themselves."""
NULL_ROWS, NULL_ROWS_A_CENTRE, NULL_COLUMNS, COVARIANCE_ROWS = 4096, 32, 64, 1024
"""The sizes of the structureless samples that the bend is compared with."""
_CHUNK_VALUES = 1 << 14


def clear_k(ladder: Ladder, stream: Stream) -> int | None:
    data = ladder.data
    weights = np.ones(data.n) if data.source.weights is None else data.source.weights
    rows = math.fsum(weights / weights.max()) ** 2 / math.fsum((weights / weights.max()) ** 2)  # As many even ones.
    if k := _sharpest(ladder, rows).span[1]:
        ladder.surround(k)
    sharpness, span = _sharpest(ladder, rows)
    if span[:2] != (k - 1, k) or sharpness < max(LEAST_BEND, 1 + CHANCE * math.sqrt(k / rows)):
        return None
    valley = 0 if sharpness >= SURE_BEND else _valley(data, ladder.solutions[k].centres, rows)
    if valley > min(DENSEST_VALLEY, sharpness / 3):
        return None
    n = min(data.n, max(NULL_ROWS, NULL_ROWS_A_CENTRE * span[2]))
    # Shares of a whole bend one k sooner than the same columns do apart.
    nulls = [(_gaussian_like, [k]), (_shuffled, [k, k + 1])][: 1 + (valley > SURE_VALLEY and data.d > 1)]
    bends = (_bend_of(data, make(data, weights, n, stream), ks, span[2], stream) for make, ks in nulls)
    return k if all(sharpness >= LEAST_EXCESS * bend for bend in bends) else None


def null_bytes(source: Source, k: int) -> int:
    n, d = source.total, source.shape[1]
    return min(n, max(NULL_ROWS, NULL_ROWS_A_CENTRE * k)) * (12 * min(d, NULL_COLUMNS) + 64) + (1 << 20)


class _Bend(NamedTuple):
    sharpness: float
    span: tuple[int, int, int]
    """The k before it, its own, and the k that its tail reaches."""


def _sharpest(ladder: Ladder, rows: float) -> _Bend:
    sse = {k: solution.sse for k, solution in ladder.solutions.items()}
    found = (_bend(sse, k) for k in sse if FEWEST_ROWS_A_CLUSTER * k <= rows)
    return max(filter(None, found), default=_Bend(0, (0, 0, 0)))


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


def _valley(data: Dataset, centres: Array, rows: float) -> float:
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

    row = Fraction(math.fsum(partition.weights().tolist())) / Fraction(rows)
    midway, central = float(weight_between(3 / 8, 1) / row), float(weight_between(-1 / 8, 1 / 8) / row)
    return 2 * (midway + math.sqrt(midway)) / max(central, 1)


def _bend_of(data: Dataset, rows: Array, ks: list[int], after: int, stream: Stream) -> float:
    """The sharpest at any of these k."""
    ladder = Ladder(Dataset(Source(rows), PLAIN, after, data.host), stream, Progress(False))
    ladder.climb([ks[0] - 1, *ks, after])
    sse = {k: solution.sse for k, solution in ladder.solutions.items()}
    return max((bend.sharpness for k in ks if (bend := _bend(sse, k))), default=1.0)


def _drawn(data: Dataset, weights: Array, n: int, stream: Stream) -> Array:
    """Rows drawn by weight. Wide ones are folded to NULL_COLUMNS, with random signs, which nearly keeps distances."""
    bounds, width = np.cumsum(weights), min(data.d, NULL_COLUMNS)
    picks = np.searchsorted(bounds, stream.child("rows").read(0, n) * bounds[-1])
    signs, rows = np.sign(stream.child("signs").read(0, data.d) - 0.5), np.zeros((n, width))
    for start in range(0, n, step := max(1, _CHUNK_VALUES // data.d)):
        points = data.points(picks[start : start + step]) * signs
        points = np.pad(points, ((0, 0), (0, -data.d % width))).reshape(len(points), -1, width)
        rows[start : start + step] = points.sum(axis=1)
    return rows


def _shuffled(data: Dataset, weights: Array, n: int, stream: Stream) -> Array:
    """Rows with each column's own distribution, and no tie between the columns."""
    rows = _drawn(data, weights, n, stream)
    for column, values in enumerate(rows.T):
        values[:] = values[np.argsort(stream.child("column", column).read(0, n), kind="stable")]
    return rows


def _gaussian_like(data: Dataset, weights: Array, n: int, stream: Stream) -> Array:
    """Rows with the data's covariance, up to a factor: random combinations of the gaps between random pairs of rows.

    Both matrices hold integers, and small enough that their product is exact in any order of adding.
    """
    gaps = np.subtract(*np.split(_drawn(data, weights, 2 * COVARIANCE_ROWS, stream), 2))
    gaps = np.rint(np.ldexp(gaps, 24 - np.frexp(np.abs(gaps).max())[1]))
    quantiles, lots, rows = _normal_quantiles(), stream.child("mixtures"), np.empty((n, gaps.shape[1]), np.float32)
    for start in range(0, n, step := 2 * _CHUNK_VALUES // len(gaps)):
        part, draws = rows[start : start + step], len(gaps) // 4  # Each number gives four bytes.
        picks = (lots.read(start * draws, len(part) * draws) * 2**32).astype("<u4").view(np.uint8)
        part[:] = quantiles.take(picks).reshape(len(part), -1) @ gaps
    return rows


@functools.cache
def _normal_quantiles() -> Array:
    return np.rint([32 * NormalDist().inv_cdf((step + 0.5) / 256) for step in range(256)])
