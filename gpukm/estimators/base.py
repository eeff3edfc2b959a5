"""Taking in X, and giving a method's results as attributes."""

import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from gpukm import exchange, files, inputs, methods, scaling, texts
from gpukm.estimators.centres import check_features, training_data
from gpukm.methods import guides
from gpukm.reading.data import Data
from gpukm.sources import Array
from gpukm.sparse import SparseRows


class Method(BaseEstimator):
    _name: ClassVar[str]
    """Of its module in `gpukm.methods`."""
    _unused: ClassVar[tuple[str, ...]] = ()
    """The parameters that its `fit` is not given."""
    _takes_sparse: ClassVar[bool] = False
    _fills: Array | None = None

    def _rows(self, X: Any, read: Callable[[Any], Data]) -> Data:
        metric = getattr(self, "metric", None)
        if metric == "levenshtein":
            return Data(texts.strings(X, "X"))
        if metric == "hamming" and (cells := texts.as_objects(X)) is not None:
            return Data(cells, columns=inputs.column_names(X))
        found = read(X)
        if isinstance(found.values, SparseRows) and not self._takes_sparse:
            raise ValueError(f"X is sparse, and {type(self).__name__} takes only dense data: pass X.toarray()")
        return found

    def _fit(self, X: Any, sample_weight: Any = None) -> tuple[Data, Any]:
        """If this raises, an earlier fit is kept."""
        found = self._rows(X, training_data)
        given = {name: value for name, value in self.get_params(deep=False).items() if name not in self._unused}
        if sample_weight is not None:
            given["weights"] = found.source(sample_weight).weights
        with found.in_use():
            result = methods.module(self._name).fit(found.values, **given)
        self._adopt_columns(found.shape[1], found.columns, found.fills)
        for name, value in result._asdict().items():
            if name in ("guide", "chart", "warning"):
                continue
            value = methods.lined_up(found, name, value)
            is_numbers = isinstance(value, np.ndarray) and value.dtype != object
            setattr(self, f"{name}_", exchange.like(X, value) if is_numbers and value.size else value)
        if warning := methods.warning(result):
            warnings.warn(warning, ConvergenceWarning if self._name != "isomap" else UserWarning, stacklevel=3)
        return found, result

    def _adopt_columns(self, d: int, columns: list[str] | None, fills: Array | None) -> None:
        self.n_features_in_, self._fills = d, fills
        self.__dict__.pop("feature_names_in_", None)
        if columns is not None:
            self.feature_names_in_ = np.array(columns, object)

    def _new_rows(self, X: Any) -> Data:
        check_is_fitted(self)
        like = inputs.Columns(list(self.feature_names_in_) if hasattr(self, "feature_names_in_") else None, self._fills)
        found = self._rows(X, lambda X: inputs.data(X, model=like))
        if self.n_features_in_:
            check_features(self, X, found, like)
        return found

    def _for_each_row(self, X: Any, blank: float, job: Callable[[Array], Array]) -> Array:
        found = self._new_rows(X)
        with found.in_use():
            return exchange.like(X, found.line_up(job(found.values), blank))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._takes_sparse
        tags.input_tags.pairwise = getattr(self, "metric", None) == "precomputed"
        return tags


class Clusterer(ClusterMixin, Method):
    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows of an array, a data frame, or files."""
        self._fit(X)
        return self


class Guided(Clusterer):
    """One that can label new rows."""

    def _fit(self, X: Any, sample_weight: Any = None) -> tuple[Data, Any]:
        found, result = super()._fit(X, sample_weight)
        self._guide: guides.Guide = result.guide._replace(columns=found.columns, fills=found.fills)
        return found, result

    def predict(self, X: Any) -> Array:
        """The labels of new rows. For the fitted ones, they are `labels_`."""
        return self._for_each_row(X, -1, lambda rows: self._guide.label(rows, self.backend)[0])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write what `predict` needs, for `gpukm.load`. If this fails, an earlier file is kept."""
        check_is_fitted(self)
        files.write_together({Path(path): lambda file: guides.write(self._guide, file)})

    @classmethod
    def following(cls, guide: guides.Guide) -> Self:
        counts = {"n_clusters": guide.k} if "n_clusters" in cls._get_param_names() else {}
        self, is_given = cls(**guide.parameters, **counts), guide.parameters.get("metric") == "precomputed"
        self._adopt_columns(0 if is_given else guide.points.shape[1], guide.columns, guide.fills)
        self._guide, points = guide, scaling.undo(guide.scaling, guide.centres)
        setattr(self, "cluster_centers_" if counts else "components_", None if is_given else points)
        return self


class Weighing(Guided):
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of an array, a data frame, or files."""
        self._fit(X, sample_weight)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        return self.fit(X, y, sample_weight).labels_
