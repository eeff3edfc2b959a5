"""CSV and TSV files, a few megabytes to a thread. Lines that Arrow refuses are read again, to name the cell."""

import csv
import functools
import io
import itertools
import re
from collections.abc import Iterator
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.csv

from gpukm import checks
from gpukm.backends.cpu import blocks
from gpukm.reading import cells, layout
from gpukm.reading.columns import Choice, Column
from gpukm.reading.lines import LONGEST_LINE, TextFile
from gpukm.reading.options import Options
from gpukm.reading.storage import File
from gpukm.reading.tables import Chunk, Task, as_matrix, refuse_cell, refuse_late_value, task_bytes
from gpukm_kernels.cpu import decimals

CHUNK_BYTES, SAMPLE_BYTES = 4 << 20, 1 << 18
PLAIN_BYTES = 1 << 20
"""A smaller file does not repay compiling the kernel for plain lines."""
_TOTAL = re.compile(r"((grand|sub)[ -]?)?(totals?|sum|summe|gesamt|average|mean|all)\W*(\(.*)?", re.IGNORECASE)


class TextTable(TextFile):
    def __init__(self, file: File, options: Options) -> None:
        super().__init__(file, options)
        sample = b""
        for chunk in self._chunks(SAMPLE_BYTES):
            if (sample := sample + chunk).count(b"\n") > 3 + (options.skip_rows or 0) or len(sample) > LONGEST_LINE:
                break
        self._layout = layout.find(self._decoded(sample), str(file), options)
        self.has_names, self.notes = self._layout.has_header, self._layout.notes
        self.columns = [
            Column.of_text(name, sample) for name, sample in zip(self._layout.names, self._layout.samples, strict=True)
        ]

    def tasks(self, choice: Choice) -> Iterator[Task]:
        samples = dict(zip(self._layout.names, self._layout.samples, strict=True))
        self._decimal = self._options.decimal or self._mark_in({name: samples[name] for name in choice.features[:1000]})
        size = task_bytes(CHUNK_BYTES)
        line, blank = 0, b"\r\n \t" + self._layout.delimiter.encode()
        for chunk, following in itertools.pairwise(itertools.chain(self._chunks(max(size, 1 << 12)), [None])):
            assert chunk is not None
            if line < self._layout.lines:
                skipped = chunk.splitlines(keepends=True)[: self._layout.lines - line]
                line, chunk = line + len(skipped), chunk[sum(map(len, skipped)) :]
            if following is None or not following[:4096].strip(blank):
                self._check_last_row(filled := chunk.rstrip(blank))
                if not self._options.allows_missing:  # Spreadsheets leave rows of empty cells at the end.
                    chunk = chunk[: chunk.find(b"\n", len(filled)) + 1 or None] if filled else filled
            if chunk and not chunk.isspace():
                yield functools.partial(self._parsed, chunk, line, choice)
            line += int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == 10)) or chunk.count(b"\r")

    def _mark_in(self, columns: dict[str, list[str]]) -> str | None:
        return cells.decimal_mark(columns, self._layout.delimiter, str(self.file))

    def _check_last_row(self, chunk: bytes) -> None:
        text = chunk.rpartition(b"\n")[2].decode(errors="replace")
        for record in list(layout.records(text, self._layout.delimiter))[-1:]:
            for cell, column, sample in zip(record.cells, self.columns, self._layout.samples, strict=False):
                if _TOTAL.fullmatch(cell.strip()) and sample.count(cell) <= 1:
                    raise ValueError(
                        f"the last row of {self.file} has {cell!r} in column {column.name!r}, so it seems to sum up "
                        "the others: remove it, or if it is data, move it up"
                    )

    def _parsed(self, chunk: bytes, line: int, choice: Choice) -> Chunk:
        """`line` counts those before the chunk."""
        names, delimiter, decimal = self._layout.names, self._layout.delimiter, self._decimal
        problem = None
        try:
            found = self._plain(chunk, choice, decimal or ".") or self._converted(chunk, choice, decimal or ".")
            if decimal or delimiter != ";" or not (found.values % 1 > 0).any():
                return found
        except pa.ArrowInvalid as error:
            problem = error
        # Blank rows, padded cells, bad ones and a first decimal mark are rare enough to be found by the slow way.
        text, tidy = self._decoded(chunk, line), io.StringIO()
        if not decimal:
            whole = (row for _, row in layout.records(text, delimiter) if len(row) == len(names))
            columns = zip(names, map(list, zip(*whole, strict=True)), strict=False)
            decimal = self._mark_in({name: column for name, column in columns if name in choice.features})
            self._decimal = self._decimal or decimal
        rows = self._checked_rows(text, line, choice, decimal or ".")
        csv.writer(tidy, delimiter=delimiter, quoting=csv.QUOTE_ALL).writerows(rows)
        try:
            return self._converted(tidy.getvalue().encode() or b"\n", choice, decimal or ".", is_tidy=True)
        except pa.ArrowInvalid as error:
            raise ValueError(f"{self.file} cannot be read after line {line}: {problem or error}") from error

    def _plain(self, chunk: bytes, choice: Choice, decimal: str) -> Chunk | None:
        """Lines with no quote and no gap, in a third of Arrow's time."""
        delimiter, text = self._layout.delimiter, np.frombuffer(chunk, np.uint8)
        if b'"' in chunk or not chunk.endswith(b"\n") or delimiter == decimal or self.file.size < PLAIN_BYTES:
            return None
        roles = dict.fromkeys(choice.blanks, decimals.BLANK) | {choice.id: decimals.ID}
        roles |= {name: place for place, name in enumerate(choice.features)}
        values = np.empty((np.count_nonzero(text == ord("\n")), len(choice.features)))
        ids, ends = np.empty(len(text) * bool(choice.id), np.uint8), np.zeros(len(values) + 1, np.int32)
        order = np.array([roles.get(name, decimals.SKIPPED) for name in self._layout.names])
        if not decimals.parse(blocks.frozen(text), ord(delimiter), ord(decimal), order, values, ids, ends):
            return None
        if choice.dtype != values.dtype and checks.largest_magnitude(values) > np.finfo(choice.dtype).max:
            return None
        texts = pa.Array.from_buffers(
            pa.string(), len(values), [None, pa.py_buffer(ends), pa.py_buffer(ids[: ends[-1]])]
        )
        texts.validate(full=True)
        return Chunk(values, texts if choice.id else None)

    def _converted(self, chunk: bytes, choice: Choice, decimal: str, is_tidy: bool = False) -> Chunk:
        names, is_quoted = self._layout.names, b'"' in chunk
        types = {**dict.fromkeys(choice.features, pa.float64()), **({choice.id: pa.string()} if choice.id else {})}
        types |= {name: pa.null() for name in choice.blanks if name in names}
        table = pyarrow.csv.read_csv(
            pa.BufferReader(chunk),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(chunk) + 1, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=self._layout.delimiter, quote_char=is_quoted and '"', newlines_in_values=is_quoted
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=cells.MISSING * (self._options.allows_missing or bool(choice.blanks)),
                decimal_point=decimal,
            ),
        )
        values = as_matrix(arrays := [table[name] for name in choice.features], choice.dtype)
        if not is_tidy:
            is_sound = np.isfinite(values.min(initial=0)) and np.isfinite(values.max(initial=0))
            if not is_sound and self._options.allows_missing:
                is_sound = not (np.isinf(values).any() or np.isnan(values).all(axis=1).any())
            if not is_sound or (is_quoted and len(table) < chunk.count(b"\n")):  # A stray quote swallows lines.
                raise pa.ArrowInvalid("a cell needs a closer look")
        values = as_matrix(arrays, np.float64) if choice.keeps_digits else values
        return Chunk(values, table[choice.id].combine_chunks() if choice.id else None)

    def _checked_rows(self, text: str, line: int, choice: Choice, decimal: str) -> Iterator[list[str]]:
        names, limit = self._layout.names, float(np.finfo(choice.dtype).max)
        places, last = list(itertools.compress(range(len(names)), map(set(choice.features).__contains__, names))), 0
        blanks = [names.index(name) for name in choice.blanks if name in names]
        # A row of empty cells is a row of missing values, if it lacks nothing else and its place is all that joins it.
        kept_width = len(names) if len(places) == len(names) else -1
        try:
            for last, row in layout.records(text, self._layout.delimiter, True, kept_width):
                where = f"{self.file}, line {line + last}"
                if len(row) != len(names):
                    self._refuse_row(row, where)
                for at in blanks:
                    if not cells.is_missing(row[at]):
                        refuse_late_value(where, names[at], row[at])
                    row[at] = ""
                for at in places:
                    cell = row[at] = row[at].strip()
                    if cell in cells.MISSING:
                        if not self._options.allows_missing:
                            refuse_cell(where, names[at], cell, is_missing=True)
                    elif not (cells.is_number(cell, decimal) and abs(float(cell.replace(decimal, "."))) <= limit):
                        refuse_cell(where, names[at], cell, is_missing=False)
                yield row
        except csv.Error as error:
            raise ValueError(f"{self.file} has a stray or unclosed quote after line {line + last}: {error}") from error

    def _refuse_row(self, row: list[str], where: str) -> NoReturn:
        start = self._layout.delimiter.join(row)[:60]
        raise ValueError(f"{where} has {len(row)} cells, and the table has {len(self._layout.names)}: {start!r}")
