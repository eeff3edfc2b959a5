"""The commands that work on a user's files, and `info`. Each returns its summary, as data and as text."""

import json
import os
import platform
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import gpukm
from gpukm import checks, files, fitting, model, resources
from gpukm.prediction import Predictor
from gpukm.randomness import resolve_seed
from gpukm.settings import INITS, Settings
from gpukm.sources import Array, ArraySource

Summary = dict[str, Any]
Command = Callable[[Namespace], tuple[Summary, str]]

LABELS, MODEL, SUMMARY = "labels.npy", "model.npz", "summary.json"


def fit(args: Namespace) -> tuple[Summary, str]:
    """Cluster the rows of a file."""
    init, metric = args.init, args.metric or Settings.metric
    if init not in INITS:
        if not os.path.exists(init):
            raise ValueError(f"--init {init} is neither a file nor one of {', '.join(INITS)}")
        start = model.read(init)
        init, metric = start.centres, args.metric or start.settings.metric
    refine = "auto" if args.refine is None else args.refine
    settings = Settings(args.k, init, args.n_init, args.max_iter, args.tol, metric, refine, args.backend)
    rows = checks.as_rows(files.read_array(args.data), str(args.data))
    weights = checks.as_weights(args.weights and files.read_array(args.weights), len(rows))
    check_output(args.output, [LABELS, MODEL, SUMMARY], [args.data, args.weights])

    began = time.perf_counter()
    result = fitting.fit(ArraySource(rows, weights), settings, resolve_seed(args.seed), verbose=sys.stderr.isatty())
    summary = summarise(result, time.perf_counter() - began)
    _write(args.output, result.labels, summary, {args.output / MODEL: lambda file: model.write(result.model, file)})
    if result.warning:
        print(f"gpukm: warning: {result.warning}", file=sys.stderr)
    return summary, f"{describe(summary)}\nWrote {LABELS}, {MODEL} and {SUMMARY} in {args.output}"


def predict(args: Namespace) -> tuple[Summary, str]:
    """Label the rows of a file with a saved model."""
    saved = model.read(args.model)
    rows = checks.as_rows(files.read_array(args.data), str(args.data))
    if (args.output / MODEL).exists():
        raise ValueError(f"{args.output} holds a fit, whose labels and summary would be lost: choose another folder")
    check_output(args.output, [LABELS, SUMMARY], [args.data, args.model])

    predictor, k = Predictor(saved.centres, saved.settings.metric, args.backend), len(saved.centres)
    labels = predictor.labels(rows)
    summary = {"k": k, "rows": len(rows), "sizes": _sizes(labels, k), "backend": predictor.backend_name}
    _write(args.output, labels, summary, {})
    return summary, f"Labelled {len(rows):,} rows with {k} centres\nWrote {LABELS} and {SUMMARY} in {args.output}"


def info(args: Namespace) -> tuple[Summary, str]:
    """Show the backends and threads, and why any is unusable."""
    import numba

    from gpukm import readiness
    from gpukm_kernels import folders
    from gpukm_kernels.cpu.isa import CPU_NAME, ISA

    try:
        gpu = readiness.cuda_backend().device
        cuda = f"usable: {gpu.name} (sm_{gpu.chip}, {gpu.total_bytes / 2**30:.0f} GiB)"
    except readiness.Unusable as problem:
        cuda = f"not usable: {problem}"
    summary = {
        "gpukm": gpukm.__version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "numba": numba.__version__,
        "cpu": f"usable: {CPU_NAME}, with {ISA.name} kernels",
        "cuda": cuda,
        "threads": resources.thread_count(),
        "kernel cache": str(folders.cache_root()),
    }
    return summary, "\n".join(f"{name:<14}{value}" for name, value in summary.items())


def summarise(result: fitting.Fit, seconds: float) -> Summary:
    fitted = result.model
    k, d = fitted.centres.shape
    return {
        "k": k,
        "rows": len(result.labels),
        "columns": fitted.columns or list(range(d)),
        "metric": fitted.settings.metric,
        "sse": fitted.sse,
        "n_iter": fitted.n_iter,
        "converged": fitted.converged,
        "backend": fitted.backend,
        "seed": fitted.seed,
        "seconds": round(seconds, 4),
        "sizes": _sizes(result.labels, k),
        "centers": fitted.centres.tolist(),
    }


def describe(summary: Summary) -> str:
    ending = "converged" if summary["converged"] else "stopped, not yet converged,"
    return (
        f"Clustered {summary['rows']:,} x {len(summary['columns']):,} values into {summary['k']} clusters "
        f"of {min(summary['sizes']):,} to {max(summary['sizes']):,} rows, in {summary['seconds']:.3f} s on the "
        f"{summary['backend']} backend\nSSE {summary['sse']:.7g}, {ending} at update {summary['n_iter']}"
    )


def _sizes(labels: Array, k: int) -> list[int]:
    sizes = np.zeros(k, np.int64)
    np.add.at(sizes, labels, 1)  # Unlike bincount, this makes no 64-bit copy of the labels.
    return sizes.tolist()


def check_output(folder: Path, names: list[str], inputs: list[Path | None]) -> None:
    """Refuse, before the work is done, a folder that cannot take the results."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise ValueError(f"cannot write results in {folder}: {existing} is not a folder")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise ValueError(f"cannot write results in {folder}: {existing} is not writable")
    for output in (folder / name for name in names):
        if output.exists() and any(given and output.samefile(given) for given in inputs):
            raise ValueError(f"{output} is an input, and a result would replace it: choose another folder")


def _write(folder: Path, labels: Array, summary: Summary, others: dict[Path, files.Writer]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in summary.items())
    files.write_together(
        {
            folder / LABELS: lambda file: np.save(file, labels),
            **others,
            folder / SUMMARY: lambda file: file.write(f"{{\n{lines}\n}}\n".encode()),
        }
    )
