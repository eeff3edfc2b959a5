"""Baskets from files: a line of items for each, lines that share an id, or a table of flags."""

import csv
import io
import itertools
from collections.abc import Hashable
from typing import Any

import numpy as np

from gpukm import reading
from gpukm.methods import baskets
from gpukm.reading import cells, layout
from gpukm.reading.columns import listed
from gpukm.reading.lines import TextFile
from gpukm.reading.options import Options
from gpukm.reading.storage import File
from gpukm.sparse import SparseRows

_YES = ("1", "1.0", "1,0", "true", "t", "yes", "y")
_FLAGS = dict.fromkeys(_YES, True) | dict.fromkeys(("", "0", "0.0", "0,0", "false", "f", "no", "n"), False)
Line = list[Any]


def read(files: list[File], options: Options) -> tuple[baskets.Baskets, list[str]]:
    """And how they were read."""
    if not reading.are_tables(files):
        values = reading.read_files([file.path for file in files], options).values
        return baskets.of(values.matrix() if isinstance(values, SparseRows) else np.asarray(values)), []
    found: dict[Hashable, Line] = {}
    notes = []
    for file in files:
        names, lines = _parquet(file) if file.path.suffix.lower() in reading.PARQUET else _text(file, options)
        ids, lines, note = _items(names, lines, options, str(file))
        if ids and (missing := [at for at, key in enumerate(ids) if key in (None, "")]):
            raise ValueError(f"row {missing[0] + 1} of {file} has nothing in its id column")
        for key, line in zip(ids or zip(itertools.repeat(file), range(len(lines))), lines, strict=True):
            found.setdefault(key, []).extend(line)
        notes.append(note)
    return baskets.of(found.values()), list(dict.fromkeys(notes))


def _parquet(file: File) -> tuple[list[str] | None, list[Line]]:
    from gpukm.reading.parquet import opened

    with opened(file) as parquet:
        table = parquet.read()
    names = [name for name in table.column_names if not name.startswith("__index_level_")]
    return names, list(map(list, zip(*(table[name].to_pylist() for name in names), strict=True)))


def _text(file: File, options: Options) -> tuple[list[str] | None, list[Line]]:
    skipped = options.skip_rows or 0
    text = "".join(itertools.islice(io.StringIO(TextFile(file, options).whole(), newline=""), skipped, None))
    try:
        records = layout.records(text, options.delimiter or _delimiter(text[: 1 << 18]), strict=True)
        lines = [[cell.strip() for cell in record.cells] for record in records]
    except csv.Error as error:
        raise ValueError(f"{file} has a stray or unclosed quote: {error}") from error
    if not lines:
        raise ValueError(f"{file} has no rows")
    first, *rest = lines
    has_header = options.header
    if has_header is None and rest and not (set(first) - {""}) & set(itertools.chain.from_iterable(rest)):
        has_flags = any(
            all(cell.lower() in _FLAGS for cell in column) and any(column) for column in zip(*rest, strict=False)
        )
        if not (options.id or options.columns or has_flags):
            raise ValueError(
                f"nothing on the first line of {file} comes again, so it may be a header or a title: pass --header, "
                "--no-header or --skip-rows, or for a line for each item, --id and --columns"
            )
        has_header = True
    return ([cell or f"unnamed {at}" for at, cell in enumerate(first)], rest) if has_header else (None, lines)


def _delimiter(text: str) -> str:
    """The one that parts most lines. Spaces part only numbers."""
    counts = {mark: sum(len(row) > 1 for _, row in layout.records(text, mark)) for mark in layout.DELIMITERS[:-1]}
    if not any(counts.values()) and all(map(str.isdecimal, text.split())):
        return " "
    return max(counts, key=counts.__getitem__)


def _items(header: list[str] | None, lines: list[Line], options: Options, place: str) -> tuple[Line, list[Line], str]:
    """Each line's id, if there are ids, and its items."""
    width = max(map(len, lines), default=0)
    names = [*(header or ()), *(f"column {at}" for at in range(len(header or ()), width))]
    named = [options.id] * bool(options.id) + [*(options.columns or ()), *options.exclude]
    if unknown := [name for name in named if name not in names]:
        raise ValueError(f"{place} has no column {unknown[0]!r}: it has {listed(names)}")
    key = options.id
    places = [
        at
        for at, name in enumerate(names)
        if name in (options.columns or names) and name not in (key, *options.exclude)
    ]
    ids = [line[at] if at < len(line) else None for at in [names.index(key)] for line in lines] if key else []
    if len(places) < len(names):
        lines = [[line[at] for at in places if at < len(line)] for line in lines]
    grouping = f"Each {key} is a basket" if key else "Each line is a basket"

    flags = [[_FLAGS.get(str(cell).lower()) for cell in line] for line in lines[:1000]]
    if 2 * sum(line.count(None) for line in flags) < sum(map(len, flags)) and any(map(any, flags)):
        return ids, _flagged([names[at] for at in places], lines, place), f"{grouping}, with a column for each item"
    is_full = all(len(line) == len(places) and all(cell not in (None, "") for cell in line) for line in lines)
    if header and is_full and len(places) > 1 and not options.columns:
        raise ValueError(
            f"{place} has {listed(names)}: name those that hold items with --columns, and any id with --id"
        )
    if not (key or options.columns) and _begin_with_numbers(lines):
        raise ValueError(
            f"the lines of {place} begin with a number, which may be an id: pass --id or --exclude {names[0]!r}"
        )
    lines = [[item for cell in line for item in (cell if isinstance(cell, list) else [cell])] for line in lines]
    return ids, [[item for item in line if item not in (None, "")] for line in lines], grouping


def _flagged(names: list[str], lines: list[Line], place: str) -> list[Line]:
    try:
        return [list(itertools.compress(names, [_FLAGS[str(cell).lower()] for cell in line])) for line in lines]
    except KeyError as error:
        row, at = next(
            (row, at)
            for row, line in enumerate(lines)
            for at, cell in enumerate(line)
            if str(cell).lower() not in _FLAGS
        )
        raise ValueError(
            f"{place} is a table of flags, but row {row + 1} has {lines[row][at]!r} in column {names[at]!r}: "
            "pass --id or --exclude for a column that is not an item"
        ) from error


def _begin_with_numbers(lines: list[Line]) -> bool:
    """And go on with words."""
    sample = [[cells.is_number(str(cell)) for cell in line if cell] for line in lines[:1000]]
    return all(line[:1] == [True] for line in sample) and 2 * sum(all(line) for line in sample) < len(sample)
