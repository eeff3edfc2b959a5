"""The results that people join to their tables."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from gpukm import pool, resources
from gpukm.anomalies import Review
from gpukm.reading.data import Data
from gpukm.sources import Array

_VERDICTS: dict[str, Any] = {"label": np.int32, "distance": np.float32, "anomaly_score": np.float32}
_FORMULA = r"^\s*([=+@\t\r]|-($|[^\d.]|[\d.]+[^\d.]))"
"""What a spreadsheet would run. A plain negative number is safe."""


def _arrow(values: Array, present: Array | None = None) -> Any:
    """By the buffers, as `pa.array` imports pandas if it is installed."""
    flags = None if present is None else pa.py_buffer(np.packbits(present, bitorder="little"))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [flags, pa.py_buffer(values)])


def batches(data: Data, given: Review | dict[str, Array]) -> Iterator[Any]:
    """This process's lines, one for each row of its files. A dropped row has label -1 and no figures."""
    if isinstance(given, Review):
        types = _VERDICTS
        chunks: Iterable[Any] = ((chunk.rows, (chunk.labels, chunk.distances, chunk.scores)) for chunk in given)
    else:
        types = {name: column.dtype for name, column in given.items()}
        chunks = [(np.arange(len(data.values)), given.values())] if len(data.values) else []
    ids, waiting, done = iter(data.ids or ()), None, 0
    name = "row" if data.ids is None else f"{data.ids.name}_" if data.ids.name in types else data.ids.name
    for rows, values in itertools.chain(chunks, [(np.empty(0, np.int64), ())]):
        places = data.numbers(rows) - data.first - done
        count = int(places[-1]) + 1 if len(places) else data.shape[0] - done
        columns, present = [np.full(count, -1, dtype) for dtype in types.values()], np.zeros(count, bool)
        with np.errstate(over="ignore"):
            for column, found in zip((present, *columns), (True, *values), strict=False):
                column[places if len(places) < count else slice(None)] = found
        arrays = [
            _arrow(column, None if column.dtype.kind == "i" or len(places) == count else present) for column in columns
        ]
        results = pa.record_batch(arrays, list(types))
        while len(results):
            if data.ids is None:
                waiting = _arrow(data.first + done + np.arange(len(results)))
            waiting = waiting if waiting is not None and len(waiting) else next(ids)
            size = min(len(waiting), len(results))
            yield results[:size].add_column(0, name, waiting[:size])
            results, waiting, done = results[size:], waiting[size:], done + size


def write_parquet(lines: Iterable[Any], file: BinaryIO) -> None:
    import pyarrow.parquet

    rest = iter(lines)
    first = next(rest)
    with pyarrow.parquet.ParquetWriter(file, first.schema, use_dictionary=["label"]) as writer:
        for batch in itertools.chain([first], rest):
            try:
                writer.write_batch(batch if batch.schema == first.schema else batch.cast(first.schema))
            except pa.ArrowException as error:
                raise ValueError(f"the files' ids are of different types: {error}") from error


def write_csv(lines: Iterable[Any], file: BinaryIO) -> None:
    rest, threads = iter(lines), resources.thread_count()
    first = next(rest)
    file.write(rows_as_text([first.schema.names]))
    pieces = (
        batch[start : start + 32768]
        for batch in itertools.chain([first], rest)
        for start in range(0, len(batch), 32768)
    )
    while several := list(itertools.islice(pieces, 4 * threads)):
        file.writelines(pool.each(_batch_as_text, several, threads))


def _batch_as_text(batch: Any) -> Any:
    import pyarrow.compute
    import pyarrow.csv

    ids, sink, needs_quotes = batch[0], pa.BufferOutputStream(), False
    if not pa.types.is_integer(ids.type):
        ids = ids.cast(pa.string())
        if pyarrow.compute.any(pyarrow.compute.match_substring_regex(ids, _FORMULA + '|[",\r\n]')).as_py():
            ids, needs_quotes = pyarrow.compute.replace_substring_regex(ids, _FORMULA, r"'\0", max_replacements=1), True
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="needed" if needs_quotes else "none")
    pyarrow.csv.write_csv(batch.set_column(0, "id", ids), sink, options)
    return sink.getvalue()


def rows_as_text(rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    safe = (
        [f"'{cell}" if isinstance(cell, str) and re.match(_FORMULA, cell) else cell for cell in row] for row in rows
    )
    csv.writer(text, lineterminator="\n").writerows(safe)
    return text.getvalue().encode()


def write_centres(names: list[str], centres: Array, sizes: Array, file: BinaryIO) -> None:
    """In the original units."""
    own = [f"{name}_" if name in names else name for name in ("label", "rows")]
    lines = ([j, size, *centre] for j, (size, centre) in enumerate(zip(sizes, centres, strict=True)))
    file.write(rows_as_text([[*own, *names], *lines]))
