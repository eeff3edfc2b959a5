"""What every estimator that ends in a set of centres offers."""

import dataclasses
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from gpukm import anomalies, checks, exchange, files, fitting, inputs, model, scaling
from gpukm.prediction import Predictor
from gpukm.reading.data import Data
from gpukm.reducers import ALONE, Reducer
from gpukm.settings import Settings
from gpukm.sources import Array


def training_data(X: Any, reducer: Reducer = ALONE) -> Data:
    found = inputs.data(X, reducer)
    if hasattr(X, "iloc") and (len(set(map(type, X.columns))) > 1 or X.columns.has_duplicates):
        try:
            validate_data(BaseEstimator(), X, skip_check_array=True)  # Its names are refused before the work.
        except TypeError as error:
            raise checks.NotNumbers(*error.args) from error
    return found


def check_features(estimator: Any, X: Any, found: Data, fitted: inputs.Fitted) -> None:
    if hasattr(X, "dtypes") or not (found.files or found.columns):
        like = X if hasattr(X, "dtypes") else np.broadcast_to(0, found.shape)
        validate_data(estimator, like, skip_check_array=True, reset=False)
    elif found.shape[1] != estimator.n_features_in_:
        raise ValueError(f"X has {found.shape[1]} columns, but the model was fitted on {estimator.n_features_in_}")
    inputs.check_columns(found, fitted)


class Centres(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    def predict(self, X: Any) -> Array:
        """The index of each row's nearest centre, ties to the lowest."""
        return self._for_each_row(X, -1, lambda fitted, found: Predictor.of(fitted, self.backend).labels(found.values))

    def transform(self, X: Any) -> Array:
        """The distance from each row to each centre. For cosine, it is the distance between unit vectors."""
        return self._for_each_row(
            X, np.nan, lambda fitted, found: Predictor.of(fitted, self.backend).distances(found.values)
        )

    def anomaly_scores(self, X: Any) -> Array:
        """Each row's distance to the nearest centre, over the RMS distance of that cluster's training rows.

        Only centres that hold at least 1% of the average cluster's weight count, so an outlier cannot hide by having
        one of its own. A typical row scores about 1.
        """
        return self._for_each_row(
            X, np.nan, lambda fitted, found: anomalies.scores(fitted, found.source(), self.backend)
        )

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the weighted sum of squared distances from the rows to their nearest centres."""
        fitted, found = self._with_new_rows(X)
        with found.in_use():
            return -Predictor.of(fitted, self.backend).sse(found.source(sample_weight))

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

        fitted, found = self._with_new_rows(X)
        with found.in_use():
            review = anomalies.Review(fitted, found, found.source(), self.backend)
            page = report.render(review, getattr(self, "_curve", None), found.notes + fitted.notes)
        files.write_together({Path(path): lambda file: file.write(page.encode())})

    def _settings(self) -> Settings:
        names = {field.name for field in dataclasses.fields(Settings)}
        settings = Settings(**{name: value for name, value in vars(self).items() if name in names})
        if settings.starts_from_array:
            return dataclasses.replace(settings, init=checks.as_rows(settings.init, "init").copy())
        return settings

    def _adopt_fit(self, X: Any, found: Data, result: fitting.Fit, warns: bool = True) -> None:
        self._adopt(result.model._replace(columns=found.columns, fills=found.fills))
        self.cluster_centers_: Array = exchange.like(X, result.model.original_centres.copy())
        self.labels_, self._curve = exchange.like(X, found.line_up(result.labels, -1)), result.curve
        if warns and result.warning:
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

    def _with_new_rows(self, X: Any) -> tuple[model.Model, Data]:
        fitted = self._current()
        found = inputs.data(X, model=fitted)
        check_features(self, X, found, fitted)
        return fitted, found

    def _for_each_row(self, X: Any, blank: float, job: Callable[[model.Model, Data], Array]) -> Array:
        fitted, found = self._with_new_rows(X)
        with found.in_use():
            return exchange.like(X, found.line_up(job(fitted, found), blank))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = True
        return tags
