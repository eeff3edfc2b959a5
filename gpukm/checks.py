"""Refusing data that cannot be clustered, with a message that names the cause.

Some messages include the phrase that scikit-learn's estimator checks, and programs written for it, look for.
"""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpukm import exchange
from gpukm.sources import Array, Block
from gpukm.sparse import SparseRows

MOST_COLUMNS = 1 << 20
"""Past this, the screen's error bound is not proved."""
LARGEST_SUM = 2.0**1020
SMALLEST_SCALE = 1e-140
"""If no value is larger than this, squared differences lose digits to underflow."""


class NotNumbers(ValueError, TypeError):
    """Bad input is a ValueError here, and this kind is a TypeError in scikit-learn."""


class BadValue(ValueError):
    """Its arguments are the name of some rows, a value in them, and its row and column."""

    def __str__(self) -> str:
        name, value, row, column = self.args
        place = f"row {row}, column {column}"
        if np.isfinite(value):
            return f"{name} has {value} at {place}, so squared distances overflow float64: scale the data down"
        return f"{name} contains {'NaN' if np.isnan(value) else 'infinity'} at {place}"


@contextlib.contextmanager
def counting_from(first: int) -> Iterator[None]:
    """For work on a part of the rows."""
    try:
        yield
    except BadValue as error:
        name, value, row, column = error.args
        raise BadValue(name, value, first + row, column) from None


def _as_numbers(given: Any, name: str) -> Array:
    if np.ma.is_masked(given):
        raise ValueError(f"{name} has masked values: fill them, or drop their rows")
    numbers = np.asarray(exchange.adopt(given, name))
    if numbers.dtype == object:
        try:
            return numbers.astype(np.float64)
        except (TypeError, ValueError, OverflowError) as error:
            raise NotNumbers(f"{name} must hold real numbers: {error}") from error
    if numbers.dtype.kind not in "biuf":
        note = ". Complex data not supported" if numbers.dtype.kind == "c" else ""
        raise NotNumbers(f"{name} must hold real numbers, not values of dtype {numbers.dtype}{note}")
    return numbers


def as_rows(X: Any, name: str = "X", may_be_empty: bool = False) -> Array:
    """A two-dimensional array of real numbers, with no copy if X is one. Its values are checked as they are read."""
    return check_shape(_as_numbers(X, name), name, may_be_empty)


def check_shape(rows: Array, name: str = "X", may_be_empty: bool = False) -> Array:
    if may_be_empty and rows.shape[:1] == (0,):
        return np.empty((0, 0))
    if rows.ndim != 2:
        raise ValueError(
            f"{name} must be a 2D array of rows and columns, not {rows.ndim}D with shape {rows.shape}. "
            "Reshape your data with .reshape(-1, 1) if it is one column, or .reshape(1, -1) if it is one row"
        )
    if not rows.shape[0]:
        raise ValueError(f"{name} has no rows: its shape is {rows.shape}")
    if not rows.shape[1]:
        raise ValueError(f"{name} has no columns: 0 feature(s) (shape={rows.shape}) while a minimum of 1 is required.")
    if rows.shape[1] > MOST_COLUMNS:
        raise ValueError(f"{name} has {rows.shape[1]:,} columns, and the limit is {MOST_COLUMNS:,}")
    return rows


def as_weights(sample_weight: Any, n: int) -> Array | None:
    if sample_weight is None:
        return None
    given = _as_numbers(sample_weight, "sample_weight")
    if given.shape not in ((), (n,)):
        raise ValueError(f"sample_weight must have one value for each of the {n} rows, not shape {given.shape}")
    weights = np.require(np.broadcast_to(given, n), np.float64, ["C", "A"])
    if not (weights.min(initial=0) >= 0 and weights.max(initial=0) < math.inf):
        row = np.flatnonzero(~np.isfinite(weights) | (weights < 0))[0]
        raise ValueError(f"sample_weight must be finite and not negative, but row {row} has {weights[row]}")
    return weights


def check_weighs(heaviest: float) -> None:
    if not heaviest:
        raise ValueError("sample_weight is zero for every row: at least one weight must be positive")


def check_values(block: Block, largest: float, name: str = "X") -> None:
    """Refuse a block, given the largest magnitude in it, if a value or a squared distance is not finite."""
    if 4 * block.values.shape[1] * largest * largest < LARGEST_SUM:
        return
    if isinstance(rows := block.values, SparseRows):
        entry = rows.starts[0] + np.abs(rows.data[rows.entries]).argmax()  # NaN counts as the greatest.
        raise BadValue(
            name, rows.data[entry], block.start + rows.starts.searchsorted(entry, "right") - 1, rows.columns[entry]
        )
    values = np.asarray(rows)
    row, column = np.unravel_index(np.abs(values).argmax(), values.shape)
    raise BadValue(name, values[row, column], block.start + int(row), int(column))


def largest_magnitude(values: Array) -> float:
    if values.dtype == np.float16:  # NumPy compares these slowly, and their bits have the same order.
        bits = max(int(values.view(np.int16).max()), int(values.view(np.uint16).max()) & 0x7FFF)
        return float(np.uint16(bits).view(np.float16))
    return max(float(values.max()), -float(values.min()))


def largest_in(block: Block, name: str = "X") -> float:
    """The largest magnitude in a block, which is checked."""
    largest = largest_magnitude(block.values)
    check_values(block, largest, name)
    return largest


def starting_centres(init: Any, k: int, d: int) -> Array:
    centres = as_rows(init, "init")
    if centres.shape != (k, d):
        raise ValueError(f"init must have shape (n_clusters, columns) = {(k, d)}, not {centres.shape}")
    largest_in(Block(0, centres, None), "init")
    return centres


def check_total(largest: float, d: int, weight: float) -> None:
    """Refuse values and a total weight whose sums might overflow."""
    if not weight * max(1, 4 * d * largest * largest) < LARGEST_SUM:
        raise ValueError(
            f"the sum of squared distances may overflow float64, with values up to {largest:.3g} and a total weight "
            f"up to {weight:.3g}: scale the data or the weights down"
        )


def check_clusters(k: int, n: int, name: str = "n_clusters") -> None:
    if k > n:
        raise ValueError(f"{name}={k} is more than the number of rows, n_samples={n}")


def check_scale(largest: float, heaviest: float) -> None:
    if (largest and largest * math.sqrt(min(1, heaviest)) < SMALLEST_SCALE) or heaviest < SMALLEST_SCALE:
        raise ValueError(
            f"weighted squared distances underflow float64, with no value above {largest:.3g} and no weight above "
            f"{heaviest:.3g}: scale the data or the weights up"
        )
