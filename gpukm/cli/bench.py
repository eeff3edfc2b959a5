"""The CPU against the GPU, on the user's own machine."""

import json
import statistics
import timeit
import tracemalloc
from argparse import Namespace
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np

from gpukm import checks, files, fitting, measuring, readiness, resources
from gpukm.backends.cpu import CpuBackend
from gpukm.backends.cuda import arrays
from gpukm.backends.cuda.device import Device, DeviceFull
from gpukm.backends.seam import Backend
from gpukm.cli import bench_jobs
from gpukm.cli.results import Summary, check_output
from gpukm.reading.arrays import mapped
from gpukm.settings import Settings, check_count
from gpukm.sources import Array, Source

RESULTS, PLOT = "bench.json", "bench.png"
GROUPS = 100
"""Overlapping Gaussians in the generated data."""


def bench(args: Namespace) -> tuple[Summary, str]:
    """Time a fit, distances and a sweep on the CPU and on the GPU."""
    for name in ("k", "rows", "columns", "updates", "repeats"):
        check_count(name, getattr(args, name))
    check_output(args.output, [RESULTS, PLOT], [args.data])
    rows = checks.as_rows(mapped(args.data), str(args.data)) if args.data else _generated(args.rows, args.columns)
    if args.k > len(rows):
        raise ValueError(f"k is {args.k}, which is more than the {len(rows)} rows")
    trial = _Trial(rows[np.random.default_rng(0).choice(len(rows), args.k, replace=False)], args.updates, args.repeats)
    runs, notes = [trial.run(f"CPU, {resources.thread_count()} threads", CpuBackend(), rows, _host_peak)], []
    try:
        if args.backend != "cpu":
            _run_on_gpu(trial, rows, runs)
    except (readiness.Unusable, DeviceFull) as problem:
        if args.backend == "cuda" and len(runs) == 1:
            raise ValueError(f"backend='cuda' is not usable: {problem}") from problem
        notes.append(f"No figure for {'data on the GPU' if len(runs) > 1 else 'a GPU'}: {problem}")

    title = f"{len(rows):,} x {rows.shape[1]:,} {rows.dtype.name}, k={args.k}, {runs[0]['updates']} updates"
    places = {"cpu": runs[0]["name"]} | ({"cuda": runs[2]["name"]} if len(runs) > 2 else {})
    others = list(bench_jobs.time_jobs(rows, args.k, places, args.repeats, args.peers))
    summary = {"data": str(args.data or "generated"), "job": title, "runs": runs, "others": others, "notes": notes}
    args.output.mkdir(parents=True, exist_ok=True)
    files.write_together(
        {
            args.output / RESULTS: lambda file: file.write(json.dumps(summary, indent=2).encode()),
            args.output / PLOT: lambda file: _plot(summary, file),
        }
    )
    lines = [title, *_table(runs)]
    for other in others:
        lines += [other["job"], *(f"  {name:<40}{seconds:>9.4f} s" for name, seconds in other["seconds"].items())]
    return summary, "\n".join([*lines, *notes, f"Wrote {RESULTS} and {PLOT} in {args.output}"])


def _generated(n: int, d: int) -> Array:
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((n, d), np.float32)
    rows += rng.standard_normal((GROUPS, d), np.float32)[rng.integers(GROUPS, size=n)]
    return rows


class _Trial:
    """Updates from the same centres. The first run's result is the one that the others must equal."""

    def __init__(self, centres: Array, updates: int, repeats: int) -> None:
        self._centres, self._updates, self._repeats = centres, updates, repeats
        self._expected: list[Any] = []

    def run(self, name: str, backend: Backend, rows: Array, peak_of: Callable[[Callable[[], object]], int]) -> Summary:
        settings = Settings(len(self._centres), self._centres, max_iter=self._updates, tol=0, backend=backend.name)

        def fit() -> fitting.Fit:
            return fitting.fit(Source(rows), settings, seed=0)

        model, labels, _ = fit()  # This also compiles or loads the kernels.
        result = [model.centres.tobytes(), np.asarray(labels).tobytes(), model.sse, model.n_iter]
        self._expected = self._expected or result
        seconds = statistics.median(timeit.repeat(fit, number=1, repeat=self._repeats))
        peak, floor = peak_of(fit), measuring.floor(backend, Source(rows), self._centres, model.n_iter)
        return {
            "name": name,
            "seconds": seconds,
            "updates": model.n_iter,
            "rows_a_second": len(rows) * (model.n_iter + 1) / seconds,
            "share_of_compute": floor.compute / seconds,
            "share_of_memory": floor.memory / seconds,
            "peak_bytes": peak,
            "sse": model.sse,
            "identical": result == self._expected,
        }


def _run_on_gpu(trial: _Trial, rows: Array, runs: list[Summary]) -> None:
    backend = readiness.cuda_backend()
    gpu = backend.device
    runs.append(trial.run(f"{gpu.name}, with transfers", backend, rows, lambda job: _device_peak(gpu, job)))
    resident = arrays.upload(gpu, rows)
    runs.append(trial.run(f"{gpu.name}, data on it", backend, resident, lambda job: _device_peak(gpu, job)))


def _host_peak(job: Callable[[], object]) -> int:
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _device_peak(gpu: Device, job: Callable[[], object]) -> int:
    gpu.free_bytes()
    before = gpu.pool_bytes()
    job()
    return gpu.pool_bytes() - before


def _table(runs: list[Summary]) -> list[str]:
    cells = [["", "seconds", "lead", "rows a second", "compute ceiling", "memory ceiling", "peak memory", "as the CPU"]]
    cells += [
        [
            run["name"],
            f"{run['seconds']:.4f}",
            f"{runs[0]['seconds'] / run['seconds']:.1f}x",
            f"{run['rows_a_second']:,.0f}",
            f"{run['share_of_compute']:.0%}",
            f"{run['share_of_memory']:.0%}",
            f"{run['peak_bytes'] / 1e6:,.0f} MB",
            "" if run is runs[0] else "identical" if run["identical"] else "DIFFERENT",
        ]
        for run in runs
    ]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return ["  ".join([name.ljust(first), *map(str.rjust, rest, widths)]).rstrip() for name, *rest in cells]


def _plot(summary: Summary, file: BinaryIO) -> None:
    from matplotlib.figure import Figure

    runs = summary["runs"][::-1]
    figure = Figure((8, 1.3 + 0.5 * len(runs)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([run["name"] for run in runs], [run["rows_a_second"] / 1e6 for run in runs])
    axes.bar_label(bars, [f"{run['seconds']:.3g} s" for run in runs], padding=4)
    axes.set(title=summary["job"], xlabel="million rows assigned a second")
    axes.margins(x=0.15)
    figure.savefig(file, format="png", dpi=120)
