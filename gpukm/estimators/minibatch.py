"""The mini-batch estimator."""

import numbers
from typing import Any, Self

import numpy as np

from gpukm import fitting
from gpukm.estimators.centres import Centres, training_data
from gpukm.methods import minibatch
from gpukm.model import Model
from gpukm.randomness import Stream, resolve_seed
from gpukm.reading.data import Data
from gpukm.settings import check_count
from gpukm.sources import Source


class MiniBatchKMeans(Centres):
    """K-means whose centres are running means over batches of rows.

    `fit` clusters a first batch as `KMeans` would, and then takes in batches that each hold as many rows as all before,
    until more could gain only about 0.1%. So its cost, apart from the last labelling, does not grow with the data.

    Parameters
    ----------
    n_clusters, init, n_init, random_state, metric, backend
        As in `KMeans`, for the first batch.
    max_iter : int, default=100
        The most passes' worth of rows that `fit` takes in. It never needs more than 2.
    batch_size : int, default=1024
        The fewest rows in a batch of `fit`.
    init_size : int, optional
        The rows in the first batch. By default up to 16,384, and at least 10 for each cluster.
    tol : float, default=0
        `fit` also ends when a batch's summed squared shift of the centres is at most this times the mean variance.
    reassignment_ratio : float, default=0.01
        In `partial_fit`, a centre with less than this share of the heaviest one's weight moves to a row of the batch.
    compute_labels : bool, default=True
        Whether to count `labels_` and `inertia_` on the rows that were given.
    max_no_improvement, verbose
        Accepted from scikit-learn programs, with no effect.

    Attributes
    ----------
    Those of `KMeans`, and `n_steps_`, the batches taken in.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: Any = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
        metric: str = "euclidean",
        backend: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio
        self.metric = metric
        self.backend = backend

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X, which are anything that `KMeans.fit` takes."""
        self._check_parameters()
        found = training_data(X)
        with found.in_use():
            source, seed = found.source(sample_weight), resolve_seed(self.random_state)
            self._finish(
                X, found, source, *minibatch.fit(source, self._settings(), seed, self.batch_size, self.init_size)
            )
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take in one batch. The first gets a fit of its own, so it needs at least `n_clusters` rows."""
        self._check_parameters()
        fitted, found = self._with_new_rows(X) if hasattr(self, "n_steps_") else (None, training_data(X))
        with found.in_use():
            source = found.source(sample_weight)
            if fitted is None:
                fitted, steps = minibatch.first(source, self._settings(), resolve_seed(self.random_state)), 1
            else:
                lots, steps = Stream(fitted.seed).child("reassigned", self.n_steps_), self.n_steps_ + 1
                fitted = minibatch.take_in(
                    minibatch.reassigned(fitted, source, float(self.reassignment_ratio), lots), source, 0
                )[0]
            self._finish(X, found, source, fitted, steps, is_whole=False)
        return self

    def _check_parameters(self) -> None:
        check_count("n_clusters", self.n_clusters)
        check_count("batch_size", self.batch_size)
        self._settings()
        if self.init_size is not None:
            check_count("init_size", self.init_size)
        if not (isinstance(self.reassignment_ratio, numbers.Real) and 0 <= self.reassignment_ratio < 1):
            raise ValueError(f"reassignment_ratio must be at least 0 and below 1, not {self.reassignment_ratio!r}")

    def _finish(self, X: Any, found: Data, source: Source, fitted: Model, steps: int, is_whole: bool = True) -> None:
        result = (
            fitting.label_all(source, fitted) if self.compute_labels else fitting.Fit(fitted, np.empty(0, np.int32))
        )
        if not is_whole:  # The clusters are those of all the batches, and the labels and SSE this one's.
            result = result._replace(model=fitted._replace(sse=result.model.sse))
            found.columns = self._model.columns if steps > 1 else found.columns
        self._adopt_fit(X, found, result, warns=is_whole)
        self.n_steps_ = steps
        if not self.compute_labels:
            del self.labels_
