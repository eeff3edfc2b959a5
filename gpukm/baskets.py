"""The forms in which users give baskets, as one sparse table."""

import itertools
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from gpukm import checks, inputs


class Baskets(NamedTuple):
    table: Any
    """CSR [baskets][items], with an entry for each item that a basket holds."""
    items: list[Hashable]


def of(given: Any) -> Baskets:
    if isinstance(given, Baskets):
        return given
    if scipy.sparse.issparse(given) or hasattr(given, "columns") or _is_array_table(given):
        return _of_table(given)
    baskets = list(given)
    for at, basket in enumerate(baskets):
        if isinstance(basket, str | bytes) or not hasattr(basket, "__len__"):
            raise ValueError(f"each basket must be a collection of items, but basket {at} is {basket!r}")
    cells = list(itertools.chain.from_iterable(baskets))
    try:
        codes = {item: at for at, item in enumerate(dict.fromkeys(cells))}
    except TypeError as error:
        raise ValueError(f"items must be hashable: {error}") from error
    are_flags = codes and set(codes) <= {0, 1} and len(set(map(len, baskets))) == 1
    if are_flags and not isinstance(baskets[0], set | frozenset):
        return _of_table(baskets)
    for item in codes:
        if item is None or not isinstance(same := item == item, bool | np.bool_) or not same:
            raise ValueError(f"a basket holds the missing value {item!r}: leave those out")
    owners = np.repeat(np.arange(len(baskets)), list(map(len, baskets)))
    items = [item.item() if isinstance(item, np.generic) else item for item in codes]
    return of_pairs(owners, np.fromiter(map(codes.__getitem__, cells), np.int32, len(cells)), len(baskets), items)


def of_pairs(owners: Any, places: Any, n: int, items: list[Hashable]) -> Baskets:
    """A pair may be given more than once."""
    if not n:
        raise ValueError("there are no baskets")
    return Baskets(scipy.sparse.csr_array((np.ones(len(places), bool), (owners, places)), (n, len(items))), items)


def _is_array_table(given: Any) -> bool:
    return isinstance(given, np.ndarray) and given.dtype.kind in "biuf"


def _of_table(given: Any) -> Baskets:
    if scipy.sparse.issparse(given):
        table = checks.check_shape(given).tocoo(copy=True)
        table.sum_duplicates()
        table.eliminate_zeros()
        owners, places, values = table.row, table.col, table.data
    else:
        table = np.asarray(given) if hasattr(given, "columns") else checks.as_rows(given)
        table = checks.check_shape(table) if table.dtype == bool else inputs.rows(given)
        is_by_column = table.flags.f_contiguous
        found = np.divmod(np.flatnonzero(table.T if is_by_column else table), table.shape[not is_by_column])
        owners, places = found[::-1] if is_by_column else found
        values = table[owners, places]
    places_as_names: Any = range(table.shape[1])
    names = inputs.column_names(given) or list(getattr(given, "columns", places_as_names))
    if len(odd := np.flatnonzero(values != 1)):
        raise ValueError(
            f"a table of baskets must be of 0 and 1, but row {owners[odd[0]]}, column {names[places[odd[0]]]!r} has "
            f"{values[odd[0]]}. For counts, pass table > 0; for rows of item numbers, pass table.tolist()"
        )
    if len(set(names)) < len(names):
        raise ValueError(f"the table has two columns named {next(name for name in names if names.count(name) > 1)!r}")
    return of_pairs(owners, places, table.shape[0], list(names))
