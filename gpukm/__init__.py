"""Exact, reproducible and fast clustering. Importing this loads neither Numba nor scikit-learn: first use does."""

import importlib
from typing import TYPE_CHECKING, Any

from gpukm.resources import limits

if TYPE_CHECKING:
    from gpukm.choosing import NoClearK
    from gpukm.distances import nearest, pairwise_distances, pairwise_distances_chunked
    from gpukm.estimators.kmeans import KMeans
    from gpukm.estimators.loading import load
    from gpukm.estimators.minibatch import MiniBatchKMeans
    from gpukm.estimators.projections import PCA, Isomap
    from gpukm.estimators.prototypes import BisectingKMeans, FuzzyCMeans, KMedians, KMedoids
    from gpukm.estimators.shapes import DBSCAN, OPTICS, AgglomerativeClustering
    from gpukm.fitting import Step
    from gpukm.methods.agglomerative import linkage
    from gpukm.methods.itemsets import Itemset, apriori
    from gpukm.methods.rules import Rule, association_rules
    from gpukm.reading import read
    from gpukm.scores import Clusters, calinski_harabasz_score, davies_bouldin_score, describe_clusters
    from gpukm.silhouette import silhouette_samples, silhouette_score
    from gpukm.sweep import Sweep, sse_sweep

__version__ = "0.1.0"
__all__ = [
    "DBSCAN",
    "OPTICS",
    "PCA",
    "AgglomerativeClustering",
    "BisectingKMeans",
    "Clusters",
    "FuzzyCMeans",
    "Isomap",
    "Itemset",
    "KMeans",
    "KMedians",
    "KMedoids",
    "MiniBatchKMeans",
    "NoClearK",
    "Rule",
    "Step",
    "Sweep",
    "apriori",
    "association_rules",
    "calinski_harabasz_score",
    "davies_bouldin_score",
    "describe_clusters",
    "limits",
    "linkage",
    "load",
    "nearest",
    "pairwise_distances",
    "pairwise_distances_chunked",
    "read",
    "silhouette_samples",
    "silhouette_score",
    "sse_sweep",
]

_MODULES = {
    "choosing": ["NoClearK"],
    "distances": ["nearest", "pairwise_distances", "pairwise_distances_chunked"],
    "estimators.kmeans": ["KMeans"],
    "estimators.loading": ["load"],
    "estimators.minibatch": ["MiniBatchKMeans"],
    "estimators.projections": ["Isomap", "PCA"],
    "estimators.prototypes": ["BisectingKMeans", "FuzzyCMeans", "KMedians", "KMedoids"],
    "estimators.shapes": ["AgglomerativeClustering", "DBSCAN", "OPTICS"],
    "fitting": ["Step"],
    "methods.agglomerative": ["linkage"],
    "methods.itemsets": ["Itemset", "apriori"],
    "methods.rules": ["Rule", "association_rules"],
    "reading": ["read"],
    "scores": ["Clusters", "calinski_harabasz_score", "davies_bouldin_score", "describe_clusters"],
    "silhouette": ["silhouette_samples", "silhouette_score"],
    "sweep": ["Sweep", "sse_sweep"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gpukm' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"gpukm.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
