"""The jobs that `gpukm bench` times after the fit: distances, neighbours and a sweep, with the peers at hand."""

import functools
import importlib.util
import statistics
import timeit
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpukm import distances, pairings, readiness, sweeping
from gpukm.cli.results import Summary
from gpukm.settings import Settings
from gpukm.sources import Array, Source

PAIRED_ROWS, NEIGHBOURS, SWEPT_ROWS, MOST_KS = 10_000, 10, 200_000, 16
Contender = tuple[str, Callable[[], object]]


def time_jobs(rows: Array, k: int, places: dict[str, str], repeats: int, peers: bool) -> Iterator[Summary]:
    """`places` gives a name to each backend. On a GPU, the rows are there already and the results stay there."""
    paired, swept, ks = rows[:PAIRED_ROWS], rows[:SWEPT_ROWS], range(1, min(k, MOST_KS) + 1)
    count, size = min(NEIGHBOURS, len(paired)), f"{len(paired):,} x {len(paired):,}"

    def matrix(values: Array, backend: str) -> object:
        job = pairings.between(values, None, "euclidean", 2, backend)
        return distances.fill(job, job.measure(), slice(0, len(values)))

    def nearest(values: Array, backend: str) -> object:
        return distances.neighbours_in(pairings.between(values, None, "euclidean", 2, backend), count)

    def sweep(values: Array, backend: str) -> object:
        return sweeping.sweep(Source(values), ks, Settings(backend=backend), 0)

    for title, work, values, others in (
        (f"Distances, {size}", matrix, paired, _torch_cdist(paired)),
        (f"{count} nearest, {size}", nearest, paired, iter(())),
        (f"Sweep of k=1..{ks[-1]}, {len(swept):,} rows", sweep, swept, _loop_of_fits(swept, ks)),
    ):
        ours = [(name, functools.partial(work, _placed(values, backend), backend)) for backend, name in places.items()]
        seconds = {}
        for name, run in [*ours, *(others if peers else ())]:
            run()  # This also compiles or loads the kernels.
            seconds[name] = statistics.median(timeit.repeat(run, number=1, repeat=repeats))
        yield {"job": title, "seconds": seconds}


def _placed(values: Array, backend: str) -> Array:
    return values if backend == "cpu" else readiness.cuda_backend().own(values)


def _torch_cdist(rows: Array) -> Iterator[Contender]:
    if importlib.util.find_spec("torch"):
        torch: Any = importlib.import_module("torch")
        place = "cuda" if torch.cuda.is_available() else "cpu"
        tensor = torch.from_numpy(np.array(rows, np.promote_types(rows.dtype, np.float32))).to(place)
        yield f"torch.cdist on {place}", lambda: torch.cdist(tensor, tensor)[-1, -1].item()


def _loop_of_fits(rows: Array, ks: range) -> Iterator[Contender]:
    from sklearn.cluster import KMeans

    yield "a loop of scikit-learn's fits", lambda: [KMeans(k, random_state=0).fit(rows) for k in ks]
