"""Writing a matrix of distances, a chunk at a time."""

import dataclasses
import itertools
import shutil
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from gpukm import checks, pairings, reading
from gpukm.cli import results, rows
from gpukm.cli.results import Summary
from gpukm.distances import chunks
from gpukm.pairs import Pairs
from gpukm.reading import arrays
from gpukm.reading.data import Data
from gpukm.reading.options import Options
from gpukm.sources import Array


def distances(args: Namespace) -> tuple[Summary, str]:
    """Write the distance from each row of A to each row of B."""
    first, second = (path and _read(path, args.metric, rows.options(args)) for path in (args.first, args.second))
    job = pairings.between(_kept(first), _kept(second), args.metric, args.p, args.backend)
    gaps = [getattr(side, "dropped", np.empty(0, int)) for side in (first, first if second is None else second)]
    n, m = (count + len(dropped) for count, dropped in zip(job.shape, gaps, strict=True))
    dtype, folder = np.dtype(job.dtype), args.output.parent
    results.check_output(folder, [args.output.name], [args.first, args.second])
    free = shutil.disk_usage(next(path for path in args.output.absolute().parents if path.exists())).free
    if (size := n * m * dtype.itemsize) > free:
        raise ValueError(
            f"{n:,} x {m:,} distances take {size / 1e9:,.1f} GB, and the disk has {free / 1e9:,.1f} GB free. "
            "The library's nearest and pairwise_distances_chunked need no full matrix"
        )

    def write(file: BinaryIO) -> None:
        np.lib.format.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": (n, m)})
        for part in _lined_up(job, gaps[0], gaps[1]) if (n, m) != job.shape else chunks(job):
            file.write(part.data)

    written = results.write(folder, {args.output.name: write})
    summary = {"shape": [n, m], "dtype": dtype.name, "metric": args.metric, "backend": job.backend_name}
    return summary, f"Measured {n:,} x {m:,} {args.metric} distances on the {job.backend_name} backend\n{written}"


def _kept(side: Any) -> Any:
    return dataclasses.replace(side, dropped=side.dropped[:0]) if isinstance(side, Data) else side


def _lined_up(job: Pairs, dropped_rows: Array, dropped_columns: Array) -> Iterator[Array]:
    """Each line of the matrix, with NaN for the distances of a dropped row."""
    lines, dropped = itertools.chain.from_iterable(chunks(job)), set(dropped_rows.tolist())
    places = np.delete(np.arange(m := job.shape[1] + len(dropped_columns)), dropped_columns)
    for row in range(job.shape[0] + len(dropped)):
        line = np.full(m, np.nan, job.dtype)
        if row not in dropped:
            line[places] = next(lines)
        yield line


def _read(path: Path, metric: str, options: Options) -> Any:
    is_npy = path.suffix.lower() == ".npy"
    if metric == "levenshtein" and options != Options(encoding=options.encoding):
        raise ValueError("of the options for reading the files, only --encoding applies to --metric levenshtein")
    if metric == "levenshtein" and not is_npy:
        try:
            return path.read_text(options.encoding).removeprefix("\ufeff").removesuffix("\n").split("\n")
        except UnicodeError as error:
            raise ValueError(
                f"{path} is not {options.encoding.upper()} text, so give its --encoding: {error}"
            ) from error
    if is_npy and options == Options(encoding=options.encoding):
        array = arrays.mapped(path)
        return array if metric in ("levenshtein", "hamming") else checks.as_rows(array, str(path))
    data = reading.read_files(path, options)
    sys.stderr.writelines(f"{note}\n" for note in data.notes)
    return data
