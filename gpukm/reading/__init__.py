"""Users' files, as one data set. `docs/files.md` says what is read, and how."""

import glob
import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpukm.lazy import LazyRows
from gpukm.progress import Progress
from gpukm.reading import arrays, missing, storage
from gpukm.reading.data import Data
from gpukm.reading.options import Options
from gpukm.reading.storage import File
from gpukm.reducers import ALONE, Reducer, for_comm
from gpukm.sparse import SparseRows

TEXT, PARQUET = (".csv", ".tsv", ".txt", ".tab", ".data", ".dat"), (".parquet", ".pq")
KINDS = (*TEXT, *PARQUET, *arrays.OPENERS)
COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst", ".lz4")


def read(paths: Any, *, comm: Any = None, **options: Any) -> Data:
    """Files as one data set, to pass as X where a path alone would not say enough.

    Parameters
    ----------
    paths : path, or list of paths
        Files, folders or patterns. Files are taken in the order given, and those of a folder or pattern by name.
    columns, exclude : lists of names or positions, optional
        The features, or the columns to leave out. By default, all columns of numbers but identifiers.
    id : name, optional
        The column that identifies each row.
    missing : "error", "drop", "mean", "median" or a number, default="error"
    dtype : "float32" or "float64", optional
    key : str, optional
        The array in an .npz or HDF5 file that has several.
    delimiter, decimal, header, skip_rows : optional
        For text whose layout is not found by itself.
    encoding : str, default="utf-8"
    comm : mpi4py communicator, optional
        Its ranks divide the rows among them.
    """
    reducer = for_comm(comm)
    with reducer.job():
        return read_files(paths, Options(**options), reducer)


def is_paths(X: Any) -> bool:
    items = X if isinstance(X, list | tuple) else [X]
    return len(items) > 0 and all(isinstance(item, str | os.PathLike) for item in items)


def read_files(paths: Any, options: Options, reducer: Reducer = ALONE, verbose: bool = False) -> Data:
    files = files_in(paths)
    ours = [(file.path.name, file.size) for file in files]
    if reducer.merge(ours, lambda first, second: first if first == second else []) != ours:
        raise ValueError("every rank must be given the same files, which they divide among them")
    progress = Progress(verbose and reducer.rank == 0)
    return _tables(files, options, reducer, progress) if are_tables(files) else _arrays(files, options, reducer)


def files_in(paths: Any) -> list[File]:
    if not is_paths(paths):
        raise ValueError(f"paths must be a path or a list of them, not {paths!r}")
    return [File(path) for path in _expanded(paths if isinstance(paths, list | tuple) else [paths])]


def are_tables(files: list[File]) -> bool:
    """Or else they are all arrays."""
    are_arrays = {_kind(file.path) in arrays.OPENERS: file for file in files}
    if len(are_arrays) > 1:
        raise ValueError(
            f"{are_arrays[True]} is an array and {are_arrays[False]} a table, so they cannot be one data set"
        )
    return False in are_arrays


def _kind(path: Path) -> str:
    suffix = path.suffix.lower()
    kind = Path(path.stem).suffix.lower() if suffix in COMPRESSIONS else suffix
    return kind if kind in TEXT or (kind == suffix and kind in (*PARQUET, *arrays.OPENERS)) else ""


