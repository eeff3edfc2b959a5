"""Writing a matrix of distances, a chunk at a time."""

import shutil
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from gpukm import checks, pairings, reading
from gpukm.cli import results
from gpukm.cli.results import Summary
from gpukm.distances import chunks
from gpukm.reading import arrays
from gpukm.reading.options import Options


def distances(args: Namespace) -> tuple[Summary, str]:
    """Write the distance from each row of A to each row of B."""
    first, second = (path and _read(path, args.metric) for path in (args.first, args.second))
    job = pairings.between(first, second, args.metric, args.p, args.backend)
    (n, m), dtype, folder = job.shape, np.dtype(job.dtype), args.output.parent
    results.check_output(folder, [args.output.name], [args.first, args.second])
    free = shutil.disk_usage(next(path for path in args.output.absolute().parents if path.exists())).free
    if (size := n * m * dtype.itemsize) > free:
        raise ValueError(
            f"{n:,} x {m:,} distances take {size / 1e9:,.1f} GB, and the disk has {free / 1e9:,.1f} GB free. "
            "The library's nearest and pairwise_distances_chunked need no full matrix"
        )

    def write(file: BinaryIO) -> None:
        np.lib.format.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": (n, m)})
        for chunk in chunks(job):
            file.write(chunk.data)

    written = results.write(folder, {args.output.name: write})
    summary = {"shape": [n, m], "dtype": dtype.name, "metric": args.metric, "backend": job.backend_name}
    return summary, f"Measured {n:,} x {m:,} {args.metric} distances on the {job.backend_name} backend\n{written}"


def _read(path: Path, metric: str) -> Any:
    if metric == "levenshtein" and path.suffix.lower() != ".npy":
        try:
            return path.read_text("utf-8-sig").removesuffix("\n").split("\n")
        except UnicodeDecodeError as error:
            raise ValueError(f"{path} is not UTF-8 text: {error}") from error
    if path.suffix.lower() == ".npy":
        array = arrays.mapped(path)
        return array if metric in ("levenshtein", "hamming") else checks.as_rows(array, str(path))
    data = reading.read_files(path, Options())
    sys.stderr.writelines(f"{note}\n" for note in data.notes)
    return data
