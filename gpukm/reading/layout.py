"""Finding where a text table begins, what parts its cells, and whether it has a header."""

import csv
import io
import itertools
import re
from typing import NamedTuple

import numpy as np

from gpukm import checks
from gpukm.reading import cells
from gpukm.reading.options import Options

DELIMITERS = "\t;|, "
"""In order of preference, as a comma may also be a decimal mark and a space part of a name."""
SAMPLE_ROWS, SAMPLE_CELLS = 1000, 20_000


class Layout(NamedTuple):
    delimiter: str
    names: list[str]
    has_header: bool
    lines: int
    """Those before the first row of data."""
    samples: list[list[str]]
    """The first cells of each column."""
    notes: list[str]


class Record(NamedTuple):
    line: int
    """Its last, counted from 1."""
    cells: list[str]


def records(text: str, delimiter: str, strict: bool = False) -> "itertools.filterfalse[Record]":
    """Those that are not blank."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=strict)
    found = (Record(reader.line_num, row) for row in reader)
    return itertools.filterfalse(lambda record: not "".join(record.cells).strip(), found)


def find(text: str, place: str, options: Options) -> Layout:
    """From the first whole lines of a file."""
    skipped, notes = options.skip_rows or 0, []
    text = "".join(itertools.islice(io.StringIO(text, newline=""), skipped, None))
    delimiter = options.delimiter or max(DELIMITERS, key=lambda delimiter: _fitness(text, delimiter))
    rows = _first_records(text, delimiter)
    if not rows:
        raise ValueError(f"{place} has no rows")
    width = _usual_width(rows)
    if width > checks.MOST_COLUMNS:
        raise ValueError(f"{place} has {width:,} columns, and the limit is {checks.MOST_COLUMNS:,}")

    titles = (
        list(itertools.takewhile(lambda row: _is_title(row, width), rows[:-1])) if options.skip_rows is None else []
    )
    first, *rest = rows[len(titles) :]
    where = f"{place}, line {skipped + first.line}"
    if len(first.cells) != width:
        raise ValueError(
            f"{where} has {len(first.cells)} cells, and the rows below it have {width}: if it is not part of the "
            "table, pass --skip-rows, and otherwise check --delimiter"
        )
    body = [row.cells for row in rest if len(row.cells) == width]
    has_header = _is_header(first.cells, body, where) if options.header is None else options.header
    if titles and not has_header:
        raise ValueError(f"{place}, line {skipped + titles[0].line} is not a row of the table: pass --skip-rows")
    if titles:
        notes.append(f"Skipped the title above line {skipped + first.line} of {place}")
    if not has_header:
        names = [f"column {at}" for at in range(width)]
        return Layout(
            delimiter, names, False, skipped, [list(column) for column in zip(first.cells, *body, strict=True)], notes
        )
    names = [cell.strip() or f"unnamed {at}" for at, cell in enumerate(first.cells)]
    samples = [[row[at] for row in body] for at in range(width)]
    return Layout(delimiter, names, True, skipped + first.line, samples, notes)


def _first_records(text: str, delimiter: str, most: int = SAMPLE_ROWS) -> list[Record]:
    rows: list[Record] = []
    for record in itertools.islice(records(text, delimiter), most):
        rows.append(record)
        if len(rows) > 10 and len(rows) * len(record.cells) > SAMPLE_CELLS:
            break
    return rows


def _usual_width(rows: list[Record]) -> int:
    counts = np.bincount([len(row.cells) for row in rows[len(rows) // 2 :]])
    return len(counts) - 1 - int(counts[::-1].argmax())


def _fitness(text: str, delimiter: str) -> tuple[bool, bool]:
    """Whether it cuts the later lines into several cells, and mostly as many. The comma stands for a single column."""
    rows = _first_records(text, delimiter, 40) if delimiter in text else []
    width, later = _usual_width(rows) if rows else 0, rows[len(rows) // 2 :]
    fits = width > 1 and 4 * sum(len(row.cells) == width for row in later) >= 3 * len(later)
    if delimiter == " ":
        fits = fits and all(map(cells.is_number, later[-1].cells))
    return fits, not fits and delimiter == ","


def _is_title(row: Record, width: int) -> bool:
    filled = [cell for cell in row.cells if cell.strip()]
    is_short = len(filled) == 1 and (width > 2 or len(row.cells) < width)
    return is_short and not cells.is_amount(filled[0]) and row.cells[0] == filled[0]


def _is_header(first: list[str], body: list[list[str]], where: str) -> bool:
    """By its cells above the columns of numbers."""
    above = [cell.strip() for at, cell in enumerate(first) if cells.are_numbers(row[at] for row in body)]
    numbers = [cell for cell in above if cells.is_number(cell) or cells.is_number(cell, ",")]
    words = [cell for cell in above if not (cells.is_amount(cell) or cells.is_missing(cell))]
    if not above or (words and not numbers):
        return True
    # Years, wavelengths and pandas' default names are numbers too, but they count up.
    steps = np.diff([float(cell.replace(",", ".")) for cell in numbers])
    counts_up = len(steps) > 0 and (steps > 0).all() and (len(steps) >= 7 or len(set(steps)) == 1)
    is_whole = all(re.fullmatch(r"\d+", cell) for cell in numbers)
    if (
        counts_up
        and is_whole
        and (steps == 1).all()
        and (words or not any(re.fullmatch(r"\d+", row[-1]) for row in body))
    ):
        return True
    if words or (counts_up and (len(steps) > 1 or (is_whole and steps[0] == 1))):
        raise ValueError(f"{where} may be a header or a row of data: pass --header or --no-header")
    return False
