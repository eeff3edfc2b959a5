"""Reading tables once, into rows of numbers and the ids beside them."""

import collections
import itertools
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, NoReturn, Protocol

import numpy as np
import pyarrow as pa

from gpukm import resources
from gpukm.progress import Progress
from gpukm.reading import columns, identifiers, storage
from gpukm.reading.columns import Choice, Column
from gpukm.reading.options import Options
from gpukm.reading.storage import File
from gpukm.reducers import Reducer
from gpukm.sources import Array


class Chunk(NamedTuple):
    values: Array
    """With NaN for a missing value."""
    ids: Any


Task = Callable[[], Chunk]


class Table(Protocol):
    file: File
    has_names: bool
    notes: list[str]
    columns: list[Column]

    def tasks(self, choice: Choice) -> Iterator[Task]:
        """Between them they give the rows, in order. Several may run at once."""


def task_bytes(most: int) -> int:
    """How much of a file a task may take, as each thread has one, and makes several copies of it."""
    return min(most, resources.memory_available() // (32 * resources.thread_count()))


def as_matrix(arrays: list[Any], dtype: Any) -> Array:
    """Arrow's columns of floats, as rows."""
    by_column = np.empty((len(arrays), len(arrays[0])), dtype)
    with np.errstate(over="ignore"):
        for row, array in zip(by_column, arrays, strict=True):
            at = 0
            for piece in getattr(array, "chunks", [array]):
                row[at : at + len(piece)] = _floats(piece)
                at += len(piece)
    return np.ascontiguousarray(by_column.T)


def _floats(array: Any) -> Array:
    """By the buffers, as Arrow's own conversion imports pandas if it is installed, which takes a third of a second."""
    (present, data), span = array.buffers(), slice(array.offset, array.offset + len(array))
    values = np.frombuffer(data or b"", f"f{array.type.byte_width}", span.stop if len(array) else 0)[span]
    if array.null_count:
        return np.where(np.unpackbits(np.frombuffer(present, np.uint8), bitorder="little")[span], values, np.nan)
    return values


def refuse_cell(place: str, column: str, cell: str, is_missing: bool) -> NoReturn:
    if is_missing:
        raise ValueError(
            f"{place}, column {column!r} has a missing value{f' ({cell!r})' * bool(cell)}: pass --missing drop, mean, "
            "median or a number, or --exclude the column"
        )
    raise ValueError(
        f"{place}, column {column!r}: {cell[:60]!r} is not a plain, finite number. Fix it, or --exclude the column"
    )


def refuse_late_value(place: str, column: str, cell: str) -> NoReturn:
    raise ValueError(
        f"{place}, column {column!r} has {cell[:60]!r} after being empty: list it in --columns or --exclude"
    )


class Ids:
    """A column of any type, in memory while there is room and then in a scratch file."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._sizes: list[int] = []
        self._file = tempfile.SpooledTemporaryFile(resources.memory_available() // 16)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def add(self, ids: Any) -> None:
        sink, batch = pa.BufferOutputStream(), pa.record_batch([ids], names=["id"])
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        self._sizes.append(self._file.write(sink.getvalue()))

    def __iter__(self) -> Iterator[Any]:
        self._file.seek(0)
        return (pa.ipc.open_stream(self._file.read(size)).read_next_batch()[0] for size in self._sizes)


class Collected(NamedTuple):
    rows: Array
    names: list[str]
    is_list: bool
    ids: Ids | None
    notes: list[str]


def collect(tables: list[Table], options: Options, reducer: Reducer, progress: Progress) -> Collected:
    """This process's tables, by the columns that suit every process's."""
    surveys = reducer.merge(
        [(str(table.file), table.columns, table.has_names, table.notes) for table in tables], list.__add__
    )
    if len(named := {has_names: place for place, _, has_names, _ in surveys}) > 1:
        raise ValueError(f"{named[True]} has a header and {named[False]} has none, so their columns cannot be matched")
    choice = columns.choose({place: found for place, found, _, _ in surveys}, True in named, options)

    spool, ids, starts = storage.Spool(len(choice.names), choice.dtype), Ids(choice.id) if choice.id else None, [0]
    exact = identifiers.Candidates(len(choice.names)) if choice.keeps_digits else None
    tasks = ((at, task) for at, table in enumerate(tables) for task in table.tasks(choice))
    for _, chunks in itertools.groupby(progress.steps("reading", _in_order(tasks)), lambda found: found[0]):
        starts.append(starts[-1])
        for _, chunk in chunks:
            spool.add(chunk.values)
            starts[-1] += len(chunk.values)
            if exact:
                exact.add(chunk.values)
            if ids is not None:
                ids.add(chunk.ids)
    rows, names, left_out = spool.rows(), choice.names, choice.left_out

    if (
        options.columns is None
        and not choice.width
        and (numbering := identifiers.row_numbers(exact.rows() if exact else rows, names, starts, reducer))
    ):
        if True not in named and options.header is None and options.id is None and not options.exclude:
            raise ValueError(
                f"{numbering[0]} numbers the rows of a table with no header: name it with --id or --exclude"
            )
        kept = [at for at, name in enumerate(names) if name not in numbering]
        if not kept:
            raise ValueError(f"{surveys[0][0]} has no column to cluster by, but only row numbers")
        rows, names = (
            storage.edited(rows, lambda chunk: chunk.take(kept, axis=1), len(kept)),
            [names[at] for at in kept],
        )
        left_out = left_out | dict.fromkeys(numbering, "row numbers")

    notes = [note for *_, own in surveys for note in own][:3]
    notes.append(f"Columns: {columns.listed(choice.features if choice.width else names)}")
    if left_out:
        notes.append(f"Left out: {columns.listed([f'{name} ({why})' for name, why in left_out.items()], 1000)}")
    return Collected(rows, names, bool(choice.width), ids, notes)


def _in_order(tasks: Iterable[tuple[int, Task]]) -> Iterator[tuple[int, Chunk]]:
    """Run tasks on the job's threads, a few ahead of the one whose result is next."""
    threads, running = resources.thread_count(), collections.deque[tuple[int, Any]]()
    with ThreadPoolExecutor(threads) as pool:
        for table, task in tasks:
            running.append((table, pool.submit(task)))
            while len(running) > threads + 1:
                table, future = running.popleft()
                yield table, future.result()
        yield from ((table, future.result()) for table, future in running)
