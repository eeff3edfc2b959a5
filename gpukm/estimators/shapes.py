"""The methods that find clusters of any shape, with scikit-learn's parameters and attributes.

All have `backend=` and `backend_`, as `KMeans` has. `metric` is one of `pairwise_distances`, or "precomputed".
"""

import math

from gpukm.estimators.base import Clusterer, Weighing

_SEARCH_OPTIONS = "algorithm", "leaf_size", "n_jobs"
"""Accepted from scikit-learn programs, with no effect."""


class AgglomerativeClustering(Clusterer):
    """A hierarchy from the bottom up, cut into clusters. They are numbered by their first rows.

    Parameters
    ----------
    n_clusters : int or None, default=2
    linkage : "ward", "single", "complete", "average" or "centroid", default="ward"
        See `gpukm.linkage`.
    distance_threshold : float, optional
        With `n_clusters=None`: merging ends at the first merge that is this high.
    compute_distances, compute_full_tree
        With no effect: the whole tree and its distances are always kept.

    Attributes
    ----------
    labels_, n_clusters_, n_leaves_, children_, distances_
    linkage_ : array of shape (n_samples − 1, 4)
        In SciPy's format, for its `dendrogram` and `fcluster`.
    """

    _name, _unused = "agglomerative", ("compute_distances", "compute_full_tree")

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        metric: str = "euclidean",
        p: float = 2,
        linkage: str = "ward",
        distance_threshold: float | None = None,
        compute_distances: bool = True,
        compute_full_tree: bool | str = "auto",
        backend: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.p = p
        self.linkage = linkage
        self.distance_threshold = distance_threshold
        self.compute_distances = compute_distances
        self.compute_full_tree = compute_full_tree
        self.backend = backend


class DBSCAN(Weighing):
    """Dense regions are clusters, and other rows are noise, with label −1. Memory is linear in the rows at any `eps`.

    Parameters
    ----------
    eps : float, default=0.5
        Rows within this distance are neighbours.
    min_samples : int, default=5
        A core row has neighbours of this weight, itself included.
    metric : str, default="euclidean"
        It may also be "haversine", for latitude and longitude in radians.

    Attributes
    ----------
    core_sample_indices_, components_
    labels_ : array
        A row that is not a core takes the lowest label among its core neighbours. So does a new row in `predict`.
    """

    _name, _unused = "dbscan", _SEARCH_OPTIONS

    def __init__(
        self,
        eps: float = 0.5,
        *,
        min_samples: int = 5,
        metric: str = "euclidean",
        p: float | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        n_jobs: int | None = None,
        backend: str = "auto",
    ) -> None:
        self.eps = eps
        self.min_samples = min_samples
        self.metric = metric
        self.p = p
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.n_jobs = n_jobs
        self.backend = backend


class OPTICS(Clusterer):
    """An order of the rows in which clusters of any density are valleys of reachability.

    Parameters
    ----------
    min_samples : int or share of the rows, default=5
    max_eps : float, default=infinity
        No row reaches farther.
    cluster_method : "xi" or "dbscan", default="xi"
        Take the valleys whose sides are steeper than `xi`, and hold `min_cluster_size` rows; or cut the plot at `eps`.

    Attributes
    ----------
    labels_, ordering_, reachability_, core_distances_, predecessor_
    cluster_hierarchy_ : array of shape (count, 2)
        For "xi", each valley's first and last place in the ordering.
    """

    _name, _unused = "optics", _SEARCH_OPTIONS

    def __init__(
        self,
        *,
        min_samples: float = 5,
        max_eps: float = math.inf,
        metric: str = "minkowski",
        p: float = 2,
        cluster_method: str = "xi",
        eps: float | None = None,
        xi: float = 0.05,
        predecessor_correction: bool = True,
        min_cluster_size: float | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        n_jobs: int | None = None,
        backend: str = "auto",
    ) -> None:
        self.min_samples = min_samples
        self.max_eps = max_eps
        self.metric = metric
        self.p = p
        self.cluster_method = cluster_method
        self.eps = eps
        self.xi = xi
        self.predecessor_correction = predecessor_correction
        self.min_cluster_size = min_cluster_size
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.n_jobs = n_jobs
        self.backend = backend
