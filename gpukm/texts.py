"""Strings and categories, as rows that can be paired."""

import os
from typing import Any

import numpy as np

from gpukm import checks, exchange
from gpukm.inputs import columns_of, rows
from gpukm.reading.data import Data
from gpukm.sources import Array
from gpukm.sparse import is_sparse


def strings(X: Any, name: str) -> Array:
    """[n, 1] objects."""
    items = [X] if isinstance(X, str) else np.asarray(X, object).reshape(len(X), -1) if len(X) else []
    if isinstance(X, str) or np.shape(items)[1:] != (1,):
        raise ValueError(f"with metric='levenshtein', {name} must be a list of one or more strings")
    for row, (item,) in enumerate(items):
        if not isinstance(item, str):
            raise ValueError(f"with metric='levenshtein', {name} must hold strings, but row {row} is {item!r}")
    return items


def categories(X: Any, Y: Any) -> tuple[Array, Array | None]:
    """Rows of any values, as numbers that are equal where those are."""
    given = {"X": X} if Y is None else {"X": X, "Y": Y}
    if all(map(_is_exact_as_floats, given.values())):
        return rows(X), None if Y is None else rows(Y, "Y")
    tables = [checks.check_shape(_objects(table), name) for name, table in given.items()]
    codes: dict[Any, int] = {}
    coded = [
        np.array([codes.setdefault(cell, len(codes)) for cell in table.flat]).reshape(table.shape) for table in tables
    ]
    for value, code in codes.items():
        if value is None or not isinstance(same := value == value, bool | np.bool_) or not same:
            name, table = next((name, table) for name, table in zip(given, coded, strict=True) if code in table)
            row, column = np.argwhere(table == code)[0]
            raise ValueError(f"{name} has a missing value at row {row}, column {column}: fill it with a category")
    return coded[0], None if Y is None else coded[1]


def as_objects(X: Any) -> Array | None:
    """Rows of categories, unless they can be read as numbers."""
    return None if _is_exact_as_floats(X) or is_sparse(X) else checks.check_shape(_objects(X))


def _objects(table: Any) -> Array:
    columns = columns_of(table)
    return np.stack([column.astype(object) for column in columns], axis=1) if columns else np.asarray(table, object)


def _is_exact_as_floats(X: Any) -> bool:
    if exchange.on_device(X) or isinstance(X, Data | str | os.PathLike):
        return True
    if columns := columns_of(X):
        return all(map(_is_exact_as_floats, columns))
    if not isinstance(X, np.ndarray) or X.dtype.kind not in "biuf":
        return False
    return X.dtype.kind in "bf" or not X.size or checks.largest_magnitude(X) < 2**53
