"""Opening the model of any method."""

import os
from typing import Any

from gpukm.estimators.kmeans import unfitted
from gpukm.estimators.prototypes import BisectingKMeans, FuzzyCMeans, KMedians, KMedoids
from gpukm.estimators.shapes import DBSCAN
from gpukm.methods import guides


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model written by an estimator's `save` or by `gpukm fit`. Nothing in the file is executed."""
    saved = guides.read_any(path)
    if isinstance(saved, guides.Guide):
        kinds = {kind._name: kind for kind in (BisectingKMeans, DBSCAN, FuzzyCMeans, KMedians, KMedoids)}
        return kinds[saved.method].following(saved)
    estimator = unfitted(saved)
    estimator._adopt(saved)
    return estimator
