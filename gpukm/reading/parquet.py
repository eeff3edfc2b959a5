"""Parquet files, with columns of numbers or one of lists."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from gpukm.reading import cells
from gpukm.reading.columns import LIST, NUMBERS, OTHER, Choice, Column
from gpukm.reading.layout import SAMPLE_CELLS, SAMPLE_ROWS
from gpukm.reading.options import Options
from gpukm.reading.storage import File
from gpukm.reading.tables import Chunk, Task, as_matrix, refuse_cell, refuse_late_value, task_bytes

CHUNK_BYTES = 8 << 20
_LISTS = pa.ListType | pa.LargeListType | pa.FixedSizeListType


def _is_number(kind: Any) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _is_text(kind: Any) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


@contextlib.contextmanager
def opened(file: File) -> Iterator[Any]:
    try:
        options = {"buffer_size": 1 << 16, "pre_buffer": False, "page_checksum_verification": True}
        with pyarrow.parquet.ParquetFile(file.path, **options) as parquet:
            yield parquet
    except (OSError, pa.ArrowException) as error:
        file.check()
        raise ValueError(f"{file} is truncated, damaged or not a Parquet file: {error}") from error
    file.check()


class ParquetTable:
    has_names = True

    def __init__(self, file: File, options: Options) -> None:
        self.file, self._options = file, options
        self.notes: list[str] = []
        with opened(self.file) as parquet:
            fields = list(parquet.schema_arrow)
            rows = max(10, min(SAMPLE_ROWS, SAMPLE_CELLS // max(1, len(fields))))
            first = next(parquet.iter_batches(rows), None)
            self.columns = [self._column(field, [] if first is None else first[at]) for at, field in enumerate(fields)]

    @staticmethod
    def _column(field: Any, first: Any) -> Column:
        kind, name, singles = field.type, field.name, (pa.float16(), pa.float32())
        if isinstance(kind, _LISTS) and _is_number(kind.value_type):
            width = max((len(cell) for cell in first if cell.is_valid), default=0)
            return Column(name, LIST, kind.value_type in singles, width)
        if not (_is_text(kind) or _is_number(kind) or pa.types.is_null(kind)):
            return Column(name, OTHER, variety=0.5)
        column = Column.of_text(name, [str(cell.as_py()) for cell in first])
        return column._replace(kind=NUMBERS, is_single=kind in singles) if _is_number(kind) else column

    def tasks(self, choice: Choice) -> Iterator[Task]:
        size = task_bytes(CHUNK_BYTES)
        blanks = [column.name for column in self.columns if column.name in choice.blanks]
        wanted, row = list(dict.fromkeys([*choice.features, *blanks, *filter(None, [choice.id])])), 0
        with opened(self.file) as parquet:
            for batch in parquet.iter_batches(max(1, size // (8 * len(choice.names))), columns=wanted):
                for name in blanks:
                    for at, cell in enumerate(batch[name].to_pylist() if batch[name].null_count < len(batch) else ()):
                        if not cells.is_missing(cell or ""):
                            refuse_late_value(f"{self.file}, row {row + at}", name, cell)
                yield functools.partial(self._converted, batch, row, choice)
                row += len(batch)

    def _converted(self, batch: Any, row: int, choice: Choice) -> Chunk:
        if choice.width:
            values = self._from_lists(batch[choice.features[0]], row, choice)
        else:
            arrays = [self._numbers(batch[name], name, row) for name in choice.features]
            values = as_matrix(arrays, choice.dtype)
        if not (np.isfinite(values.min(initial=0)) and np.isfinite(values.max(initial=0))):
            for at, column in np.argwhere(np.isinf(values) if self._options.allows_missing else ~np.isfinite(values))[
                :1
            ]:
                is_missing = np.isnan(values[at, column])
                refuse_cell(
                    f"{self.file}, row {row + at}", choice.names[column], "" if is_missing else "inf", is_missing
                )
        values = as_matrix(arrays, np.float64) if choice.keeps_digits else values
        return Chunk(values, batch[choice.id] if choice.id else None)

    def _numbers(self, column: Any, name: str, row: int) -> Any:
        if _is_text(column.type):
            texts = [cell or "" for cell in column.to_pylist()]
            for at, cell in enumerate(texts):
                if not (cells.is_missing(cell) or cells.is_number(cell)):
                    refuse_cell(f"{self.file}, row {row + at}", name, cell, is_missing=False)
            return pa.array([None if cells.is_missing(cell) else float(cell) for cell in texts], pa.float64())
        if pa.types.is_floating(column.type):
            return column
        try:
            return column.cast(pa.float64(), safe=False)
        except pa.ArrowException as error:
            raise ValueError(f"{self.file}, column {name!r} holds {column.type}, and not numbers") from error

    def _from_lists(self, column: Any, row: int, choice: Choice) -> Any:
        import pyarrow.compute

        lengths = pyarrow.compute.list_value_length(column).fill_null(0).to_numpy()
        if len(odd := np.flatnonzero((lengths != choice.width) & (lengths != 0))):
            raise ValueError(
                f"{self.file}, row {row + odd[0]}, column {choice.features[0]!r} has {lengths[odd[0]]} values, "
                f"and others have {choice.width}"
            )
        values = np.full((len(column), choice.width), np.nan, choice.dtype)
        values[lengths > 0] = as_matrix([self._numbers(column.flatten(), "", row)], choice.dtype).reshape(
            -1, choice.width
        )
        return values
