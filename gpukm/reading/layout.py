"""Finding where a text table begins, what parts its cells, and whether it has a header."""

import csv
import io
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpukm import checks
from gpukm.reading import cells
from gpukm.reading.options import Options
from gpukm.sources import default_names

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


def records(text: str, delimiter: str, strict: bool = False, kept_width: int = -1) -> Iterator[Record]:
    """Those that are not blank, and the blank ones that have `kept_width` cells."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=strict)
    return (Record(reader.line_num, row) for row in reader if len(row) == kept_width or "".join(row).strip())


def after_lines(text: str, count: int) -> str:
    return "".join(itertools.islice(io.StringIO(text, newline=""), count, None))


def header_names(header: list[str]) -> list[str]:
    return [cell.strip() or f"unnamed {at}" for at, cell in enumerate(header)]


def find(text: str, place: str, options: Options) -> Layout:
    """From the first whole lines of a file."""
    skipped, notes = options.skip_rows or 0, []
    text = after_lines(text, skipped)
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
        raise ValueError(
            f"{place}, line {skipped + titles[0].line} is not like the rows below it: pass --skip-rows, or --delimiter"
        )
    if titles:
        notes.append(f"Skipped the title above line {skipped + first.line} of {place}")
    if not has_header:
        notes.append(f"{place} has no header")
        names = default_names(width)
        return Layout(
            delimiter, names, False, skipped, [list(column) for column in zip(first.cells, *body, strict=True)], notes
        )
    samples = [[row[at] for row in body] for at in range(width)]
    return Layout(delimiter, header_names(first.cells), True, skipped + first.line, samples, notes)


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


def _fitness(text: str, delimiter: str) -> float:
    """How many of the first lines it cuts into the usual number of cells. The comma stands for a single column."""
    rows = _first_records(text, delimiter, 40) if delimiter in text else []
    width, later = _usual_width(rows) if rows else 0, rows[len(rows) // 2 :]
    fits = width > 1 and 4 * sum(len(row.cells) == width for row in later) >= 3 * len(later)
    if delimiter == " ":
        fits = fits and all(map(cells.is_number, later[-1].cells))
    return sum(len(row.cells) == width for row in rows) if fits else 0.5 * (delimiter == ",")


def _is_title(row: Record, width: int) -> bool:
    filled = [cell for cell in row.cells if cell.strip()]
    is_short = len(filled) == 1 and (width > 2 or len(row.cells) < width)
    return is_short and not cells.is_amount(filled[0]) and row.cells[0] == filled[0]


def _is_header(first: list[str], body: list[list[str]], where: str) -> bool:
    """By its cells above the columns of numbers."""
    places = [at for at in range(len(first)) if cells.are_numbers(row[at] for row in body)]
    has_words = any(not (cells.is_amount(first[at]) or cells.is_missing(first[at])) for at in places)
    places = [at for at in places if cells.value_of(first[at]) is not None]
    if not places:
        return has_words or not any(map(cells.is_amount, first))

    # Years, wavelengths and pandas' default names are numbers too, but unlike those below them.
    top, *rest = np.array([[cells.value_of(row[at]) for at in places] for row in (first, *body)], float)
    below, steps = np.array(rest).reshape(-1, len(top)), np.diff(top)
    low, high = np.fmin.reduce(below, initial=np.inf), np.fmax.reduce(below, initial=-np.inf)
    alone_is_whole = (
        len(body) > 2 and all(first[at].strip().isdecimal() for at in places) and (below % 1 > 0).mean() > 0.8
    )
    is_far = len(body) > 9 and len(top) > 1 and (np.maximum(top - high, low - top) > high - low).all()
    is_ordered = len(top) > 2 and _is_ordered(top) and (len(top) > 7 or len(set(steps)) == 1)
    if len(top) > 1 and (steps == 1).all() and (has_words or (alone_is_whole and top[0] == 0)):
        return True
    if has_words or alone_is_whole or is_far or (is_ordered and not (len(body) and _is_ordered(below[0]))):
        raise ValueError(f"{where} may be a header or a row of data: pass --header or --no-header")
    return False


def _is_ordered(values: np.ndarray) -> bool:
    return bool((np.diff(values) > 0).all() or (np.diff(values) < 0).all())
