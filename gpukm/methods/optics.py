"""OPTICS (M. Ankerst, M. Breunig, H.-P. Kriegel and J. Sander, 1999). The backend finds the core distances."""

import math
import numbers
from typing import Any, NamedTuple

import numpy as np

from gpukm import checks, pairings
from gpukm.backends.cpu import CpuBackend, blocks
from gpukm.backends.cpu.strips import in_form
from gpukm.backends.seam import Backend, Measure
from gpukm.distances import ranked
from gpukm.methods import valleys
from gpukm.pairs import Pairs
from gpukm.settings import check_choice, check_count, check_number
from gpukm.sources import Array
from gpukm_kernels.cpu import walks
from gpukm_kernels.cpu.pairs import KEY_LANES

CALL_VALUES = 1 << 28
"""What a kernel may read before Ctrl-C is heard."""
LISTED_KEYS = 1 << 20


class Ordering(NamedTuple):
    labels: Array
    ordering: Array
    reachability: Array
    core_distances: Array
    predecessor: Array
    cluster_hierarchy: Array
    backend: str


def fit(
    rows: Array,
    min_samples: float = 5,
    max_eps: float = math.inf,
    metric: str = "minkowski",
    p: float = 2,
    cluster_method: str = "xi",
    eps: float | None = None,
    xi: float = 0.05,
    predecessor_correction: bool = True,
    min_cluster_size: float | None = None,
    backend: str = "auto",
) -> Ordering:
    check_choice("cluster_method", cluster_method, ("xi", "dbscan"))
    check_number("max_eps", max_eps, most=math.inf)
    check_number("xi", xi, most=1)
    check_number(
        "eps", eps := max_eps if eps is None else eps, most=max_eps if cluster_method == "dbscan" else math.inf
    )
    job = pairings.within(rows, metric, p, backend)
    job.dtype, n = np.float64, job.shape[0]
    count = _size("min_samples", min_samples, n)
    least = count if min_cluster_size is None else _size("min_cluster_size", min_cluster_size, n)

    def core_keys(backend: Backend) -> tuple[Array, Measure]:
        measure, parts = job.measure(ranking=True), np.array_split(np.arange(n), -(-n * count // LISTED_KEYS))
        keys = [ranked(job.among(part, None), backend, measure, count)[0][:, -1].copy() for part in parts if len(part)]
        return np.concatenate(keys), measure

    (cores, measure), limit = job.run(core_keys), job.to_key(max_eps)
    cores[cores > limit] = np.inf
    ordering, reach, before = _walk(job, measure, cores, limit)
    if cluster_method == "xi":
        spans = valleys.steep(job.from_keys(reach), ordering, before, xi, count, least, predecessor_correction)
        labels = valleys.labels_of(spans, ordering)
    else:
        spans, labels = np.empty((0, 2), np.int64), valleys.below(job.to_key(eps), reach, cores, ordering)
    return Ordering(labels, ordering, job.from_keys(reach), job.from_keys(cores), before, spans, job.backend_name)


def _size(name: str, value: Any, n: int) -> int:
    """A number of rows, or a share of them."""
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral) and 0 < float(value) <= 1:
        value = max(2, int(float(value) * n))
    check_count(name, value, "a share of the rows, or ")
    if value < 2:
        raise ValueError(f"{name} must be at least 2, not {value!r}")
    checks.check_clusters(value, n, name)
    return int(value)


def _walk(job: Pairs, measure: Measure, cores: Array, limit: float) -> tuple[Array, Array, Array]:
    n, values, term = job.shape[0], np.asarray(job.x.values), job.metric.term
    state = cores, limit, *(found := (np.zeros(n, np.int64), np.empty(n), np.full(n, -1)))
    if job.has_plain_keys:
        rows = np.array(in_form(values, measure.form), np.float64)
        left, steps = all_left(rows), steps_a_call(rows)
        for start in range(0, n, steps):
            walks.order(rows, term, np.empty(0), left, *state, start, min(start + steps, n))
        return found
    left, strip = all_left(rows := np.zeros((n, 1))), job.strip(CpuBackend(), values, measure)
    for step, row in enumerate(found[0]):  # Each step fills in the next row.
        walks.order(rows, term, strip.distances(values[row : row + 1])[0], left, *state, step, step + 1)
    return found


def all_left(rows: Array) -> walks.Left:
    ids = np.full(blocks.padded(len(rows), KEY_LANES), np.inf)
    ids[: len(rows)] = slots = np.arange(len(rows))
    return walks.Left(blocks.panels(rows, KEY_LANES), ids, np.full_like(ids, np.inf), slots)


def steps_a_call(rows: Array) -> int:
    return max(1, CALL_VALUES // (len(rows) * (rows.shape[1] + 8)))
