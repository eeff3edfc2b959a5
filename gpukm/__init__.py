"""Exact, reproducible and fast K-means. Importing this loads neither Numba nor scikit-learn: first use does."""

import importlib
from typing import TYPE_CHECKING, Any

from gpukm.resources import limits

if TYPE_CHECKING:
    from gpukm.fitting import Step
    from gpukm.kmeans import KMeans, load

__version__ = "0.1.0"
__all__ = ["KMeans", "Step", "limits", "load"]

_HOMES = {"KMeans": "kmeans", "Step": "fitting", "load": "kmeans"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gpukm' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"gpukm.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
