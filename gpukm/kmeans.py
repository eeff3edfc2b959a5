"""The scikit-learn estimator."""

import dataclasses
import os
import warnings
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from gpukm import anomalies, checks, exchange, files, fitting, inputs, model, scaling
from gpukm.prediction import Predictor
from gpukm.randomness import resolve_seed
from gpukm.settings import Settings, check_choice
from gpukm.sources import Array, ArraySource

_SETTINGS = [field.name for field in dataclasses.fields(Settings)]


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """Exact K-means. One seed gives the same bits for any thread count, memory limit or instruction set.

    Parameters
    ----------
    n_clusters : int or "auto", default=8
        "auto" takes the `best_k` of a sweep that grows until it finds one, or else raises `gpukm.NoClearK`.
    init : str, array of shape (n_clusters, n_features) or callable, default="k-means++"
        "k-means++", "random" (rows), "random-partition" (the means of a random labelling), "density" (the densest
        rows of a sample), the starting centres, or `init(X, n_clusters, random_state)` that returns them.
    n_init : int or "auto", default="auto"
        Restarts, of which the lowest SSE is kept. "auto" is 1, or 10 for an unrefined random or callable `init`.
    max_iter : int, default=300
        The most Lloyd updates over all the rows, in each restart.
    tol : float, default=1e-4
        Stop when the summed squared shift of the centres is at most `tol` times the mean column variance, and no
        centre moved more than √tol of the way to its nearest neighbour.
    verbose : int, default=0
        If positive, show a progress bar on standard error.
    random_state : int, RandomState, Generator or None, default=None
    copy_x, algorithm
        Accepted from scikit-learn programs, with no effect: X is never changed, and "elkan" has Lloyd's result.
    metric : "euclidean" or "cosine", default="euclidean"
        "cosine" is spherical K-means: rows and centres are scaled to unit length.
    refine : bool or "auto", default="auto"
        Move centres out of local optima before the last Lloyd run. "auto" does unless `init` is an array.
    scale : None, "standard", "minmax" or "auto", default=None
        Scale each column first. Distances and `inertia_` are then in scaled units, and centres in the original ones.
    backend : "auto", "cpu" or "cuda", default="auto"
        "auto" runs where X is if that is a GPU, and otherwise where it expects the job to end sooner.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        float32 for float32 and float16 input, otherwise float64. For X on a GPU, arrays are of its kind.
    labels_ : int32 ndarray of shape (n_samples,)
        Equal to `predict(X)`.
    inertia_ : float
        The weighted sum of squared distances from all the rows to their centres.
    n_clusters_ : int
    n_iter_ : int
    converged_ : bool
    backend_ : str
        Where the fit ran.
    seed_ : int
        The `random_state` that repeats the fit.
    n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    def __init__(
        self,
        n_clusters: int | str = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        metric: str = "euclidean",
        refine: bool | str = "auto",
        scale: str | None = None,
        backend: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.metric = metric
        self.refine = refine
        self.scale = scale
        self.backend = backend

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, callback: fitting.Callback | None = None
    ) -> Self:
        """Cluster the rows of X, of shape (n_samples, n_features). If this raises, an earlier fit is kept.

        `callback` is given a `gpukm.Step` after each Lloyd update, and may raise `StopIteration` to end the fit there.
        """
        settings = Settings(**{name: getattr(self, name) for name in _SETTINGS})
        if settings.starts_from_array:
            settings = dataclasses.replace(settings, init=checks.as_rows(settings.init, "init").copy())
        check_choice("algorithm", self.algorithm, ("lloyd", "elkan"))
        if callback is not None and not callable(callback):
            raise ValueError(f"callback must be a function or None, not {callback!r}")
        source = checked_source(X, sample_weight)
        result = fitting.fit(source, settings, resolve_seed(self.random_state), callback, bool(self.verbose))
        self._adopt_fit(X, result)
        return self

    def predict(self, X: Any) -> Array:
        """The index of each row's nearest centre, ties to the lowest."""
        return exchange.like(X, self._predictor().labels(self._new_rows(X)))

    def transform(self, X: Any) -> Array:
        """The distance from each row to each centre. For cosine, it is the distance between unit vectors."""
        return exchange.like(X, self._predictor().distances(self._new_rows(X)))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the weighted sum of squared distances from the rows to their nearest centres."""
        predictor, rows = self._predictor(), self._new_rows(X)
        return -predictor.sse(rows, checks.as_weights(sample_weight, len(rows)))

    def anomaly_scores(self, X: Any) -> Array:
        """Each row's distance to the nearest centre, over the RMS distance of that cluster's training rows.

        Only centres that hold at least 1% of the average cluster's weight count, so an outlier cannot hide by having
        one of its own. A typical row scores about 1.
        """
        return exchange.like(X, anomalies.scores(self._current(), ArraySource(self._new_rows(X)), self.backend))

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None, **fit_params: Any) -> Array:
        return self.fit(X, y, sample_weight, **fit_params).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None, **fit_params: Any) -> Array:
        return self.fit(X, y, sample_weight, **fit_params).transform(X)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, without `labels_`, for `gpukm.load`. If this fails, an earlier file is kept."""
        saved = self._current()
        files.write_together({Path(path): lambda file: model.write(saved, file)})

    def save_report(self, X: Any, path: str | os.PathLike[str]) -> None:
        """Write one HTML page that describes the clusters in these rows, and their anomalies."""
        from gpukm import report

        fitted, source = self._current(), ArraySource(self._new_rows(X))
        review = anomalies.review(fitted, source, self.backend)
        page = report.render(fitted, source, review, getattr(self, "_curve", None), fitted.notes)
        files.write_together({Path(path): lambda file: file.write(page.encode())})

    def _adopt_fit(self, X: Any, result: fitting.Fit) -> None:
        self._adopt(result.model._replace(columns=inputs.column_names(X)))
        self.cluster_centers_: Array = exchange.like(X, result.model.original_centres.copy())
        self.labels_ = exchange.like(X, result.labels)
        self._curve = result.curve
        if result.warning:
            warnings.warn(result.warning, ConvergenceWarning, stacklevel=3)

    def _adopt(self, fitted: model.Model) -> None:
        self._model = fitted
        self.cluster_centers_, self.inertia_, self.seed_ = fitted.original_centres.copy(), fitted.sse, fitted.seed
        self.n_iter_, self.converged_, self.backend_ = fitted.n_iter, fitted.converged, fitted.backend
        self.n_clusters_, self.n_features_in_ = fitted.centres.shape
        self._n_features_out = self.n_clusters_
        if fitted.columns is not None:
            self.feature_names_in_ = np.array(fitted.columns, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _current(self) -> model.Model:
        """The fitted model, or one with the centres that a program has put in `cluster_centers_` since."""
        check_is_fitted(self, "cluster_centers_")
        centres, fitted = checks.as_rows(self.cluster_centers_, "cluster_centers_"), getattr(self, "_model", None)
        if fitted is None:
            return model.Model(centres, Settings(len(centres), metric=self.metric), 0, 0.0, 0, False, "cpu")
        if np.array_equal(centres, fitted.original_centres):
            return fitted
        if fitted.scaling is not None:
            centres = scaling.redo(fitted.scaling, centres)
        settings = dataclasses.replace(fitted.settings, n_clusters=len(centres))
        return fitted._replace(centres=centres, settings=settings, weights=None, errors=None)

    def _predictor(self) -> Predictor:
        return Predictor.of(self._current(), self.backend)

    def _new_rows(self, X: Any) -> Array:
        rows = inputs.rows(X)
        validate_data(self, X if hasattr(X, "columns") else rows, skip_check_array=True, reset=False)
        return rows

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def checked_source(X: Any, sample_weight: Any) -> ArraySource:
    rows = inputs.rows(X)
    if hasattr(X, "columns"):
        try:
            validate_data(BaseEstimator(), X, skip_check_array=True)  # Its names are refused before the work.
        except TypeError as error:
            raise checks.NotNumbers(*error.args) from error
    return ArraySource(rows, checks.as_weights(sample_weight, len(rows)))


def unfitted(like: model.Model) -> KMeans:
    return KMeans(**{**vars(like.settings), "backend": "auto"}, random_state=like.seed)


def load(path: str | os.PathLike[str]) -> KMeans:
    """Read a model written by `KMeans.save` or `gpukm fit`. Nothing in the file is executed."""
    saved = model.read(path)
    estimator = unfitted(saved)
    estimator._adopt(saved)
    return estimator
