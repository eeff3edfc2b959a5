"""The methods beside K-means, one to a module. None imports scikit-learn: `gpukm.estimators` wraps them.

One that is in `CLUSTERING` has `fit(rows, **parameters)`, which returns a record whose fields become the estimator's
attributes. If it can label new rows, the record has a `guide`, and the module has `label(guide, rows, backend)`.
"""

import importlib
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from gpukm.reading.data import Data

CLUSTERING = "kmedians", "kmedoids", "fuzzy", "bisecting", "agglomerative", "dbscan", "optics"
_BLANKS = {"labels": -1, "embedding": np.nan, "reachability": np.nan, "core_distances": np.nan}
_ROW_NUMBERS = "medoid_indices", "core_sample_indices", "landmark_indices", "ordering"


def module(name: str) -> Any:
    return importlib.import_module(f"{__name__}.{name}")


def lined_up(data: "Data", name: str, value: Any) -> Any:
    """A field of a result, as it is for all the rows of the files if some were dropped."""
    if name in _BLANKS:
        return data.line_up(value, _BLANKS[name])
    if name in _ROW_NUMBERS or name == "predecessor":
        numbers = np.where(value < 0, value, data.numbers(value)) if len(data.dropped) else value
        return data.line_up(numbers, -1) if name == "predecessor" else numbers
    return value


def warning(result: Any) -> str | None:
    """What the user should be told of a result."""
    if getattr(result, "cluster_centers", None) is not None:
        k, occupied = len(result.cluster_centers), np.count_nonzero(np.bincount(result.labels))
        if occupied < k and not getattr(result, "warning", None):
            return (
                f"only {occupied} distinct clusters exist, though n_clusters is {k}: X may have too few distinct rows"
            )
    return getattr(result, "warning", None)