def _expanded(paths: Sequence[Any]) -> list[Path]:
    def by_name(path: Path) -> list[str]:
        return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), part) for part in path.parts]

    found: list[Path] = []
    for path in map(Path, paths):
        if path.is_dir():
            parts = {file: file.relative_to(path).parts for file in path.rglob("*") if file.is_file()}
            shown = (
                file
                for file, (*folders, name) in parts.items()
                if name[0] != "." and not any(folder[0] in "._" for folder in folders)
            )
            inside = sorted((file for file in shown if set(map(str.lower, file.suffixes)) & set(KINDS)), key=by_name)
            inside = [file for file in inside if file.suffix.lower() not in (".crc", ".md5", ".sha256")]
            if len(kinds := sorted({_kind(file) or file.suffix for file in inside})) != 1:
                problem = f"holds {' and '.join(kinds)} files: name the ones to use" if kinds else "holds no data files"
                raise ValueError(f"{path} {problem}")
            found += inside
        else:
            found += [path] if path.exists() else sorted(map(Path, glob.glob(str(path))), key=by_name) or [path]
    seen: set[Path] = set()
    for path in found:
        if (real := path.resolve(strict=True)) in seen:
            raise ValueError(f"{path} is given twice")
        if not _kind(path):
            raise ValueError(f"{path} is not of a kind that gpukm reads: {', '.join(KINDS)}")
        seen.add(real)
    return found


def _arrays(files: list[File], options: Options, reducer: Reducer) -> Data:
    """Each rank takes an equal run of the rows."""
    stored = [arrays.open_array(file, _kind(file.path), options.key) for file in files]
    for file, own in zip(files, stored, strict=True):
        if own.shape[1] != stored[0].shape[1] or type(own) is not type(stored[0]):
            raise ValueError(
                f"{file} has {own.shape[1]} columns and {files[0]} has {stored[0].shape[1]}, or only one is sparse"
            )
    if options.id is not None or (not options.for_model and (options.columns is not None or options.exclude)):
        raise ValueError(f"{files[0]} is an array, whose columns have no names for --columns, --exclude or --id")
    n, d = sum(own.shape[0] for own in stored), stored[0].shape[1]
    if not n:
        raise ValueError(f"{files[0]} has no rows")
    share, sizes = (
        slice(n * reducer.rank // reducer.size, n * (reducer.rank + 1) // reducer.size),
        [own.shape[0] for own in stored],
    )
    if isinstance(stored[0], SparseRows):
        if options.allows_missing or options.dtype:
            raise ValueError(f"{files[0]} is sparse, so --missing and --dtype do not apply to it")
        return Data(SparseRows.joined(stored)[share], files, sizes, share.start)  # type: ignore[arg-type]
    dense = [own for own in stored if isinstance(own, arrays.Stored)]
    dtype = options.dtype or np.result_type(*(own.dtype for own in dense)).newbyteorder("=")
    rows, is_slow = LazyRows([own.part for own in dense], d, dtype)[share], any(own.is_slow for own in dense)
    if is_slow and options.allows_missing:
        rows, is_slow = storage.settled(rows, is_slow), False
    rows, dropped, fills, notes = missing.mend(rows, None, options, reducer)
    return Data(storage.settled(rows, is_slow), files, sizes, share.start, dropped=dropped, fills=fills, notes=notes)


def _tables(files: list[File], options: Options, reducer: Reducer, progress: Progress) -> Data:
    """Each rank takes a run of whole files, of about equal size."""
    from gpukm.reading import tables

    ends = list(itertools.accumulate(file.size for file in files))
    own = [
        file
        for file, end in zip(files, ends, strict=True)
        if (end - file.size // 2) * reducer.size // (ends[-1] + 1) == reducer.rank
    ]
    found = tables.collect([_table(file, options) for file in own], options, reducer, progress)
    counts = reducer.gather(len(found.rows))
    if not sum(counts):
        raise ValueError(f"{files[0]} has no rows")
    rows, dropped, fills, notes = missing.mend(found.rows, found.names, options, reducer)
    return Data(
        storage.settled(rows),
        files,
        None,
        sum(counts[: reducer.rank]),
        columns=found.names,
        has_units=not found.is_list,
        ids=found.ids,
        dropped=dropped,
        fills=fills,
        notes=found.notes + notes,
    )


def _table(file: File, options: Options) -> Any:
    if _kind(file.path) in PARQUET:
        from gpukm.reading.parquet import ParquetTable

        return ParquetTable(file, options)
    from gpukm.reading.text import TextTable

    return TextTable(file, options)
