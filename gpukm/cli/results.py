"""What the commands print and write."""

import json
import os
from argparse import Namespace
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from gpukm import files, fitting
from gpukm.sources import Array

Summary = dict[str, Any]
Command = Callable[[Namespace], tuple[Summary, str]]
"""It returns its summary, as data and as text."""

LABELS, MODEL, REPORT, SUMMARY = "labels.npy", "model.npz", "report.html", "summary.json"
SWEPT_MODEL = "models/k{}.npz"


def summarise(result: fitting.Fit, seconds: float) -> Summary:
    fitted = result.model
    k, d = fitted.centres.shape
    return {
        "k": k,
        "rows": len(result.labels),
        "columns": fitted.columns or list(range(d)),
        "metric": fitted.settings.metric,
        "scale": fitted.settings.scale,
        "sse": fitted.sse,
        "n_iter": fitted.n_iter,
        "converged": fitted.converged,
        "backend": fitted.backend,
        "seed": fitted.seed,
        "seconds": round(seconds, 4),
        "sizes": sizes(result.labels, k),
        "centers": fitted.original_centres.tolist(),
    }


def describe(summary: Summary) -> str:
    ending = "converged" if summary["converged"] else "stopped, not yet converged,"
    return (
        f"Clustered {summary['rows']:,} x {len(summary['columns']):,} values into {summary['k']} clusters "
        f"of {min(summary['sizes']):,} to {max(summary['sizes']):,} rows, in {summary['seconds']:.3f} s on the "
        f"{summary['backend']} backend\nSSE {summary['sse']:.7g}, {ending} at update {summary['n_iter']}"
    )


def sizes(labels: Array, k: int) -> list[int]:
    counts = np.zeros(k, np.int64)
    np.add.at(counts, labels, 1)  # Unlike bincount, this makes no 64-bit copy of the labels.
    return counts.tolist()


def check_output(folder: Path, names: Iterable[str], inputs: Iterable[Path | None]) -> None:
    """Refuse, before the work is done, a folder that cannot take the results."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise ValueError(f"cannot write results in {folder}: {existing} is not a folder")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise ValueError(f"cannot write results in {folder}: {existing} is not writable")
    given = list(filter(None, inputs))
    for output in (folder / name for name in names):
        if output.exists() and any(map(output.samefile, given)):
            raise ValueError(f"{output} is an input, and a result would replace it: choose another name or folder")


def check_holds_no(job: str, folder: Path) -> None:
    if any(folder.glob({"fit": MODEL, "sweep": SWEPT_MODEL.format("*")}[job])):
        raise ValueError(f"{folder} holds a {job}, whose results would be lost: choose another folder")


def text(content: str) -> files.Writer:
    return lambda file: file.write(content.encode())


def write(folder: Path, writers: dict[str, files.Writer], summary: Summary | None = None) -> str:
    """Write all the files or none, and say so."""
    if summary is not None:
        lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in summary.items())
        writers = {**writers, SUMMARY: text(f"{{\n{lines}\n}}\n")}
    for name in writers:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    files.write_together({folder / name: writer for name, writer in writers.items()})
    *others, last = dict.fromkeys(name.partition("/")[0] + "/" * ("/" in name) for name in writers)
    return f"Wrote {', '.join(others)} and {last} in {folder}" if others else f"Wrote {folder / last}"
