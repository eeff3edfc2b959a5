"""The objects that users pass as X, as arrays of rows."""

import os
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpukm import checks, exchange, reading, resources
from gpukm.backends.cuda.arrays import DeviceArray
from gpukm.lazy import CHUNK_BYTES, LazyRows, Part
from gpukm.reading import columns, storage
from gpukm.reading.data import Data
from gpukm.reading.options import Options
from gpukm.reducers import ALONE, Reducer
from gpukm.sources import Array
from gpukm.sparse import SparseRows, is_sparse


class Fitted(Protocol):
    """What a model keeps of how its rows were read."""

    @property
    def columns(self) -> list[str] | None: ...

    @property
    def fills(self) -> Array | None: ...


class Columns(NamedTuple):
    columns: list[str] | None
    fills: Array | None


def data(X: Any, reducer: Reducer = ALONE, model: Fitted | None = None) -> Data:
    """Anything that K-means takes. For a model, files are read as its own were."""
    if isinstance(X, Data):
        return X
    if reading.is_paths(X):
        options = Options() if model is None else Options(model.columns, fills=model.fills, for_model=True)
        return reading.read_files(X, options, reducer)
    if is_sparse(X):
        checks.check_shape(X, "X", reducer.size > 1)
        checks.as_rows(np.zeros((1, 1), X.dtype))
        return Data(SparseRows.of(X))
    if _is_frame(X) and not resources.has_room(8 * X.shape[0] * X.shape[1], storage.HELD_SHARE):
        # Its columns may have to be copied to make rows, so that is done a block at a time.
        frame = X.iloc if hasattr(X, "iloc") else X
        part = Part(X.shape[0], lambda start, stop: rows(frame[start:stop]), CHUNK_BYTES)
        return Data(LazyRows([part], X.shape[1], part.read(0, 1).dtype), columns=column_names(X))
    return Data(rows(X, "X", reducer.size > 1), columns=column_names(X))


def _is_frame(X: Any) -> bool:
    return hasattr(X, "columns") and hasattr(X, "shape") and 0 not in X.shape and not exchange.on_device(X)


def rows(X: Any, name: str = "X", may_be_empty: bool = False) -> Array:
    """A dense array, on the host or on the device that X is on."""
    if is_sparse(X):
        raise ValueError(f"{name} is sparse, and this takes only dense data: pass {name}.toarray()")
    if isinstance(X, DeviceArray):
        return X
    if isinstance(X, Data | str | os.PathLike):
        found = data(X)
        if len(found.dropped) or isinstance(found.values, SparseRows):
            raise ValueError(f"{name} is sparse or has dropped rows, and this takes only whole, dense data")
        return np.asarray(found.values)
    if exchange.on_device(X):
        return checks.check_shape(exchange.adopt(X, name), name, may_be_empty)
    return _table_values(X, name) if _is_frame(X) else checks.as_rows(X, name, may_be_empty)


def _table_values(table: Any, name: str) -> Array:
    from sklearn.utils.validation import check_array

    if hasattr(table, "iloc") and all(
        isinstance(kind, np.dtype) and kind.kind in "iuf" for kind in set(table.dtypes.values)
    ):
        return checks.as_rows(table.to_numpy(), name)
    try:
        return checks.as_rows(check_array(table, ensure_all_finite=False) if hasattr(table, "iloc") else table, name)
    except (TypeError, ValueError) as error:
        kinds = zip(column_names(table) or range(table.shape[1]), columns_of(table) or (), strict=False)
        suspects = [
            f"column {name!r} holds {_kind(column)}" for name, column in kinds if column.dtype.kind not in "biuf"
        ]
        raise checks.NotNumbers(f"{name} must hold real numbers: {', '.join(suspects) or error}") from error


def _kind(column: Array) -> str:
    return type(column[:1].tolist()[0]).__name__ if column.dtype.kind in "OU" else str(column.dtype)


def column_names(X: Any) -> list[str] | None:
    names = X.column_names if hasattr(type(X), "column_names") else getattr(X, "columns", None)
    return list(names) if names is not None and len(names) and all(isinstance(name, str) for name in names) else None


def check_same_columns(X: Any, Y: Any) -> None:
    """Columns are paired by position, so two tables must agree."""
    for ours, theirs in zip(column_names(X) or (), column_names(Y) or (), strict=False):
        if ours != theirs:
            raise ValueError(f"X has column {ours!r} where Y has {theirs!r}: give them the same columns, in order")


def columns_of(table: Any) -> list[Array] | None:
    """Those of a data frame, each in its own dtype. Together, long integers would be rounded to stand beside floats."""
    if hasattr(table, "iloc"):
        return [table.iloc[:, at].to_numpy() for at in range(table.shape[1])]
    return [np.asarray(table[name]) for name in column_names(table) or ()] or None


def check_columns(found: Data, model: Fitted) -> None:
    if found.columns and model.columns and found.columns != model.columns:
        ours, theirs = (columns.listed(names) for names in (found.columns, model.columns))
        raise ValueError(f"the data's columns are {ours}, but the model was fitted on {theirs}")


def labels(given: Any, n: int, for_score: bool = False) -> tuple[Array, Array]:
    """The distinct labels in order, and each row's place among them as int32."""
    values = np.asarray(exchange.adopt(given, "labels"))
    if values.shape not in ((n,), (n, 1)):
        raise ValueError(f"labels must have one value for each of the {n} rows, not shape {values.shape}")
    try:
        missing = values != values
        names, places = np.unique(values, return_inverse=True)
    except TypeError as error:
        raise ValueError(f"labels must be of one kind, with none missing: {error}") from error
    if missing.any():
        raise ValueError(f"labels has a missing value at row {np.flatnonzero(missing)[0]}")
    if for_score and not 1 < len(names) < n:
        raise ValueError(f"Number of labels is {len(names)}, and this score needs from 2 to n_samples - 1 = {n - 1}")
    return names, places.reshape(n).astype(np.int32)
