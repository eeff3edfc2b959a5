"""Dropping the rows that have a missing value, or filling it."""

import math
from typing import NamedTuple

import numpy as np

from gpukm import scaling
from gpukm.lazy import chunks
from gpukm.reading import storage
from gpukm.reading.options import Options
from gpukm.reducers import Reducer
from gpukm.sources import Array, Source, default_names


class Mended(NamedTuple):
    rows: Array
    dropped: Array
    """The numbers that this process's dropped rows had."""
    fills: Array | None
    notes: list[str]


def mend(rows: Array, names: list[str] | None, options: Options, reducer: Reducer) -> Mended:
    """NaN is a missing value."""
    none, d = np.empty(0, np.int64), rows.shape[1]
    if not options.allows_missing:
        return Mended(rows, none, None, [])
    names = names or default_names(d)
    counts, dropped, spool = np.zeros(d, np.int64), [none], storage.Spool(d, rows.dtype)
    for chunk in chunks(rows):
        values = np.asarray(rows[chunk])
        counts += (gaps := np.isnan(values)).sum(axis=0)
        if options.missing == "drop":
            dropped.append(chunk.start + np.flatnonzero(has_gap := gaps.any(axis=1)))
            spool.add(values[~has_gap])
    counts = reducer.sum(counts)
    places = ", ".join(f"{count:,} in {name}" for name, count in zip(names, counts.tolist(), strict=True) if count)

    if options.missing == "drop":
        lost, n = reducer.sum(np.array([sum(map(len, dropped)), len(rows)]))
        if lost == n:
            raise ValueError(f"every row has a missing value, so none would be left: {places}")
        notes = [f"Dropped {lost:,} rows, which get label -1, for missing values: {places}"] * bool(lost)
        return Mended(spool.rows(), np.concatenate(dropped), None, notes)

    fills = options.fills if options.missing == "error" else _fills(rows, names, options.missing, reducer)
    if not counts.any():
        return Mended(rows, none, fills, [])
    filled = storage.edited(rows, lambda chunk: np.where(np.isnan(chunk), fills.astype(chunk.dtype), chunk), d)
    return Mended(filled, none, fills, [f"Filled missing values: {places}"])


def _fills(rows: Array, names: list[str], policy: str | float, reducer: Reducer) -> Array:
    if not isinstance(policy, str):
        return np.full(rows.shape[1], float(policy))
    fills, sample = [], scaling.fixed_sample(Source(rows, None, reducer)).values
    for name, column in zip(names, sample.T, strict=True):
        if not len(values := column[np.isfinite(column)].astype(np.float64)):
            raise ValueError(f"column {name!r} has too few values to take their {policy}: --exclude it")
        fills.append(np.median(values) if policy == "median" else math.fsum(values) / len(values))
    return np.array(fills)
