"""Baskets from files: a line of items for each, lines that share an id, or a table of flags."""

import csv
import itertools
import re
import unicodedata
from collections.abc import Hashable
from typing import Any

import numpy as np

from gpukm import baskets, reading
from gpukm.reading import cells, layout
from gpukm.reading.columns import listed
from gpukm.reading.lines import TextFile
from gpukm.reading.options import Options
from gpukm.reading.storage import File
from gpukm.sources import default_names
from gpukm.sparse import SparseRows

_YES, _NO = ("1", "1.0", "1,0", "true", "t", "yes", "y", "x"), ("", "0", "0.0", "0,0", "false", "f", "no", "n")
_FLAGS = dict.fromkeys(_YES, True) | dict.fromkeys(_NO, False)
_ABSENT = {None, *cells.MISSING}
SAMPLE_LINES = 1000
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
        if ids and (missing := [at for at, key in enumerate(ids) if key in _ABSENT]):
            raise ValueError(f"row {missing[0] + 1} of {file} has nothing in its id column")
        for key, line in zip(ids or zip(itertools.repeat(file), range(len(lines))), lines, strict=True):
            found.setdefault(key, []).extend(line)
        notes.append(note)
    if max(map(len, found.values()), default=2) < 2:
        raise ValueError(
            f"no basket in {files[0]} has two items: give the mark between items with --delimiter, or for a line for "
            "each item, the basket's column with --id"
        )
    given, spellings = baskets.of(found.values()), dict[str, list[str]]()
    for item in map(str, given.items):
        spellings.setdefault(unicodedata.normalize("NFKC", item).casefold().rstrip("."), []).append(item)
    if alike := [" and ".join(map(repr, items)) for items in spellings.values() if len(items) > 1]:
        notes.append(f"These are counted as different items: {'; '.join(alike[:5])}")
    return given, list(dict.fromkeys(notes))


def _parquet(file: File) -> tuple[list[str] | None, list[Line]]:
    from gpukm.reading.parquet import opened

    with opened(file) as parquet:
        table = parquet.read()
    names = [name for name in table.column_names if not name.startswith("__index_level_")]
    lines = zip(*(table[name].to_pylist() for name in names), strict=True)
    return names, [["" if cell is None or cell != cell else cell for cell in line] for line in lines]  # Null or NaN.


def _text(file: File, options: Options) -> tuple[list[str] | None, list[Line]]:
    text = unicodedata.normalize("NFC", layout.after_lines(TextFile(file, options).whole(), options.skip_rows or 0))
    try:
        delimiter = options.delimiter or _delimiter(text[: 1 << 18], str(file))
        width = next((len(record.cells) for record in layout.records(text, delimiter)), -1)
        records = layout.records(text, delimiter, strict=True, kept_width=width)
        lines = list(itertools.dropwhile(lambda line: not any(line), ([*map(str.strip, row)] for _, row in records)))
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
    return (layout.header_names(first), rest) if has_header else (None, lines)


def _delimiter(text: str, place: str) -> str:
    """The one that parts most lines. Spaces part only numbers."""
    counts = {mark: sum(len(row) > 1 for _, row in layout.records(text, mark)) for mark in layout.DELIMITERS[:-1]}
    best, second, *_ = sorted(counts, key=lambda mark: -counts[mark])
    if 2 * counts[second] > counts[best]:
        raise ValueError(
            f"most lines of {place} have both {best!r} and {second!r}: give the one between items with --delimiter"
        )
    return " " if not counts[best] and all(map(str.isdecimal, text.split())) else best


def _items(header: list[str] | None, lines: list[Line], options: Options, place: str) -> tuple[Line, list[Line], str]:
    """Each line's id, if there are ids, and its items."""
    width, key = max(map(len, lines), default=0), options.id
    names = [*(header or ()), *default_names(width)[len(header or ()) :]]
    if unknown := [name for name in (key, *(options.columns or ()), *options.exclude) if name not in (None, *names)]:
        raise ValueError(f"{place} has no column {unknown[0]!r}: it has {listed(names)}")
    # A line of empty cells is a basket only in a table that leaves a cell empty for "no".
    filled = [line for line in lines if any(cell != "" for cell in line)]
    places = [
        at
        for at, name in enumerate(names)
        if name in (options.columns or names) and name not in (key, *options.exclude)
    ]
    flags = [
        _FLAGS.get(str(line[at]).lower())
        for line in filled[:SAMPLE_LINES]
        for at in places
        if at < len(line) and line[at] != ""
    ]
    are_flags = 2 * flags.count(None) < len(flags) and any(flags)
    lines = lines if are_flags and not key and False not in flags else filled
    ids = [line[at] if at < len(line) else None for at in [names.index(key)] for line in lines] if key else []
    if len(places) < len(names):
        lines = [[line[at] for at in places if at < len(line)] for line in lines]
    grouping, names = f"Each {key} is a basket" if key else "Each line is a basket", [names[at] for at in places]
    if are_flags:
        return ids, _flagged(names, lines, place), f"{grouping}, with a column for each item"
    if not options.columns:
        _check_all_are_items(names, lines[:SAMPLE_LINES], bool(header), bool(key), place)
    lines = [[item for cell in line for item in (cell if isinstance(cell, list) else [cell])] for line in lines]
    return (
        ids,
        [[item for item in line if not (isinstance(item, Hashable) and item in _ABSENT)] for line in lines],
        grouping,
    )


def _check_all_are_items(names: list[str], lines: list[Line], has_header: bool, has_id: bool, place: str) -> None:
    """Their columns must be named alike, as item 1 and item 2 are, and the first must not look like an id."""
    kinds = {re.sub(r"[\W\d_]", "", name.lower()) for name in names if not re.fullmatch(r"(column|unnamed) \d+", name)}
    if has_header and len(kinds) > 1:
        raise ValueError(
            f"{place} has {listed(names)}: name those that hold items with --columns, and any id with --id. "
            "A column for each item must hold flags such as 0 and 1, and not counts"
        )
    firsts, others = [str(line[0]) for line in lines if line], {str(cell) for line in lines for cell in line[1:]} - {""}
    are_numbers = all(map(cells.is_number, firsts))  # A few of those may be items by chance.
    if has_id or not others or len(others & set(firsts)) > len(set(firsts)) // 2 * are_numbers:
        return
    is_in_runs = len(set(firsts)) == len(list(itertools.groupby(firsts)))
    if is_in_runs or (are_numbers and not all(map(cells.is_number, others))):
        raise ValueError(
            f"{names[0]!r} of {place} may be an id: give it to --id or --exclude, or if it holds items, name all "
            "the columns with --columns"
        )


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
