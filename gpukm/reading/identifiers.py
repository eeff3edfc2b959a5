"""Finding the identifiers that no name gives away, by their values."""

import itertools
from typing import NamedTuple

import numpy as np

from gpukm.lazy import chunks
from gpukm.reducers import Reducer
from gpukm.sources import Array

FIRST_ROWS, FEWEST_ROWS = 2000, 10
"""A column is read whole only if so many of its first values are distinct whole numbers. Few may be so by chance."""


class _Run(NamedTuple):
    """One process's values, all whole."""

    n: int
    low: float
    high: float
    counts: bool
    """They count up by ones, perhaps afresh in each file."""
    is_distinct: bool
    is_monotonic: bool


def row_numbers(rows: Array, names: list[str], file_starts: list[int], reducer: Reducer) -> list[str]:
    """The columns that only number the rows. Raises if another may be an identifier."""
    head = np.asarray(rows[: min(FIRST_ROWS, *file_starts[1:2], len(rows))])
    own: dict[str, _Run] = {}
    ordered = np.sort(head, axis=0)
    suspects = np.flatnonzero((head == np.rint(head)).all(axis=0) & (ordered[1:] != ordered[:-1]).all(axis=0))
    for group in np.array_split(suspects, -(-len(suspects) // 4)) if len(rows) and len(suspects) else ():
        values = np.concatenate([np.asarray(rows[chunk])[:, group] for chunk in chunks(rows)])
        own |= {
            names[at]: _run(column, file_starts)
            for at, column in zip(group, values.T, strict=True)
            if (column == np.rint(column)).all()
        }

    everyone, numbering = [found for found in reducer.gather(own if len(rows) else None) if found is not None], []
    for name in (name for name in (everyone[0] if everyone else ()) if all(name in found for found in everyone)):
        runs = sorted((found[name] for found in everyone), key=lambda run: run.low)
        n, span = sum(run.n for run in runs), max(run.high for run in runs) - runs[0].low + 1
        are_apart = all(a.high < b.low for a, b in itertools.pairwise(runs))
        if all(run.counts for run in runs) and runs[0].low in (0, 1) and n >= FEWEST_ROWS and len(names) > 1:
            numbering.append(name)
        elif n >= FEWEST_ROWS and all(run.is_distinct for run in runs):
            is_monotonic = are_apart and all(run.is_monotonic for run in runs)
            if is_monotonic or n <= span < 2 * n or runs[0].low > 2**53:
                trait = (
                    "are in order" if is_monotonic else "fill most of their range" if span < 2 * n else "are very long"
                )
                raise ValueError(
                    f"column {name!r} may be an identifier, as its whole numbers all differ and {trait}: say so with "
                    "--id or --exclude, or list it in --columns"
                )
    return numbering


def _run(values: Array, file_starts: list[int]) -> _Run:
    steps, ordered = np.diff(values), np.sort(values)
    restarts = np.isin(np.flatnonzero(steps != 1) + 1, file_starts).all() and (values[1:][steps != 1] <= 1).all()
    is_monotonic = bool((steps > 0).all() or (steps < 0).all())
    return _Run(len(values), ordered[0], ordered[-1], bool(restarts), bool(np.diff(ordered).all()), is_monotonic)
