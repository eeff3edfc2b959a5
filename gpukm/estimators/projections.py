"""The methods that give each row fewer columns. Both have `backend=` and `backend_`, as `KMeans` has."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from gpukm import exchange, inputs, pairings
from gpukm.estimators.base import Method
from gpukm.methods import pca
from gpukm.sources import Array, is_single


class _Projection(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Method):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class PCA(_Projection):
    """The axes along which the rows spread most. Files are streamed, and sparse rows stay sparse.

    Parameters
    ----------
    n_components : int, share of the variance or None, default=None
    copy : bool
        With no effect: X is never changed.
    whiten : bool, default=False
        Scale each new column to unit variance.
    svd_solver : "auto", "covariance_eigh", "full" or "randomized", default="auto"
        One pass and the covariance matrix; an SVD of all the rows; or a few passes that approximate a few components.
        "auto" takes the last if those are few in a large matrix that is not tall, and "full" for wide or tiny data.
        "arpack" is taken as "auto".
    random_state : int, generator or None, default=0

    Attributes
    ----------
    components_, explained_variance_, explained_variance_ratio_, singular_values_, mean_, noise_variance_,
    n_components_, n_samples_
        As in scikit-learn, and always float64.
    """

    _name, _unused, _takes_sparse = "pca", ("copy", "whiten"), True

    def __init__(
        self,
        n_components: float | None = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        random_state: Any = 0,
        backend: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.copy = copy
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.random_state = random_state
        self.backend = backend

    def fit(self, X: Any, y: Any = None) -> Self:
        self._found: pca.Components = self._fit(X)[1]
        self._n_features_out = self._found.n_components
        return self

    def transform(self, X: Any) -> Array:
        return self._for_each_row(X, np.nan, lambda rows: pca.project(rows, self._found, self.whiten, self.backend))

    def inverse_transform(self, X: Any) -> Array:
        check_is_fitted(self)
        scores, found = np.asarray(inputs.rows(X)), self._found
        if scores.shape[1] != found.n_components:
            raise ValueError(f"X has {scores.shape[1]} columns, and there are {found.n_components} components")
        rows = (scores * np.sqrt(found.explained_variance) if self.whiten else scores) @ found.components + found.mean
        return exchange.like(X, rows.astype(np.float32 if is_single(scores.dtype) else np.float64, copy=False))


class Isomap(_Projection):
    """Coordinates that keep the distances along a graph of nearest neighbours, and so unroll a curved surface.

    Parameters
    ----------
    n_neighbors : int, default=5
        If that leaves the graph in parts, they are bridged, with a warning.
    n_components : int, default=2
    n_landmarks : int, optional
        Keep only the distances to so many random rows. By default all n × n are held.
    metric, p
        Those of `pairwise_distances`, or "precomputed".

    Attributes
    ----------
    embedding_, landmark_indices_
    dist_matrix_ : array of shape (n_samples, n_landmarks)
    """

    _name, _unused = "isomap", ("n_jobs",)

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        n_components: int = 2,
        n_landmarks: int | None = None,
        metric: str = "minkowski",
        p: float = 2,
        n_jobs: int | None = None,
        random_state: Any = 0,
        backend: str = "auto",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.n_components = n_components
        self.n_landmarks = n_landmarks
        self.metric = metric
        self.p = p
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.backend = backend

    def fit(self, X: Any, y: Any = None) -> Self:
        found, result = self._fit(X)
        self._chart, self._lengths, self._n_features_out = result.chart, result.dist_matrix, self.n_components
        self._points = np.arange(len(found.values))[:, None] if self.metric == "precomputed" else np.array(found.values)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        return self.fit(X).embedding_

    def transform(self, X: Any) -> Array:
        """New rows, placed by the paths through their nearest fitted rows."""
        from gpukm.methods import isomap

        def place(rows: Array) -> Array:
            job = pairings.against(rows, self._points, self.metric, self.p, self.backend)
            return isomap.place(job, self.n_neighbors, self._lengths, self._chart)

        return self._for_each_row(X, np.nan, place)
