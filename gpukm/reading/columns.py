"""Choosing a table's features, and never an identifier."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpukm import checks
from gpukm.reading import cells
from gpukm.reading.options import Options

NUMBERS, EMPTY, LIST, OTHER = range(4)
"""What a column holds, by its type or its first cells."""

BLANK = "empty"
"""The reason for leaving out a column whose first cells are. The rest must be too."""

_ID_WORDS = {"id", "uid", "uuid", "guid", "identifier", "pk"}
_CODE_WORDS = {"zip", "zipcode", "postcode", "postal", "postalcode", "plz", "phone", "telephone", "ssn", "isbn", "sku"}
_ID_NAMES = re.compile(r"(customer|user|client|account|order|product|item|row|record|member)(id|no|number)")
_POSTCODES = re.compile(r".*(zip(code|cd|5)?|postcode|postalcode|pincode|postleitzahl)")
_DOUBTFUL_NAMES = re.compile(r".*((?<!a)(?<!\bb)id|key|code)|.*\b(no|nr|num|number|cd)")
"""With long whole numbers, these may be identifiers. "paid" and "bid" are not."""
_INDEX_NAMES = re.compile(r"unnamed0|index|indexlevel\d+|row|rownames?|rownum")


class Column(NamedTuple):
    name: str
    kind: int
    is_single: bool = False
    width: int = 0
    """Of its lists."""
    is_whole: bool = False
    """Its first cells are whole numbers, some of four digits or more, as codes are."""
    has_fractions: bool = False
    variety: float = 0
    """The share of its first cells that differ."""

    @classmethod
    def of_text(cls, name: str, sample: list[str]) -> "Column":
        filled = [cell.strip() for cell in sample if not cells.is_missing(cell)]
        kind = EMPTY if not filled else NUMBERS if cells.are_numbers(filled) else OTHER
        is_whole = all(map(_digits, filled)) and max(map(_digits, filled), default=0) > 3
        has_fractions = kind == NUMBERS and any((cells.value_of(cell) or 0) % 1 for cell in filled)
        return cls(name, kind, False, 0, is_whole, has_fractions, len(set(filled)) / max(1, len(sample)))


class Choice(NamedTuple):
    features: list[str]
    width: int
    """If not 0, the one feature is lists of this length."""
    id: str | None
    dtype: Any
    left_out: dict[str, str]
    """With the reason for each."""
    keeps_digits: bool = False
    """Chunks stay float64 though the rows do not, as rounding would hide a long identifier."""

    @property
    def blanks(self) -> list[str]:
        return [name for name, why in self.left_out.items() if why == BLANK]

    @property
    def names(self) -> list[str]:
        return [f"{self.features[0]}[{at}]" for at in range(self.width)] if self.width else self.features


def _digits(cell: str) -> int:
    """Those of a code, which may be written as a float, as pandas does in a column with a gap. 0 for any other cell."""
    if cell.isdecimal():
        return len(cell)
    value = cells.value_of(cell)
    return len(str(int(value))) if value is not None and 0 <= value < 2**64 and value.is_integer() else 0


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]+", name)]


def _is_id(name: str) -> bool:
    return bool(_ID_WORDS.intersection(_words(name)) or _ID_NAMES.fullmatch("".join(_words(name))))


def _is_code(name: str) -> bool:
    words = _words(name)
    # "phone" is a code, and "phone_minutes" is not.
    while len(words) > 1 and words[-1] in ("code", "number", "no", "num", "nr", "5"):
        words = words[:-1]
    return bool(_CODE_WORDS.intersection(words[-1:]) or _is_index(name) or _POSTCODES.fullmatch("".join(_words(name))))


def _is_index(name: str) -> bool:
    return bool(_INDEX_NAMES.fullmatch("".join(_words(name))))


def choose(tables: dict[str, list[Column]], has_names: bool, options: Options) -> Choice:
    """For files with these columns, which are matched by name."""
    found: dict[str, Column] = {}
    for place, columns in tables.items():
        if len(own := {column.name: column for column in columns}) < len(columns):
            names = [column.name for column in columns]
            raise ValueError(
                f"{place} has two columns named {next(n for n in own if names.count(n) > 1)!r}: rename one"
            )
        for name, column in own.items():
            found[name] = _joined(found.get(name, column), column)

    def known(given: Any) -> str:
        name, names = str(given).strip(), list(found)
        if name not in found and name.isdecimal() and int(name) < len(names) and not options.for_model:
            return names[int(name)]
        if name not in found:
            owner = "the model's column" if options.for_model else "a column"
            raise ValueError(f"{next(iter(tables))} lacks {owner} {name!r}: it has {listed(list(map(repr, names)))}")
        return name

    wanted, key = options.columns, None if options.id is None else known(options.id)
    if options.for_model and wanted and (match := re.fullmatch(r"(.*)\[0\]", wanted[0])) and wanted[0] not in found:
        wanted = [match[1]]
    excluded = set(map(known, options.exclude))
    if wanted is None:
        left_out = {name: why for name, column in found.items() if (why := _reason(column, key, excluded))}
        features = [name for name in found if name not in left_out]
        if lists := [name for name in features if found[name].kind == LIST]:
            left_out |= {name: "not mixed with lists" for name in features if name not in lists}
            features = lists
        for name in features:
            if found[name].is_whole and _DOUBTFUL_NAMES.fullmatch(" ".join(_words(name))):
                raise suspect(name, "its name suggests")
        if not has_names and options.header is None and key is None and not excluded:
            _check_unnamed([found[name] for name in features], len(found), next(iter(tables)))
    else:
        features, left_out = [name for name in dict.fromkeys(map(known, wanted)) if name not in excluded], {}
    if key in features:
        raise ValueError(f"{key!r} cannot be both the id and one of the columns")
    ids = (name for name in found if _is_id(name) or (_is_index(name) and found[name].kind == OTHER))
    taken = {*features, *excluded}
    key = key or max((name for name in ids if name not in taken), key=lambda name: found[name].variety, default=None)
    return _checked(tables, [found[name] for name in features], key, left_out, options)


def _joined(a: Column, b: Column) -> Column:
    is_single = all(column.is_single or column.kind == EMPTY for column in (a, b)) and (a.is_single or b.is_single)
    kind = a.kind if b.kind == EMPTY else b.kind if a.kind == EMPTY else min(a.kind, b.kind)
    return Column(
        a.name,
        kind,
        is_single,
        a.width or b.width,
        a.is_whole or b.is_whole,
        a.has_fractions or b.has_fractions,
        min(a.variety, b.variety),
    )


def _reason(column: Column, key: str | None, excluded: set[str]) -> str:
    if column.name == key or column.name in excluded:
        return "the id" if column.name == key else "excluded"
    if (_is_id(column.name) or _is_code(column.name)) and not column.has_fractions:
        return "an identifier, by its name"
    return {OTHER: "not numbers", EMPTY: BLANK}.get(column.kind, "")


def _check_unnamed(features: list[Column], count: int, place: str) -> None:
    """If all `count` columns are long whole numbers, they are a matrix and not records."""
    if 0 < len(suspects := [column.name for column in features if column.is_whole]) < count:
        raise ValueError(
            f"{place} has no header, so nothing says whether the whole numbers in {listed(suspects)} are ids or "
            "postcodes: name such columns with --id and --exclude, or pass --no-header to use them all"
        )


def _checked(
    tables: dict[str, list[Column]], features: list[Column], key: str | None, left_out: dict[str, str], options: Options
) -> Choice:
    names, place = [column.name for column in features], next(iter(tables))
    if all(column.kind == EMPTY for columns in tables.values() for column in columns) and not features:
        raise ValueError(f"{place} has no rows with any value")
    if not features:
        reasons = listed([f"{name!r} ({why})" for name, why in left_out.items()])
        raise ValueError(f"{place} has no column of numbers to cluster by. Left out: {reasons or 'all'}")
    lists = {column.name: at for at, columns in tables.items() for column in columns if column.kind == LIST}
    for other, columns in tables.items():
        for name in (c.name for c in columns if c.kind != LIST and c.name in lists and c.name in names):
            raise ValueError(f"column {name!r} holds lists of numbers in {lists[name]}, and not in {other}")
    width = max(column.width for column in features)
    if len(features) > 1 and any(column.kind == LIST for column in features):
        raise ValueError(f"a column of lists must be the only feature: choose one of {listed(names)} with --columns")
    if features[0].kind == LIST and not width:
        raise ValueError(f"the first rows of {place} have no values in column {names[0]!r}")
    if max(width, len(names)) > checks.MOST_COLUMNS:
        raise ValueError(f"{place} has {max(width, len(names)):,} columns, and the limit is {checks.MOST_COLUMNS:,}")
    for place, columns in tables.items():
        if lacking := {*names, *filter(None, [key])} - {column.name for column in columns}:
            raise ValueError(
                f"{place} lacks {listed(sorted(map(repr, lacking)))}, which other files have: see --exclude"
            )
    is_single = all(column.is_single for column in features)
    dtype = np.dtype(options.dtype or (np.float32 if is_single else np.float64))
    keeps_digits = dtype == np.float32 and not is_single and options.columns is None and not width
    return Choice(names, width, key, dtype, left_out, keeps_digits)


def suspect(name: str, evidence: str) -> ValueError:
    return ValueError(
        f"column {name!r} may be an identifier, as {evidence}: say so with --id or --exclude, or list it in --columns"
    )


def listed(items: Sequence[str], most: int = 12) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")
