"""What the commands print and write."""

import functools
import json
import re
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from gpukm import files, fitting, reading
from gpukm.anomalies import Review
from gpukm.model import Model
from gpukm.reading.data import Data
from gpukm.reducers import ALONE, Reducer
from gpukm.sources import Array

Summary = dict[str, Any]
Command = Callable[[Namespace], tuple[Summary, str]]
"""It returns its summary, as data and as text."""

LABELS, MODEL, REPORT, SUMMARY = "labels.npy", "model.npz", "report.html", "summary.json"
CENTRES, TABLES = "centers.csv", ("labels.csv", "labels.parquet")
SWEPT_MODEL = "models/k{}.npz"
ARRAYS = {name: f"{name}.npy" for name in ("linkage", "memberships", "ordering", "reachability")}
REDUCED, REDUCED_TABLES, RULES, ITEMSETS = (
    "reduced.npy",
    ("reduced.csv", "reduced.parquet"),
    "rules.csv",
    "itemsets.csv",
)
FOR_TABLES = CENTRES, *TABLES, *REDUCED_TABLES
_RESULTS = LABELS, MODEL, REPORT, REDUCED, RULES, ITEMSETS, *FOR_TABLES, *ARRAYS.values()
_SIGNS = {"fit": (MODEL, *ARRAYS.values()), "sweep": (), "reduction": (REDUCED,), "rules": (RULES,)}
"""A prediction has none of its own: it is labels with no fit."""


class Gathered(NamedTuple):
    """A file that every process has a part in."""

    items: Callable[[], Iterable[Any]]
    """Each process calls this for its own."""
    write: Callable[[Iterator[Any], BinaryIO], object]
    """The first is given them all, in order."""


Outputs = dict[str, files.Writer | Gathered]


def about(fitted: Model) -> Summary:
    settings = fitted.settings
    columns = np.arange(fitted.centres.shape[1]).tolist() if fitted.columns is None else fitted.columns
    return {
        "columns": columns,
        "metric": settings.metric,
        "scale": settings.scale,
        "backend": fitted.backend,
        "seed": fitted.seed,
    }


def summarise(result: fitting.Fit, seconds: float, reducer: Reducer = ALONE) -> Summary:
    fitted, counts = result.model, reducer.sum(sizes(result.labels, len(result.model.centres))).tolist()
    return {
        "k": len(counts),
        "rows": sum(counts),
        **about(fitted),
        "sse": fitted.sse,
        "n_iter": fitted.n_iter,
        "converged": fitted.converged,
        "seconds": round(seconds, 4),
        "sizes": counts,
        "centers": fitted.original_centres.tolist(),
    }


def describe(summary: Summary) -> str:
    ending = "converged" if summary["converged"] else "stopped, not yet converged,"
    return (
        f"Clustered {summary['rows']:,} x {len(summary['columns']):,} values into {summary['k']} clusters "
        f"of {min(summary['sizes']):,} to {max(summary['sizes']):,} rows, in {summary['seconds']:.3f} s on the "
        f"{summary['backend']} backend\nSSE {summary['sse']:.7g}, {ending} at update {summary['n_iter']}"
    )


def sizes(labels: Array, k: int) -> Array:
    """Noise, with label −1, is not counted."""
    counts = np.zeros(k + 1, np.int64)
    np.add.at(counts, labels, 1)  # Unlike bincount, this makes no 64-bit copy of the labels.
    return counts[:k]


def check_output(folder: Path, names: Iterable[str], inputs: Iterable[Path | None]) -> None:
    """Refuse, before the work is done, a folder that cannot take the results."""
    files.check_writable(folder)
    given = list(filter(None, inputs))
    for output in (folder / name for name in names):
        if output.exists() and any(map(output.samefile, given)):
            raise ValueError(f"{output} is an input, and a result would replace it: choose another name or folder")


def check_replaceable(folder: Path, names: Iterable[str]) -> None:
    """Only an earlier result may be replaced, and not a file of the user's that has the same name."""
    earlier = earlier_results(folder)
    for name in names:
        if (folder / name).is_file() and name not in earlier:
            raise ValueError(
                f"{folder / name} is not an earlier result, and would be lost: move it, or choose another folder"
            )


