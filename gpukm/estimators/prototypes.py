"""The methods that stand for each cluster by one point. All have `backend=` and `backend_`, as `KMeans` has."""

from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from gpukm.estimators.base import Guided, Weighing
from gpukm.methods import fuzzy
from gpukm.prediction import Predictor
from gpukm.sources import Array


class _Centred(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Guided):
    def transform(self, X: Any) -> Array:
        """The distance from each row to each centre, by the method's metric."""
        return self._for_each_row(X, np.nan, lambda rows: self._guide.distances(rows, self.backend))

    @property
    def _n_features_out(self) -> int:
        return self._guide.k


class KMedians(_Centred):
    """Manhattan distances and exact medians, which outliers barely move.

    Parameters
    ----------
    n_clusters : int, default=8
    init : "k-medoids", "random" or array of shape (n_clusters, n_features), default="k-medoids"
        The first starts from the medoids of a sample.
    max_iter : int, default=300
        It ends sooner when no row changes cluster.

    Attributes
    ----------
    cluster_centers_, labels_, n_iter_, converged_
    inertia_ : float
        The sum of the Manhattan distances from the rows to their centres.
    """

    _name = "kmedians"

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-medoids",
        max_iter: int = 300,
        random_state: Any = None,
        backend: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.random_state = random_state
        self.backend = backend


class KMedoids(_Centred):
    """Centres that are rows of the data, under any metric, by FasterPAM.

    Parameters
    ----------
    n_clusters : int, default=8
    metric, p
        Those of `pairwise_distances`, or "precomputed" if X is the matrix of distances.
    init : "random" or the numbers of n_clusters rows, default="random"
    max_iter : int, default=300
        The most passes over the candidates. It ends sooner when no swap lowers the loss.
    max_samples : int, None or "auto", default="auto"
        Medoids are chosen among so many random rows, and then all rows are assigned. None takes all. "auto" is 20,000,
        or 40 for each cluster if that is more, or all for precomputed distances.

    Attributes
    ----------
    medoid_indices_, labels_, n_iter_, converged_
    cluster_centers_ : array or None
        `X[medoid_indices_]`, unless the distances are precomputed.
    inertia_ : float
        The sum of the distances from all the rows to their medoids.
    """

    _name = "kmedoids"

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        metric: str = "euclidean",
        p: float = 2,
        init: Any = "random",
        max_iter: int = 300,
        max_samples: int | str | None = "auto",
        random_state: Any = None,
        backend: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.p = p
        self.init = init
        self.max_iter = max_iter
        self.max_samples = max_samples
        self.random_state = random_state
        self.backend = backend


class FuzzyCMeans(_Centred, Weighing):
    """Each row belongs in part to every cluster. It warns if centres merge.

    Parameters
    ----------
    n_clusters : int, default=8
    m : float, default=2
        Above 1. The nearer to 1, the more like K-means.
    init : str or array of shape (n_clusters, n_features), default="k-means++"
        The starting centres, or the `init` of a `KMeans` fit that gives them.
    max_iter : int, default=300
    tol : float, default=1e-4
        Stop when the summed squared shift of the centres is at most `tol` times a column's variance within clusters.

    Attributes
    ----------
    cluster_centers_, n_iter_, converged_
    labels_ : array
        Each row's nearest centre, in which it has its greatest membership.
    inertia_ : float
        The objective: the sum of the squared distances, each times its membership to the power m.
    """

    _name = "fuzzy"

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        m: float = 2.0,
        init: Any = "k-means++",
        max_iter: int = 300,
        tol: float = 1e-4,
        random_state: Any = None,
        backend: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.m = m
        self.init = init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.backend = backend

    def predict_proba(self, X: Any) -> Array:
        """Each row's memberships, which sum to 1."""
        return self._for_each_row(X, np.nan, lambda rows: fuzzy.memberships(self._guide, rows, self.backend))


class BisectingKMeans(_Centred, Weighing):
    """A hierarchy from the top down, by splitting one cluster at a time with 2-means.

    On large data the splits are found on a weighted sample. Labels, centres and SSE are those of all the rows.

    Parameters
    ----------
    n_clusters : int, default=8
    init, n_init, max_iter, tol
        For each split: "k-means++" or "random", the restarts, and when to stop, as in scikit-learn.
    bisecting_strategy : "biggest_gain", "biggest_inertia" or "largest_cluster", default="biggest_gain"
        Split the cluster whose SSE would fall most, whose SSE is highest, or which has most rows.

    Attributes
    ----------
    cluster_centers_, inertia_
    labels_ : array
        A row goes to the nearer half at each split, which need not lead to the nearest centre.
    n_iter_ : int
        The most updates that any split made after its restarts.
    linkage_ : array of shape (n_clusters − 1, 4)
        The tree over the clusters, in SciPy's format. A height is the SSE of the rows before their split.
    """

    _name, _takes_sparse = "bisecting", True

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: str = "k-means++",
        n_init: int = 8,
        max_iter: int = 300,
        tol: float = 1e-4,
        bisecting_strategy: str = "biggest_gain",
        random_state: Any = None,
        backend: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.bisecting_strategy = bisecting_strategy
        self.random_state = random_state
        self.backend = backend

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the weighted sum of squared distances from the rows to their clusters' centres."""
        found = self._new_rows(X)
        with found.in_use():
            labels, predictor = (
                self._guide.label(found.values, self.backend)[0],
                Predictor(self._guide.centres, "euclidean", self.backend),
            )
            squares = predictor.assignments(self._guide.scaled(found.values), labels)[1] ** 2
        weights = found.source(sample_weight).weights
        return -float(squares.sum() if weights is None else squares @ weights)
