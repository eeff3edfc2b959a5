"""How files are to be read."""

import codecs
import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gpukm.settings import check_choice

POLICIES = ("error", "drop", "mean", "median")


@dataclass(frozen=True)
class Options:
    """See `gpukm.read` for the meaning of each."""

    columns: Sequence[str] | None = None
    exclude: Sequence[str] = ()
    id: str | None = None
    missing: str | float = "error"
    dtype: str | None = None
    key: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    encoding: str = "utf-8"
    fills: Any = None
    """A model's values for missing cells, in the order of `columns`."""
    for_model: bool = False
    """The columns are a model's, and not the user's own choice."""

    def __post_init__(self) -> None:
        if not (isinstance(self.missing, numbers.Real) and math.isfinite(self.missing)):
            check_choice("missing", self.missing, POLICIES, " or a number")
        if self.dtype is not None:
            check_choice("dtype", self.dtype, ("float32", "float64"))
        if self.decimal is not None:
            check_choice("decimal", self.decimal, (".", ","))
        if self.delimiter is not None and not (len(self.delimiter.encode()) == 1 and self.delimiter not in '"\r\n'):
            raise ValueError(f"the delimiter must be one ASCII character, not {self.delimiter!r}")
        if self.skip_rows is not None and not (isinstance(self.skip_rows, numbers.Integral) and self.skip_rows >= 0):
            raise ValueError(f"skip_rows must be a whole number of at least 0, not {self.skip_rows!r}")
        if isinstance(self.columns, str) or isinstance(self.exclude, str):
            raise ValueError("columns and exclude must be lists of names")
        try:
            codecs.lookup(self.encoding)
        except LookupError as error:
            raise ValueError(f"{self.encoding!r} is not the name of an encoding") from error

    @property
    def allows_missing(self) -> bool:
        return self.missing != "error" or self.fills is not None
