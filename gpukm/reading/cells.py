"""What the text in a table's cells is."""

import re
from collections.abc import Iterable

MISSING = ("", "NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NaN", "nan", "-nan", "NULL", "null", "None", "\\N", "?")
"""The spellings of a missing value."""

_NUMBER = r"[-+]?(\d+{0}?\d*|{0}\d+)([eE][-+]?\d+)?"
_NUMBERS = {mark: re.compile(_NUMBER.format(re.escape(mark)), re.ASCII) for mark in ".,"}
_AMOUNT = re.compile(r"([A-Z]{3} |\W)*(\d[\d.,'’\s]*([eE][-+]?\d+)?|inf)(\W|\b[A-Za-zµ]{1,3}\b|[kKM])*")
_DATE = re.compile(r"\d{1,4}\.\d\d?\.\d{1,4}")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def is_missing(cell: str) -> bool:
    return cell.strip() in MISSING


def is_number(cell: str, decimal: str = ".") -> bool:
    return bool(_NUMBERS[decimal].fullmatch(cell.strip(" \t")))


def is_amount(cell: str) -> bool:
    """Whether a person would call it a number, with whatever currency, unit or grouping."""
    return bool(_AMOUNT.fullmatch(cell.strip())) and not _DATE.fullmatch(cell.strip())


def are_numbers(cells: Iterable[str]) -> bool:
    """Whether so many are amounts that they may be most of their column. Dashes and the like say nothing."""
    verdicts = [is_amount(cell) for cell in cells if not is_missing(cell) and re.search(r"\w", cell)]
    return 2 * sum(verdicts) >= len(verdicts) or (sum(verdicts) >= 10 and 4 * sum(verdicts) >= len(verdicts))


def value_of(cell: str) -> float | None:
    """With either decimal mark."""
    return float(cell.replace(",", ".")) if is_number(cell) or is_number(cell, ",") else None


def decimal_mark(columns: dict[str, list[str]], delimiter: str, place: str) -> str | None:
    """That of these columns of numbers, or None if they have none. Raises if it may be a mark between thousands."""
    marked = {
        mark: [
            (name, cell.strip())
            for name, cells in columns.items()
            for cell in cells
            if mark in cell and is_number(cell, mark)
        ]
        for mark in ".,"
    }
    for mark in ".,":
        if any(not _GROUPED.fullmatch(cell) for _, cell in marked[mark]):
            return mark
    if doubtful := marked[","] or marked["."] * (delimiter == ";"):
        name, cell = doubtful[0]
        raise ValueError(
            f"{place}, column {name!r}: {cell!r} may have a decimal mark or a mark between thousands. Give the decimal "
            "mark with --decimal, or save the numbers with no grouping"
        )
    return "." if marked["."] else None
