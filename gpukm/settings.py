"""The parameters of a K-means fit, checked once for the library and the command line."""

import hashlib
import numbers
import sys
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

INITS = ("k-means++", "random", "random-partition", "density")
METRICS = ("euclidean", "cosine")
SCALES = ("standard", "minmax", "auto")
BACKENDS = ("auto", "cpu", "cuda")
MOST_CLUSTERS = 1 << 21
"""Past this, a centre's place no longer fits in the low bits of a score."""


@dataclass(frozen=True)
class Settings:
    """See `gpukm.KMeans` for the meaning of each."""

    n_clusters: int | str = 8
    init: Any = "k-means++"
    n_init: int | str = "auto"
    max_iter: int = 300
    tol: float = 1e-4
    metric: str = "euclidean"
    refine: bool | str = "auto"
    backend: str = "auto"
    scale: str | None = None

    def __post_init__(self) -> None:
        if not self.chooses_k:
            check_count("n_clusters", self.n_clusters, "'auto' or ")
            if int(self.n_clusters) > MOST_CLUSTERS:
                raise ValueError(f"n_clusters is {self.n_clusters:,}, and the limit is {MOST_CLUSTERS:,}")
        elif self.starts_from_array:
            raise ValueError("n_clusters cannot be 'auto' when init gives the centres")
        check_count("max_iter", self.max_iter)
        if not _is_auto(self.n_init):
            check_count("n_init", self.n_init, "'auto' or ")
        check_number("tol", self.tol)
        if not (_is_auto(self.refine) or isinstance(self.refine, bool | np.bool_)):
            raise ValueError(f"refine must be 'auto', True or False, not {self.refine!r}")
        if self.init is None or isinstance(self.init, str):
            check_choice("init", self.init, INITS, ", an array of centres or a callable")
        check_choice("metric", self.metric, METRICS)
        check_choice("backend", self.backend, BACKENDS)
        if self.scale is not None:
            check_choice("scale", self.scale, SCALES, " or None")

    def identity(self) -> dict[str, Any]:
        """All that decides the result, as plain data."""
        init = "a function" if callable(self.init) else self.init
        if self.starts_from_array:
            init = f"centres {hashlib.sha256(np.ascontiguousarray(init, '<f8').data).hexdigest()[:16]}"
        counts = {"n_clusters": str(self.n_clusters), "n_init": self.restarts, "max_iter": int(self.max_iter)}
        return {
            **counts,
            "init": init,
            "tol": float(self.tol),
            "metric": self.metric,
            "refine": self.refines,
            "scale": self.scale,
        }

    @property
    def chooses_k(self) -> bool:
        return _is_auto(self.n_clusters)

    @property
    def starts_from_array(self) -> bool:
        return not (self.init is None or isinstance(self.init, str) or callable(self.init))

    @property
    def refines(self) -> bool:
        return not self.starts_from_array if _is_auto(self.refine) else bool(self.refine)

    @property
    def restarts(self) -> int:
        if self.starts_from_array and not self.refines:
            return 1
        if not _is_auto(self.n_init):
            return int(self.n_init)
        return 1 if self.refines or self.init in ("k-means++", "density") else 10


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def check_count(name: str, value: Any, alternative: str = "") -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise ValueError(f"{name} must be {alternative}a whole number of at least 1, not {value!r}")


def check_choice(name: str, value: Any, choices: Collection[str], others: str = "") -> None:
    if not (isinstance(value, str) and value in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}{others}, not {value!r}")


def check_number(name: str, value: Any, above: float | None = None, most: float = sys.float_info.max) -> None:
    """With no bound to be `above`, it must be at least 0."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and (value >= 0 if above is None else value > above) and float(value) <= most):
        bounds = "of at least 0" if above is None else f"above {above:g}"
        bounds += f" and at most {most:g}" * (most < sys.float_info.max)
        raise ValueError(f"{name} must be a number {bounds}, not {value!r}")
