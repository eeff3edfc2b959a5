"""The results that people join to their tables."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from gpukm import resources
from gpukm.anomalies import Review
from gpukm.backends.cpu import pool
from gpukm.model import Model
from gpukm.sources import Array

NAMES = "label", "distance", "anomaly_score"
_FORMULA = r"^\s*([=+@\t\r]|-($|[^\d.]|[\d.]+[^\d.]))"
"""What a spreadsheet would run. A plain negative number is safe."""


def _arrow(values: Array, present: Array | None = None) -> Any:
    """By the buffers, as `pa.array` imports pandas if it is installed."""
    flags = None if present is None else pa.py_buffer(np.packbits(present, bitorder="little"))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [flags, pa.py_buffer(values)])


def batches(review: Review) -> Iterator[Any]:
    """This process's lines, one for each row of its files. A dropped row has label -1 and no figures."""
    data, done = review.data, 0
    ids, waiting = iter(data.ids or ()), None
    name = "row" if data.ids is None else f"{data.ids.name}_" if data.ids.name in NAMES else data.ids.name
    for chunk in itertools.chain(review, [None]):
        places = np.empty(0, np.int64) if chunk is None else data.numbers(chunk.rows) - data.first - done
        count = data.shape[0] - done if chunk is None else int(places[-1]) + 1
        columns = np.full(count, -1, np.int32), np.zeros(count, np.float32), np.zeros(count, np.float32)
        if chunk is not None:
            with np.errstate(over="ignore"):
                for column, found in zip(columns, (chunk.labels, chunk.distances, chunk.scores), strict=True):
                    column[places if len(places) < count else slice(None)] = found
        present = None if len(places) == count else columns[0] >= 0
        results = pa.record_batch([_arrow(columns[0]), *(_arrow(column, present) for column in columns[1:])], NAMES)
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
    file.write(_rows_as_text([first.schema.names]))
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


def _rows_as_text(rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    safe = (
        [f"'{cell}" if isinstance(cell, str) and re.match(_FORMULA, cell) else cell for cell in row] for row in rows
    )
    csv.writer(text, lineterminator="\n").writerows(safe)
    return text.getvalue().encode()


def write_centres(model: Model, sizes: Array, file: BinaryIO) -> None:
    """In the original units."""
    own = [f"{name}_" if name in model.names else name for name in ("label", "rows")]
    lines = ([j, size, *centre] for j, (size, centre) in enumerate(zip(sizes, model.original_centres, strict=True)))
    file.write(_rows_as_text([[*own, *model.names], *lines]))
