"""The metrics by name, and the cheapest arithmetic that keeps each within its tolerance.

`docs/distances.md` derives the bounds.
"""

import math
import numbers
from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.cpu import CpuBackend
from gpukm.backends.cpu.strips import in_form
from gpukm.backends.seam import Measure
from gpukm.settings import check_choice
from gpukm.sources import Source
from gpukm_kernels.scalar import metrics as parts
from gpukm_kernels.scalar.metrics import AS_GIVEN, PRODUCT, QUOTIENT, ROOT, RUN, SQUARE, Formula

TOLERANCE = {np.float32: 1e-5, np.float64: 1e-12}
WIDEST_SINGLE = RUN * RUN
"""Wider rows are measured in float64."""
SAMPLE_ROWS, LEAST_WORK = 32, 1 << 24
"""The rows of each set that the arithmetic is chosen by, and the fewest terms that repay choosing."""
EXPANSION_DOUBTS, SINGLE_DOUBTS = 0.005, 0.03
"""A pair that is measured again costs as much as 30 others. These are the shares of pairs past which the expansion is
slower than differences, and float32 slower than float64."""


class Metric(NamedTuple):
    term: int
    ending: int = QUOTIENT
    parameter: float = 1.0
    form: int = AS_GIVEN


_EUCLIDEAN, _MANHATTAN, _CHEBYSHEV = Metric(SQUARE, ROOT), Metric(parts.MAGNITUDE), Metric(parts.GREATEST)
_METRICS = {
    "euclidean": _EUCLIDEAN,
    "l2": _EUCLIDEAN,
    "sqeuclidean": Metric(SQUARE),
    "manhattan": _MANHATTAN,
    "cityblock": _MANHATTAN,
    "l1": _MANHATTAN,
    "minkowski": Metric(parts.POWER),
    "chebyshev": _CHEBYSHEV,
    "cosine": Metric(SQUARE, QUOTIENT, 2.0, parts.DIRECTION),
    "correlation": Metric(SQUARE, QUOTIENT, 2.0, parts.CENTRED_DIRECTION),
    "hamming": Metric(parts.UNEQUAL),
    "jaccard": Metric(PRODUCT, parts.JACCARD, 1.0, parts.PRESENCE),
}


def named(name: str, p: Any) -> Metric:
    check_choice("metric", name, _METRICS, " or 'levenshtein'")
    if name != "minkowski":
        return _METRICS[name]
    if not (isinstance(p, numbers.Real) and float(p) > 0):
        raise ValueError(f"p must be a number above 0, not {p!r}")
    return {1: _MANHATTAN, 2: _EUCLIDEAN, math.inf: _CHEBYSHEV}.get(float(p), Metric(parts.POWER, QUOTIENT, float(p)))


def choose(metric: Metric, x: Source, y: Source, dtype: type[Any]) -> Measure:
    """For results of this dtype. The choice depends only on the data, so every block and backend makes the same."""
    d = x.shape[1] + (metric.form != AS_GIVEN)
    if d > WIDEST_SINGLE or metric.term == parts.POWER:
        dtype = np.float64
    parameter = float(d) if metric.term == parts.UNEQUAL else metric.parameter
    plain = Measure(metric.form, Formula(metric.term, metric.ending, parameter, 0.0, 0.0), np.zeros(d), dtype)
    if metric.term != SQUARE:
        return plain
    if x.shape[0] * y.shape[0] * d < LEAST_WORK:
        return _differences(plain._replace(dtype=dtype if metric.form == AS_GIVEN else np.float64))

    a, b = (in_form(rows.take(_spread(rows.shape[0], shift)).values, metric.form) for rows, shift in ((x, 1), (y, 3)))
    both, host = np.concatenate([a, b], dtype=np.float64), CpuBackend()
    centred = plain._replace(origin=np.sort(both, axis=0)[len(both) // 2])
    norms, squares = host.distances(both, centred.origin[None]), host.distances(a, both[len(a) :])

    def doubts(measure: Measure) -> float:
        return float(np.mean(squares < measure.formula.share * (norms[: len(a)] + norms[len(a) :].T)))

    if doubts(expansion := _expansion(centred)) <= EXPANSION_DOUBTS:
        return expansion
    if metric.form != AS_GIVEN and dtype == np.float32 and doubts(rounded := _differences(centred)) <= SINGLE_DOUBTS:
        return rounded
    return _differences(plain._replace(dtype=dtype if metric.form == AS_GIVEN else np.float64))


def _spread(n: int, quarters: int) -> np.ndarray:
    count = min(n, SAMPLE_ROWS)
    return (4 * np.arange(count) + quarters) * n // (4 * count)


def _bounds(measure: Measure) -> tuple[float, float, float, float]:
    """A rounding's error, that of a sum of terms, the error allowed in a squared distance, and the least sure one."""
    d, limits = len(measure.origin), np.finfo(measure.dtype)
    unit, allowed = float(limits.eps) / 2, TOLERANCE[measure.dtype] * (2 if measure.formula.ending == ROOT else 1)
    return unit, (min(d, RUN) + d // RUN) * unit, 0.99 * allowed - 4 * unit, float(limits.smallest_normal) * 2.0**26


def _expansion(measure: Measure) -> Measure:
    unit, summing, allowed, floor = _bounds(measure)
    formula = measure.formula._replace(term=PRODUCT, share=(summing + 10 * unit) / allowed, floor=floor)
    return measure._replace(formula=formula)


def _differences(measure: Measure) -> Measure:
    unit, summing, allowed, floor = _bounds(measure)
    is_rounded = measure.form != AS_GIVEN and measure.dtype == np.float32
    share = 8 * (unit / (allowed - summing - 2 * unit)) ** 2 if is_rounded else 0.0
    return measure._replace(formula=measure.formula._replace(share=share, floor=floor))