def check_holds_no(folder: Path, *jobs: str) -> None:
    earlier, models = set(earlier_results(folder)), {"fit": MODEL, "sweep": SWEPT_MODEL.format("*")}
    held = {job for job, signs in _SIGNS.items() if earlier & set(signs)}
    held |= {"prediction"} if LABELS in earlier and "fit" not in held else set()
    for job in jobs:
        if job in held or (job in models and any(folder.glob(models[job]))):
            noun = job if job == "rules" else f"a {job}"
            raise ValueError(f"{folder} holds {noun}, whose results would be lost: choose another folder")


def labels(data: Data, found: Array, review: Review | None) -> Outputs:
    outputs: Outputs = {LABELS: Gathered(lambda: [data.line_up(found, -1)], write_labels)}
    return outputs | table(data, TABLES, review or {"label": found})


def table(data: Data, names: tuple[str, str], columns: Review | dict[str, Array]) -> Outputs:
    """For the rows of tables, a line for each: as Parquet if they were, and otherwise as CSV."""
    if not data.columns:
        return {}
    from gpukm.cli import labels as tables

    is_parquet = all(file.path.suffix.lower() in reading.PARQUET for file in data.files)
    lines = functools.partial(tables.batches, data, columns)
    return {names[is_parquet]: Gathered(lines, tables.write_parquet if is_parquet else tables.write_csv)}


def centres(data: Data, values: Array, counts: Array) -> Outputs:
    if not data.columns:
        return {}
    from gpukm.cli import labels as tables

    return {CENTRES: functools.partial(tables.write_centres, data.columns, values, counts)}


def text(content: str) -> files.Writer:
    return lambda file: file.write(content.encode())


def write_labels(parts: Iterator[Array], file: BinaryIO) -> None:
    """As one .npy array, whose header has room for any length."""
    header, count = {"descr": np.dtype(np.int32).str, "fortran_order": False, "shape": (0,)}, 0
    np.lib.format.write_array_header_1_0(file, header)
    for part in parts:
        count += file.write(part.data) // part.itemsize
    file.seek(0)
    np.lib.format.write_array_header_1_0(file, {**header, "shape": (count,)})


def write(folder: Path, outputs: Outputs, summary: Summary | None = None, reducer: Reducer = ALONE) -> str:
    """Write all the files or none, and say so. A summary lists them, so that the next run can remove the outdated."""
    if summary is not None:
        summary["files"] = list(outputs)
        lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in summary.items())
        outputs = {SUMMARY: text(f"{{\n{lines}\n}}\n"), **outputs}  # First, so that no result is ever unlisted.

    def writer(output: files.Writer | Gathered) -> files.Writer:
        return (
            (lambda file: output.write(reducer.funnel(output.items()), file))
            if isinstance(output, Gathered)
            else output
        )

    if reducer.rank == 0:
        writers, earlier = {folder / name: writer(output) for name, output in outputs.items()}, earlier_results(folder)
        for path in writers:
            path.parent.mkdir(parents=True, exist_ok=True)
        files.write_together(writers)
        for name in set(earlier if summary else ()) - set(outputs):
            if "/" not in name or LABELS not in outputs:  # A fit leaves the models of the sweep that led to it.
                (folder / name).unlink(missing_ok=True)
    else:
        for output in outputs.values():
            if isinstance(output, Gathered):
                list(reducer.funnel(output.items()))
    *others, last = dict.fromkeys(name.partition("/")[0] + "/" * ("/" in name) for name in outputs)
    return f"Wrote {', '.join(others)} and {last} in {folder}" if others else f"Wrote {folder / last}"


def earlier_results(folder: Path) -> list[str]:
    """The summary in this folder, and the files that it says were written with it."""
    try:
        names = json.loads((folder / SUMMARY).read_bytes())["files"]
        return [
            SUMMARY,
            *(name for name in names if name in _RESULTS or re.fullmatch(SWEPT_MODEL.format(r"\d+"), name)),
        ]
    except (OSError, ValueError, KeyError, TypeError):
        return []


def warn(args: Namespace, warning: str | None) -> None:
    if warning and args.reducer.rank == 0:
        print(f"gpukm: warning: {warning}", file=sys.stderr)
